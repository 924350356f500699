"""Elementwise functions of neural networks, which NumPy has no names for."""

from __future__ import annotations

import math

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import apply
from lanewise.kernel import derived
from lanewise.kernel.elementary import decay, polynomial
from lanewise.ops.functions.real import Function
from lanewise.ops.quantization import dequantize_element, quantize_byte, quantize_element

# A minimax fit of log2 of the normal distribution's tail, which puts GELU within 2e-7.
_LOG_TAIL = (-1, -1.15112185, -0.45904152, -0.05302766, 7.8235e-3, -6.893404e-4, 2.386152e-5)
_TAIL_LIMIT = 13  # From here on the tail is 0.


def _gelu(x: k.Expr) -> k.Expr:
    """`x` times the chance that a normal variable is below it."""
    if x.dtype is not DType.float32:
        return x * apply("erfc", x * -math.sqrt(0.5)) * 0.5
    size = k.minimum(_TAIL_LIMIT, abs(x))
    tail = decay(polynomial(size, _LOG_TAIL), 1.0, bits=32)
    return k.multiply_add(-size, tail, k.maximum(x, 0))


LAYERS: dict[str, Function] = {
    "gelu": derived.widened(_gelu),
    "quantize": quantize_element,
    "quantize_byte": quantize_byte,
    "dequantize": dequantize_element,
}
