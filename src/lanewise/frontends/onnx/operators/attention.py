"""Attention and rotary embedding. The rarer options are left to ONNX's own function bodies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from onnx import TensorProto

from lanewise.frontends.models.operands import require_rank, require_shape
from lanewise.frontends.onnx.registry import translates
from lanewise.graph.nodes import Value, require_at_least, require_equal
from lanewise.graph.types import BOOL, FLOAT64, is_floating, working_dtype
from lanewise.ops.composites.attention import Attending, attention, join_heads, rotate, split_heads
from lanewise.ops.composites.indexing import rows_at
from lanewise.ops.composites.shapes import concatenate, unsqueeze
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.movement import broadcast_to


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
    is_flat = query.ndim == 3
    past = 0 if past_key is None else past_key.shape[2]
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
    if is_rare or (softmax_precision == TensorProto.DOUBLE and query.dtype != FLOAT64):
        return NotImplemented
    rate = 1 / math.sqrt(int(query.shape[3])) if scale is None else scale
    result = attention(
        query, key, value, mask, Attending(rate, past if is_causal else None, softcap)
    )
    return join_heads(result) if is_flat else result, key, value


@translates("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Value,
    cosines: Value,
    sines: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    """With no positions, the tables have a row for each token."""
    if x.ndim == 3:
        require_at_least(num_heads, 1, "its num_heads must be positive")
    heads = split_heads(x, num_heads) if x.ndim == 3 else x
    require_rank(heads, 4, "input")
    require_shape(sines, cosines.shape, "sin_cache")
    batch, _, length, size = heads.shape
    rotary_size = rotary_embedding_dim or size
    wide = working_dtype(x.dtype)
    require_equal(
        2 * cosines.shape[-1], rotary_size, f"its tables do not have {rotary_size} / 2 angles"
    )
    rows = (rows_at(table, positions) if positions else table for table in (cosines, sines))
    tables = (
        unsqueeze(broadcast_to(cast(table, wide), (batch, length, rotary_size // 2)), 1)
        for table in rows
    )
    result = cast(rotate(cast(heads, wide), *tables, is_interleaved=bool(interleaved)), x.dtype)
    return join_heads(result) if x.ndim == 3 else result
