"""Pools whose windows all have one size."""

from __future__ import annotations

from typing import Any

from lanewise.frontends.numpy.arrays import TracedArray
from lanewise.graph.nodes import Value
from lanewise.ir.errors import ArgumentError
from lanewise.nn import planar
from lanewise.nn.arguments import PerAxis, floats, integer, per_axis, reals
from lanewise.nn.positions import position_of_maximum, spatial_positions
from lanewise.nn.recording import traced
from lanewise.nn.spatial import SlidingWindow, check_fit, record_spatial, slidings, spatial_lengths
from lanewise.ops.composites import convolution
from lanewise.ops.composites.convolution import channels_first, channels_last, sliding_windows
from lanewise.ops.composites.shapes import unsqueeze
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.sources import literal


@traced
def max_pool1d(
    input: Any,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of ([batch,] channels, length)."""
    x = reals(input, "input")
    windows = _windows(x, 1, kernel_size, stride, padding, dilation, ceil_mode)
    return _record_maxima(x, windows, bool(ceil_mode), bool(return_indices))


@traced
def max_pool2d(
    input: Any,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of ([batch,] channels, height, width)."""
    x = reals(input, "input")
    windows = _windows(x, 2, kernel_size, stride, padding, dilation, ceil_mode)
    return _record_maxima(x, windows, bool(ceil_mode), bool(return_indices))


@traced
def max_pool3d(
    input: Any,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window of ([batch,] channels, depth, height, width)."""
    x = reals(input, "input")
    windows = _windows(x, 3, kernel_size, stride, padding, dilation, ceil_mode)
    return _record_maxima(x, windows, bool(ceil_mode), bool(return_indices))


@traced
def avg_pool1d(
    input: Any,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Any:
    """The mean of each window of ([batch,] channels, length)."""
    x = floats(input, "input")
    windows = _windows(x, 1, kernel_size, stride, padding, 1, ceil_mode)
    return _record_averages(x, windows, bool(ceil_mode), bool(count_include_pad), None)


@traced
def avg_pool2d(
    input: Any,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    """The mean of each window of ([batch,] channels, height, width)."""
    x = floats(input, "input")
    windows = _windows(x, 2, kernel_size, stride, padding, 1, ceil_mode)
    return _record_averages(
        x, windows, bool(ceil_mode), bool(count_include_pad), _divisor(divisor_override)
    )


@traced
def avg_pool3d(
    input: Any,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    """The mean of each window of ([batch,] channels, depth, height, width)."""
    x = floats(input, "input")
    windows = _windows(x, 3, kernel_size, stride, padding, 1, ceil_mode)
    return _record_averages(
        x, windows, bool(ceil_mode), bool(count_include_pad), _divisor(divisor_override)
    )


def _windows(
    x: TracedArray,
    rank: int,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
) -> tuple[SlidingWindow, ...]:
    lengths, taps = spatial_lengths(x, rank), per_axis(kernel_size, "kernel_size", rank, 1)
    has_no_stride = stride is None or (isinstance(stride, tuple | list) and not stride)
    strides = taps if has_no_stride else per_axis(stride, "stride", rank, 1)
    margins = per_axis(padding, "padding", rank, 0)
    dilations = per_axis(dilation, "dilation", rank, 1)
    windows = tuple(map(SlidingWindow, taps, strides, dilations, margins, margins))
    if any(window.before > window.taps // 2 for window in windows):
        raise ArgumentError(f"padding is {margins}, but must be at most half of kernel_size {taps}")
    check_fit(lengths, windows, "kernel_size", bool(ceil_mode))
    return windows


def _divisor(divisor_override: Any) -> int | None:
    if divisor_override is None:
        return None
    divisor = integer(divisor_override, "divisor_override", -(2**31), 2**31)
    if divisor == 0:
        raise ArgumentError("divisor_override must not be 0")
    return divisor


def _record_maxima(
    x: TracedArray, windows: tuple[SlidingWindow, ...], rounds_up: bool, with_positions: bool
) -> Any:
    if not with_positions and planar.suits_pool(x, windows):
        return record_spatial(_planar_max_pool, len(windows), x, (windows, rounds_up))
    return record_spatial(_max_pool, len(windows), x, (windows, rounds_up, with_positions))


def _record_averages(
    x: TracedArray,
    windows: tuple[SlidingWindow, ...],
    rounds_up: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Any:
    options = windows, rounds_up, counts_padding, divisor, planar.suits_pool(x, windows)
    return record_spatial(_average_pool, len(windows), x, options)


def _planar_max_pool(x: Value, windows: tuple[SlidingWindow, ...], rounds_up: bool) -> Value:
    return cast(planar.pool(x, "max", slidings(x, windows, rounds_up)), x.dtype)


def _max_pool(
    x: Value, windows: tuple[SlidingWindow, ...], rounds_up: bool, with_positions: bool
) -> list[Value]:
    axes, rank = slidings(x, windows, rounds_up), len(windows)
    maxima = convolution.max_pool(x, axes)
    if not with_positions:
        return [maxima]
    positions = channels_last(spatial_positions(x))
    taps = range(1 + rank, 1 + 2 * rank)
    chosen = position_of_maximum(
        sliding_windows(channels_last(x), axes, literal(0, x.dtype)),
        sliding_windows(positions, axes, literal(-1, positions.dtype)),
        unsqueeze(channels_last(maxima), *taps),
        taps,
    )
    return [maxima, channels_first(chosen)]


def _average_pool(
    x: Value,
    windows: tuple[SlidingWindow, ...],
    rounds_up: bool,
    counts_padding: bool,
    divisor: int | None,
    is_planar: bool,
) -> Value:
    axes = slidings(x, windows, rounds_up)
    total = planar.pool(x, "sum", axes) if is_planar else convolution.sum_pool(x, axes)
    if divisor is not None:
        return cast(total / divisor, x.dtype)
    margins = [window.before if counts_padding else 0 for window in windows]
    counted = [
        (-margin, length + margin) for margin, length in zip(margins, x.shape[2:], strict=True)
    ]
    divisors = convolution.counted_taps(axes, counted, total.dtype)
    return channels_first(cast(channels_last(total) / divisors, x.dtype))
