"""Shares GPU memory with other libraries, with no copy."""

from __future__ import annotations

import ctypes
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.ir.dtypes import as_dtype
from lanewise.runtime.gpu.backend import DeviceArray, Queue
from lanewise.runtime.gpu.discovery import backend


@dataclass(eq=False)
class Memory:
    """CUDA's. It keeps its owner alive."""

    address: int
    owner: Any


class _TorchQueue(Queue):
    def allocate(self, size: int) -> Memory:
        torch = sys.modules["torch"]
        tensor = torch.empty(size, dtype=torch.uint8, device=self.backend.number)
        return Memory(tensor.data_ptr(), tensor)

    def export(self, array: DeviceArray) -> Any:
        dtype = getattr(sys.modules["torch"], array.dtype.name)
        steps = [each // array.itemsize for each in array.strides]
        return array.memory.owner.view(dtype).as_strided(array.shape, steps)


class _CupyQueue(Queue):
    def allocate(self, size: int) -> Memory:
        cuda = sys.modules["cupy"].cuda
        with cuda.Device(self.backend.number):
            pointer = cuda.alloc(size)
        return Memory(pointer.ptr, pointer)

    def export(self, array: DeviceArray) -> Any:
        return sys.modules["cupy"].ndarray(
            array.shape, array.dtype, array.memory.owner, array.strides
        )


def from_torch(tensor: Any) -> DeviceArray:
    number, name = tensor.get_device(), str(tensor.dtype).removeprefix("torch.")
    dtype = np.dtype(name) if name in ("complex64", "complex128") else as_dtype(name).numpy
    stream = sys.modules["torch"].cuda.current_stream(number).cuda_stream
    queue, memory = _TorchQueue(backend("cuda", number), stream), Memory(tensor.data_ptr(), tensor)
    strides = tuple(step * dtype.itemsize for step in tensor.stride())
    return DeviceArray(queue, memory, tuple(tensor.shape), strides, dtype)


def from_cupy(array: Any) -> DeviceArray:
    stream = sys.modules["cupy"].cuda.get_current_stream(array.device.id).ptr
    queue, memory = (
        _CupyQueue(backend("cuda", array.device.id), stream),
        Memory(array.data.ptr, array),
    )
    return DeviceArray(queue, memory, array.shape, array.strides, array.dtype)


class _Described:
    """NumPy takes it for memory at the device's address. Only its description is ever used."""

    def __init__(self, array: DeviceArray, dtype: np.dtype[Any]) -> None:
        self.array, address = array, array.queue.backend.address(array.memory)
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": array.shape,
            "strides": array.strides,
            "typestr": dtype.str,
        }


_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
# In a DLTensor: where the device's type and number are, and the code of the dtype.
_DEVICE_AT, _CODE_AT, _BFLOAT = 8, 20, 4


def to_dlpack(array: DeviceArray, stream: int | None) -> Any:
    """NumPy makes the capsule, which is then told the true device."""
    device, is_brain = array.queue.backend, array.dtype.name == "bfloat16"
    if device.kind != "cuda":
        device.wait()
    elif stream not in (None, -1, 1):  # Those mean the default stream, or no waiting.
        device.order(array.queue.stream, stream or 0)
    capsule = np.asarray(
        _Described(array, np.dtype("u2") if is_brain else array.dtype)
    ).__dlpack__()
    tensor = _pointer_of(capsule, b"dltensor")
    (ctypes.c_int32 * 2).from_address(tensor + _DEVICE_AT)[:] = [device.dlpack_type, device.number]
    if is_brain:
        ctypes.c_uint8.from_address(tensor + _CODE_AT).value = _BFLOAT
    return capsule
