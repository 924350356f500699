"""The operators on quantized tensors, as float operators between the two conversions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.frontends.models.operands import axis_of, require_shape
from lanewise.frontends.models.source import ModelError, UnsupportedError
from lanewise.frontends.onnx.operators.windows import convolve
from lanewise.frontends.onnx.registry import translates
from lanewise.frontends.onnx.tensors import element_type, is_widened_array
from lanewise.graph.nodes import Value, require_at_least, require_equal
from lanewise.graph.types import FLOAT32, FLOAT64, Element, is_floating
from lanewise.ir.sizes import ceiling_divide, is_fixed
from lanewise.ops.composites.linear_algebra import matmul
from lanewise.ops.composites.quantized import centre, dequantize_linear, quantize_linear, saturated
from lanewise.ops.composites.shapes import take, unsqueeze, with_size
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.movement import RESHAPE, VIEW, broadcast_to, reshape
from lanewise.ops.primitives.sources import constant, iota, known_array, literal

_UINT8, _INT32 = np.dtype(np.uint8), np.dtype(np.int32)


def _single(parameter: Value) -> Value:
    """One number is read from memory, so that layers which differ only in it share a kernel."""
    if parameter.size != 1:
        return parameter
    scalar = reshape(parameter, ())
    array = known_array(parameter)
    return scalar if array is None else constant(array.reshape(()))


def _converted(
    convert: Callable[..., Value], x: Value, parameters: list[Value], axis: int, block_size: int
) -> Value:
    """The scale and the zero point are for the whole tensor, for each slice or for each block."""
    require_at_least(block_size, 0, "its block_size must not be negative")
    if not block_size or all(parameter.size == 1 for parameter in parameters):
        return convert(x, *(_along(parameter, x, axis) for parameter in parameters))
    axis = axis_of(axis, x.ndim)
    length = x.shape[axis]
    blocks = ceiling_divide(length, block_size)
    for parameter in parameters:
        if parameter.shape:
            require_shape(parameter, with_size(x.shape, axis, blocks), "scale or zero point")
    if not is_fixed([length]) or length % block_size:
        numbers = iota([length], 0) // block_size
        per_element = [
            take(parameter, numbers, axis) if parameter.shape else parameter
            for parameter in parameters
        ]
        return convert(x, *per_element)
    split = reshape(x, (*x.shape[:axis], blocks, block_size, *x.shape[axis + 1 :]))
    spread = (
        unsqueeze(parameter, axis + 1) if parameter.shape else parameter for parameter in parameters
    )
    return reshape(convert(split, *spread), x.shape)


def _along(parameter: Value, x: Value, axis: int) -> Value:
    if parameter.size == 1:
        return _single(parameter)
    axis = axis_of(axis, x.ndim)
    require_shape(parameter, [x.shape[axis]], "scale or zero point")
    return reshape(parameter, (x.shape[axis], *[1] * (x.ndim - axis - 1)))


def is_widened(value: Value) -> bool:
    """Whether the file has it in fewer than 8 bits."""
    while node := value.comes_from(VIEW) or value.comes_from(RESHAPE):
        value = node.operands[0]
    array = known_array(value)
    return array is not None and is_widened_array(array)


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
    if zero_point and is_widened(zero_point):
        raise UnsupportedError("its result would have fewer than 8 bits, as only constants may")
    parameters = [cast(scale, working), zero_point or literal(0, dtype)]
    return _converted(quantize_linear, x, parameters, axis, block_size)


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
    parameters = [_at_least_single(scale), zero_point or literal(0, x.dtype)]
    return cast(_converted(dequantize_linear, x, parameters, axis, block_size), dtype)


@translates("DynamicQuantizeLinear")
def quantize_by_range(x: Value) -> tuple[Value, Value, Value]:
    low = elementwise("minimum", reshape(reduce(x, "min", range(x.ndim)), ()), 0)
    high = elementwise("maximum", reshape(reduce(x, "max", range(x.ndim)), ()), 0)
    scale = where(elementwise("equal", high, low), 1, (high - low) / 255)
    zero_point = saturated(-low / scale, literal(0, _UINT8))
    return saturated(x / scale, zero_point), scale, zero_point


def _of_rows(parameter: Value) -> Value:
    """A vector has an element for each row of a left operand."""
    return unsqueeze(parameter, 1) if parameter.ndim == 1 and parameter.size != 1 else parameter


def _broadcast(parameter: Value, x: Value) -> Value:
    """It may not make `x` any larger."""
    return _single(parameter) if parameter.size == 1 else broadcast_to(parameter, x.shape)


def _centred(x: Value, zero_point: Value | None) -> Value:
    return centre(x, _broadcast(zero_point, x) if zero_point else literal(0, x.dtype))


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
    **options: Any,
) -> Value:
    source = _centred(x, x_zero and _along(x_zero, x, 1))
    filters = _centred(weights, weights_zero and _along(weights_zero, weights, 0))
    return convolve(source, filters, None, **options)


def _real(q: Value, scale: Value, zero_point: Value) -> Value:
    factor = _broadcast(_at_least_single(scale), q)
    return dequantize_linear(q, factor, _broadcast(zero_point, q))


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
    result = matmul(_real(a, _of_rows(a_scale), _of_rows(a_zero)), _real(b, b_scale, b_zero))
    parameters = (
        _broadcast(_of_rows(parameter), result)
        for parameter in (_at_least_single(scale), zero_point)
    )
    return quantize_linear(result, *parameters)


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
    filters = dequantize(weights, weights_scale, weights_zero, axis=0)
    offsets = bias and dequantize(bias, _single(x_scale) * weights_scale, axis=0)
    result = convolve(dequantize(x, x_scale, x_zero), filters, offsets, **options)
    return quantize(result, scale, zero_point)
