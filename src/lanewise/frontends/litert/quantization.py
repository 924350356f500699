"""Between a tensor's stored elements and the reals that they stand for.

A quantized operator is its float operator between these. Later passes find the integer kernels.
"""

from __future__ import annotations

import numpy as np

from lanewise.frontends.litert.file import FileQuantization, FileTensor
from lanewise.frontends.models.source import ModelError
from lanewise.graph.nodes import Value
from lanewise.graph.types import FLOAT32, is_floating
from lanewise.ops.composites.quantized import dequantize_bias, dequantize_linear, quantize_linear
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import constant
from lanewise.ops.quantization import Quantization


def real(stored: Value, tensor: FileTensor) -> Value:
    """A tensor that is not quantized stays as it is."""
    parameters = tensor.quantization
    if parameters is None or not tensor.is_quantized:
        return stored
    scales, zero_points = constant(parameters.scales), constant(parameters.zero_points)
    if not parameters.block_size:
        return dequantize_linear(stored, scales, zero_points)
    blocks = reshape(stored, (*parameters.scales.shape[:-1], parameters.block_size))
    return reshape(dequantize_linear(blocks, scales, zero_points), stored.shape)


def stored(result: Value, tensor: FileTensor) -> Value:
    """A result that is already of integers stays as it is."""
    parameters = tensor.quantization
    if parameters is None or not tensor.is_quantized or not is_floating(result.dtype):
        return result
    return quantize_linear(result, constant(parameters.scales), constant(parameters.zero_points))


def real_bias(bias: Value, x: FileTensor, weights: FileTensor) -> Value:
    """An integer bias is added to the sum of integer products, whatever scale the file gives it."""
    if is_floating(bias.dtype):
        return cast(bias, FLOAT32)
    if x.quantization is None or weights.quantization is None:
        raise ModelError("its bias is of integers, but its other operands are not quantized")
    return dequantize_bias(bias, x.quantization.scales, weights.quantization.scales)


def zero_point(tensor: FileTensor) -> int:
    """The stored element that stands for 0."""
    if tensor.quantization is None or not tensor.is_quantized:
        return 0
    stored_zero: int = tensor.quantization.zero_points.item(0)
    return stored_zero


def have_same_quantization(first: FileTensor, second: FileTensor) -> bool:
    left, right = first.quantization, second.quantization
    if left is None or right is None:
        return True
    have_same_scales = np.array_equal(left.scales, right.scales)
    return have_same_scales and np.array_equal(left.zero_points, right.zero_points)


def described(parameters: FileQuantization | None) -> Quantization | None:
    """For a model's inputs and outputs."""
    if parameters is None or parameters.block_size or not parameters.scales.all():
        return None
    if not parameters.scales.ndim:
        return Quantization(parameters.scales.item(), parameters.zero_points.item())
    return Quantization(
        parameters.scales.reshape(-1), parameters.zero_points.reshape(-1), parameters.axis
    )
