"""Operators on boxes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.frontends.models.operands import fixed_number, require_rank, require_shape
from lanewise.frontends.models.slicing import ENDLESS
from lanewise.frontends.onnx.registry import choice, translates
from lanewise.graph.nodes import Value
from lanewise.graph.types import INT64, working_dtype
from lanewise.ir.errors import ArgumentError
from lanewise.ops.composites import detection
from lanewise.ops.composites.convolution import channels_first, channels_last
from lanewise.ops.composites.shapes import concatenate, element_at, slice_axis
from lanewise.ops.ordering.nms import Suppress
from lanewise.ops.primitives.control import check
from lanewise.ops.primitives.elementwise import cast, elementwise
from lanewise.ops.primitives.sources import size_value

_MOST_BINS = 1 << 16  # Along an axis. It also limits the samples in each.


def _option(given: Value | None, role: str, default: float | None) -> Any:
    return default if given is None or given.size == 0 else fixed_number(given, role)


@translates("NonMaxSuppression")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    least_score: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    require_rank(scores, 3, "scores")
    require_shape(boxes, (scores.shape[0], scores.shape[2], 4), "boxes")
    limit = max(_option(most, "max_output_boxes_per_class", 0), 0)
    options = Suppress(
        iou_threshold=_option(overlap, "iou_threshold", 0.0),
        score_threshold=_option(least_score, "score_threshold", None),
        max_output=None if limit >= ENDLESS else limit,
    )
    if not 0 <= options.iou_threshold <= 1:
        raise ArgumentError(
            f"its iou_threshold is {options.iou_threshold}, but must be from 0 to 1"
        )
    if center_point_box:
        centres = slice_axis(boxes, 2, 0, 2)
        halves = slice_axis(boxes, 2, 2, 2) * 0.5
        boxes = concatenate([centres - halves, centres + halves], 2)
    return detection.suppress_each_class(boxes, scores, options)


def _images_and_numbers(x: Value, numbers: Value, counts: Sequence[int]) -> tuple[Value, Value]:
    require_rank(x, 4, "X")
    if not all(0 < count <= _MOST_BINS for count in counts):
        raise ArgumentError(f"its numbers of bins and samples must be from 1 to {_MOST_BINS:,}")
    is_inside = (numbers >= 0) & (numbers < cast(size_value(x.shape[0]), numbers.dtype))
    check(is_inside, IndexError, "a region's batch index is out of bounds")
    return channels_last(cast(x, working_dtype(x.dtype))), cast(numbers, INT64)


@translates("RoiAlign", since=16)
def align_regions(
    x: Value,
    rois: Value,
    batch_indices: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    require_rank(batch_indices, 1, "batch_indices")
    require_shape(rois, (batch_indices.size, 4), "rois")
    bins = output_height, output_width
    images, numbers = _images_and_numbers(x, batch_indices, [*bins, sampling_ratio or 1])
    choice("coordinate mode", coordinate_transformation_mode, "half_pixel output_half_pixel")
    is_centred = coordinate_transformation_mode == "half_pixel"
    pooled = detection.align_regions(
        images,
        numbers,
        cast(rois, images.dtype) * spatial_scale - (0.5 if is_centred else 0),
        bins,
        samples=sampling_ratio,
        least_side=None if is_centred else 1,
        takes_max=choice("mode", mode, "avg max") == "max",
    )
    return channels_first(cast(pooled, x.dtype))


@translates("RoiAlign")
def align_regions_from_corners(x: Value, rois: Value, numbers: Value, **options: Any) -> Value:
    options["coordinate_transformation_mode"] = "output_half_pixel"
    return align_regions(x, rois, numbers, **options)


@translates("MaxRoiPool")
def max_pool_regions(
    x: Value, rois: Value, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Value:
    require_shape(rois, (rois.shape[0], 5), "rois")
    if len(pooled_shape) != 2:
        raise ArgumentError("its pooled_shape must be a height and a width")
    wide = cast(rois, working_dtype(rois.dtype))
    images, numbers = _images_and_numbers(x, element_at(wide, 1, 0), pooled_shape)
    scaled = slice_axis(wide, 1, 1, 4) * spatial_scale
    boxes = elementwise("copysign", elementwise("floor", abs(scaled) + 0.5), scaled)
    pooled = detection.max_pool_regions(images, numbers, boxes, pooled_shape)
    return channels_first(cast(pooled, x.dtype))
