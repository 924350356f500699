"""Attention and rotary embedding. The rarer options are left to ONNX's own function bodies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lanewise.frontends.onnx.registry import translates
from lanewise.graph.nodes import Value
from lanewise.graph.types import BOOL, FLOAT64, is_floating
from lanewise.ops.composites.attention import Attending, attention, join_heads, split_heads
from lanewise.ops.composites.shapes import concatenate


@translates("Attention")
def attend(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    key_counts: Value | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    outputs: Sequence[bool],
) -> Any:
    is_flat, past = query.ndim == 3, 0 if past_key is None else past_key.shape[2]
    if is_flat:
        query = split_heads(query, q_num_heads)
        key, value = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    if past_key is not None and past_value is not None:
        key, value = concatenate([past_key, key], 2), concatenate([past_value, value], 2)
    is_rare = (
        key_counts is not None or any(outputs[3:]) or max(left_window_size, right_window_size) >= 0
    )
    if mask is not None:  # One that is shorter than the keys hides the rest.
        is_short = isinstance(key.shape[2] - mask.shape[-1], int) and mask.shape[-1] != key.shape[2]
        is_rare |= is_short or not (mask.dtype == BOOL or is_floating(mask.dtype))
    if is_rare or (softmax_precision == 11 and query.dtype != FLOAT64):
        return NotImplemented
    rate = 1 / math.sqrt(int(query.shape[3])) if scale is None else scale
    result = attention(
        query, key, value, mask, Attending(rate, past if is_causal else None, softcap)
    )
    return join_heads(result) if is_flat else result, key, value
