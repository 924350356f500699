"""Sorting, top-k, non-maximum suppression and sampling."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch

from lanewise.api import detection, ordering, sampling
from lanewise.api.torch_operators.schemas import (
    Tensor,
    define,
    empty_result,
    graph_tensor,
    plain_number,
    with_size,
    write_out,
)


def _along(x: Tensor, axis: Any) -> tuple[Tensor, int]:
    return (x.reshape(-1), 0) if axis is None else (x, operator.index(axis))


def _record_sort(op: Any, x: Tensor, axis: Any, *, descending: Any, stable: Any, out: Any) -> Any:
    return write_out(out, op(*_along(x, axis), bool(descending), stable))


def _record_argsort(
    op: Any, x: Tensor, axis: Any, *, descending: Any, valid_count: Any, out: Any
) -> Tensor:
    return write_out(out, op(*_along(x, axis), bool(descending), graph_tensor(valid_count, x)))


def _record_topk(op: Any, x: Tensor, k: Any, axis: Any, *, largest: Any) -> Any:
    return op(*_along(x, axis), plain_number(k, "k"), bool(largest))


def _record_sort_by_key(op: Any, keys: Tensor, values: Any, axis: Any, *, descending: Any) -> Any:
    payload, _ = _along(graph_tensor(values, keys), axis)
    return op(*_along(keys, axis), payload, bool(descending))


def _topk_shapes(x: Tensor, axis: int, k: Any, largest: bool) -> tuple[Tensor, Tensor]:
    shape = with_size(x.shape, axis, k)
    return empty_result(x, shape, x.dtype), empty_result(x, shape, torch.int64)


def _record_nms(op: Any, boxes: Tensor, scores: Any, overlap: Any, **options: Any) -> Tensor:
    return op(
        boxes,
        graph_tensor(scores, boxes),
        plain_number(overlap, "iou_threshold"),
        graph_tensor(options["classes"], boxes),
        plain_number(options["score_threshold"], "score_threshold"),
        plain_number(options["max_output"], "max_output"),
    )


def _nms(boxes: Any, scores: Any, overlap: float, classes: Any, least: Any, most: Any) -> Any:
    options = {"classes": classes, "score_threshold": least, "max_output": most}
    return detection.nms(boxes, scores, overlap, **options)


def _nms_shapes(boxes: Tensor, *others: Any) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def _record_sample(op: Any, logits: Tensor, *, rng: Any, **options: Any) -> Tensor:
    # A fresh seed is drawn in the graph, so that no pass takes two calls for the same one.
    if rng is None:
        seed = torch.randint(2**62, ())
    elif isinstance(rng, int):
        seed = torch.full((), rng, dtype=torch.int64)
    elif isinstance(rng, torch.Tensor):
        seed = rng
    else:
        raise TypeError("rng must be None, an integer or a tensor in a graph of torch's")
    settings = []
    for name, unset in sampling.UNSET.items():
        value = unset if options[name] is None and name != "temperature" else options[name]
        dtype = None if name == "top_k" else torch.float64
        settings.append(torch.as_tensor(sampling.filled(value, unset), dtype=dtype))
    return op(logits, seed, *settings)


def _sample(logits: Tensor, seed: Tensor, *settings: Tensor) -> Any:
    given = (x if x.ndim else x.item() for x in (seed, *settings))
    return sampling.sample(logits, **dict(zip(("rng", *sampling.UNSET), given, strict=True)))


define(
    "sort(Tensor x, int axis, bool descending, bool stable) -> Tensor",
    lambda x, axis, descending, stable: ordering.sort(
        x, axis, descending=descending, stable=stable
    ),
    lambda x, axis, descending, stable: empty_result(x, x.shape, x.dtype),
)
define(
    "argsort(Tensor x, int axis, bool descending, Tensor? valid_count) -> Tensor",
    lambda x, axis, descending, counts: ordering.argsort(
        x, axis, descending=descending, valid_count=counts
    ),
    lambda x, axis, descending, counts: empty_result(x, x.shape, torch.int64),
)
define(
    "topk(Tensor x, int axis, SymInt k, bool largest) -> (Tensor, Tensor)",
    lambda x, axis, k, largest: ordering.topk(x, k, axis, largest=largest),
    _topk_shapes,
)
define(
    "sort_by_key(Tensor keys, int axis, Tensor payload, bool descending) -> (Tensor, Tensor)",
    lambda keys, axis, values, descending: ordering.sort_by_key(
        keys, values, axis, descending=descending
    ),
    lambda keys, axis, values, descending: (
        empty_result(keys, keys.shape, keys.dtype),
        empty_result(keys, keys.shape, values.dtype),
    ),
)
define(
    "nms(Tensor boxes, Tensor scores, float iou_threshold, Tensor? classes, "
    "float? score_threshold, SymInt? max_output) -> Tensor",
    _nms,
    _nms_shapes,
    is_dynamic=True,
)
define(
    "sample(Tensor logits, Tensor seed, Tensor temperature, Tensor top_k, Tensor top_p, "
    "Tensor min_p) -> Tensor",
    _sample,
    lambda logits, *others: logits.new_empty(logits.shape[:-1], dtype=torch.int64),
)


RECORDERS: dict[str, Callable[..., Any]] = {
    "sort": _record_sort,
    "argsort": _record_argsort,
    "topk": _record_topk,
    "sort_by_key": _record_sort_by_key,
    "nms": _record_nms,
    "sample": _record_sample,
}
