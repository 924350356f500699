"""Pools that are given the size of their result.

Along an axis, result `i` of `count` covers the elements from `floor(i * length / count)` up to
`ceil((i + 1) * length / count)`. Where `count` divides `length`, that is an ordinary pool.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

from lanewise.frontends.numpy.arrays import TracedArray
from lanewise.graph.nodes import Value
from lanewise.graph.types import working_dtype
from lanewise.ir.sizes import Shape, Size
from lanewise.nn.arguments import floats, integer, reals, spread
from lanewise.nn.positions import position_of_maximum, spatial_positions
from lanewise.nn.recording import traced
from lanewise.nn.spatial import record_spatial, spatial_lengths
from lanewise.ops.composites import convolution
from lanewise.ops.composites.shapes import squeeze, take
from lanewise.ops.composites.statistics import mean, reduce
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import iota, size_value
from lanewise.ops.sliding import Sliding

# None keeps the length of an axis.
OutputSize: TypeAlias = int | Sequence[int | None]

_MOST_UNROLLED_TAPS = 12


@traced
def adaptive_avg_pool1d(input: Any, output_size: OutputSize) -> Any:
    """Means that bring ([batch,] channels, length) to `output_size`."""
    x = floats(input, "input")
    return record_averages(x, _counts(x, 1, output_size))


@traced
def adaptive_avg_pool2d(input: Any, output_size: OutputSize) -> Any:
    """Means that bring ([batch,] channels, height, width) to `output_size`."""
    x = floats(input, "input")
    return record_averages(x, _counts(x, 2, output_size))


@traced
def adaptive_avg_pool3d(input: Any, output_size: OutputSize) -> Any:
    """Means that bring ([batch,] channels, depth, height, width) to `output_size`."""
    x = floats(input, "input")
    return record_averages(x, _counts(x, 3, output_size))


@traced
def adaptive_max_pool1d(input: Any, output_size: OutputSize, return_indices: bool = False) -> Any:
    """Maxima that bring ([batch,] channels, length) to `output_size`."""
    x = reals(input, "input")
    return _record_maxima(x, _counts(x, 1, output_size), bool(return_indices))


@traced
def adaptive_max_pool2d(input: Any, output_size: OutputSize, return_indices: bool = False) -> Any:
    """Maxima that bring ([batch,] channels, height, width) to `output_size`."""
    x = reals(input, "input")
    return _record_maxima(x, _counts(x, 2, output_size), bool(return_indices))


@traced
def adaptive_max_pool3d(input: Any, output_size: OutputSize, return_indices: bool = False) -> Any:
    """Maxima that bring ([batch,] channels, depth, height, width) to `output_size`."""
    x = reals(input, "input")
    return _record_maxima(x, _counts(x, 3, output_size), bool(return_indices))


def _counts(x: TracedArray, rank: int, output_size: Any) -> tuple[int, ...]:
    pairs = zip(spatial_lengths(x, rank), spread(output_size, "output_size", rank), strict=True)
    return tuple(
        length if count is None else integer(count, "output_size", 1) for length, count in pairs
    )


def _longest_windows(x: TracedArray, counts: tuple[int, ...]) -> tuple[int, ...]:
    """A window starts inside an element by at most `1 - gcd / count` of it."""
    pairs = zip(x._shape[-len(counts) :], counts, strict=True)
    return tuple(-((math.gcd(length, count) - count - length) // count) for length, count in pairs)


def _is_even(x: TracedArray, counts: tuple[int, ...]) -> bool:
    pairs = zip(x._shape[-len(counts) :], counts, strict=True)
    return all(length % count == 0 for length, count in pairs)


def record_averages(x: TracedArray, counts: tuple[int, ...]) -> Any:
    rank = len(counts)
    if max(counts) == 1:
        return record_spatial(_global_average, rank, x, ())
    build = _even_averages if _is_even(x, counts) else _uneven_averages
    return record_spatial(build, rank, x, (_longest_windows(x, counts),), sizes=(counts,))


def _record_maxima(x: TracedArray, counts: tuple[int, ...], with_positions: bool) -> Any:
    rank, taps = len(counts), _longest_windows(x, counts)
    if with_positions:
        return record_spatial(_maxima_and_positions, rank, x, (taps,), sizes=(counts,))
    if max(counts) == 1:
        return record_spatial(_global_maximum, rank, x, ())
    build = _even_maxima if _is_even(x, counts) else _uneven_maxima
    return record_spatial(build, rank, x, (taps,), sizes=(counts,))


def _global_average(x: Value) -> Value:
    return mean(x, range(2, x.ndim))


def _global_maximum(x: Value) -> Value:
    return reduce(x, "max", range(2, x.ndim))


def _tiling(taps: tuple[int, ...], counts: Shape) -> list[Sliding]:
    return [Sliding(width, width, 1, 0, count) for width, count in zip(taps, counts, strict=True)]


def _even_averages(x: Value, taps: tuple[int, ...], counts: Shape) -> Value:
    return cast(convolution.sum_pool(x, _tiling(taps, counts)) / math.prod(taps), x.dtype)


def _even_maxima(x: Value, taps: tuple[int, ...], counts: Shape) -> Value:
    return convolution.max_pool(x, _tiling(taps, counts))


def _bounds(length: Size, count: Size) -> tuple[Value, Value]:
    """Where each window starts and stops."""
    starts = iota([count], 0, 0, length) // size_value(count)
    stops = iota([count], 0, length + count - 1, length) // size_value(count)
    return starts, stops


def _gathered(x: Value, axis: int, taps: int, count: Size) -> Value:
    """The axis gives way to (taps, windows). A short window repeats its last element."""
    starts, stops = _bounds(x.shape[axis], count)
    return take(x, elementwise("minimum", starts + iota([taps, 1], 0), stops - 1), axis)


def _uneven_averages(x: Value, taps: tuple[int, ...], counts: Shape) -> Value:
    """Channels go last, so that each gather reads whole vectors."""
    result = convolution.channels_last(cast(x, working_dtype(x.dtype)))
    for axis, (width, count) in enumerate(zip(taps, counts, strict=True), 1):
        starts, stops = _bounds(result.shape[axis], count)
        lengths = reshape(stops - starts, (count, *[1] * (x.ndim - axis - 1)))
        if width <= _MOST_UNROLLED_TAPS:
            total = take(result, starts, axis)
            for tap in range(1, width):
                total += where(lengths > tap, take(result, starts + tap, axis), 0)
        else:
            is_inside = iota([width, *[1] * lengths.ndim], 0) < lengths
            terms = where(is_inside, _gathered(result, axis, width, count), 0)
            total = squeeze(reduce(terms, "sum", [axis]), [axis])
        result = total / cast(lengths, total.dtype)
    return convolution.channels_first(cast(result, x.dtype))


def _uneven_maxima(x: Value, taps: tuple[int, ...], counts: Shape) -> Value:
    for axis, (width, count) in enumerate(zip(taps, counts, strict=True), 2):
        x = squeeze(reduce(_gathered(x, axis, width, count), "max", [axis]), [axis])
    return x


def _maxima_and_positions(x: Value, taps: tuple[int, ...], counts: Shape) -> list[Value]:
    elements, positions = x, spatial_positions(x)
    tap_axes = range(2, 2 + 2 * len(taps), 2)
    for axis, width, count in zip(tap_axes, taps, counts, strict=True):
        elements, positions = (_gathered(y, axis, width, count) for y in (elements, positions))
    maxima = reduce(elements, "max", tap_axes)
    return [squeeze(maxima, tap_axes), position_of_maximum(elements, positions, maxima, tap_axes)]
