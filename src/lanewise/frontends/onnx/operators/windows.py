"""Convolutions and pools."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise.frontends.models.operands import LARGEST_WINDOW_OPTION
from lanewise.frontends.onnx.registry import choice, translates
from lanewise.graph.nodes import Value, require_at_least, require_equal
from lanewise.graph.types import working_dtype
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import Size, ceiling_divide, larger
from lanewise.ops.composites import convolution
from lanewise.ops.composites.statistics import mean, reduce
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import iota, literal
from lanewise.ops.sliding import Sliding


class SpatialAxis(NamedTuple):
    length: Size
    taps: int
    stride: int
    dilation: int
    padding: tuple[Size, Size]

    @property
    def extent(self) -> int:
        return (self.taps - 1) * self.dilation + 1


def axes_for(
    x: Value,
    kernel_shape: Sequence[Size],
    *,
    auto_pad: str = "NOTSET",
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
) -> list[SpatialAxis]:
    rank, ones = x.ndim - 2, [1] * (x.ndim - 2)
    pads, strides, dilations = pads or [0] * 2 * rank, strides or ones, dilations or ones
    if rank < 1 or {len(kernel_shape), len(strides), len(dilations), len(pads) / 2} != {rank}:
        raise ArgumentError(f"its window does not fit an input of shape {x.shape}")
    steps = [*map(int, kernel_shape), *strides, *dilations]
    if min(steps) < 1 or min(pads) < 0 or max(*steps, *pads) > LARGEST_WINDOW_OPTION:
        raise ArgumentError(
            "a window's size, stride, dilation or padding is out of range: "
            f"they are {list(kernel_shape)}, {list(strides)}, {list(dilations)} and {list(pads)}"
        )
    choice("auto_pad", auto_pad or "NOTSET", "NOTSET VALID SAME_UPPER SAME_LOWER")
    axes = []
    for number, length in enumerate(x.shape[2:]):
        padding = (0, 0) if auto_pad == "VALID" else (pads[number], pads[rank + number])
        axis = SpatialAxis(length, steps[number], strides[number], dilations[number], padding)
        if auto_pad.startswith("SAME"):
            covered = (ceiling_divide(length, axis.stride) - 1) * axis.stride + axis.extent
            axis = axis._replace(padding=_halves(larger(covered - length, 0), auto_pad))
        axes.append(axis)
    return axes


def _halves(total: Size, auto_pad: str) -> tuple[Size, Size]:
    less = total // 2
    return (less, total - less) if auto_pad == "SAME_UPPER" else (total - less, less)


def slidings(axes: Sequence[SpatialAxis], ceil_mode: int = 0) -> list[Sliding]:
    return [Sliding.padded(*axis, rounds_up=bool(ceil_mode)) for axis in axes]


def taps_of(weights: Value, kernel_shape: Sequence[int] | None) -> Sequence[Size]:
    if kernel_shape and tuple(kernel_shape) != tuple(map(int, weights.shape[2:])):
        raise ArgumentError(f"its kernel_shape does not fit weights of shape {weights.shape}")
    return weights.shape[2:]


@translates("Conv")
def convolve(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    **window: Any,
) -> Value:
    axes = slidings(axes_for(x, taps_of(weights, kernel_shape), **window))
    return convolution.convolution(x, weights, bias, axes, group)


@translates("ConvTranspose")
def convolve_transposed(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **window: Any,
) -> Value:
    given = axes_for(x, taps_of(weights, kernel_shape), auto_pad=auto_pad, **window)
    extras, axes = output_padding or [0] * len(given), []
    for number, (axis, extra) in enumerate(zip(given, extras, strict=True)):
        whole = (axis.length - 1) * axis.stride + axis.extent + extra
        before = axis.padding[0]
        length = whole - sum(axis.padding)
        if output_shape or auto_pad.startswith("SAME"):
            length = (
                output_shape[number - len(given)] if output_shape else axis.length * axis.stride
            )
            before = _halves(larger(whole - length, 0), auto_pad)[0]
        require_at_least(length, 1, "its result would be empty")
        axes.append(Sliding(axis.taps, axis.stride, axis.dilation, before, length))
    return convolution.transposed_convolution(x, weights, bias, axes, group)


@translates("MaxPool")
def max_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    ceil_mode: int = 0,
    storage_order: int = 0,
    outputs: Sequence[bool],
    **window: Any,
) -> tuple[Value, ...]:
    axes = slidings(axes_for(x, kernel_shape, **window), ceil_mode)
    largest = convolution.max_pool(x, axes)
    if not any(outputs[1:]):
        return (largest,)
    return largest, _positions_of(largest, x, axes, is_column_major=bool(storage_order))


def _positions_of(
    largest: Value, x: Value, axes: Sequence[Sliding], *, is_column_major: bool
) -> Value:
    """Where in the flattened input each window first has its maximum."""

    def windows(y: Value, fill: int) -> Value:
        return convolution.sliding_windows(
            convolution.channels_last(y), axes, literal(fill, y.dtype)
        )

    flat = reshape(iota([x.size], 0), x.shape)
    taps = range(x.ndim - 1, 2 * x.ndim - 3)
    positions, elements = windows(flat, -1), windows(x, 0)
    best = convolution.channels_last(largest)
    spread = reshape(best, (*best.shape[:-1], *[1] * len(axes), best.shape[-1]))
    is_maximum = elementwise("equal", elements, spread) | elementwise("isnan", elements)
    is_best = is_maximum & (positions >= 0)  # Padding has the position -1.
    first = reshape(reduce(where(is_best, positions, 2**62), "min", taps), best.shape)
    if is_column_major:
        lengths = list(map(int, x.shape[2:]))
        area = math.prod(lengths)
        moved = (
            first // math.prod(lengths[number + 1 :]) % length * math.prod(lengths[:number])
            for number, length in enumerate(lengths)
        )
        first = sum(moved, first // area * area)
    return convolution.channels_first(first)


@translates("AveragePool")
def average_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    **window: Any,
) -> Value:
    axes = axes_for(x, kernel_shape, **window)
    margins = [axis.padding if count_include_pad else (0, 0) for axis in axes]
    counted = [(-low, axis.length + high) for axis, (low, high) in zip(axes, margins, strict=True)]
    return convolution.average_pool(x, slidings(axes, ceil_mode), counted)


def _powers(x: Value, p: float) -> Value:
    return elementwise("power", abs(cast(x, working_dtype(x.dtype))), p)


@translates("LpPool")
def lp_pool(
    x: Value, *, kernel_shape: Sequence[int], p: int = 2, ceil_mode: int = 0, **window: Any
) -> Value:
    axes = slidings(axes_for(x, kernel_shape, **window), ceil_mode)
    return cast(elementwise("power", convolution.sum_pool(_powers(x, p), axes), 1 / p), x.dtype)


def _spatial_axes(x: Value) -> range:
    require_equal(min(x.ndim, 2), 2, "its input must have a batch and channels")
    return range(2, x.ndim)


@translates("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return mean(x, _spatial_axes(x))


@translates("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return reduce(x, "max", _spatial_axes(x))


@translates("GlobalLpPool")
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    return cast(
        elementwise("power", reduce(_powers(x, p), "sum", _spatial_axes(x)), 1 / p), x.dtype
    )
