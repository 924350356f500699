"""What detectors do with boxes: suppress those that overlap, and pool the features inside them."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from lanewise.graph.definitions import composite, implements, options_as_operator
from lanewise.graph.nodes import Value
from lanewise.graph.types import FLOAT64, INT64
from lanewise.ir.sizes import Size
from lanewise.ops.composites.activations import clip
from lanewise.ops.composites.indexing import put_along_axis, true_positions
from lanewise.ops.composites.ordering import order
from lanewise.ops.composites.sampling import (
    pixels_at,
    sample,
    taps_at,
    weighted_pixels,
    whole_numbers,
)
from lanewise.ops.composites.shapes import (
    concatenate,
    element_at,
    full,
    slice_axis,
    squeeze,
    stack,
    take,
    unsqueeze,
)
from lanewise.ops.composites.statistics import reduce, scan
from lanewise.ops.ordering.nms import Suppress
from lanewise.ops.ordering.operator import Order
from lanewise.ops.primitives.control import size_from, while_loop
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.movement import IndexMap, Move, broadcast_to, reshape, scatter
from lanewise.ops.primitives.sources import iota, literal, size_value, undefined


@composite
def suppress(boxes: Value, scores: Value, *classes: Value, options: Suppress) -> Value:
    """The indices of the boxes that are kept, best first. The last element is how many they are.

    By definition, each box that is not yet suppressed suppresses the later ones that it overlaps.
    """
    count, most = scores.shape[0], options.most_of(scores.shape[0])
    if most == 0:
        return full([1], 0, INT64)
    ranked, indices = order(scores, options=Order(0, True, outputs=("sorted", "indices")))
    least = options.score_threshold
    passes = full([count], True, bool) if least is None else ranked > least

    def iterate(number: Value, is_alive: Value, corners: Value, *labels: Value) -> list[Value]:
        overlaps = overlap(take(corners, number, 0), corners) > options.iou_threshold
        for label in labels:
            overlaps &= elementwise("equal", label, take(label, number, 0))
        dies = take(is_alive, number, 0) & overlaps & (iota([count], 0) > number)
        return [number + 1 < size_value(count), number + 1, is_alive & ~dies]

    corners = take(cast(boxes, FLOAT64), indices, 0)
    labels = [take(label, indices, 0) for label in classes]
    carried = [literal(0, INT64), passes]
    _, is_kept = while_loop(size_value(count) > 0, iterate, carried, corners, *labels)
    ones, spare = cast(is_kept, INT64), size_value(most)
    places = clip(where(is_kept, scan(ones, "sum", 0) - 1, spare), None, spare)
    chosen = put_along_axis(full([most + 1], 0, INT64), indices, places, 0)
    total = clip(reduce(ones, "sum", [0]), None, spare)
    return concatenate([slice_axis(chosen, 0, 0, most), total], 0)


def overlap(box: Value, boxes: Value) -> Value:
    """The intersection over the union. A box is any two opposite corners."""

    def ends(x: Value) -> tuple[Value, Value]:
        first, second = (slice_axis(x, 1, start, 2) for start in (0, 2))
        return elementwise("minimum", first, second), elementwise("maximum", first, second)

    def area(low: Value, high: Value) -> Value:
        return squeeze(reduce(clip(high - low, 0, None), "product", [1]), [1])

    low, high = ends(unsqueeze(box, 0))
    lows, highs = ends(boxes)
    shared = area(elementwise("maximum", low, lows), elementwise("minimum", high, highs))
    return shared / (area(low, high) + area(lows, highs) - shared)


implements(suppress)(options_as_operator)


def suppress_each_class(boxes: Value, scores: Value, options: Suppress) -> Value:
    """From (batch, count, 4) and (batch, classes, count) to rows of an example, class and box."""
    batch, classes, count = scores.shape
    problems, most = batch * classes, options.most_of(count)
    if problems * most == 0:
        return full((0, 3), 0, INT64)

    def iterate(number: Value, table: Value, corners: Value, rows: Value) -> list[Value]:
        example = take(corners, number // size_value(classes), 0)
        kept = suppress(example, take(rows, number, 0), options=options)
        row = IndexMap((0, 0), ((Move(1),),))
        table = scatter(table, kept, row, [broadcast_to(number, kept.shape)], [0])
        return [number + 1 < size_value(problems), number + 1, table]

    carried = [literal(0, INT64), undefined((problems, most + 1), INT64)]
    rows = reshape(scores, (problems, count))
    _, table = while_loop(size_value(problems) > 0, iterate, carried, boxes, rows)
    is_used = iota([most + 1], 0) < slice_axis(table, 1, most, 1)
    places = true_positions(reshape(is_used, [table.size]))
    problem = places // size_value(most + 1)
    chosen = take(reshape(table, [table.size]), places, 0)
    return stack([problem // size_value(classes), problem % size_value(classes), chosen], 1)


# The pools below work on (regions, rows of bins, columns of bins, rows in a bin, columns in a bin).
_INSIDE_A_BIN = (3, 4)


def _of_regions(x: Value) -> Value:
    return reshape(x, (x.shape[0], 1, 1, 1, 1))


def _counting(count: Size, axis: int) -> Value:
    return iota([count, *[1] * (4 - axis)], 0)


def _largest(counts: Value) -> Size:
    return size_from(reshape(clip(reduce(counts, "max", range(counts.ndim)), 1, None), ()))


def _edges(boxes: Value, axis: int) -> tuple[Value, Value]:
    """A box is its left, top, right and bottom."""
    low, high = (_of_regions(element_at(boxes, 1, first - axis)) for first in (1, 3))
    return low, high


def align_regions(
    images: Value,
    numbers: Value,
    boxes: Value,
    bins: Sequence[int],
    *,
    samples: int,
    least_side: float | None,
    takes_max: bool,
) -> Value:
    """Pools `samples` by `samples` points in each bin, or with 0 about one for each pixel.

    Channels are last. The maximum is of the weighted pixels, as ONNX defines it.
    """
    axes, counts, is_used = [], [], literal(True, bool)
    for axis, length in enumerate(images.shape[1:3]):
        low, high = _edges(boxes, axis)
        side = clip(high - low, least_side, None) / bins[axis]
        count = literal(samples, side.dtype) if samples else elementwise("ceil", side)
        points = cast(_counting(samples or _largest(whole_numbers(count)), 3 + axis), side.dtype)
        start = low + cast(_counting(bins[axis], 1 + axis), side.dtype) * side
        positions = start + (points + 0.5) * side / count
        end = cast(size_value(length), side.dtype)
        exists = (positions >= -1) & (positions <= end) & (points < count)
        inside = where(exists, clip(positions, 0, end - 1), 0)
        axes.append(
            [tap._replace(exists=exists) for tap in taps_at(inside, length, padding="border")]
        )
        counts.append(count)
        is_used &= points < count
    area = unsqueeze(counts[0] * counts[1], counts[0].ndim)
    if not takes_max:
        total = reduce(sample(images, _of_regions(numbers), axes), "sum", _INSIDE_A_BIN)
        return squeeze(total / clip(area, 1, None), _INSIDE_A_BIN)
    terms = weighted_pixels(images, _of_regions(numbers), axes)
    best = functools.reduce(functools.partial(elementwise, "maximum"), terms)
    used = unsqueeze(is_used, is_used.ndim)
    largest = reduce(where(used, best, float("-inf")), "max", _INSIDE_A_BIN)
    has_points = reduce(broadcast_to(used, (*best.shape[:-1], 1)), "max", _INSIDE_A_BIN)
    return squeeze(where(has_points, largest, 0), _INSIDE_A_BIN)


def max_pool_regions(images: Value, numbers: Value, boxes: Value, bins: Sequence[int]) -> Value:
    """The boxes are whole pixels, and include their far edges. An empty bin gives 0."""
    indices, is_filled = [], literal(True, bool)
    for axis, length in enumerate(images.shape[1:3]):
        low, high = _edges(boxes, axis)
        side = clip(high - low + 1, 1, None) / bins[axis]
        number = cast(_counting(bins[axis], 1 + axis), side.dtype)
        edges = elementwise("floor", number * side), elementwise("ceil", (number + 1) * side)
        first, stop = (clip(whole_numbers(edge + low), 0, size_value(length)) for edge in edges)
        # A short bin repeats its last pixel, which leaves its maximum as it is.
        index = elementwise(
            "minimum", first + _counting(_largest(stop - first), 3 + axis), stop - 1
        )
        indices.append(clip(index, 0, None))
        is_filled &= stop > first
    largest = reduce(pixels_at(images, _of_regions(numbers), indices), "max", _INSIDE_A_BIN)
    return squeeze(where(unsqueeze(is_filled, 5), largest, 0), _INSIDE_A_BIN)
