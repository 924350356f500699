"""Reduces arrays of any rank and strides to the two or three axes that a kernel walks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ir.sizes import estimate
from lanewise.kernel.trace import buffer_parameter, scalar_parameter
from lanewise.kernel.views import Dimension, Strided
from lanewise.ops.fused import Fused, Fusion, Member, View
from lanewise.ops.geometry import Geometry


class Run(NamedTuple):
    """Neighbouring axes that every array steps through evenly."""

    size: Any
    strides: tuple[Any, ...]  # One for each array in memory.


class Structure(NamedTuple):
    """The part of a layout that a kernel is compiled for. The rest comes as arguments."""

    runs: tuple[int, ...]  # How many make up each axis.
    contiguous: tuple[bool, ...]  # For each array, whether a chunk of it is one access.
    fusions: tuple[Fusion | None, ...] = ()

    def declare(self, prefix: str = "", /, **arrays: DType) -> tuple[list[k.Expr], list[View]]:
        """Add a kernel's parameters, and give the size of each axis and a view of each array."""
        sizes = [
            [scalar_parameter(f"{prefix}size_{axis}_{run}") for run in range(count)]
            for axis, count in enumerate(self.runs)
        ]
        numbers = itertools.count()

        def strided(
            name: str, dtype: DType, step: str, still: Container[int] = ()
        ) -> tuple[Strided, int]:
            """Declare one array in memory. Returns its view, and its number among such arrays."""
            memory, number = k.Array(buffer_parameter(name, dtype)), next(numbers)

            def stride(axis: int, run: int) -> k.Expr:
                if axis in still:
                    return k.constant(0)
                if step == "uniform" or (step != "any" and sizes[axis][run] is sizes[-1][-1]):
                    return k.constant(int(step == "unit"))
                return scalar_parameter(f"{prefix}stride_{number}_{axis}_{run}")

            axes = [
                [Dimension(size, stride(axis, run)) for run, size in enumerate(runs)]
                for axis, runs in enumerate(sizes)
            ]
            return Strided(memory, *axes), number

        def view(name: str, contiguous: bool, fusion: Fusion | None) -> View:
            if fusion is None:
                return strided(name, arrays[name], "unit" if contiguous else "any")[0]
            members = [
                strided(name, member.dtype, member.step, member.still) for member in fusion.members
            ]
            origins = [scalar_parameter(f"{prefix}origin_{number}") for _, number in members]
            return Fused(arrays[name], fusion, [view for view, _ in members], origins)

        totals = [math.prod(runs[1:], start=runs[0]) for runs in sizes]
        fusions = self.fusions or [None] * len(arrays)
        return list(totals), list(map(view, arrays, self.contiguous, fusions))


class Layout(NamedTuple):
    """Axes, each of one run or more. Vectors lie along the last."""

    axes: tuple[list[Run], ...]
    arrays: tuple[Geometry, ...]

    @property
    def sizes(self) -> list[Any]:
        return [math.prod(run.size for run in axis) for axis in self.axes]

    @property
    def estimates(self) -> list[int]:
        """Its sizes, with a typical value for any that is open. They may decide only speed."""
        return list(map(estimate, self.sizes))

    @property
    def structure(self) -> Structure:
        numbers, last_is_whole = itertools.count(), len(self.axes[-1]) == 1
        innermost = self.axes[-1][-1].strides
        contiguous, fusions = [], list[Fusion | None]()

        def member(array: Geometry) -> Member:
            number = next(numbers)
            if _is_uniform(array):
                return Member(array.dtype, array.is_complex, "uniform")
            if not innermost[number] and last_is_whole:
                return Member(array.dtype, array.is_complex, "zero")
            # Only all the outer axes together count, or each size of 1 would make another kernel.
            runs = (run for axis in self.axes[:-1] for run in axis)
            is_one_row = all(run.size == 1 or not run.strides[number] for run in runs)
            still = tuple(range(len(self.axes) - 1)) if is_one_row and array.repeats else ()
            step: Literal["unit", "any"] = "unit" if innermost[number] == 1 else "any"
            return Member(array.dtype, array.is_complex, step, still)

        for array in self.arrays:
            members = tuple(map(member, array.operands))
            if array.arithmetic:
                fusions.append(Fusion(array.arithmetic, members))
                contiguous.append(all(operand.step != "any" for operand in members))
            else:
                fusions.append(None)
                contiguous.append(innermost[next(numbers)] == 1)
        runs = tuple(map(len, self.axes))
        return Structure(runs, tuple(contiguous), tuple(fusions) if any(fusions) else ())

    @property
    def is_dense(self) -> bool:
        """Whether the last two axes have no gaps, in any array."""
        if tuple(map(len, self.axes[-2:])) != (1, 1):
            return False
        (rows,), (row,) = self.axes[-2:]
        uniform = [
            bool(array.arithmetic) and _is_uniform(member)
            for array in self.arrays
            for member in array.members
        ]
        return all(
            is_uniform or (step == 1 and (rows.size == 1 or pitch == row.size))
            for is_uniform, pitch, step in zip(uniform, rows.strides, row.strides, strict=True)
        )

    @property
    def arguments(self) -> dict[str, int]:
        """Values for the parameters that `Structure.declare` adds."""
        values = {
            f"origin_{number}": member.origin for number, member in enumerate(_members(self.arrays))
        }
        for axis, runs in enumerate(self.axes):
            for position, run in enumerate(runs):
                values[f"size_{axis}_{position}"] = run.size
                for array, stride in enumerate(run.strides):
                    values[f"stride_{array}_{axis}_{position}"] = stride
        return values


def _members(arrays: Sequence[Geometry]) -> list[Geometry]:
    return [member for array in arrays for member in array.members]


def _is_uniform(operand: Geometry) -> bool:
    return not any(operand.strides) and not operand.is_written


def along(axes: Container[int], *arrays: Geometry) -> Layout:
    """For work along `axes` of arrays of one shape.

    Gives (rows, length) where those axes are innermost in memory, else (outer, length, columns).
    """
    order, rows = _shared_order(arrays), by_rows(axes, *arrays)
    if not any(axis in axes for axis in order) or order[-1] in axes:
        return rows
    others, chosen = rows.axes
    return Layout((others[:-1] or runs_of(arrays, ()), chosen, others[-1:]), arrays)


def by_rows(axes: Container[int], *arrays: Geometry) -> Layout:
    """(rows, length), wherever `axes` lie in memory."""
    order = _shared_order(arrays)
    others = runs_of(arrays, (axis for axis in order if axis not in axes))
    return Layout((others, runs_of(arrays, (axis for axis in order if axis in axes))), arrays)


def elementwise(*arrays: Geometry) -> Layout:
    """(rows, length), with rows as long as the strides allow."""
    runs = runs_of(arrays, _shared_order(arrays))
    return Layout((runs[:-1] or runs_of(arrays, ()), runs[-1:]), arrays)


def _shared_order(arrays: Sequence[Geometry]) -> list[int]:
    leader = next((array for array in arrays if not array.repeats), arrays[0])
    return [axis for axis in leader.order if leader.shape[axis] != 1]


def runs_of(arrays: Sequence[Geometry], axes: Iterable[int]) -> list[Run]:
    runs, members = list[Run](), _members(arrays)
    for axis in axes:
        size = arrays[0].shape[axis]
        strides = tuple(array.strides[axis] for array in members)
        if runs and runs[-1].strides == tuple(size * stride for stride in strides):
            size *= runs.pop().size
        runs.append(Run(size, strides))
    return runs or [Run(1, (1,) * len(members))]
