"""Matrix products, and how every product reads its weights and bias."""

from __future__ import annotations

import numpy as np

from lanewise.frontends.litert.operators.elementwise import require_one_dtype
from lanewise.frontends.litert.quantization import real_bias
from lanewise.frontends.litert.registry import translates
from lanewise.frontends.litert.scope import OperatorCall
from lanewise.frontends.models.operands import require_rank
from lanewise.frontends.models.source import UnsupportedError
from lanewise.graph.nodes import Value, require_at_least, require_equal
from lanewise.graph.types import FLOAT32, INT32, is_floating
from lanewise.ops.composites.linear_algebra import matmul
from lanewise.ops.composites.quantized import dequantize_linear
from lanewise.ops.composites.shapes import swap_last_axes
from lanewise.ops.primitives.elementwise import bit_cast, cast
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import constant, known_array

_INT8 = np.dtype(np.int8)


def real_weights(call: OperatorCall, position: int, weights: Value) -> Value:
    """Beside float activations, old files store signed bytes with no zero point as UINT8."""
    tensor = call.input(position)
    if tensor.type_name == "UINT8" and tensor.quantization and call.output().dtype == FLOAT32:
        array = known_array(weights)
        signed = bit_cast(weights, _INT8) if array is None else constant(array.view(_INT8))
        zero = constant(np.zeros((), _INT8))
        return dequantize_linear(signed, constant(tensor.quantization.scales), zero)
    real = call.real(position, weights)
    return cast(real, FLOAT32) if is_floating(real.dtype) else real


def product_operands(
    call: OperatorCall, x: Value, weights: Value, input_position: int = 0
) -> tuple[Value, Value]:
    """As reals. The weights are the second operand of every product."""
    source = call.real(input_position, x)
    filters = real_weights(call, 1, weights)
    if not (is_floating(source.dtype) and is_floating(filters.dtype)):
        raise UnsupportedError(f"it multiplies {x.dtype} by {weights.dtype}, without their scales")
    return cast(source, FLOAT32), filters


def biased(
    call: OperatorCall, product: Value, bias: Value | None, input_position: int = 0
) -> Value:
    if bias is not None:
        require_equal(bias.size, product.shape[-1], f"a bias of shape {bias.shape} does not fit")
        vector = reshape(bias, [bias.size])
        product += real_bias(vector, call.input(input_position), call.input(1))
    dtype = call.output().dtype
    return cast(product, dtype) if dtype is not None and is_floating(dtype) else product


@translates("FULLY_CONNECTED")
def fully_connected(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    call: OperatorCall,
    fused_activation_function: int = 0,
    keep_num_dims: bool = False,
    weights_format: int = 0,
) -> Value:
    """Whatever its shape, the input is cut into rows as long as those of the weights."""
    if weights_format:
        raise UnsupportedError("shuffled weights are not supported")
    require_rank(weights, 2, "weights")
    units, depth = weights.shape
    require_at_least(depth, 1, "its weights have no columns")
    rows, matrix = product_operands(call, reshape(x, (x.size // depth, depth)), weights)
    total = biased(call, matmul(rows, swap_last_axes(matrix)), bias)
    result = call.finished(total, fused_activation_function)
    return reshape(result, (*x.shape[:-1], units)) if keep_num_dims else result


@translates("BATCH_MATMUL")
def batch_matmul(
    x: Value, y: Value, *, call: OperatorCall, adj_x: bool = False, adj_y: bool = False
) -> Value:
    require_at_least(min(x.ndim, y.ndim), 2, "its operands must have at least two axes")
    if call.output().dtype == INT32:  # It then multiplies the stored integers as they are.
        left, right = cast(x, INT32), cast(y, INT32)
    else:
        left, right = call.real(0, x), call.real(1, y)
    require_one_dtype(left, right)
    return matmul(
        swap_last_axes(left) if adj_x else left, swap_last_axes(right) if adj_y else right
    )
