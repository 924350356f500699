"""Checks that an intrinsic's kernel computes what the intrinsic declares.

The kernel runs in the interpreter on sample tiles. Its results must be those of the declared
compute, exactly for integers and within rounding for floats.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from enum import Enum, StrEnum, auto
from typing import NamedTuple, NoReturn

import numpy as np

from lanewise.ir.dtypes import DType
from lanewise.ir.errors import ArgumentError, ProgramError
from lanewise.ir.expressions import Expr, Var
from lanewise.ir.interpreter import FlatArray, IrInterpreter
from lanewise.ir.operations import Lanes
from lanewise.ir.statements import Block
from lanewise.te.computes import ComputeOp
from lanewise.te.tensors import Tensor
from lanewise.te.tiles import IntrinsicTile

_OPEN_SIZES = (32, 19, 3)  # Tried for a size that is known only at the call.
_SIZE_PERIOD = 64  # A long axis is shortened by a multiple of this, which keeps its vector tail.
# The error allowed, as a share of the largest result, for each width of float.
_TOLERANCES = {16: 3e-2, 32: 1e-4, 64: 1e-10}


class Role(StrEnum):
    body = auto()  # Computes a tile from nothing.
    reset = auto()  # Sets a reduction's totals to their initial values.
    update = auto()  # Adds a tile's terms to the totals so far.


class Declaration(NamedTuple):
    """What an intrinsic computes. Each use gives values to the `sizes` and the `scalars`."""

    name: str
    op: ComputeOp
    inputs: list[IntrinsicTile]
    outputs: list[IntrinsicTile]
    sizes: list[Var]
    scalars: list[Var]

    def refuse(self, reason: str) -> NoReturn:
        raise ProgramError(f"intrinsic {self.name!r}: {reason}")

    @property
    def steps(self) -> Sequence[Expr]:
        """Its elements, or a reduction's next totals in terms of the combiner's `left`."""
        if self.op.reduction is None:
            return self.op.values
        combiner = self.op.reduction.combiner
        return combiner.combine(combiner.left, self.op.values)


class _Spread(Enum):
    signed = auto()
    positive = auto()  # Roots and logarithms are then numbers.
    wide = auto()  # Integers span their type, which shows saturation and a wrong signedness.


def check_kernel(
    declaration: Declaration, role: Role, body: Block, known_sizes: Mapping[Var, int]
) -> None:
    shortened = {
        var: min(size, _SIZE_PERIOD + size % _SIZE_PERIOD) for var, size in known_sizes.items()
    }
    is_open = len(known_sizes) < len(declaration.sizes)
    refusals: list[Exception] = []
    for spread, open_size in zip(_Spread, _OPEN_SIZES, strict=True):
        # Unequal sizes show a kernel that confuses two of them.
        sizes = {
            var: shortened.get(var, open_size * (1 + number % 2))
            for number, var in enumerate(declaration.sizes)
        }
        try:
            with np.errstate(all="ignore"):
                _Trial(declaration, sizes, spread).run_kernel(role, body)
        except ProgramError:
            raise
        except ArgumentError as error:  # The kernel's `check` may rule some samples out.
            refusals.append(error)
        except (IndexError, RuntimeError) as error:
            declaration.refuse(f"its {role} fails on sample tiles: {error}")
    if len(refusals) == len(_Spread):
        advice = ", of sizes that lanewise chose" if is_open else ""
        declaration.refuse(f"its {role} refuses every sample tile{advice}: {refusals[0]}")


class _Trial(IrInterpreter):
    """Runs the kernel, and evaluates the declaration with a lane for each element of the tile."""

    def __init__(self, declaration: Declaration, sizes: Mapping[Var, int], spread: _Spread) -> None:
        super().__init__()
        self.declaration, self.spread = declaration, spread
        self.random = np.random.default_rng(spread.value)
        self.samples: dict[Tensor, Lanes] = {}
        for var, size in sizes.items():
            self.values[var] = np.array([size])
        for scalar in declaration.scalars:
            self.values[scalar] = self.sample(scalar.dtype, 1)
        for tile in (*declaration.inputs, *declaration.outputs):
            shape = [max(self.scalar(size), 0) for size in tile.shape]
            data = self.sample(tile.dtype, math.prod(shape))
            self.samples[tile.tensor] = data.reshape(shape).copy()
            self.buffers[tile.buffer] = FlatArray(data)
            self.values[tile.origin] = np.array([0])
            for dimension, stride in enumerate(tile.strides):
                self.values[stride] = np.array([math.prod(shape[dimension + 1 :])])

    def sample(self, dtype: DType, count: int) -> Lanes:
        is_positive = self.spread is _Spread.positive
        if dtype.is_float:
            steps = self.random.integers(1 if is_positive else -128, 129, count)
            return (steps / 64).astype(dtype.numpy)
        low, high = int(dtype.lowest), int(dtype.highest)
        if self.spread is not _Spread.wide:
            low, high = max(low, 1 if is_positive else -9), min(high, 9)
        return self.random.integers(low, high, count, dtype.numpy, endpoint=True)

    def compute(self, node: Expr, operands: list[Lanes]) -> Lanes:
        if node.op == "checked":
            return operands[1]
        if node.op != "read":
            return super().compute(node, operands)
        array, (guard, *indices) = self.samples[node.detail], operands
        for number, size in enumerate(array.shape):
            if (guard & ((indices[number] < 0) | (indices[number] >= size))).any():
                self.declaration.refuse(f"its compute reads outside {node.detail.name!r}")
            # Under a false guard any element will do.
            indices[number] = indices[number].clip(0, size - 1)
        return np.atleast_1d(array[tuple(indices)])

    def declared_results(self, role: Role) -> list[Lanes]:
        op = self.declaration.op
        before = [self.samples[tile.tensor] for tile in self.declaration.outputs]
        for axis, indices in zip(op.axis, np.indices(before[0].shape), strict=True):
            self.values[axis.variable] = indices.ravel()
        steps = self.declaration.steps
        if op.reduction is None:
            return list(map(self.evaluate, steps))
        totals = list(map(self.evaluate, op.reduction.initial))
        if role is Role.reset:
            return totals
        if role is Role.update:
            totals = [array.ravel() for array in before]
        ranges = [
            range(self.scalar(domain.begin), self.scalar(domain.last) + 1)
            for domain in op.reduction.domains
        ]
        for point in itertools.product(*ranges):
            for axis, index in zip(op.reduction.axes, point, strict=True):
                self.values[axis.variable] = np.array([index])
            self.values.update(zip(op.reduction.combiner.left, totals, strict=True))
            totals = list(map(self.evaluate, steps))
        return totals

    def run_kernel(self, role: Role, body: Block) -> None:
        self.run(body)
        for tile, result in zip(self.declaration.outputs, self.declared_results(role), strict=True):
            actual = self.buffers[tile.buffer].data
            expected = np.broadcast_to(result, actual.shape)
            wrong = np.flatnonzero(~_agree(actual, expected, tile.dtype))
            if wrong.size:
                first = wrong[0]
                element = np.unravel_index(first, self.samples[tile.tensor].shape)
                inputs = ", ".join(source.tensor.name for source in self.declaration.inputs)
                self.declaration.refuse(
                    f"its {role} does not compute what it declares: on sample inputs ({inputs}), "
                    f"{tile.tensor.name}{list(map(int, element))} is {actual[first]}, "
                    f"but should be {expected[first]}"
                )


def _agree(actual: Lanes, expected: Lanes, dtype: DType) -> Lanes:
    if not dtype.is_float:
        return np.asarray(actual == expected)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.isclose(actual, expected, 0, _TOLERANCES[dtype.bits] * largest, equal_nan=True)
