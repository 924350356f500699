"""Pools that are given the size of their result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from lanewise.frontends.numpy.arrays import TracedArray
from lanewise.graph.nodes import Value
from lanewise.ir.sizes import Shape
from lanewise.nn import planar
from lanewise.nn.arguments import floats, integer, reals, spread
from lanewise.nn.positions import position_of_maximum, spatial_positions
from lanewise.nn.recording import traced
from lanewise.nn.spatial import record_spatial, spatial_lengths
from lanewise.ops.composites.adaptive import (
    even_averages,
    even_maxima,
    gathered_windows,
    longest_window,
    uneven_averages,
    uneven_maxima,
)
from lanewise.ops.composites.shapes import squeeze
from lanewise.ops.composites.statistics import mean, reduce

# None keeps the length of an axis.
OutputSize: TypeAlias = int | Sequence[int | None]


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
    return tuple(map(longest_window, x._shape[-len(counts) :], counts))


def _is_even(x: TracedArray, counts: tuple[int, ...]) -> bool:
    pairs = zip(x._shape[-len(counts) :], counts, strict=True)
    return all(length % count == 0 for length, count in pairs)


def record_averages(x: TracedArray, counts: tuple[int, ...]) -> Any:
    rank = len(counts)
    if max(counts) == 1:
        return record_spatial(_global_average, rank, x, ())
    if planar.suits_pieces(x, counts):
        return record_spatial(planar.pool_pieces, rank, x, ("mean", counts))
    build = even_averages if _is_even(x, counts) else uneven_averages
    return record_spatial(build, rank, x, (_longest_windows(x, counts),), sizes=(counts,))


def _record_maxima(x: TracedArray, counts: tuple[int, ...], with_positions: bool) -> Any:
    rank, taps = len(counts), _longest_windows(x, counts)
    if with_positions:
        return record_spatial(_maxima_and_positions, rank, x, (taps,), sizes=(counts,))
    if max(counts) == 1:
        return record_spatial(_global_maximum, rank, x, ())
    if planar.suits_pieces(x, counts):
        return record_spatial(planar.pool_pieces, rank, x, ("max", counts))
    build = even_maxima if _is_even(x, counts) else uneven_maxima
    return record_spatial(build, rank, x, (taps,), sizes=(counts,))


def _global_average(x: Value) -> Value:
    return mean(x, range(2, x.ndim))


def _global_maximum(x: Value) -> Value:
    return reduce(x, "max", range(2, x.ndim))


def _maxima_and_positions(x: Value, taps: tuple[int, ...], counts: Shape) -> list[Value]:
    elements, positions = x, spatial_positions(x)
    tap_axes = range(2, 2 + 2 * len(taps), 2)
    for axis, width, count in zip(tap_axes, taps, counts, strict=True):
        elements, positions = (
            gathered_windows(y, axis, width, count) for y in (elements, positions)
        )
    maxima = reduce(elements, "max", tap_axes)
    return [squeeze(maxima, tap_axes), position_of_maximum(elements, positions, maxima, tap_axes)]
