"""Shares CUDA memory and streams with torch and CuPy, with no copy."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

from lanewise.ir.dtypes import numpy_dtype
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
    dtype = numpy_dtype(name)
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
