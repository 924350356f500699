"""Pools that are given the size of their result. Channels are first.

Along an axis, result `i` of `count` covers the elements from `floor(i * length / count)` up to
`ceil((i + 1) * length / count)`. Where `count` divides `length`, that is an ordinary pool.
"""

from __future__ import annotations

import math

from lanewise.graph.nodes import Value
from lanewise.graph.types import working_dtype
from lanewise.ir.sizes import Shape, Size
from lanewise.ops.composites import convolution
from lanewise.ops.composites.shapes import squeeze, take
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import iota, size_value
from lanewise.ops.sliding import Sliding

_MOST_UNROLLED_TAPS = 12


def longest_window(length: int, count: int) -> int:
    """A window starts inside an element by at most `1 - gcd / count` of it."""
    return -((math.gcd(length, count) - count - length) // count)


def _tiling(taps: tuple[int, ...], counts: Shape) -> list[Sliding]:
    return [Sliding(width, width, 1, 0, count) for width, count in zip(taps, counts, strict=True)]


def even_averages(x: Value, taps: tuple[int, ...], counts: Shape) -> Value:
    return cast(convolution.sum_pool(x, _tiling(taps, counts)) / math.prod(taps), x.dtype)


def even_maxima(x: Value, taps: tuple[int, ...], counts: Shape) -> Value:
    return convolution.max_pool(x, _tiling(taps, counts))


def _bounds(length: Size, count: Size) -> tuple[Value, Value]:
    """Where each window starts and stops."""
    starts = iota([count], 0, 0, length) // size_value(count)
    stops = iota([count], 0, length + count - 1, length) // size_value(count)
    return starts, stops


def gathered_windows(x: Value, axis: int, taps: int, count: Size) -> Value:
    """The axis gives way to (taps, windows). A short window repeats its last element."""
    starts, stops = _bounds(x.shape[axis], count)
    return take(x, elementwise("minimum", starts + iota([taps, 1], 0), stops - 1), axis)


def uneven_averages(x: Value, taps: tuple[int, ...], counts: Shape) -> Value:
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
            terms = where(is_inside, gathered_windows(result, axis, width, count), 0)
            total = squeeze(reduce(terms, "sum", [axis]), [axis])
        result = total / cast(lengths, total.dtype)
    return convolution.channels_first(cast(result, x.dtype))


def uneven_maxima(x: Value, taps: tuple[int, ...], counts: Shape) -> Value:
    for axis, (width, count) in enumerate(zip(taps, counts, strict=True), 2):
        x = squeeze(reduce(gathered_windows(x, axis, width, count), "max", [axis]), [axis])
    return x
