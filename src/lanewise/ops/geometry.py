"""What an operator knows about an array before it sees the data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.ir.dtypes import DType
from lanewise.runtime.entry import Span


class Geometry(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In elements.
    dtype: DType
    is_complex: bool = False  # Each element is then two of `dtype`.

    @classmethod
    def dense(cls, shape: Sequence[int], dtype: DType, order: Sequence[int]) -> Geometry:
        """An array with no gaps, whose axes lie in memory in `order`, outermost first."""
        strides, stride = [0] * len(shape), 1
        for axis in reversed(order):
            strides[axis], stride = stride, stride * max(shape[axis], 1)
        return cls(tuple(shape), tuple(strides), dtype)

    @property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(f"c{2 * self.dtype.bytes}") if self.is_complex else self.dtype.numpy

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def repeats(self) -> bool:
        """Whether it is broadcast along some axis."""
        return any(
            size > 1 and not step for size, step in zip(self.shape, self.strides, strict=True)
        )

    @property
    def order(self) -> list[int]:
        """Its axes as they lie in memory, outermost first. One of size 1 keeps its place."""
        moving = [axis for axis, size in enumerate(self.shape) if size > 1 and not self.repeats]
        by_stride = iter(sorted(moving, key=lambda axis: -abs(self.strides[axis])))
        return [next(by_stride) if axis in moving else axis for axis in range(len(self.shape))]

    @property
    def may_overlap_itself(self) -> bool:
        reach = 0
        for step, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and step <= reach:
                return self.size > 0
            reach += step * (size - 1)
        return False

    def span(self, written: bool, group: int = 0) -> Span:
        if not self.size:
            return Span(0, 0, written)
        reaches = [(size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)]
        low = sum(reach for reach in reaches if reach < 0)
        high = sum(reach for reach in reaches if reach > 0) + 1
        return Span(low * self.numpy.itemsize, high * self.numpy.itemsize, written, group)


def spans_in_place(source: Geometry, result: Geometry) -> tuple[Span, Span]:
    """For a kernel that may write each element where it read it."""
    same = source[:2] == result[:2] and source.numpy.itemsize == result.numpy.itemsize
    return source.span(False, same), result.span(True, same)
