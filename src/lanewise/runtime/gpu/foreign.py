"""Shares CUDA memory and streams with torch and CuPy, with no copy."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

from lanewise.ir.dtypes import numpy_dtype
from lanewise.ir.errors import ArgumentTypeError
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
        return _memory_of(tensor, "a new tensor")

    def export(self, array: DeviceArray) -> Any:
        dtype = getattr(sys.modules["torch"], array.dtype.name)
        steps = [stride // array.itemsize for stride in array.strides]
        view = array.memory.owner.view(dtype).as_strided(array.shape, steps)
        # Autograd may refuse to change a view in place, and a detached tensor is no longer one.
        return view.detach()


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


def _memory_of(tensor: Any, argument: str) -> Memory:
    """A kernel that is given a null pointer ruins the context, for every library that uses it."""
    try:
        address = tensor.data_ptr()
    except RuntimeError:
        address = 0
    # With no storage, torch still adds the tensor's offset to the null pointer.
    if tensor.numel() and address <= tensor.storage_offset() * tensor.element_size():
        raise ArgumentTypeError(
            f"{argument} has no memory of its own, as a wrapper such as a DTensor has none: "
            "pass the plain tensor that holds its elements"
        )
    return Memory(address, tensor)


def from_torch(tensor: Any, argument: str = "the tensor") -> DeviceArray:
    memory = _memory_of(tensor, argument)
    number, name = tensor.get_device(), str(tensor.dtype).removeprefix("torch.")
    dtype = numpy_dtype(name)
    stream = sys.modules["torch"].cuda.current_stream(number).cuda_stream
    queue = _TorchQueue(backend("cuda", number), stream)
    strides = tuple(step * dtype.itemsize for step in tensor.stride())
    return DeviceArray(queue, memory, tuple(tensor.shape), strides, dtype)


def from_cupy(array: Any) -> DeviceArray:
    stream = sys.modules["cupy"].cuda.get_current_stream(array.device.id).ptr
    queue, memory = (
        _CupyQueue(backend("cuda", array.device.id), stream),
        Memory(array.data.ptr, array),
    )
    return DeviceArray(queue, memory, array.shape, array.strides, array.dtype)
