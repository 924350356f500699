"""Conversions between reals and the integers that stand for them."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from lanewise.api.arguments import checked_quantization
from lanewise.api.dispatch import array_of, recorded, run, run_many
from lanewise.api.hints import Plain, Same
from lanewise.ir.dtypes import DType, as_dtype
from lanewise.ops.quantization import Convert, ConvertChannels, Quantization, check_quantized
from lanewise.runtime.arrays import is_lazy, like
from lanewise.runtime.native_tensors import plain_types
from lanewise.runtime.shortcuts import note_constants, repeatable
from lanewise.runtime.threads import alone
from lanewise.runtime.torch_tensors import is_recorded

plain_types.append(Quantization)


@repeatable
def quantize(x: Same | Plain, quantization: Quantization, dtype: Any) -> Same:
    """`x / scale`, rounded half to even, plus the zero point, saturated. NaN counts as 0."""
    if is_recorded(x):
        return recorded(quantize, "quantize", x, quantization, dtype)
    integer = as_dtype(dtype)
    check_quantized(integer, "dtype")
    if checked_quantization(quantization, allows_channels=True).axis is not None:
        return _by_channel(x, "x", quantization, integer)
    return run(_make, (quantization, integer), x)


@repeatable
def dequantize(q: Same | Plain, quantization: Quantization) -> Same:
    """`scale * (q - zero_point)`, as float32."""
    if is_recorded(q):
        return recorded(dequantize, "dequantize", q, quantization)
    if checked_quantization(quantization, allows_channels=True).axis is not None:
        return _by_channel(q, "q", quantization, DType.float32)
    return like(q, run_many(_make, (quantization, DType.float32), {"q": q}, None, q)[0])


def _by_channel(given: Any, name: str, quantization: Quantization, dtype: DType) -> Any:
    if type(given).__module__ == "lanewise.te.tensors":
        raise TypeError("this operator does not take a te tensor")
    array = array_of(given, name)
    shape = quantization.channel_shape(array.shape)
    if is_lazy(array):  # Each chunk must have every channel.
        source = as_dtype(array.dtype.newbyteorder("="), f"the dtype of {name}")
        if dtype.is_float:
            check_quantized(source, "the dtype of q")
        whole = array.rechunk({quantization.axis: -1})
        task = partial(_on_chunk, name=name, quantization=quantization, dtype=dtype)
        return whole.map_blocks(task, dtype=dtype.numpy)
    scales = np.array(quantization.scale, np.float64).reshape(shape)
    zero_points = np.array(quantization.zero_point, np.float64).reshape(shape)
    note_constants(scales, zero_points)
    sources = {name: array, "scales": scales, "zero_points": zero_points}
    return like(given, run_many(_make_for_channels, (dtype,), sources, None, given)[0])


def _on_chunk(chunk: Any, name: str, quantization: Quantization, dtype: DType) -> Any:
    with alone():  # Dask already has a task on each core.
        return _by_channel(chunk, name, quantization, dtype)


def _make_for_channels(rank: int, dtype: DType) -> ConvertChannels:
    return ConvertChannels(dtype)


def _make(rank: int, quantization: Quantization, dtype: DType) -> Convert:
    return Convert(quantization, dtype)
