"""Between a tensor's stored elements and the reals that they stand for."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lanewise.graph.nodes import Value
from lanewise.graph.types import FLOAT32, Element, is_floating
from lanewise.ir.dtypes import numpy_dtype
from lanewise.layers.infos import TensorInfo
from lanewise.ops.composites.quantized import dequantize_linear, quantize_linear
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.sources import constant
from lanewise.ops.quantization import Quantization
from lanewise.runtime.arrays import Host

_QUANTIZED_DTYPES = ("uint8", "int8", "uint16", "int16")


class StoredOperand(NamedTuple):
    """A source or a constant, as it is stored. `name` is for messages."""

    name: str
    value: Value
    info: TensorInfo

    @classmethod
    def of_constant(
        cls, name: str, array: Host, quantization: Quantization | None = None
    ) -> StoredOperand:
        info = TensorInfo(array.shape, array.dtype, quantization)
        return cls(name, constant(array), info)

    def real(self, dtype: Element) -> Value:
        """Its reals, as float32 or float64."""
        check_holds_reals(self.name, self.info)
        if not self.info.is_quantized:
            return cast(self.value, dtype)
        scales = constant(scales_of(self.info, dtype))
        return dequantize_linear(self.value, scales, constant(_zero_points_of(self.info)))


def stored(result: Value, info: TensorInfo) -> Value:
    """A result as its tensor holds it."""
    if not info.is_quantized:
        return cast(result, numpy_dtype(info.dtype))
    scales = constant(scales_of(info, result.dtype))
    return quantize_linear(result, scales, constant(_zero_points_of(info)))


def holds_floats(info: TensorInfo) -> bool:
    return is_floating(numpy_dtype(info.dtype))


def float_dtype(info: TensorInfo) -> Element:
    """The floats that a tensor holds, or that a quantized one stands for."""
    return numpy_dtype(info.dtype) if holds_floats(info) else FLOAT32


def missing_quantization(name: str, info: TensorInfo) -> ValueError:
    return ValueError(
        f"the quantization of {name} is None, but {info.dtype} must have one: "
        "give its TensorInfo quantization=lw.Quantization(scale, zero_point)"
    )


def check_holds_reals(name: str, info: TensorInfo) -> None:
    """Raises unless it is floating, or has a quantization that its dtype can hold."""
    if holds_floats(info):
        return
    if info.dtype not in _QUANTIZED_DTYPES:
        raise TypeError(
            f"the dtype of {name} is {info.dtype}, "
            f"but must be floating or one of {', '.join(_QUANTIZED_DTYPES)}"
        )
    if info.quantization is None:
        raise missing_quantization(name, info)
    integers = np.iinfo(info.dtype)
    floats = np.finfo(FLOAT32)
    for zero_point in np.ravel(info.quantization.zero_point).tolist():
        if not integers.min <= zero_point <= integers.max:
            raise ValueError(f"the zero point of {name} is {zero_point}, but must fit {info.dtype}")
    for scale in np.ravel(info.quantization.scale).tolist():
        if not float(floats.tiny) <= scale <= float(floats.max):
            raise ValueError(f"the scale of {name} is {scale}, but must fit float32")


def scales_of(info: TensorInfo, dtype: Element) -> Host:
    """In the shape in which they broadcast against the tensor."""
    assert info.quantization is not None
    shape = info.quantization.channel_shape(info.shape)
    return np.array(info.quantization.scale, dtype).reshape(shape)


def _zero_points_of(info: TensorInfo) -> Host:
    assert info.quantization is not None
    shape = info.quantization.channel_shape(info.shape)
    return np.array(info.quantization.zero_point, info.dtype).reshape(shape)
