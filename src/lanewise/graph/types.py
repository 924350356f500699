"""What is known about a value before it is computed."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise.ir.dtypes import DType, as_dtype
from lanewise.ir.sizes import Shape, Size

# NumPy's dtypes name the elements, since the kernels' own have no complex numbers.
Element: TypeAlias = np.dtype[Any]

BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
INT32 = np.dtype(np.int32)


class TensorType(NamedTuple):
    shape: Shape
    dtype: Element

    @property
    def size(self) -> Size:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


def part_dtype(dtype: Element) -> DType:
    """The type of a real element, or of each part of a complex one."""
    return as_dtype(np.finfo(dtype).dtype if dtype.kind == "c" else dtype)


def element_of(part: DType, is_complex: bool) -> Element:
    return np.dtype(f"c{2 * part.bytes}") if is_complex else part.numpy


def is_floating(dtype: Element) -> bool:
    """Whether it is real and floating. NumPy gives bfloat16 the kind of a record."""
    return dtype.kind in "fV"


def working_dtype(dtype: Element) -> Element:
    """What sums and products of this type are accumulated in."""
    return FLOAT32 if is_floating(dtype) and dtype.itemsize == 2 else dtype
