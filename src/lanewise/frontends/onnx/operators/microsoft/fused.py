"""Fused activations, products and norms."""

from __future__ import annotations

from lanewise.frontends.models.operands import require_rank, require_shape
from lanewise.frontends.models.source import ModelError
from lanewise.frontends.onnx.operators.microsoft.checks import (
    require_floats,
    require_signed_integers,
)
from lanewise.frontends.onnx.operators.norms import layer_norm, simplified_layer_norm
from lanewise.frontends.onnx.registry import translates
from lanewise.graph.nodes import Value
from lanewise.graph.types import FLOAT32, working_dtype
from lanewise.ops.composites import activations
from lanewise.ops.composites.indexing import rows_at
from lanewise.ops.composites.linear_algebra import matmul
from lanewise.ops.composites.shapes import full, move_axis, squeeze, swap_last_axes
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.primitives.elementwise import cast, elementwise
from lanewise.ops.primitives.movement import broadcast_to
from lanewise.ops.primitives.sources import iota


def _widened(x: Value) -> Value:
    return cast(x, working_dtype(x.dtype))


def _biased(x: Value, bias: Value | None) -> Value:
    """In the working type."""
    if bias is None:
        return _widened(x)
    require_shape(bias, x.shape[-1:], "bias")
    return _widened(x) + _widened(bias)


@translates("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def gelu(x: Value, bias: Value | None = None) -> Value:
    require_floats(x, bias)
    return cast(activations.gelu(_biased(x, bias)), x.dtype)


@translates("com.microsoft.FastGelu")
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    require_floats(x, bias)
    return cast(activations.gelu(_biased(x, bias), by_tanh=True), x.dtype)


@translates("com.microsoft.QuickGelu")
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    require_floats(x)
    return activations.silu(x, alpha)


@translates("com.microsoft.FusedMatMul")
def fused_product(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
    trans_batch_a: int = 0,
    trans_batch_b: int = 0,
) -> Value:
    def arranged(x: Value, swaps: int, has_rows_first: int) -> Value:
        if has_rows_first and (x.ndim < 3 or a.ndim != b.ndim):
            raise ModelError("to transpose a batch, its inputs must have one rank, of at least 3")
        x = move_axis(x, 0, -2) if has_rows_first else x
        return _widened(swap_last_axes(x) if swaps and x.ndim > 1 else x)

    require_floats(a, b)
    product = matmul(arranged(a, trans_a, trans_batch_a), arranged(b, trans_b, trans_batch_b))
    return cast(product if alpha == 1 else product * alpha, a.dtype)


def _with_skip(x: Value, skip: Value, bias: Value | None, *parameters: Value | None) -> Value:
    require_floats(x, skip, bias, *parameters)
    for parameter in filter(None, parameters):
        require_shape(parameter, x.shape[-1:], "gamma or beta")
    return _biased(_widened(x) + broadcast_to(_widened(skip), x.shape), bias)


@translates("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    x: Value,
    skip: Value,
    gain: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, ...]:
    total = _with_skip(x, skip, bias, gain, shift)
    result, centre, scale = layer_norm(total, gain, shift, epsilon=epsilon, outputs=[True] * 3)
    return cast(result, x.dtype), centre, scale, cast(total, x.dtype)


@translates("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Value, skip: Value, gain: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> tuple[Value, ...]:
    total = _with_skip(x, skip, bias, gain)
    result, scale = simplified_layer_norm(total, gain, epsilon=epsilon)
    return result, full(scale.shape, 0, FLOAT32), scale, cast(total, x.dtype)


@translates("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(
    tokens: Value,
    segments: Value | None,
    token_table: Value,
    position_table: Value,
    segment_table: Value | None,
    gain: Value,
    shift: Value,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Value, ...]:
    """`mask_index_type` says only whether the second output is used."""
    require_floats(token_table, position_table, segment_table, gain, shift)
    require_signed_integers(tokens, segments, mask, positions)
    require_rank(tokens, 2, "input_ids")
    require_rank(gain, 1, "gamma")
    require_shape(shift, gain.shape, "beta")
    if (segments is None) != (segment_table is None):
        raise ModelError("its segment_ids and its segment_embedding go together")

    def embedded(table: Value, indices: Value) -> Value:
        require_shape(table, (table.shape[0], gain.size), "embedding")
        return _widened(rows_at(table, broadcast_to(indices, tokens.shape)))

    total = embedded(token_table, tokens)
    total += embedded(position_table, positions or iota(tokens.shape[1:], 0))
    if segments and segment_table:
        total += embedded(segment_table, segments)
    (result,) = layer_norm(total, gain, shift, epsilon=epsilon, outputs=[True])
    mask = mask or full(tokens.shape, 0, tokens.dtype)
    require_shape(mask, tokens.shape, "mask")
    lengths = squeeze(reduce(cast(elementwise("equal", mask, 1), "int32"), "sum", [1]), [1])
    return cast(result, gain.dtype), lengths, cast(total, gain.dtype)
