"""`Attention`, which has its own projection, and `MultiHeadAttention`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.frontends.models.operands import require_rank, require_shape
from lanewise.frontends.models.slicing import split_into
from lanewise.frontends.models.source import ModelError, UnsupportedError
from lanewise.frontends.onnx.operators.microsoft.checks import (
    refuse,
    require_floats,
    require_signed_integers,
)
from lanewise.frontends.onnx.registry import translates
from lanewise.graph.nodes import Value, require_at_least, require_equal
from lanewise.graph.types import INT64, working_dtype
from lanewise.ir.sizes import Size
from lanewise.ops.composites.attention import Attending, attention, join_heads, split_heads
from lanewise.ops.composites.linear_algebra import matmul
from lanewise.ops.composites.shapes import concatenate, element_at, stack, unsqueeze
from lanewise.ops.primitives.elementwise import cast, where
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import iota, literal


def heads_of(x: Value, heads: int, role: str) -> Value:
    require_rank(x, 3, role)
    require_at_least(heads, 1, "its number of heads must be positive")
    require_equal(x.shape[2] % heads, 0, f"its {role} of {x.shape} does not make {heads} heads")
    return split_heads(x, heads)


def scale_for(query: Value, scale: float) -> float:
    return scale or 1 / math.sqrt(int(query.shape[3]))


def _unmasked_keys(mask: Value, batch: Size, queries: Size, keys: Size) -> Value:
    """A mask has each example's end and perhaps then its start, or a flag for each key."""
    require_signed_integers(mask)
    if mask.ndim == 2:
        return unsqueeze(mask > 0, 1, 2)
    if mask.ndim == 3:
        require_shape(mask, (batch, queries, keys), "mask")
        return unsqueeze(mask > 0, 1)
    has_starts = mask.size == 2 * batch
    if mask.ndim != 1 or (not has_starts and int(mask.size - batch)):
        raise UnsupportedError(f"a mask of the shape {mask.shape} is not supported")
    bounds = reshape(cast(mask, INT64), (1 + has_starts, batch, 1, 1, 1))
    is_seen = iota([keys], 0) < element_at(bounds, 0, 0)
    return is_seen & (iota([keys], 0) >= element_at(bounds, 0, 1)) if has_starts else is_seen


def _attended(
    heads: Sequence[Value],
    past: Sequence[Value],
    mask: Value | None,
    bias: Value | None,
    *,
    scale: float,
    is_causal: bool,
    masked_score: float,
) -> tuple[Value, Value, Value]:
    """From the query, key and value to the result, and the keys and values with their past."""
    query, key, value = heads
    earlier = past[0].shape[2] if past else 0
    if is_causal:
        require_equal(key.shape[2], query.shape[2], "a causal query needs a key for each position")
    if past:
        key, value = concatenate([past[0], key], 2), concatenate([past[1], value], 2)
    wide = working_dtype(query.dtype)
    if bias is not None:
        require_rank(bias, 4, "attention_bias")
        bias = cast(bias, wide)
    if mask is not None:
        is_seen = _unmasked_keys(mask, query.shape[0], query.shape[2], key.shape[2])
        penalty = where(is_seen, literal(0, wide), masked_score)
        bias = penalty if bias is None else bias + penalty
    options = Attending(scale_for(query, scale), earlier if is_causal else None)
    return join_heads(attention(query, key, value, bias, options)), key, value


@translates("com.microsoft.Attention")
def projected_attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_length: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    outputs: Sequence[bool],
) -> tuple[Value, ...]:
    refuse(
        do_rotary=do_rotary,
        past_present_share_buffer=past_present_share_buffer,
        past_sequence_length=past_length,
    )
    require_floats(x, weights, bias, past, attention_bias)
    require_rank(weights, 2, "weights")
    require_rank(x, 3, "input")
    projected = matmul(x, weights)
    if bias is not None:
        require_shape(bias, weights.shape[1:], "bias")
        projected += bias
    widths: list[Size] = [*qkv_hidden_sizes] or [weights.shape[1] // 3] * 3
    require_equal(len(widths), 3, "its qkv_hidden_sizes must be three")
    if past is not None:
        require_rank(past, 5, "past")
        require_equal(past.shape[0], 2, "its past must hold keys and values")
    result, key, value = _attended(
        [heads_of(part, num_heads, "projection") for part in split_into(projected, 2, widths)],
        [element_at(past, 0, number) for number in range(2)] if past else [],
        mask,
        attention_bias,
        scale=scale,
        is_causal=bool(unidirectional),
        masked_score=mask_filter_value,
    )
    return (result, stack([key, value], 0)) if any(outputs[1:]) else (result,)


@translates("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_length: Value | None = None,
    indirection: Value | None = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    outputs: Sequence[bool],
) -> tuple[Value, ...]:
    refuse(past_sequence_length=past_length, cache_indirection=indirection, qk=any(outputs[3:]))
    if key is None or value is None:
        raise UnsupportedError("packed keys and values are not supported")
    require_floats(query, key, value, bias, attention_bias, past_key, past_value)
    past = [operand for operand in (past_key, past_value) if operand is not None]
    if [operand.ndim for operand in past] not in ([], [4, 4]):
        raise ModelError("its past_key and past_value go together, and have four axes")
    # Keys and values that are already in heads come from a cache, and already have their bias.
    heads = [heads_of(query, num_heads, "query")]
    heads += [
        operand if operand.ndim == 4 else heads_of(operand, num_heads, "key or value")
        for operand in (key, value)
    ]
    if bias is not None:
        require_rank(bias, 1, "bias")
        parts = split_into(bias, 0, [num_heads * operand.shape[3] for operand in heads])
        heads = [
            operand + reshape(part, (num_heads, 1, operand.shape[3]))
            if given.ndim == 3
            else operand
            for operand, part, given in zip(heads, parts, (query, key, value), strict=True)
        ]
    return _attended(
        heads,
        past,
        mask,
        attention_bias,
        scale=scale,
        is_causal=bool(unidirectional),
        masked_score=mask_filter_value,
    )
