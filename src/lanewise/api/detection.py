"""Non-maximum suppression."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.api.arguments import integer
from lanewise.api.dispatch import host_of, recorded, run_many
from lanewise.api.hints import Plain, Same
from lanewise.ops.numbers import real_number
from lanewise.ops.ordering.nms import Suppress
from lanewise.runtime.arrays import Deferred, like
from lanewise.runtime.gpu.backend import DeviceArray
from lanewise.runtime.torch_tensors import is_recorded


def nms(
    boxes: Same | Plain,
    scores: Any,
    iou_threshold: float,
    *,
    classes: Any = None,
    score_threshold: float | None = None,
    max_output: int | None = None,
) -> Same:
    """The int64 indices of the boxes that no better box suppresses, by falling score.

    Args:
        boxes: (n, 4): two opposite corners, in either order.
        iou_threshold: From 0 to 1. A box is suppressed at an IoU strictly above it.
        classes: An id for each box. Only boxes of one class suppress each other.
        score_threshold: Only scores strictly above it are kept.
        max_output: Stop after keeping this many.
    """
    if is_recorded(boxes):
        options = {"classes": classes, "score_threshold": score_threshold, "max_output": max_output}
        return recorded(nms, "nms", boxes, scores, iou_threshold, **options)
    overlap = real_number(iou_threshold, "iou_threshold")
    if not 0 <= overlap <= 1:
        raise ValueError(f"iou_threshold is {iou_threshold}, but must be from 0 to 1")
    least = score_threshold
    if least is not None:
        least = (
            float(least)
            if least in (math.inf, -math.inf)
            else real_number(least, "score_threshold")
        )
    most = None if max_output is None else integer(max_output, "max_output")
    if most is not None and most < 0:
        raise ValueError(f"max_output is {max_output}, but must not be negative")
    given = {"boxes": boxes, "scores": scores} | ({} if classes is None else {"classes": classes})
    hosts: dict[str, Any] = {
        name: value if isinstance(value, Deferred) else host_of(value, name)
        for name, value in given.items()
    }
    if hosts["boxes"].shape == (0,):  # An empty list.
        hosts["boxes"] = np.empty((0, 4))
    (kept,) = run_many(_make, (overlap, least, most), hosts, None, boxes)
    if isinstance(kept, Deferred):  # It is part of a jitted function, and has its length already.
        return like(boxes, kept)
    if isinstance(kept, DeviceArray):
        return like(boxes, replace(kept, shape=(int(kept.numpy()[-1]),)))
    return like(boxes, kept[: kept[-1]].copy())


def _make(rank: int, *options: Any) -> Suppress:
    return Suppress(*options)
