"""Non-maximum suppression, and the decoding of an SSD's boxes that comes before it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from lanewise.frontends.litert.registry import translates
from lanewise.frontends.models.operands import (
    fixed_integer,
    fixed_number,
    require_rank,
    require_shape,
    scalar,
)
from lanewise.frontends.models.source import ModelError
from lanewise.graph.nodes import Value, require_at_least
from lanewise.graph.types import FLOAT32, FLOAT64, INT32, INT64
from lanewise.ir.sizes import Size
from lanewise.ops.composites.detection import overlap, suppress, suppress_each_class
from lanewise.ops.composites.indexing import write_at
from lanewise.ops.composites.ordering import order
from lanewise.ops.composites.shapes import (
    concatenate,
    element_at,
    full,
    pad,
    slice_axis,
    swap_last_axes,
    take,
    unsqueeze,
)
from lanewise.ops.composites.statistics import arg_extreme, reduce
from lanewise.ops.ordering.nms import Suppress
from lanewise.ops.ordering.operator import Order
from lanewise.ops.primitives.control import while_loop
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.movement import broadcast_to, reshape
from lanewise.ops.primitives.sources import iota, literal, size_value


def _just_below(threshold: float) -> float:
    """Being above this is being at least the threshold, for a float32."""
    return float(np.nextafter(np.float32(threshold), np.float32(-np.inf)))


def _filled(x: Value, length: Size, fill: float = 0) -> Value:
    """With more rows at its end."""
    after = (length - x.shape[0], *[0] * (x.ndim - 1))
    return pad(x, [0] * x.ndim, after, literal(fill, x.dtype))


def _kept(boxes: Value, scores: Value, options: Suppress, most: int) -> tuple[Value, Value]:
    """The kept boxes' indices, padded with zeros to `most`, and their number."""
    result = suppress(boxes, scores, options=options)
    last = result.shape[0] - 1
    count = element_at(result, 0, last)
    indices = _filled(slice_axis(result, 0, 0, last), most)
    return where(iota([most], 0) < count, indices, 0), count


@translates("NON_MAX_SUPPRESSION_V4")
def suppress_boxes(
    boxes: Value, scores: Value, limit: Value, iou_threshold: Value, score_threshold: Value
) -> tuple[Value, Value]:
    """A box goes if it overlaps a better one by the threshold or more."""
    most = _most_kept(boxes, scores, limit)
    least_overlap = math.nextafter(fixed_number(iou_threshold, "threshold"), -math.inf)
    options = Suppress(least_overlap, fixed_number(score_threshold, "threshold"), most)
    indices, count = _kept(boxes, scores, options, most)
    return cast(indices, INT32), cast(count, INT32)


def _most_kept(boxes: Value, scores: Value, limit: Value) -> int:
    require_rank(scores, 1, "scores")
    require_shape(boxes, (scores.shape[0], 4), "boxes")
    if not boxes.dtype == scores.dtype == FLOAT32:
        raise ModelError("its boxes and scores must be of float32")
    most = fixed_integer(limit, "limit")
    require_at_least(most, 0, "its limit is negative")
    return most


@translates("NON_MAX_SUPPRESSION_V5")
def suppress_softly(
    boxes: Value,
    scores: Value,
    limit: Value,
    iou_threshold: Value,
    score_threshold: Value,
    sigma: Value,
) -> tuple[Value, Value, Value]:
    """With a `sigma`, each box that is kept also lowers the scores of those that it overlaps."""
    most = _most_kept(boxes, scores, limit)
    width = fixed_number(sigma, "sigma")
    if not width > 0 or most == 0 or scores.size == 0:
        indices, count = suppress_boxes(boxes, scores, limit, iou_threshold, score_threshold)
        places = cast(indices, INT64)
        chosen = take(_filled(scores, scores.shape[0] + 1), places, 0)
        return indices, where(iota([most], 0) < cast(count, INT64), chosen, 0), count

    def has_candidates(remaining: Value, least: Value) -> Value:
        return reshape(reduce(remaining > least, "max", [0]), ())

    def iteration(
        count: Value, remaining: Value, indices: Value, chosen: Value, *fixed: Value
    ) -> list[Value]:
        corners, most_overlap, least = fixed
        best = reshape(arg_extreme(remaining, "max", 0), ())
        indices = write_at(indices, cast(best, INT32), [count], [0], 0)
        chosen = write_at(chosen, take(remaining, best, 0), [count], [0], 0)
        overlaps = overlap(take(corners, best, 0), corners)
        overlaps = where(
            elementwise("isnan", overlaps), 0, overlaps
        )  # Two empty boxes have no union.
        is_gone = (overlaps >= most_overlap) | elementwise("equal", iota(remaining.shape, 0), best)
        lowered = remaining * elementwise("exp", overlaps * overlaps * (-0.5 / width))
        remaining = where(~is_gone & (remaining > least), lowered, -math.inf)
        return [
            (count + 1 < most) & has_candidates(remaining, least),
            count + 1,
            remaining,
            indices,
            chosen,
        ]

    least = scalar(score_threshold, "threshold")
    remaining = where(scores > least, scores, -math.inf)
    carried = [literal(0, INT64), remaining, full([most], 0, INT32), full([most], 0, FLOAT32)]
    fixed = (boxes, scalar(iou_threshold, "threshold"), least)
    count, _, indices, chosen = while_loop(
        has_candidates(remaining, least), iteration, carried, *fixed
    )
    return indices, chosen, cast(count, INT32)


