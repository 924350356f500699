"""Where an image's axes lie, and how a layer's options place windows along them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from lanewise.graph.nodes import Value
from lanewise.ir.sizes import Size
from lanewise.layers.options import choice, count
from lanewise.layers.reals import StoredOperand
from lanewise.ops.composites.shapes import move_axis
from lanewise.ops.sliding import Sliding, same_padding

PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = str | int | Sequence[int | Sequence[int]]

LAYOUTS = ("NHWC", "NCHW", "NWC", "NCW", "NDHWC", "NCDHW")


class AxisLetters(NamedTuple):
    """A letter for each axis: N for the batch, C for the channels, and the others for space."""

    letters: str

    @classmethod
    def of(cls, letters: object, source: StoredOperand) -> AxisLetters:
        """Raises unless the source has those axes. Only its batch may be empty."""
        layout = cls(choice(letters, "layout", LAYOUTS))
        shape = source.info.shape
        if len(shape) != len(layout.letters) or 0 in shape[1:]:
            raise ValueError(
                f"the shape of {source.name} is {shape}, but must have the "
                f"{len(layout.letters)} axes of {layout.letters}, and only N may be 0"
            )
        return layout

    @property
    def channel_axis(self) -> int:
        return self.letters.index("C")

    @property
    def spatial_axes(self) -> list[int]:
        return [axis for axis, letter in enumerate(self.letters) if letter not in "NC"]

    def lengths(self, x: Value) -> list[int]:
        return [int(x.shape[axis]) for axis in self.spatial_axes]

    def to_channels_at(self, x: Value, axis: int) -> Value:
        """A view of a value in this layout, with its channels where a composite wants them."""
        return move_axis(x, self.channel_axis, axis)

    def from_channels_at(self, x: Value, axis: int) -> Value:
        return move_axis(x, axis, self.channel_axis)


class LayerWindow(NamedTuple):
    """Along one axis of a source, which has `length` elements."""

    length: int
    taps: int
    stride: int
    dilation: int
    before: Size
    after: Size

    def sliding(self, *, rounds_up: bool = False) -> Sliding:
        padding = (self.before, self.after)
        return Sliding.padded(
            self.length, self.taps, self.stride, self.dilation, padding, rounds_up=rounds_up
        )


def windows_of(
    lengths: Sequence[int], size: PerAxis, stride: PerAxis, dilation: PerAxis, padding: Padding
) -> list[LayerWindow]:
    """A window for each spatial axis, from options that may each be one for all the axes."""
    rank = len(lengths)
    sizes = _for_each_axis(size, "size", rank)
    strides = _for_each_axis(stride, "stride", rank)
    dilations = _for_each_axis(dilation, "dilation", rank)
    if isinstance(padding, str):
        choice(padding, "padding", ("same", "valid"))
    paddings = _for_each_axis(padding, "padding", rank)
    windows = []
    for axis, length in enumerate(lengths):
        taps = count(sizes[axis], "size")
        step = count(strides[axis], "stride")
        spacing = count(dilations[axis], "dilation")
        if isinstance(padding, str):
            widths = same_padding(length, taps, step, spacing) if padding == "same" else (0, 0)
        else:
            widths = _widths(paddings[axis])
        windows.append(LayerWindow(length, taps, step, spacing, *widths))
    return windows


def _for_each_axis(option: Any, name: str, rank: int) -> Sequence[Any]:
    if not isinstance(option, tuple | list):
        return [option] * rank
    if len(option) != rank:
        raise ValueError(f"{name} is {option}, but must have an entry for each of {rank} axes")
    return option


def _widths(padding: Any) -> tuple[int, int]:
    """The padding before and after one axis."""
    sides = padding if isinstance(padding, tuple | list) else (padding, padding)
    if len(sides) != 2:
        raise ValueError(f"an axis's padding is {padding}, but must be a number or (before, after)")
    return count(sides[0], "padding", least=0), count(sides[1], "padding", least=0)
