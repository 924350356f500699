"""Tensors, and the memory that they come to have."""

from __future__ import annotations

import copy
import weakref
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lanewise.ir.dtypes import numpy_dtype
from lanewise.ir.errors import ArgumentError, ArgumentTypeError, Error
from lanewise.layers.infos import TensorInfo
from lanewise.ops.geometry import Geometry, description_of
from lanewise.runtime import arrays, torch_tensors
from lanewise.runtime.devices import CPU, Array
from lanewise.runtime.gpu.backend import DeviceArray


class Rebindable(Protocol):
    """A workload, as its tensors see it. It is told whenever one of them gets memory."""

    def rebind(self) -> None: ...


class Tensor:
    """A copy of a description, and later memory. Having memory freezes the layout."""

    def __init__(self, info: TensorInfo | None = None) -> None:
        if not isinstance(info, TensorInfo | None):
            raise ArgumentTypeError(
                f"info is of type {type(info).__name__}, but must be a TensorInfo(shape, dtype). "
                "An array is given later, to import_memory() or write()"
            )
        self.info = TensorInfo() if info is None else copy.copy(info)
        self.info.memory_strides = None
        self.device = CPU
        self.memory: Any = None  # A NumPy array or a device's, of the description's shape.
        self.workloads: weakref.WeakSet[Rebindable] = weakref.WeakSet()

    @property
    def is_allocated(self) -> bool:
        return self.memory is not None

    def allocate(self) -> None:
        """Zeros, on the device of the last workload that was configured with it."""
        info = self._described()
        if self.is_allocated:
            raise Error(
                "this tensor already has memory: write() fills it, and import_memory() swaps it"
            )
        whole = Array.empty(info.padded_shape, info.dtype, self.device)
        whole.copyfrom(np.broadcast_to(False, whole.shape))
        self._hold(_rows_of(whole.data, info), info.padding)

    def import_memory(self, array: Any) -> None:
        """Use an array's memory, with no copy. It may be called again, for the next frame.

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
            wanted = f"at least {info.padding}" if info.resizable else info.padding
            raise ArgumentError(
                f"array has a padding of {padding} after each row, but must have {wanted}: "
                f"pass an array of the shape {info.padded_shape}"
            )
        torch_tensors.pin(array)
        self._hold(_rows_of(memory, info), padding)

    def write(self, array: Any) -> None:
        """Copy an array of its shape into it."""
        values = arrays.as_numpy(array)
        memory = self._allocated()
        if values.shape != memory.shape:
            raise ArgumentError(f"the shape of array is {values.shape}, but must be {memory.shape}")
        may_wrap = values.dtype.kind in "iu" and memory.dtype.kind in "biu"
        if may_wrap and not np.can_cast(values.dtype, memory.dtype):
            wrong = values[values != values.astype(memory.dtype)]
            if wrong.size:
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
        self.memory = memory
        self.info.padding = padding
        self.info.resizable = False
        self.info.memory_strides = memory.strides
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
    outer_axes = zip(memory.shape[:-1], memory.strides[:-1], strict=True)
    outer_strides = [stride for size, stride in outer_axes if size > 1]
    geometry = Geometry.of(description_of(memory), "array", takes_complex=True)
    has_rows = memory.shape[-1] == 1 or memory.strides[-1] == memory.itemsize
    runs_forward = all(stride >= 0 for stride in outer_strides)
    if not (geometry and has_rows and runs_forward) or geometry.may_overlap_itself:
        raise ArgumentError(
            f"the strides of array are {memory.strides}, but it must lie in rows: "
            "pass np.ascontiguousarray(array), or copy it in with write()"
        )
    gap = min(outer_strides) // memory.itemsize - info.width if outer_strides else info.padding
    if not info.padding:
        return gap
    return min(gap, _room_after_last_row(memory, info))


def _room_after_last_row(memory: Any, info: TensorInfo) -> int:
    """In elements."""
    room: int = memory.shape[-1] - info.width
    if isinstance(memory, np.ndarray):
        owner = memory.base if isinstance(memory.base, np.ndarray) else memory
        room += (byte_bounds(owner)[1] - byte_bounds(memory)[1]) // memory.itemsize
    return room
