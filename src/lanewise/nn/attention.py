"""Scaled dot-product attention, for any number of batch axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.frontends.numpy.arrays import TracedArray
from lanewise.graph.nodes import Value
from lanewise.graph.types import BOOL, is_floating
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.ir.sizes import Shape
from lanewise.nn.arguments import array, floats, real, refuse_training, same_dtype
from lanewise.nn.recording import record, traced
from lanewise.ops.composites.attention import Attending, attention
from lanewise.ops.composites.shapes import repeat
from lanewise.ops.primitives.movement import broadcast_shape, broadcast_to, reshape


@traced
def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """`softmax(query @ key.mT * scale + attn_mask) @ value`, for (..., heads, length, size).

    Args:
        attn_mask: Floats to add to the scores, or bools that are true where a key is seen.
            A query that sees no key gives zeros.
        is_causal: Query `i` sees only the keys up to `i`.
        scale: By default, one over the square root of the query's size.
        enable_gqa: Keys and values may have fewer heads, which groups of query heads share.
    """
    refuse_training(real(dropout_p, "dropout_p"), "dropout_p")
    queries = floats(query, "query", 2)
    keys, values = same_dtype(key, "key", queries, 2), same_dtype(value, "value", queries, 2)
    scores = _scores_shape(queries, keys, values, bool(enable_gqa))
    mask = None if attn_mask is None else _mask(attn_mask, scores)
    size, heads = queries._shape[-1], scores[-3] if len(scores) > 2 else 1
    factor = 1 / math.sqrt(max(size, 1)) if scale is None else real(scale, "scale")
    options = Attending(factor, causal_offset=0 if is_causal else None)
    # The kernel leaves the heads side by side, as torch's does for such a query.
    is_interleaved = len(scores) == queries.ndim == 4 and queries._strides[1] < queries._strides[2]
    return record(
        _attention,
        [queries, keys, values, mask],
        (heads, options),
        fixed_sizes=(size, values._shape[-1], keys._shape[-3:-2], values._shape[-3:-2]),
        order=(0, 2, 1, 3) if is_interleaved else None,
    )


def _scores_shape(
    query: TracedArray, key: TracedArray, value: TracedArray, shares_heads: bool
) -> tuple[int, ...]:
    shapes = f"query, key and value have the shapes {query._shape}, {key._shape} and {value._shape}"
    if query._shape[-1] != key._shape[-1]:
        raise ArgumentError(f"{shapes}, but query and key must end in the same size")
    if key._shape[-2] != value._shape[-2]:
        raise ArgumentError(f"{shapes}, but key and value must have the same length")
    leading = [x._shape[:-2] for x in (query, key, value)]
    if shares_heads:
        if not all(leading) or any(not x[-1] or leading[0][-1] % x[-1] for x in leading[1:]):
            raise ArgumentError(f"{shapes}, but the heads of key and value must divide query's")
        leading = [(*shape[:-1], leading[0][-1]) for shape in leading]
    try:
        return (*np.broadcast_shapes(*leading), query._shape[-2], key._shape[-2])
    except ValueError:
        advice = "" if shares_heads else ": for fewer heads of keys, pass enable_gqa=True"
        raise ArgumentError(f"{shapes}, whose leading axes do not broadcast{advice}") from None


def _mask(attn_mask: Any, scores: tuple[int, ...]) -> TracedArray:
    mask = array(attn_mask, "attn_mask")
    if mask._dtype != BOOL and not is_floating(mask._dtype):
        raise ArgumentTypeError(
            f"the dtype of attn_mask is {mask._dtype}, but must be bool or a float"
        )
    pairs = zip(reversed(mask._shape), reversed(scores), strict=False)
    if mask.ndim > len(scores) or any(size not in (1, wanted) for size, wanted in pairs):
        raise ArgumentError(
            f"the shape of attn_mask is {mask._shape}, but must broadcast to the scores' {scores}"
        )
    return mask


def _attention(
    query: Value, key: Value, value: Value, mask: Value | None, heads: int, options: Attending
) -> Value:
    rank = max(query.ndim, key.ndim, value.ndim)
    batch = broadcast_shape(query.shape[:-3], key.shape[:-3], value.shape[:-3])
    query, key, value = (_with_one_batch_axis(x, batch) for x in (query, key, value))
    query = broadcast_to(query, (query.shape[0], heads, *query.shape[2:]))
    if key.shape[1] != value.shape[1]:
        key, value = (repeat(x, 1, heads // x.shape[1]) for x in (key, value))
    if mask is not None:
        mask = _with_one_batch_axis(mask, batch) if mask.ndim > 3 else mask
    result = attention(query, key, value, mask, options)
    return reshape(result, (*batch, *result.shape[1:])[-rank:])


def _with_one_batch_axis(x: Value, batch: Shape) -> Value:
    inner = (1, *x.shape)[-3:]
    return reshape(broadcast_to(x, (*batch, *inner)), (math.prod(batch), *inner))
