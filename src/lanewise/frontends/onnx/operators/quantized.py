"""The operators on quantized tensors, as plain definitions. Their integer products are exact."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.frontends.models.operands import axis_of, require_shape
from lanewise.frontends.models.source import ModelError
from lanewise.frontends.onnx.operators.windows import convolve
from lanewise.frontends.onnx.registry import translates
from lanewise.frontends.onnx.tensors import element_type
from lanewise.graph.nodes import Value, require_at_least, require_equal
from lanewise.graph.types import FLOAT32, FLOAT64, Element, is_floating
from lanewise.ir.sizes import ceiling_divide
from lanewise.ops.composites.activations import clip
from lanewise.ops.composites.linear_algebra import matmul
from lanewise.ops.composites.quantized import dequantize_linear, quantize_linear, saturated
from lanewise.ops.composites.shapes import take, unsqueeze, with_size
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.movement import broadcast_to, reshape
from lanewise.ops.primitives.sources import iota, literal

_UINT8, _INT32 = np.dtype(np.uint8), np.dtype(np.int32)


def _spread(parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or a zero point for the whole tensor, for each slice or for each block."""
    require_at_least(block_size, 0, "its block_size must not be negative")
    if parameter.size == 1 and (not block_size or parameter.ndim != x.ndim):
        return reshape(parameter, ())
    axis, role = axis_of(axis, x.ndim), "scale or zero point"
    length = x.shape[axis]
    if not block_size:
        require_shape(parameter, [length], role)
        return reshape(parameter, (length, *[1] * (x.ndim - axis - 1)))
    require_shape(parameter, with_size(x.shape, axis, ceiling_divide(length, block_size)), role)
    return take(parameter, iota([length], 0) // block_size, axis)


def _at_least_single(x: Value) -> Value:
    return x if x.dtype == FLOAT64 else cast(x, FLOAT32)


@translates("QuantizeLinear")
def quantize(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    """`saturate` concerns only the 8-bit floats."""
    dtype: Element = zero_point.dtype if zero_point else _UINT8
    if output_dtype:
        dtype = element_type(output_dtype, "its result")
    if dtype.kind not in "iu" or dtype.itemsize > 2 or (zero_point and zero_point.dtype != dtype):
        raise ModelError(f"its result cannot be of {dtype}")
    working = element_type(precision, "its precision") if precision else scale.dtype
    working = working if is_floating(working) else FLOAT64
    divisor = cast(_spread(scale, x, axis, block_size), working)
    zero = _spread(zero_point, x, axis, block_size) if zero_point else literal(0, dtype)
    return quantize_linear(x, divisor, zero)


@translates("DequantizeLinear")
def dequantize(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = element_type(output_dtype, "its result") if output_dtype else scale.dtype
    zero = _spread(zero_point, x, axis, block_size) if zero_point else literal(0, x.dtype)
    factor = _at_least_single(_spread(scale, x, axis, block_size))
    return cast(dequantize_linear(x, factor, zero), dtype)


@translates("DynamicQuantizeLinear")
def quantize_by_range(x: Value) -> tuple[Value, Value, Value]:
    low = clip(reshape(reduce(x, "min", range(x.ndim)), ()), None, 0)
    high = clip(reshape(reduce(x, "max", range(x.ndim)), ()), 0, None)
    scale = where(elementwise("equal", high, low), 1, (high - low) / 255)
    zero_point = saturated(-low / scale, literal(0, _UINT8))
    return saturated(x / scale, zero_point), scale, zero_point


def _of_rows(parameter: Value) -> Value:
    """A vector has an element for each row of a left operand."""
    return unsqueeze(parameter, 1) if parameter.ndim == 1 and parameter.size != 1 else parameter


def _single(parameter: Value) -> Value:
    return reshape(parameter, ()) if parameter.size == 1 else parameter


def _centred(x: Value, zero_point: Value | None) -> Value:
    if zero_point is None:
        return cast(x, _INT32)
    return cast(x, _INT32) - broadcast_to(cast(_single(zero_point), _INT32), x.shape)


@translates("MatMulInteger")
def integer_product(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return matmul(_centred(a, a_zero and _of_rows(a_zero)), _centred(b, b_zero))


@translates("ConvInteger")
def integer_convolution(
    x: Value,
    weights: Value,
    x_zero: Value | None = None,
    weights_zero: Value | None = None,
    bias: Value | None = None,
    **options: Any,
) -> Value:
    source = _centred(x, x_zero and _spread(x_zero, x, 1))
    filters = _centred(weights, weights_zero and _spread(weights_zero, weights, 0))
    return convolve(source, filters, bias, **options)


def _requantized(sums: Value, left: Value, right: Value, scale: Value, zero_point: Value) -> Value:
    """The multiplier is a float32, and its product with a sum is rounded only once."""
    left, right, scale = (_at_least_single(_single(x)) for x in (left, right, scale))
    multiplier = broadcast_to(cast(left * right / scale, FLOAT64), sums.shape)
    zero = broadcast_to(_single(zero_point), sums.shape)
    return saturated(cast(sums, FLOAT64) * multiplier, zero)


@translates("QLinearMatMul")
def quantized_product(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    scale: Value,
    zero_point: Value,
) -> Value:
    sums = integer_product(a, b, a_zero, b_zero)
    return _requantized(sums, _of_rows(a_scale), b_scale, _of_rows(scale), _of_rows(zero_point))


@translates("QLinearConv")
def quantized_convolution(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    weights: Value,
    weights_scale: Value,
    weights_zero: Value,
    scale: Value,
    zero_point: Value,
    bias: Value | None = None,
    **options: Any,
) -> Value:
    for parameter in (x_scale, scale, zero_point):
        require_equal(parameter.size, 1, "only its weights may have more than one scale")
    sums = integer_convolution(x, weights, x_zero, weights_zero, bias, **options)
    return _requantized(sums, x_scale, _spread(weights_scale, sums, 1), scale, zero_point)
