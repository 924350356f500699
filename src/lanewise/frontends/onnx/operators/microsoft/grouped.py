"""`GroupQueryAttention` and `RotaryEmbedding`, of which optimised decoders are made."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from lanewise.frontends.models.operands import require_rank, require_shape, scalar, sizes
from lanewise.frontends.models.slicing import split_into
from lanewise.frontends.models.source import ModelError
from lanewise.frontends.onnx.operators.attention import rotary_embedding
from lanewise.frontends.onnx.operators.microsoft.attention import heads_of, scale_for
from lanewise.frontends.onnx.operators.microsoft.checks import (
    refuse,
    require_floats,
    require_signed_integers,
)
from lanewise.frontends.onnx.registry import translates
from lanewise.graph.nodes import Value, require_at_least, require_equal
from lanewise.graph.types import INT64, working_dtype
from lanewise.ir.sizes import Size, larger
from lanewise.ops.composites.attention import Attending, attention, join_heads
from lanewise.ops.composites.indexing import put_along_axis
from lanewise.ops.composites.shapes import concatenate, full, pad, slice_axis, unsqueeze, with_size
from lanewise.ops.primitives.control import check
from lanewise.ops.primitives.elementwise import cast, where
from lanewise.ops.primitives.movement import broadcast_to, reshape
from lanewise.ops.primitives.sources import iota, literal, size_value


@translates("com.microsoft.RotaryEmbedding")
def rotate_at_positions(
    x: Value,
    positions: Value,
    cosines: Value,
    sines: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Value:
    refuse(is_packed_batching=is_packed_batching, scale=scale != 1)
    require_floats(x, cosines, sines)
    require_signed_integers(positions)
    require_rank(cosines, 2, "cos_cache")
    if positions.ndim < 2:  # It is that of the first token.
        positions = cast(scalar(positions, "position_ids"), INT64) + iota([1, x.shape[-2]], 1)
    if x.ndim == 3 and not num_heads:
        require_equal(rotary_embedding_dim, 0, "its rotary_embedding_dim needs num_heads")
        num_heads = int(x.shape[2] // (2 * cosines.shape[1]))
    if rotary_embedding_dim:  # A table may be wider than what is turned.
        pairs = rotary_embedding_dim // 2
        require_at_least(
            min(pairs, int(cosines.shape[1]) - pairs), 0, "its cos_cache is too narrow"
        )
        require_shape(sines, cosines.shape, "sin_cache")
        cosines, sines = (slice_axis(table, 1, 0, pairs) for table in (cosines, sines))
    return rotary_embedding(
        x,
        cosines,
        sines,
        positions,
        interleaved=interleaved,
        num_heads=num_heads,
        rotary_embedding_dim=rotary_embedding_dim,
    )


def _heads(
    query: Value, key: Value | None, value: Value | None, heads: int, groups: int
) -> list[Value]:
    """With no key and no value, the query holds all three."""
    require_at_least(min(heads, groups), 1, "its numbers of heads must be positive")
    if key is None and value is None:
        return split_into(heads_of(query, heads + 2 * groups, "query"), 1, [heads, groups, groups])
    if key is None or value is None:
        raise ModelError("its key and its value go together")
    require_shape(key, (*query.shape[:2], key.shape[-1]), "key")
    require_shape(value, key.shape, "value")
    return [
        heads_of(query, heads, "query"),
        *(heads_of(operand, groups, "key") for operand in (key, value)),
    ]


def _cached(past: Value | None, new: Value, places: Value, length: Size) -> Value:
    """Each example's new rows follow its own past, which may be shorter than the cache."""
    past = past or full(with_size(new.shape, 2, 0), 0, new.dtype)
    require_shape(past, with_size(new.shape, 2, past.shape[-2]), "past")
    room = full(with_size(new.shape, 2, length - past.shape[2]), 0, new.dtype)
    return put_along_axis(concatenate([past, room], 2), new, broadcast_to(places, new.shape), 2)


