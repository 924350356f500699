"""Descriptions of tensors, and the memory that they come to have."""

from __future__ import annotations

import copy
import math
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lanewise.api.arguments import checked_quantization, integer
from lanewise.ir.dtypes import numpy_dtype
from lanewise.ir.errors import ArgumentError, ArgumentTypeError, Error
from lanewise.ops.geometry import Geometry, description_of
from lanewise.ops.quantization import Quantization
from lanewise.runtime import arrays, torch_tensors
from lanewise.runtime.devices import CPU, Array, element_name
from lanewise.runtime.gpu.backend import DeviceArray

if TYPE_CHECKING:
    from lanewise.layers.workload import Workload

Shape = tuple[int, ...]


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
        self.is_empty, self.padding, self.resizable = (
            shape is None,
            integer(padding, "padding"),
            resizable,
        )
        if self.is_empty != (dtype is None):
            raise ArgumentTypeError("a TensorInfo needs both a shape and a dtype, or neither")
        sizes = () if shape is None else shape if np.ndim(shape) else [shape]
        self.shape = tuple(integer(size, "a size") for size in sizes)  # type: ignore[union-attr]
        if min((*self.shape, self.padding)) < 0:
            raise ArgumentError(
                f"shape and padding are {shape} and {padding}, but must not be negative"
            )
        self.dtype = "" if dtype is None else element_name(dtype)
        self.quantization = quantization and checked_quantization(quantization)
        self._strides: Shape | None = None  # Those of imported memory.

    @property
    def valid_region(self) -> ValidRegion:
        return ValidRegion((0,) * len(self.shape), self.shape)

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
        size, padded = numpy_dtype(self.dtype).itemsize, self.padded_shape
        return self._strides or tuple(
            size * math.prod(padded[at + 1 :]) for at in range(len(self.shape))
        )

    @property
    def geometry(self) -> Geometry:
        found = Geometry.of((self.shape, self.strides, numpy_dtype(self.dtype)), "a tensor", True)
        assert found
        return found

    def _fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("shape", "dtype", "quantization", "padding")}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorInfo) and self._fields() == other._fields()

    def __repr__(self) -> str:
        fields = {**self._fields(), "resizable": self.resizable}
        text = ", ".join(f"{name}={value}" for name, value in fields.items())
        return f"TensorInfo({'' if self.is_empty else text})"


class Tensor:
    """A description of its own, and later memory. Having memory freezes the layout."""

    def __init__(self, info: TensorInfo | None = None) -> None:
        if not isinstance(info, TensorInfo | None):
            raise ArgumentTypeError(f"info is {info!r}, but must be a TensorInfo")
        self.info, self.device = TensorInfo() if info is None else copy.copy(info), CPU
        self.info._strides = None
        self.memory: Any = None  # A NumPy array or a device's, of the description's shape.
        self.workloads: weakref.WeakSet[Workload] = weakref.WeakSet()

    @property
    def is_allocated(self) -> bool:
        return self.memory is not None

    def allocate(self) -> None:
        """Zeros, on the device of the last workload that was configured with it."""
        info = self._described()
        if self.is_allocated:
            raise Error("this tensor already has memory")
        whole = Array.empty(info.padded_shape, info.dtype, self.device)
        self._hold(
            _rows_of(whole.copyfrom(np.broadcast_to(False, whole.shape)).data, info), info.padding
        )

    def import_memory(self, array: Any) -> None:
        """Use an array's own memory, with no copy. It may be called again, for the next frame.

        The array has the tensor's shape, perhaps with a gap after each row, or its padded shape.
        """
        info = self._described()
        if not arrays.is_array(array):
            raise ArgumentTypeError(f"array is a {type(array).__name__}, but must be an array")
        memory = arrays.readable(array, "array")
        if memory.dtype != numpy_dtype(info.dtype):
            raise ArgumentTypeError(
                f"the dtype of array is {memory.dtype}, but must be {info.dtype}"
            )
        if memory.shape not in (info.shape, info.padded_shape):
            raise ArgumentError(f"the shape of array is {memory.shape}, but must be {info.shape}")
        padding = _padding_of(memory, info)
        if padding < info.padding or (padding > info.padding and not info.resizable):
            raise ArgumentError(
                f"array has a padding of {padding} after each row, but must have "
                f"{'at least ' * info.resizable}{info.padding}"
            )
        torch_tensors.pin(array)
        self._hold(_rows_of(memory, info), padding)

    def write(self, array: Any) -> None:
        """Copy an array of its shape into it."""
        values, memory = arrays.as_numpy(array), self._allocated()
        if values.shape != memory.shape:
            raise ArgumentError(f"the shape of array is {values.shape}, but must be {memory.shape}")
        may_wrap = values.dtype.kind in "iu" and memory.dtype.kind in "biu"
        if may_wrap and not np.can_cast(values.dtype, memory.dtype):
            if (wrong := values[values != values.astype(memory.dtype)]).size:
                raise ArgumentError(f"array holds {wrong[0]}, which {memory.dtype} cannot")
        elif not np.can_cast(values.dtype, memory.dtype, "same_kind"):
            raise ArgumentTypeError(
                f"the dtype of array is {values.dtype}, but must be {memory.dtype}"
            )
        if isinstance(memory, DeviceArray):
            memory.fill(values)
        else:
            np.copyto(memory, values, "unsafe")

    def read(self) -> Any:
        """A copy as a NumPy array, without the padding."""
        return np.array(arrays.as_numpy(self._allocated()), order="C")

    def _described(self) -> TensorInfo:
        if self.info.is_empty:
            raise Error("this tensor has no shape yet: give it a TensorInfo, or configure a layer")
        return self.info

    def _allocated(self) -> Any:
        if self.memory is None:
            raise Error("this tensor has no memory: call allocate() or import_memory()")
        return self.memory

    def _hold(self, memory: Any, padding: int) -> None:
        self.memory, info = memory, self.info
        info.padding, info.resizable, info._strides = padding, False, memory.strides
        for workload in self.workloads:
            workload.rebind()

    def __repr__(self) -> str:
        return f"Tensor({self.info}, {'' if self.is_allocated else 'not '}allocated)"


def _rows_of(memory: Any, info: TensorInfo) -> Any:
    """Without the padding."""
    if isinstance(memory, DeviceArray):
        return replace(memory, shape=info.shape, strides=memory.strides[: len(info.shape)])
    return memory[..., : info.width] if info.shape else memory.reshape(-1)[:1].reshape(())


def _padding_of(memory: Any, info: TensorInfo) -> int:
    """The gap after each row. If the last needs one too, its owner's memory must reach so far."""
    if not memory.size or not memory.shape:
        return info.padding
    size, moving = memory.itemsize, [*zip(memory.shape[:-1], memory.strides, strict=False)]
    steps = [step for count, step in moving if count > 1]
    geometry = Geometry.of(description_of(memory), "array", True)
    is_row = memory.shape[-1] == 1 or memory.strides[-1] == size
    if not geometry or not is_row or geometry.may_overlap_itself or min(steps, default=1) < 0:
        raise ArgumentError(f"the strides of array are {memory.strides}, but it must lie in rows")
    room = memory.shape[-1] - info.width
    if isinstance(memory, np.ndarray):
        owner = memory.base if isinstance(memory.base, np.ndarray) else memory
        room += (byte_bounds(owner)[1] - byte_bounds(memory)[1]) // size
    gap = min(steps) // size - info.width if steps else info.padding
    return gap if gap <= room or not info.padding else room
