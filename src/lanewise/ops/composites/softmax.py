"""The softmax family and quantization."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from lanewise.graph.definitions import composite, implements, options_as_operator
from lanewise.graph.nodes import Value
from lanewise.graph.types import FLOAT32, FLOAT64, is_floating, part_dtype
from lanewise.ir.dtypes import DType
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.sources import constant, literal
from lanewise.ops.quantization import ConvertChannels, suits_bytes
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import SoftmaxOperator
from lanewise.ops.softmax.recipe import OUTPUT_QUANTIZATION


def quantize(x: Value, scale: Value, zero_point: Value, dtype: DType) -> Value:
    """The scale and the zero point are float64, so that each result is rounded once."""
    is_quick = math.prod(scale.shape) == 1 and suits_bytes(part_dtype(x.dtype), dtype)
    function = "quantize_byte" if is_quick else "quantize"
    steps = elementwise(function, x, scale, zero_point, dtype.lowest, dtype.highest)
    return cast(steps, dtype.numpy)


def dequantize(q: Value, scale: Value, zero_point: Value) -> Value:
    return cast(elementwise("dequantize", q, scale, zero_point), FLOAT32)


def convert_channels(
    x: Value, scales: Value, zero_points: Value, *, options: ConvertChannels
) -> Value:
    if options.dtype.is_float:
        return dequantize(x, scales, zero_points)
    return quantize(x, scales, zero_points, options.dtype)


def scaled_differences(x: Value, options: SoftmaxOperator) -> Callable[[Value], Value]:
    """A function that takes an element of `x` to `beta * x`, less its maximum along the axes.

    An infinity keeps its sign at every beta.
    """
    if options.rate == 1 and not options.any_beta:
        maximum = reduce(x, "max", options.axes)
        return lambda element: element - maximum
    rate = constant(np.array(options.rate, x.dtype))

    def oriented(element: Value) -> Value:
        """The element times beta's sign."""
        return where(elementwise("isinf", element) | (rate >= 0), element, -element)

    def difference(element: Value) -> Value:
        below = oriented(element) - maximum
        return where(elementwise("equal", below, -math.inf), below, below * abs(rate))

    maximum = reduce(oriented(x), "max", options.axes)
    return difference


@composite
def softmax(x: Value, *, options: SoftmaxOperator) -> Value:
    """Softmax, log-softmax or log-sum-exp, as the options say. The last keeps its axes."""
    dtype, wide = options.result_dtype(part_dtype(x.dtype)), cast(x, FLOAT64)
    if options.kind is Kind.logsumexp:
        maximum = reduce(wide, "max", options.axes)
        shift = where(elementwise("isfinite", maximum), maximum, 0)
        total = reduce(elementwise("exp", wide - shift), "sum", options.axes)
        return cast(elementwise("log", total) + shift, dtype.numpy)
    differences = scaled_differences(wide, options)(wide)
    exponentials = elementwise("exp", differences)
    total = reduce(exponentials, "sum", options.axes)
    result = (
        exponentials / total
        if options.kind is Kind.softmax
        else differences - elementwise("log", total)
    )
    if is_floating(dtype.numpy):
        return cast(result, dtype.numpy)
    steps = OUTPUT_QUANTIZATION[options.kind, dtype]
    return quantize(
        result, literal(steps.scale, FLOAT64), literal(steps.zero_point, FLOAT64), dtype
    )


implements(softmax)(options_as_operator)
