"""Conversions between reals and the integers that stand for them."""

from __future__ import annotations

from typing import Any

from lanewise.api.arguments import checked_quantization
from lanewise.api.dispatch import array_of, recorded, run, run_many
from lanewise.api.hints import Plain, Same
from lanewise.ir.dtypes import DType, as_dtype
from lanewise.ops.quantization import Convert, Quantization, check_quantized
from lanewise.runtime.arrays import like
from lanewise.runtime.torch_tensors import is_recorded


def quantize(x: Same | Plain, quantization: Quantization, dtype: Any) -> Same:
    """`x / scale`, rounded half to even, plus the zero point, saturated. NaN counts as 0."""
    if is_recorded(x):
        return recorded(quantize, "quantize", x, quantization, dtype)
    integer = as_dtype(dtype)
    check_quantized(integer, "dtype")
    return run(_make, (checked_quantization(quantization), integer), x)


def dequantize(q: Same | Plain, quantization: Quantization) -> Same:
    """`scale * (q - zero_point)`, as float32."""
    if is_recorded(q):
        return recorded(dequantize, "dequantize", q, quantization)
    options = (checked_quantization(quantization), DType.float32)
    return like(q, run_many(_make, options, {"q": array_of(q, "q")}, None, q)[0])


def _make(rank: int, quantization: Quantization, dtype: DType) -> Convert:
    return Convert(quantization, dtype)
