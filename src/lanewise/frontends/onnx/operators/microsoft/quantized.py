"""The quantized operators that ONNX Runtime's quantizers write."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise.frontends.models.operands import axis_of, require_rank
from lanewise.frontends.models.source import ModelError, UnsupportedError
from lanewise.frontends.onnx.operators import quantized, windows
from lanewise.frontends.onnx.operators.microsoft.checks import require_floats
from lanewise.frontends.onnx.operators.products import general_product
from lanewise.frontends.onnx.operators.quantized import dequantize, quantize
from lanewise.frontends.onnx.registry import translates
from lanewise.graph.nodes import Value, require_at_least, require_equal
from lanewise.graph.types import FLOAT32, INT32, is_floating, working_dtype
from lanewise.ir.sizes import ceiling_divide
from lanewise.ops.composites import activations
from lanewise.ops.composites.indexing import read_at
from lanewise.ops.composites.quantized import UINT8, block_product, unpack_bits
from lanewise.ops.composites.shapes import concatenate, full, move_axis, slice_axis
from lanewise.ops.composites.softmax import softmax
from lanewise.ops.composites.statistics import mean
from lanewise.ops.primitives.elementwise import cast, elementwise
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import literal
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import SoftmaxOperator

translates("com.microsoft.QuantizeLinear")(quantize)
translates("com.microsoft.DequantizeLinear")(dequantize)


def _like(q: Value, real: Value, scale: Value, zero_point: Value | None) -> Value:
    """Without a zero point, a result has the type of the operand."""
    return quantize(real, scale, zero_point or literal(0, q.dtype))


def _binary(function: str) -> Callable[..., Value]:
    def translation(
        a: Value,
        a_scale: Value,
        a_zero: Value | None,
        b: Value,
        b_scale: Value,
        b_zero: Value | None,
        scale: Value,
        zero_point: Value | None = None,
    ) -> Value:
        operands = dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero)
        return _like(a, elementwise(function, *operands), scale, zero_point)

    return translation


translates("com.microsoft.QLinearAdd")(_binary("add"))
translates("com.microsoft.QLinearMul")(_binary("multiply"))


@translates("com.microsoft.QLinearSigmoid")
def sigmoid(
    q: Value, q_scale: Value, q_zero: Value | None, scale: Value, zero_point: Value | None = None
) -> Value:
    return _like(q, elementwise("expit", dequantize(q, q_scale, q_zero)), scale, zero_point)


@translates("com.microsoft.QLinearLeakyRelu")
def leaky_relu(
    q: Value,
    q_scale: Value,
    q_zero: Value | None,
    scale: Value,
    zero_point: Value | None = None,
    *,
    alpha: float = 0.01,
) -> Value:
    x = dequantize(q, q_scale, q_zero)
    return _like(q, activations.leaky_relu(x, alpha), scale, zero_point)


@translates("com.microsoft.QLinearSoftmax")
def quantized_softmax(
    q: Value,
    q_scale: Value,
    q_zero: Value | None,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = -1,
    opset: int = 13,
) -> Value:
    first = axis_of(axis, q.ndim)
    options = SoftmaxOperator(
        Kind.softmax, (first,) if opset >= 13 else tuple(range(first, q.ndim))
    )
    return _like(q, softmax(dequantize(q, q_scale, q_zero), options=options), scale, zero_point)


@translates("com.microsoft.QLinearGlobalAveragePool")
def global_average_pool(
    q: Value, q_scale: Value, q_zero: Value, scale: Value, zero: Value, *, channels_last: int = 0
) -> Value:
    axes = range(1, q.ndim - 1) if channels_last else range(2, q.ndim)
    return quantize(mean(dequantize(q, q_scale, q_zero), axes), scale, zero)


@translates("com.microsoft.QLinearAveragePool")
def average_pool(
    q: Value,
    q_scale: Value,
    q_zero: Value | None,
    scale: Value,
    zero_point: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    channels_last: int = 0,
) -> Value:
    x = dequantize(q, q_scale, q_zero)
    place = q.ndim - 1 if channels_last else 1
    require_at_least(q.ndim, 3, "its input must have at least three axes")
    pooled = windows.average_pool(
        move_axis(x, place, 1),
        kernel_shape=kernel_shape,
        strides=strides,
        pads=pads,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
    )
    return _like(q, move_axis(pooled, 1, place), scale, zero_point)


@translates("com.microsoft.QLinearConcat")
def concatenation(scale: Value, zero_point: Value, *operands: Value, axis: int) -> Value:
    if not operands or len(operands) % 3:
        raise ModelError("each of its tensors must come with a scale and a zero point")
    reals = [dequantize(*operands[first : first + 3]) for first in range(0, len(operands), 3)]
    parts = [quantize(real, scale, zero_point) for real in reals]
    return concatenate(parts, axis_of(axis, parts[0].ndim))


@translates("com.microsoft.QGemm")
def quantized_general_product(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    c: Value | None = None,
    scale: Value | None = None,
    zero_point: Value | None = None,
    *,
    alpha: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Value:
    """`c` is an integer bias, whose scale is the product of the operands' scales."""
    left = dequantize(a, a_scale, a_zero)
    right = dequantize(b, b_scale, b_zero, axis=1 - trans_b)
    result = general_product(left, right, trans_a=trans_a, trans_b=trans_b)
    if c is not None:
        result += dequantize(c, a_scale * b_scale, axis=-1)
    result = result if alpha == 1 else result * alpha
    return result if scale is None else _like(a, result, scale, zero_point)


