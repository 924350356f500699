"""Descriptions of tensors, which need no memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.api.arguments import checked_quantization, integer
from lanewise.ir.dtypes import numpy_dtype
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.ops.geometry import Geometry
from lanewise.ops.quantization import Quantization
from lanewise.runtime.devices import element_name

Shape = tuple[int, ...]

_EXAMPLE = "as in TensorInfo((1, 1000), 'int8', lw.Quantization(0.5))"


class ValidRegion(NamedTuple):
    anchor: Shape
    shape: Shape


class TensorInfo:
    """A tensor's shape, in NumPy's order, and its dtype. With neither, `configure` fills it in.

    `padding` is the number of spare elements after each row. It can grow while it is `resizable`.
    """

    def __init__(
        self,
        shape: Sequence[int] | int | None = None,
        dtype: Any = None,
        quantization: Quantization | None = None,
        *,
        padding: int = 0,
        resizable: bool = True,
    ) -> None:
        self.is_empty = shape is None
        if self.is_empty != (dtype is None):
            raise ArgumentTypeError(
                f"a TensorInfo needs both a shape and a dtype, or neither, {_EXAMPLE}"
            )
        try:
            self.shape = _checked_shape(shape)
            self.padding = integer(padding, "padding")
            self.dtype = "" if dtype is None else element_name(dtype)
            if quantization is not None:
                checked_quantization(quantization, allows_channels=True)
        except TypeError as error:
            raise ArgumentTypeError(f"{error}, {_EXAMPLE}") from None
        if min((*self.shape, self.padding)) < 0:
            raise ArgumentError(
                f"shape and padding are {shape} and {padding}, but must not be negative"
            )
        self.resizable = resizable
        self.quantization = quantization
        if quantization is not None and not self.is_empty:
            quantization.channel_shape(self.shape)  # This raises unless the channels fit.
        self.memory_strides: Shape | None = None  # They are set when its tensor gets memory.

    @property
    def is_quantized(self) -> bool:
        """A float may carry a quantization, but it means nothing."""
        return self.quantization is not None and "int" in self.dtype

    @property
    def valid_region(self) -> ValidRegion:
        return ValidRegion(anchor=(0,) * len(self.shape), shape=self.shape)

    @property
    def width(self) -> int:
        return self.shape[-1] if self.shape else 1

    @property
    def padded_shape(self) -> Shape:
        return (*self.shape[:-1], self.width + self.padding)

    @property
    def nbytes(self) -> int:
        """With the padding."""
        return math.prod(self.padded_shape) * numpy_dtype(self.dtype).itemsize

    @property
    def strides(self) -> Shape:
        """In bytes."""
        if self.memory_strides:
            return self.memory_strides
        itemsize, padded = numpy_dtype(self.dtype).itemsize, self.padded_shape
        return tuple(itemsize * math.prod(padded[axis + 1 :]) for axis in range(len(self.shape)))

    @property
    def geometry(self) -> Geometry:
        description = (self.shape, self.strides, numpy_dtype(self.dtype))
        geometry = Geometry.of(description, "a tensor", takes_complex=True)
        assert geometry
        return geometry

    def _fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("shape", "dtype", "quantization", "padding")}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorInfo) and self._fields() == other._fields()

    def __repr__(self) -> str:
        if self.is_empty:
            return f"TensorInfo({f'quantization={self.quantization}' if self.quantization else ''})"
        fields = {**self._fields(), "resizable": self.resizable}
        return f"TensorInfo({', '.join(f'{name}={value}' for name, value in fields.items())})"


def _checked_shape(shape: Any) -> Shape:
    if shape is None:
        return ()
    sizes = shape if np.ndim(shape) else [shape]
    return tuple(integer(size, "a size") for size in sizes)
