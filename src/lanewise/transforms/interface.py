"""Where a graph's inputs are in the caller's memory, and where its outputs go."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.ir.sizes import Shape, Size


class Argument(NamedTuple):
    """An input of the graph is a window on one of the call's arrays. Several may share one."""

    number: int
    strides: Shape  # In elements.
    origin: Size = 0


class Output(NamedTuple):
    """By default it is a new array in row-major order."""

    order: tuple[int, ...] | None = None  # Of its axes in memory, outermost first.
    replaces: int | None = None  # The input whose array it is written to, in place.
