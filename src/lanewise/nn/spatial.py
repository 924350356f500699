"""What the functions on signals, images and volumes share. `rank` counts the spatial axes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from lanewise.frontends.numpy.arrays import TracedArray
from lanewise.frontends.numpy.layouts import is_contiguous
from lanewise.graph.definitions import as_list
from lanewise.graph.nodes import Value
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import Size
from lanewise.nn.recording import record
from lanewise.ops.composites.shapes import squeeze, unsqueeze
from lanewise.ops.sliding import Sliding


class SlidingWindow(NamedTuple):
    """Along one axis."""

    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def extent(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def over(self, length: Size, rounds_up: bool) -> Sliding:
        padding = self.before, self.after
        return Sliding.padded(
            length, self.taps, self.stride, self.dilation, padding, rounds_up=rounds_up
        )


def slidings(x: Value, windows: Sequence[SlidingWindow], rounds_up: bool = False) -> list[Sliding]:
    pairs = zip(windows, x.shape[2:], strict=True)
    return [window.over(length, rounds_up) for window, length in pairs]


def spatial_lengths(x: TracedArray, rank: int) -> tuple[int, ...]:
    if x.ndim not in (rank + 1, rank + 2):
        raise ArgumentError(
            f"input has the shape {x._shape}, but must have {rank + 2} axes, "
            f"or {rank + 1} with no batch"
        )
    if 0 in x._shape[-rank:]:
        raise ArgumentError(f"input has the shape {x._shape}, but no spatial axis may be empty")
    return x._shape[-rank:]


def check_fit(
    lengths: Sequence[int], windows: Sequence[SlidingWindow], name: str, rounds_up: bool = False
) -> None:
    for length, window in zip(lengths, windows, strict=True):
        try:
            window.over(length, rounds_up)
        except ArgumentError as error:
            raise ArgumentError(f"{name} is too large for input: {error}") from None


def result_order(x: TracedArray, rank: int) -> tuple[int, ...] | None:
    """As in torch: channels last if the input has them so, and otherwise row-major."""
    channels = x.ndim - rank - 1
    spatial = range(channels + 1, x.ndim)
    steps = [abs(x._strides[axis]) for axis in spatial if x._shape[axis] > 1]
    is_innermost = 0 < abs(x._strides[channels]) < min(steps, default=0)
    if is_innermost and not is_contiguous(x._shape, x._strides):
        return (*range(channels), *spatial, channels)
    return None


@functools.cache
def _unbatched(build: Callable[..., Any]) -> Callable[..., Any]:
    """Builds a step on a batch of one. It is cached, since the tape compares steps by identity."""

    def build_on_one(x: Value, *others: Any) -> list[Value]:
        return [squeeze(result, [0]) for result in as_list(build(unsqueeze(x, 0), *others))]

    return build_on_one


def record_spatial(
    build: Callable[..., Any],
    rank: int,
    x: TracedArray,
    options: tuple[Hashable, ...],
    parameters: Sequence[TracedArray | None] = (),
    sizes: tuple[tuple[int, ...], ...] = (),
) -> Any:
    """`build` always sees a batch. Only the batch and the spatial sizes may become open."""
    shapes = [parameter._shape for parameter in parameters if parameter is not None]
    if x.ndim == rank + 1:
        build = _unbatched(build)
    return record(
        build,
        [x, *parameters],
        options,
        sizes=sizes,
        fixed_sizes=(x._shape[-rank - 1], *shapes),
        order=result_order(x, rank),
    )
