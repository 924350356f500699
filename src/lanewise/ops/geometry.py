"""What an operator knows about an array before it sees the data."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lanewise.ir.dtypes import DType, as_dtype
from lanewise.ir.sizes import estimate, is_fixed
from lanewise.ops.arithmetic import Arithmetic
from lanewise.runtime.arrays import allocator
from lanewise.runtime.entry import Span
from lanewise.runtime.gpu.backend import DeviceArray, Queue

# A NumPy array's shape, strides and dtype.
Description: TypeAlias = tuple[tuple[int, ...], tuple[int, ...], np.dtype[Any]]


def description_of(array: Any) -> Description:
    return array.shape, array.strides, array.dtype


def dense_strides(shape: Sequence[Any], order: Sequence[int] | None = None) -> tuple[Any, ...]:
    """In elements. The default order is row-major."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], stride = stride, stride * (shape[axis] or 1)
    return tuple(strides)


class Geometry(NamedTuple):
    """An array's shape, strides and dtype.

    In a graph its sizes may be open. An operator that needs a fixed size raises `OpenSizeError` as
    soon as it uses an open one as a number.
    """

    shape: tuple[Any, ...]
    strides: tuple[Any, ...]  # In elements.
    dtype: DType
    is_complex: bool = False  # Each element is then two of `dtype`.
    # If set, it stands for this arithmetic on `operands`, and its strides give only an order.
    arithmetic: Arithmetic | None = None
    operands: tuple[Geometry, ...] = ()
    origin: Any = 0  # Of an operand: how many elements into its array it starts.
    is_written: bool = False  # Of an operand: the kernel stores to it.
    time: np.dtype[Any] | None = None  # The date or duration that its int64s stand for.

    @classmethod
    def of(
        cls, description: Description, name: str, takes_complex: bool, takes_times: bool = False
    ) -> Geometry | None:
        """None if a kernel cannot reach the elements in place: they are swapped or misaligned."""
        shape, strides, dtype = description
        if takes_times and dtype.kind in "mM":
            counts = np.dtype(np.int64).newbyteorder(dtype.byteorder)
            geometry = cls.of((shape, strides, counts), name, False)
            return geometry and geometry._replace(time=dtype)
        is_complex = takes_complex and dtype.kind == "c"
        element = as_dtype(np.finfo(dtype).dtype if is_complex else dtype, f"the dtype of {name}")
        # The stride of an empty array, or of an axis of size 1, may be anything.
        is_empty = not all(shape)
        steps = [
            stride if size > 1 and not is_empty else 0
            for size, stride in zip(shape, strides, strict=True)
        ]
        if not dtype.isnative or any(step % dtype.itemsize for step in steps):
            return None
        return cls(shape, tuple(step // dtype.itemsize for step in steps), element, is_complex)

    @classmethod
    def dense(cls, shape: Sequence[Any], dtype: DType, order: Sequence[int]) -> Geometry:
        """An array with no gaps, whose axes lie in memory in `order`, outermost first."""
        return cls(tuple(shape), dense_strides(shape, order), dtype)

    @property
    def numpy(self) -> np.dtype[Any]:
        if self.time is not None:
            return self.time
        return np.dtype(f"c{2 * self.dtype.bytes}") if self.is_complex else self.dtype.numpy

    @property
    def members(self) -> tuple[Geometry, ...]:
        """The arrays that are in memory."""
        return self.operands if self.arithmetic else (self,)

    def restrided(
        self, shape: tuple[Any, ...], change: Callable[[tuple[Any, ...]], Sequence[Any]]
    ) -> Geometry:
        """With a new shape, and with `change` applied to its strides and to its operands'."""
        operands = tuple(operand.restrided(shape, change) for operand in self.operands)
        return self._replace(shape=shape, strides=tuple(change(self.strides)), operands=operands)

    def on(self, queue: Queue) -> DeviceArray:
        """A new array on a device, for a geometry that is dense."""
        return queue.empty(self.shape, self.numpy, self.strides)

    def allocator(self) -> Callable[[], NDArray[Any]]:
        """Makes dense arrays of this shape and order."""
        return allocator(self.shape, self.order, self.numpy)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def repeats(self) -> bool:
        """Whether it is broadcast along some axis."""
        return any(
            size not in (0, 1) and not step
            for size, step in zip(self.shape, self.strides, strict=True)
        )

    @property
    def order(self) -> list[int]:
        """Its axes as they lie in memory, outermost first. One of size 1 keeps its place."""
        moving = [axis for axis, size in enumerate(self.shape) if size not in (0, 1)]
        if self.repeats:
            moving = []
        by_stride = iter(sorted(moving, key=lambda axis: -abs(estimate(self.strides[axis]))))
        return [next(by_stride) if axis in moving else axis for axis in range(len(self.shape))]

    @property
    def is_dense(self) -> bool:
        """Whether it has no gaps, and runs forward from the start of its array."""
        dense = Geometry.dense(self.shape, self.dtype, self.order).strides
        steps = zip(self.shape, self.strides, dense, strict=True)
        return not self.origin and all(size == 1 or stride == step for size, stride, step in steps)

    @property
    def is_row_major(self) -> bool:
        steps = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in steps)

    @property
    def may_overlap_itself(self) -> bool:
        reach = 0
        for step, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and step <= reach:
                return bool(self.size)
            reach += step * (size - 1)
        return False

    def span(self, written: bool, group: int = 0) -> Span:
        """The bytes that it reaches, for the runtime's check that arrays do not overlap."""
        if not self.size or not is_fixed((*self.shape, *self.strides)):
            return Span(0, 0, written)
        reaches = [(size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)]
        low = sum(reach for reach in reaches if reach < 0)
        high = sum(reach for reach in reaches if reach > 0) + 1
        return Span(low * self.numpy.itemsize, high * self.numpy.itemsize, written, group)


def spans_in_place(source: Geometry, result: Geometry) -> tuple[Span, Span]:
    """For a kernel that may write each element where it read it."""
    same = (
        source.shape == result.shape
        and source.strides == result.strides
        and source.numpy.itemsize == result.numpy.itemsize
    )
    return source.span(False, same), result.span(True, same)