@translates("com.microsoft.MatMulIntegerToFloat")
def integer_product_as_floats(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    sums = cast(quantized.integer_product(a, b, a_zero, b_zero), FLOAT32)
    result = cast(sums * (cast(a_scale, FLOAT32) * cast(b_scale, FLOAT32)), a_scale.dtype)
    return result if bias is None else result + bias


@translates("com.microsoft.DynamicQuantizeMatMul")
def dynamic_product(
    x: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    a, a_scale, a_zero = quantized.quantize_by_range(x)
    return integer_product_as_floats(a, b, a_scale, b_scale, a_zero, b_zero, bias)


def _zero_points(zeros: Value | None, scales: Value, bits: int) -> Value:
    """For (rows, blocks) of scales. Each row of packed ones is filled up to a whole byte."""
    rows, blocks = scales.shape
    if zeros is None:
        return full(scales.shape, 1 << bits - 1, scales.dtype)
    if not is_floating(zeros.dtype):
        filled = ceiling_divide(blocks * bits, 8) * 8 // bits
        zeros = slice_axis(reshape(unpack_bits(zeros, bits), (rows, filled)), 1, 0, blocks)
    return cast(reshape(zeros, scales.shape), scales.dtype)


@translates("com.microsoft.MatMulNBits")
def product_with_packed_weights(
    x: Value,
    packed: Value,
    scales: Value,
    zero_points: Value | None = None,
    group_numbers: Value | None = None,
    bias: Value | None = None,
    *,
    k: int,
    n: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    require_floats(x, scales, bias)
    if group_numbers is not None:
        raise UnsupportedError("its deprecated input g_idx is not supported")
    if bits not in (2, 4, 8) or block_size < 16 or block_size.bit_count() != 1 or min(k, n) < 1:
        raise ModelError(f"{k} by {n} weights of {bits} bits cannot be in blocks of {block_size}")
    if packed.dtype != UINT8 or not x.ndim:
        raise ModelError("its weights must be uint8, and its input must have an axis")
    require_equal(x.shape[-1], k, f"its input of shape {x.shape} does not have {k} terms")
    blocks = -(-k // block_size)
    wide = working_dtype(x.dtype)
    factors = reshape(cast(scales, wide), (n, blocks))
    fields = reshape(packed, (n, blocks, block_size * bits // 8))
    zeros = _zero_points(zero_points, factors, bits)
    result = block_product(
        cast(x, wide), fields, factors, zeros, bits=bits, may_round=accuracy_level == 4
    )
    return cast(result if bias is None else result + cast(bias, wide), x.dtype)


@translates("com.microsoft.GatherBlockQuantized")
def gather_quantized_rows(
    table: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Value:
    """A table of 4-bit elements has been read as one of bytes. A table of uint8 is packed."""
    require_rank(table, 2, "data")
    if axis_of(gather_axis, 2) != 0 or axis_of(quantize_axis, 2) != 1:
        raise UnsupportedError("only rows that are quantized along their length can be gathered")
    if bits not in (2, 4, 8) or block_size < 1:
        raise ModelError(f"elements of {bits} bits cannot be in blocks of {block_size}")
    is_packed = table.dtype == UINT8 and not quantized.is_widened(table)
    steps = read_at(table, [indices], [0], 0)
    zeros = zero_points
    if is_packed:
        steps = unpack_bits(steps, bits)
        zeros = _zero_points(zero_points, scales, bits)
    zero = zeros and cast(read_at(zeros, [indices], [0], 0), INT32)
    factors = read_at(scales, [indices], [0], 0)
    return dequantize(cast(steps, INT32), factors, zero, axis=-1, block_size=block_size)
