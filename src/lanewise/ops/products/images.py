"""An array of (batch, *lengths, channels) under sliding windows, as a kernel sees it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Operand
from lanewise.ir.sizes import Size
from lanewise.kernel.trace import buffer_parameter, current, scalar_parameter
from lanewise.ops.geometry import Geometry
from lanewise.ops.sliding import Sliding


def has_channels_last(array: Geometry) -> bool:
    return bool(array.shape[-1] == 1 or array.strides[-1] == 1)


class ImageAxis(NamedTuple):
    """A `Sliding`, with the array's length and its stride in memory."""

    taps: k.Expr
    stride: k.Expr
    dilation: k.Expr
    before: k.Expr
    windows: k.Expr
    length: k.Expr
    step: k.Expr

    def position(self, window: Operand, tap: Operand) -> k.Expr:
        return window * self.stride + tap * self.dilation - self.before

    def holds(self, position: k.Expr) -> k.Expr:
        return position.view("uint64") < self.length.view("uint64")


class Line(NamedTuple):
    """The elements along the last axis that one tap of the other axes reads."""

    number: k.Expr  # Of that tap.
    offset: k.Expr
    is_inside: k.Expr


class Image:
    def __init__(self, rank: int, dtype: DType) -> None:
        """Adds the kernel's parameters. The channels are consecutive."""
        self.memory = k.Array(buffer_parameter("x", dtype))
        self.batch, self.batch_step = map(scalar_parameter, ("batch", "batch_step"))
        self.origin = scalar_parameter("x_start") if current().group else k.constant(0)
        self.axes = [
            ImageAxis(*(scalar_parameter(f"{field}_{axis}") for field in ImageAxis._fields))
            for axis in range(rank)
        ]

    @staticmethod
    def arguments(x: Geometry, axes: Sequence[Sliding]) -> dict[str, Size]:
        scalars = {"batch": x.shape[0], "batch_step": x.strides[0], "x_start": x.origin}
        for number, axis in enumerate(axes):
            values = (*axis, x.shape[1 + number], x.strides[1 + number])
            names = (f"{field}_{number}" for field in ImageAxis._fields)
            scalars.update(zip(names, values, strict=True))
        return scalars

    def locate(self, line: k.Expr) -> tuple[k.Expr, list[k.Expr]]:
        """The example that a line of windows belongs to, and its window along each outer axis."""
        windows: list[k.Expr] = []
        for axis in reversed(self.axes[:-1]):
            windows.insert(0, k.let(line % axis.windows, "window"))
            line = line // axis.windows
        return k.let(line, "example"), windows

    def lines_under(self, line: k.Expr) -> Iterator[Line]:
        """Loops over the taps of the outer axes, for a line of windows."""
        example, windows = self.locate(line)
        yield from self.lines_at(example, windows)

    def lines_at(self, example: k.Expr, windows: Sequence[k.Expr]) -> Iterator[Line]:
        if not windows:
            yield Line(k.constant(0), self.origin + example * self.batch_step, k.constant(True))
            return
        axis = self.axes[len(windows) - 1]
        for outer in self.lines_at(example, windows[:-1]):
            for tap in k.loop(axis.taps, name="tap"):
                position = axis.position(windows[-1], tap)
                yield Line(
                    outer.number * axis.taps + tap,
                    outer.offset + position * axis.step,
                    outer.is_inside & axis.holds(position),
                )
