"""Scaled dot-product attention, and the rotary embedding that often comes before it."""

from __future__ import annotations

import math

from lanewise.codegen.targets import Target
from lanewise.graph.definitions import composite, implements, options_as_operator
from lanewise.graph.nodes import Node, Value, require_equal
from lanewise.graph.types import BOOL, part_dtype, working_dtype
from lanewise.ops.composites.linear_algebra import matmul
from lanewise.ops.composites.shapes import (
    concatenate,
    repeat,
    slice_axis,
    stack,
    swap_last_axes,
    transpose,
)
from lanewise.ops.composites.softmax import softmax
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.movement import broadcast_to, reshape
from lanewise.ops.primitives.sources import iota, literal
from lanewise.ops.products.attention import Attending as Attending
from lanewise.ops.products.attention_kernels import MASKING_BIAS
from lanewise.ops.products.gpu.attention import Strips
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import SoftmaxOperator


@composite
def attend(query: Value, key: Value, value: Value, *bias: Value, options: Attending) -> Value:
    """All are (batch, heads, length, size). Keys and values may have fewer heads, which are shared.

    A bias has the shape of the scores, and is added to them.
    """
    batch, heads, queries, size = query.shape
    groups, keys = key.shape[1:3]
    message = (
        f"the query, key and value do not fit: {query.shape}, {key.shape} and {value.shape}. "
        "Each must be (batch, heads, length, size)"
    )
    require_equal(batch, key.shape[0], message)
    require_equal(size, key.shape[3], message)
    for key_size, value_size in zip(key.shape[:3], value.shape[:3], strict=True):
        require_equal(key_size, value_size, message)
    require_equal(heads % groups, 0, message)
    key, value = (repeat(x, 1, heads // groups) for x in (key, value))
    scores = matmul(query, swap_last_axes(key)) * options.scale
    if options.soft_cap:
        scores = elementwise("tanh", scores / options.soft_cap) * options.soft_cap
    for added in bias:
        scores += added
        if options.hides_masked:
            scores = where(added < MASKING_BIAS, added, scores)
    if options.causal_offset is not None:
        is_seen = iota([keys], 0) <= iota([queries, 1], 0, options.causal_offset)
        scores = where(is_seen, scores, -math.inf)
    weights = softmax(scores, options=SoftmaxOperator(Kind.softmax, (3,)))
    if options.zeroes_masked_rows:
        weights = where(elementwise("equal", reduce(scores, "max", [3]), -math.inf), 0, weights)
    return matmul(weights, value)


implements(attend, "cpu")(options_as_operator)


@implements(attend, "gpu")
def if_a_head_fits_a_block(node: Node, target: Target) -> Attending | None:
    query, _, value, *_ = node.operands
    size = query.shape[3]
    value_size = value.shape[3]
    dtype = part_dtype(query.dtype)
    if target.group and isinstance(size, int) and isinstance(value_size, int):
        return Strips.of(size, value_size, dtype, target.group) and node.attributes["options"]
    return None


def attention(
    query: Value, key: Value, value: Value, mask: Value | None, options: Attending
) -> Value:
    """The mask broadcasts to the scores. It is added, or as bools says which keys are seen."""
    wide = working_dtype(query.dtype)
    operands = [cast(x, wide) for x in (query, key, value)]
    if mask is not None:
        bias = where(mask, literal(0, wide), -math.inf) if mask.dtype == BOOL else cast(mask, wide)
        options = options._replace(hides_masked=mask.dtype == BOOL)
        operands.append(broadcast_to(bias, (*query.shape[:3], key.shape[2])))
    return cast(attend(*operands, options=options), query.dtype)


def split_heads(x: Value, heads: int) -> Value:
    """From (batch, length, heads * size) to (batch, heads, length, size)."""
    batch, length, width = x.shape
    return transpose(reshape(x, (batch, length, heads, width // heads)), (0, 2, 1, 3))


def join_heads(x: Value) -> Value:
    batch, heads, length, size = x.shape
    return reshape(transpose(x, (0, 2, 1, 3)), (batch, length, heads * size))


def rotate(x: Value, cosines: Value, sines: Value, *, is_interleaved: bool) -> Value:
    """Rotates pairs along the last axis, as many as there are angles. The rest are unchanged."""
    last, pairs = x.ndim - 1, cosines.shape[-1]
    rest = x.shape[last] - 2 * pairs
    require_equal(min(int(rest), 0), 0, f"{pairs} angles are too many for the shape {x.shape}")
    starts, step = ((0, 1), 2) if is_interleaved else ((0, pairs), 1)
    first, second = (slice_axis(x, last, start, pairs, step) for start in starts)
    rotated = [first * cosines - second * sines, first * sines + second * cosines]
    if is_interleaved:
        rotated = [reshape(stack(rotated, last + 1), (*x.shape[:last], 2 * pairs))]
    return concatenate([*rotated, slice_axis(x, last, 2 * pairs, rest)], last)