def _with_sink(key: Value, value: Value, bias: Value, sink: Value) -> tuple[Value, Value, Value]:
    """A sink is one more key, with a score of its own and a value of zero."""
    key, value = (
        pad(operand, (0,) * 4, (0, 0, 1, 0), literal(0, operand.dtype)) for operand in (key, value)
    )
    shape = (bias.shape[0], sink.shape[0], bias.shape[2])
    scores = broadcast_to(unsqueeze(cast(sink, bias.dtype), 1, 2), (*shape, 1))
    return key, value, concatenate([broadcast_to(bias, (*shape, bias.shape[3])), scores], 3)


@translates("com.microsoft.GroupQueryAttention")
def group_query_attention(
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    total_length: Value,
    cosines: Value | None = None,
    sines: Value | None = None,
    positions: Value | None = None,
    attention_bias: Value | None = None,
    sink: Value | None = None,
    *later_inputs: Value | None,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    causal: int = 1,
    qk_output: int = 0,
    outputs: Sequence[bool],
) -> tuple[Value, ...]:
    refuse(
        inputs_after_head_sink=any(later_inputs),
        qk_output=qk_output or any(outputs[3:]),
        causal=causal != 1,
    )
    require_floats(query, key, value, past_key, past_value, cosines, sines, attention_bias, sink)
    require_signed_integers(last_positions, total_length, positions)
    if (past_key is None) != (past_value is None):
        raise ModelError("its past_key and its past_value go together")
    query, key, value = _heads(query, key, value, num_heads, kv_num_heads)
    batch, _, count, _ = query.shape
    (total,) = sizes(scalar(total_length, "total length", keeps_shape=True), "total length")
    length = larger(total, past_key.shape[-2] if past_key else 0)
    require_equal(last_positions.size, batch, "its seqlens_k must have one for each example")
    ends = reshape(cast(last_positions, INT64), (batch, 1)) + 1
    # A first prompt is padded on the right, so it starts at 0 however short an example is.
    starts = where(size_value(total) > size_value(count), ends - size_value(count), 0)
    fits = (starts >= 0) & (ends >= 0) & (ends <= size_value(length))
    check(fits, IndexError, "its seqlens_k does not fit the cache")
    new_positions = starts + iota([count], 0)
    if do_rotary:
        if cosines is None or sines is None:
            raise ModelError("with do_rotary it needs a cos_cache and a sin_cache")
        require_rank(cosines, 2, "cos_cache")
        rotate = functools.partial(
            rotary_embedding,
            interleaved=rotary_interleaved,
            rotary_embedding_dim=2 * int(cosines.shape[1]),
        )
        query, key = (
            rotate(operand, cosines, sines, positions or new_positions) for operand in (query, key)
        )
    rows = unsqueeze(new_positions, 1, 3)
    keys = _cached(past_key, key, rows, length)
    values = _cached(past_value, value, rows, length)
    columns = iota([length], 0)
    is_seen = (columns <= rows) & (columns < unsqueeze(ends, 2, 3))
    if local_window_size >= 0:
        is_seen &= columns > rows - local_window_size
    offsets = literal(0, working_dtype(query.dtype))
    if attention_bias is not None:
        require_rank(attention_bias, 4, "attention_bias")
        spare = length - attention_bias.shape[3]
        require_at_least(spare, 0, "its attention_bias is longer than its keys")
        offsets = pad(cast(attention_bias, offsets.dtype), (0,) * 4, (0, 0, 0, spare), offsets)
    key = keys
    value = values
    bias = where(is_seen, offsets, -math.inf)
    if sink is not None or smooth_softmax == 1:
        sink = sink or full([num_heads], 0, query.dtype)
        require_shape(sink, [num_heads], "head_sink")
        key, value, bias = _with_sink(key, value, bias, sink)
    result = attention(query, key, value, bias, Attending(scale_for(query, scale), None, softcap))
    return join_heads(result), keys, values
