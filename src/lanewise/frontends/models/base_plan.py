"""What a call needs of a plan, whether that was just compiled or comes from a saved model."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from lanewise.frontends.models.size_limits import SizeLimits
from lanewise.ir.sizes import Atom, Shape, Size, as_symbol
from lanewise.runtime.devices import Device
from lanewise.runtime.executable import EarlyChecks, Runner, Sizes

WRITES_THE_PAST = "a step writes inside the past, so it cannot append in place"


class ResultType(Protocol):
    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...


class Runnable(Protocol):
    """An `Executable`, or what a file keeps of one."""

    @property
    def results(self) -> Sequence[ResultType]: ...

    @property
    def early_checks(self) -> EarlyChecks: ...

    def bind(self, sizes: Sizes, arrays: Sequence[Any], device: Device) -> Runner: ...


class BasePlan:
    """For inputs of some shapes. The elements of the `fixed_inputs` are part of it too."""

    executable: Runnable
    limits: SizeLimits

    def __init__(self, shapes: Sequence[Shape], fixed_inputs: tuple[int, ...]) -> None:
        self.shapes, self.fixed_inputs = shapes, fixed_inputs
        # For each axis of each input, its symbol or its fixed size.
        self._axes = [as_symbol(size) or size for shape in shapes for size in shape]
        self._ranks = list(map(len, shapes))
        self.symbols = [axis for axis in dict.fromkeys(self._axes) if isinstance(axis, Atom)]

    def sizes_for(self, shapes: Sequence[tuple[int, ...]]) -> dict[Atom, int] | None:
        """None if the plan is not for such shapes."""
        if list(map(len, shapes)) != self._ranks:
            return None
        sizes: dict[Atom, int] = {}
        for axis, length in zip(self._axes, itertools.chain(*shapes), strict=True):
            expected = sizes.setdefault(axis, length) if type(axis) is Atom else axis
            if expected != length:
                return None
        return sizes


class Feedback(NamedTuple):
    """An output that becomes an input of the next call. Both are given by number."""

    output: int
    input: int


class Append(NamedTuple):
    """A feedback whose output is its input with more rows, so that it can grow in place."""

    feedback: Feedback
    axis: int
    length: Size  # Along the axis, after the call.
    capacity: Atom  # Appends of the same length share it.


class AppendingPlan(NamedTuple):
    """Its executable gives no result for an output that is appended to."""

    executable: Runnable
    appends: list[Append]


class Batch(NamedTuple):
    """Axes along which a plan treats each example separately. None is for an array with none."""

    input_axes: tuple[int | None, ...]
    output_axes: tuple[int | None, ...]