class Detections(NamedTuple):
    """Vectors with an element for each row of the results, and how many boxes were found."""

    boxes: Value  # Their indices.
    classes: Value
    scores: Value
    is_used: Value
    total: Value


@translates("TFLite_Detection_PostProcess", on_reals=True)
def detect(
    encodings: Value,
    predictions: Value,
    anchors: Value,
    *,
    max_detections: int,
    num_classes: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    max_classes_per_detection: int = 1,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
) -> tuple[Value, ...]:
    """Gives boxes, classes, scores and a count. A first class for the background is passed over."""
    require_rank(encodings, 3, "box encodings")
    require_rank(predictions, 3, "class predictions")
    count = encodings.shape[1]
    columns = int(predictions.shape[2])
    require_shape(encodings, (1, count, encodings.shape[2]), "box encodings")
    require_shape(predictions, (1, count, columns), "class predictions")
    require_shape(anchors, (count, 4), "anchors")
    require_at_least(encodings.shape[2], 4, "a box's encoding must have four numbers")
    require_at_least(count, 1, "it has no anchors")
    limits = (max_detections, num_classes, max_classes_per_detection, detections_per_class)
    if not all(0 < limit < 2**31 for limit in limits):
        raise ModelError("its numbers of classes and detections must be positive")
    if columns - num_classes not in (0, 1) or not 0 < nms_iou_threshold <= 1:
        raise ModelError("its num_classes or its nms_iou_threshold is out of range")
    if not encodings.dtype == predictions.dtype == anchors.dtype == FLOAT32:
        raise ModelError("its operands must be of float32, or quantized")

    boxes = _decoded(element_at(encodings, 0, 0), anchors, (y_scale, x_scale, h_scale, w_scale))
    scores = slice_axis(element_at(predictions, 0, 0), 1, columns - num_classes, num_classes)
    options = Suppress(float(nms_iou_threshold), _just_below(nms_score_threshold), max_detections)
    if use_regular_nms:
        each_class = options._replace(max_output=min(detections_per_class, max_detections))
        found = _for_each_class(boxes, scores, each_class, max_detections)
    else:
        found = _by_best_class(boxes, scores, options, max_detections, max_classes_per_detection)
    results = (
        where(unsqueeze(found.is_used, 1), take(boxes, found.boxes, 0), 0),
        where(found.is_used, cast(found.classes, FLOAT32), 0),
        where(found.is_used, found.scores, 0),
    )
    rows = max_detections * max_classes_per_detection
    padded = [unsqueeze(_filled(result, rows), 0) for result in results]
    return (*padded, reshape(cast(found.total, FLOAT32), [1]))


def _decoded(encodings: Value, anchors: Value, scales: tuple[float, ...]) -> Value:
    """From a centre and a size, relative to an anchor's, to (top, left, bottom, right)."""

    def column(x: Value, position: int) -> Value:
        return cast(slice_axis(x, 1, position, 1), FLOAT64)

    lows, highs = [], []
    for axis in range(2):
        side = column(anchors, 2 + axis)
        centre = cast(
            column(encodings, axis) / scales[axis] * side + column(anchors, axis), FLOAT32
        )
        growth = elementwise("exp", column(encodings, 2 + axis) / scales[2 + axis])
        half = cast(growth * side * 0.5, FLOAT32)
        lows.append(centre - half)
        highs.append(centre + half)
    return concatenate([*lows, *highs], 1)


def _best(scores: Value, count: int) -> tuple[Value, ...]:
    """The highest along the last axis, and their positions. Of equal ones, the first wins."""
    options = Order(scores.ndim - 1, descending=True, outputs=("sorted", "indices"), kept=count)
    return order(scores, options=options)


def _by_best_class(
    boxes: Value, scores: Value, options: Suppress, most: int, classes_per_box: int
) -> Detections:
    """Boxes compete by their highest scores. Each that is kept has a row for each of its best."""
    indices, count = _kept(boxes, element_at(reduce(scores, "max", [1]), 1, 0), options, most)
    listed = min(classes_per_box, int(scores.shape[1]))
    best, classes = _best(take(scores, indices, 0), listed)
    is_used = broadcast_to(iota([most, 1], 0) < count, best.shape)

    def as_rows(table: Value) -> Value:
        wide = pad(table, (0, 0), (0, classes_per_box - listed), literal(0, table.dtype))
        return reshape(wide, [wide.size])

    repeated = broadcast_to(unsqueeze(indices, 1), best.shape)
    return Detections(as_rows(repeated), as_rows(classes), as_rows(best), as_rows(is_used), count)


def _for_each_class(boxes: Value, scores: Value, options: Suppress, most: int) -> Detections:
    """Each class keeps its own boxes, and then the best of all those are chosen."""
    by_class = unsqueeze(swap_last_axes(scores), 0)
    rows = suppress_each_class(unsqueeze(boxes, 0), by_class, options)
    classes, indices = element_at(rows, 1, 1), element_at(rows, 1, 2)
    found = take(reshape(scores, [scores.size]), indices * size_value(scores.shape[1]) + classes, 0)
    room = rows.shape[0] + most
    best, places = _best(_filled(found, room, -math.inf), most)
    count = elementwise("minimum", size_value(rows.shape[0]), most)
    indices, classes = (take(_filled(column, room), places, 0) for column in (indices, classes))
    return Detections(indices, classes, best, iota([most], 0) < count, count)
