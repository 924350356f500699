"""Reduces arrays of any rank and strides to the two or three axes that a kernel walks."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.kernel.trace import scalar_parameter
from lanewise.kernel.views import Dimension, Strided
from lanewise.ops.geometry import Geometry


class Run(NamedTuple):
    """Neighbouring axes that every array steps through evenly."""

    size: int
    strides: tuple[int, ...]  # One for each array.


class Structure(NamedTuple):
    """The part of a layout that a kernel is compiled for. The rest comes as arguments."""

    runs: tuple[int, ...]  # How many make up each axis.
    contiguous: tuple[bool, ...]  # For each array, whether its innermost stride is 1.

    def declare(self, arrays: Sequence[k.Array]) -> tuple[list[k.Expr], list[Strided]]:
        """Add a kernel's parameters, and give the size of each axis and a view of each array."""
        sizes = [
            [scalar_parameter(f"size_{axis}_{run}") for run in range(count)]
            for axis, count in enumerate(self.runs)
        ]

        def stride(array: int, axis: int, run: int) -> k.Expr:
            if self.contiguous[array] and sizes[axis][run] is sizes[-1][-1]:
                return k.constant(1)
            return scalar_parameter(f"stride_{array}_{axis}_{run}")

        def view(array: int) -> Strided:
            axes = [
                [Dimension(size, stride(array, axis, run)) for run, size in enumerate(runs)]
                for axis, runs in enumerate(sizes)
            ]
            return Strided(arrays[array], *axes)

        totals = [math.prod(runs[1:], start=runs[0]) for runs in sizes]
        return list(totals), [view(array) for array in range(len(arrays))]


class Layout(NamedTuple):
    """Axes, each of one run or more. Vectors lie along the last."""

    axes: tuple[list[Run], ...]

    @property
    def sizes(self) -> list[int]:
        return [math.prod(run.size for run in axis) for axis in self.axes]

    @property
    def structure(self) -> Structure:
        innermost = self.axes[-1][-1].strides
        return Structure(tuple(map(len, self.axes)), tuple(stride == 1 for stride in innermost))

    @property
    def is_dense(self) -> bool:
        """Whether the last two axes have no gaps, in any array."""
        if self.structure.runs[-2:] != (1, 1):
            return False
        (rows,), (row,) = self.axes[-2:]
        return set(row.strides) == {1} and (rows.size == 1 or set(rows.strides) == {row.size})

    @property
    def arguments(self) -> dict[str, int]:
        """Values for the parameters that `Structure.declare` adds."""
        values = {}
        for axis, runs in enumerate(self.axes):
            for position, run in enumerate(runs):
                values[f"size_{axis}_{position}"] = run.size
                for array, stride in enumerate(run.strides):
                    values[f"stride_{array}_{axis}_{position}"] = stride
        return values


def along(axes: Container[int], *arrays: Geometry) -> Layout:
    """For work along `axes` of arrays of one shape.

    Gives (rows, length) where those axes are innermost in memory, else (outer, length, columns).
    """
    order, rows = _shared_order(arrays), by_rows(axes, *arrays)
    if not any(axis in axes for axis in order) or order[-1] in axes:
        return rows
    others, chosen = rows.axes
    return Layout((others[:-1] or _runs(arrays, ()), chosen, others[-1:]))


def by_rows(axes: Container[int], *arrays: Geometry) -> Layout:
    """(rows, length), wherever `axes` lie in memory."""
    order = _shared_order(arrays)
    others = _runs(arrays, (axis for axis in order if axis not in axes))
    return Layout((others, _runs(arrays, (axis for axis in order if axis in axes))))


def elementwise(*arrays: Geometry) -> Layout:
    """(rows, length), with rows as long as the strides allow."""
    runs = _runs(arrays, _shared_order(arrays))
    return Layout((runs[:-1] or _runs(arrays, ()), runs[-1:]))


def _shared_order(arrays: Sequence[Geometry]) -> list[int]:
    leader = next((array for array in arrays if not array.repeats), arrays[0])
    return [axis for axis in leader.order if leader.shape[axis] != 1]


def _runs(arrays: Sequence[Geometry], axes: Iterable[int]) -> list[Run]:
    runs: list[Run] = []
    for axis in axes:
        size, strides = arrays[0].shape[axis], tuple(array.strides[axis] for array in arrays)
        if runs and runs[-1].strides == tuple(size * stride for stride in strides):
            size *= runs.pop().size
        runs.append(Run(size, strides))
    return runs or [Run(1, (1,) * len(arrays))]
