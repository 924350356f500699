"""Between a tensor's stored elements and the reals that they stand for.

A quantized operator is its float operator between these. Later passes find the integer kernels.
"""

from __future__ import annotations

import numpy as np

from lanewise.frontends.litert.file import FileTensor, Steps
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
    steps = tensor.steps
    if steps is None or not tensor.is_quantized:
        return stored
    scales, zero_points = constant(steps.scales), constant(steps.zero_points)
    if not steps.block_size:
        return dequantize_linear(stored, scales, zero_points)
    blocks = reshape(stored, (*steps.scales.shape[:-1], steps.block_size))
    return reshape(dequantize_linear(blocks, scales, zero_points), stored.shape)


def stored(result: Value, tensor: FileTensor) -> Value:
    """A result that is already of integers stays as it is."""
    steps = tensor.steps
    if steps is None or not tensor.is_quantized or not is_floating(result.dtype):
        return result
    return quantize_linear(result, constant(steps.scales), constant(steps.zero_points))


def real_bias(bias: Value, x: FileTensor, weights: FileTensor) -> Value:
    """An integer bias is added to the sum of integer products, whatever scale the file gives it."""
    if is_floating(bias.dtype):
        return cast(bias, FLOAT32)
    if x.steps is None or weights.steps is None:
        raise ModelError("its bias is of integers, but its other operands are not quantized")
    return dequantize_bias(bias, x.steps.scales, weights.steps.scales)


def zero_point(tensor: FileTensor) -> int:
    """The stored element that stands for 0."""
    return tensor.steps.zero_points.item(0) if tensor.steps and tensor.is_quantized else 0


def have_same_steps(first: FileTensor, second: FileTensor) -> bool:
    if first.steps is None or second.steps is None:
        return True
    return np.array_equal(first.steps.scales, second.steps.scales) and np.array_equal(
        first.steps.zero_points, second.steps.zero_points
    )


def described(steps: Steps | None) -> Quantization | None:
    """For a model's inputs and outputs."""
    if steps is None or steps.block_size or not steps.scales.all():
        return None
    if not steps.scales.ndim:
        return Quantization(steps.scales.item(), steps.zero_points.item())
    return Quantization(steps.scales.reshape(-1), steps.zero_points.reshape(-1), steps.axis)
