"""Non-maximum suppression."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lanewise.api.arguments import integer
from lanewise.api.dispatch import host_of, recorded, run_many
from lanewise.api.hints import Plain, Same
from lanewise.ops.numbers import real_number
from lanewise.ops.ordering.nms import Suppress
from lanewise.runtime.arrays import Deferred, like
from lanewise.runtime.devices import Array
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

    For a batch of images it gives a list, with such an array for each. A batch is an array with one
    more axis, or a list, whose images may then differ in their numbers of boxes.

    Args:
        boxes: (n, 4) or (images, n, 4): two opposite corners, in either order.
        iou_threshold: From 0 to 1. A box is suppressed at an IoU strictly above it.
        classes: An id for each box. Only boxes of one class suppress each other.
        score_threshold: Only scores strictly above it are kept.
        max_output: Stop after keeping this many.
    """
    options: dict[str, Any] = {"score_threshold": score_threshold, "max_output": max_output}
    if _is_batch(boxes):
        kept_in_each: Any = [
            nms(image.boxes, image.scores, iou_threshold, classes=image.classes, **options)
            for image in _images(boxes, scores, classes)
        ]
        return kept_in_each
    if is_recorded(boxes):
        options["classes"] = classes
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


class _Image(NamedTuple):
    boxes: Any
    scores: Any
    classes: Any = None


def _is_batch(boxes: Any) -> bool:
    if isinstance(boxes, list | tuple) and len(boxes):
        return _is_batch_member(boxes[0])
    return len(getattr(boxes, "shape", ())) == 3


def _is_batch_member(boxes: Any) -> bool:
    """An image may have no boxes, which no single box could be."""
    if isinstance(boxes, list | tuple):
        return not boxes or isinstance(boxes[0], list | tuple) or np.ndim(boxes[0]) > 0
    return len(getattr(boxes, "shape", ())) == 2


def _images(boxes: Any, scores: Any, classes: Any) -> list[_Image]:
    given = {"boxes": boxes, "scores": scores, "classes": classes}
    rows = {name: _rows(array, name) for name, array in given.items() if array is not None}
    for name, part in rows.items():
        if len(part) != len(rows["boxes"]):
            raise ValueError(f"{name} has {len(part)} images, but boxes has {len(rows['boxes'])}")
    return [_Image(*parts) for parts in zip(*rows.values(), strict=True)]


def _rows(batch: Any, name: str) -> list[Any]:
    if isinstance(batch, list | tuple):
        return list(batch)
    if not getattr(batch, "shape", ()):
        raise ValueError(f"{name} has no axes, but must have one for the images")
    row = _jitted_row() if isinstance(batch, Array) else _row
    return [row(batch, number) for number in range(batch.shape[0])]


def _row(batch: Any, number: int) -> Any:
    return batch[number]


@functools.cache
def _jitted_row() -> Callable[..., Any]:
    """An `lw.Array` can be indexed only inside a jitted function."""
    from lanewise.api.jit import jit

    return jit(_row)


def _make(rank: int, *options: Any) -> Suppress:
    return Suppress(*options)
