"""What a built function takes, and the checks that a call's arguments must pass."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise.ir.errors import ArgumentError, ArgumentTypeError, ProgramError
from lanewise.ir.expressions import Expr, Var
from lanewise.ir.interpreter import evaluate
from lanewise.ir.memory import Buffer
from lanewise.ir.nodes import postorder
from lanewise.ir.statements import Function
from lanewise.ir.traversal import written_buffers

Shape: TypeAlias = tuple[int, ...]


class Signature(NamedTuple):
    parameters: tuple[Var | Buffer, ...]  # In the caller's order.
    sizes: tuple[Var, ...]  # Read from the shapes of the arrays.
    written: frozenset[Buffer]

    @classmethod
    def of(cls, function: Function) -> Signature:
        given = set(function.parameters)
        dimensions = [
            size
            for parameter in function.parameters
            if isinstance(parameter, Buffer)
            for size in parameter.shape or ()
        ]
        sizes = dict.fromkeys(
            size for size in dimensions if isinstance(size, Var) and size not in given
        )
        for node in postorder(dimensions):
            if isinstance(node, Var) and node not in sizes and node not in given:
                raise ProgramError(
                    f"the size {node.name!r} is not a whole dimension of any argument: "
                    "add it to the arguments"
                )
        return cls(
            function.parameters, tuple(sizes), frozenset(written_buffers(function.body) & given)
        )

    @property
    def buffers(self) -> list[Buffer]:
        return [name for name in self.parameters if isinstance(name, Buffer)]

    @property
    def scalars(self) -> list[Var]:
        """The scalars that the caller gives, and then the sizes that are read from shapes."""
        return [*(name for name in self.parameters if isinstance(name, Var)), *self.sizes]

    def check_count(self, name: str, count: int) -> None:
        if count != len(self.parameters):
            names = ", ".join(parameter.name for parameter in self.parameters)
            raise ArgumentTypeError(
                f"{name} takes {len(self.parameters)} arguments ({names}), but got {count}"
            )

    def bind(self, shapes: Sequence[Shape], scalars: Sequence[Any]) -> dict[Var, int | float]:
        """Check the arrays' shapes and the given scalars, and give a value to each of `scalars`."""
        values = {
            var: _scalar(var, value) for var, value in zip(self.scalars, scalars, strict=False)
        }
        # The first array that has a size as a whole dimension gives it its value.
        origins = {}
        pairs = [
            (buffer, buffer.shape or (), shape)
            for buffer, shape in zip(self.buffers, shapes, strict=True)
        ]
        for buffer, wanted, shape in pairs:
            if len(shape) != len(wanted):
                raise ArgumentError(
                    f"{buffer.name!r} has shape {shape}, but must have shape {wanted}"
                )
            for size, value in zip(wanted, shape, strict=True):
                if isinstance(size, Var) and size not in values:
                    values[size], origins[size] = value, f" from {buffer.name!r}"
        for buffer, wanted, shape in pairs:
            expected = tuple(_value(size, values) for size in wanted)
            if shape != expected:
                used = [node for node in postorder(wanted) if isinstance(node, Var)]
                causes = ", ".join(
                    f"{var.name} = {values[var]}{origins.get(var, '')}" for var in used
                )
                raise ArgumentError(
                    f"{buffer.name!r} has shape {shape}, but must have shape {expected}"
                    + (f", since {causes}" if causes else "")
                )
        return {var: values[var] for var in self.scalars}


def _value(size: Expr, values: dict[Var, int | float]) -> int:
    if size.op == "constant":
        return int(size.detail)
    return int(values[size] if isinstance(size, Var) else evaluate(size, values)[0])


def _scalar(var: Var, value: Any) -> int | float:
    dtype = var.dtype
    if isinstance(value, np.generic | np.ndarray) and not value.ndim:
        value = value.item()
    if not isinstance(value, numbers.Real if dtype.is_float else numbers.Integral):
        raise ArgumentTypeError(f"{var.name!r} is {value!r}, but must be one {dtype}")
    number: Any = value
    if dtype.is_float:
        return float(number)
    if not dtype.lowest <= number <= dtype.highest:
        raise ArgumentError(f"{var.name!r} is {value}, which is not a value of {dtype}")
    return int(number)


def check_dtype(buffer: Buffer, dtype: np.dtype[Any]) -> None:
    if dtype.name != buffer.dtype:
        raise ArgumentTypeError(
            f"{buffer.name!r} has dtype {dtype}, but must have dtype {buffer.dtype}"
        )
