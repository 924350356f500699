"""Shares CUDA memory and streams with torch and CuPy, with no copy."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.ir.dtypes import numpy_dtype
from lanewise.ir.errors import ArgumentTypeError
from lanewise.runtime.gpu.backend import DeviceArray, Driver, Queue, Shape
from lanewise.runtime.gpu.discovery import backend


@dataclass(eq=False)
class ForeignMemory:
    """CUDA's. It keeps its owner alive."""

    address: int
    owner: Any
    described: tuple[Any, ...] = ()  # The shape, strides and dtype that a new tensor was given.


class _TorchQueue(Queue):
    def allocate(self, size: int) -> ForeignMemory:
        torch = sys.modules["torch"]
        tensor = torch.empty(max(size, 1), dtype=torch.uint8, device=self.backend.number)
        return _memory_of(tensor, "a new tensor")

    def allocator(
        self, shape: Shape, dtype: np.dtype[Any], steps: Shape
    ) -> Callable[[], DeviceArray]:
        """The memory's owner is already the tensor that the caller will get."""
        torch, strides = sys.modules["torch"], tuple(step * dtype.itemsize for step in steps)
        element, device = getattr(torch, dtype.name), torch.device("cuda", self.backend.number)

        def allocate() -> DeviceArray:
            tensor = torch.empty_strided(shape, steps, dtype=element, device=device)
            array = DeviceArray(self, _memory_of(tensor, "a new tensor"), shape, strides, dtype)
            array.memory.described = shape, strides, dtype
            return array

        return allocate

    def export(self, array: DeviceArray) -> Any:
        owner = array.memory.owner
        if array.memory.described == (array.shape, array.strides, array.dtype):
            return owner
        torch = sys.modules["torch"]
        steps = [stride // array.itemsize for stride in array.strides]
        # This is no view, which autograd might refuse to change in place.
        tensor = owner.new_empty(0, dtype=getattr(torch, array.dtype.name))
        start = owner.storage_offset() * owner.element_size() // array.itemsize
        return tensor.set_(owner.untyped_storage(), start, array.shape, steps)


class _CupyQueue(Queue):
    def allocate(self, size: int) -> ForeignMemory:
        cuda = sys.modules["cupy"].cuda
        with cuda.Device(self.backend.number):
            pointer = cuda.alloc(size)
        return ForeignMemory(pointer.ptr, pointer)

    def export(self, array: DeviceArray) -> Any:
        return sys.modules["cupy"].ndarray(
            array.shape, array.dtype, array.memory.owner, array.strides
        )


def _memory_of(tensor: Any, argument: str) -> ForeignMemory:
    """A kernel that is given a null pointer ruins the context, for every library that uses it."""
    try:
        address = tensor.data_ptr()
    except RuntimeError:
        address = 0
    # With no storage, torch still adds the tensor's offset to the null pointer.
    if address <= tensor.storage_offset() * tensor.itemsize and tensor.numel():
        raise ArgumentTypeError(
            f"{argument} has no memory of its own, as a wrapper such as a DTensor has none: "
            "pass the plain tensor that holds its elements"
        )
    return ForeignMemory(address, tensor)


@functools.lru_cache(256)
def _queue(kind: type[Queue], device: Driver, stream: int) -> Queue:
    return kind(device, stream)


@functools.cache
def _numpy_dtype(torch_dtype: Any) -> np.dtype[Any]:
    return numpy_dtype(str(torch_dtype).removeprefix("torch."))


def torch_queue_finder(device: Driver) -> Callable[[], Queue]:
    """What gives the queue of torch's current stream."""
    # The public way makes an object, which costs as much as launching a kernel.
    current_stream = sys.modules["torch"]._C._cuda_getCurrentRawStream
    return lambda: _queue(_TorchQueue, device, current_stream(device.number))


def from_torch(tensor: Any, argument: str = "the tensor") -> DeviceArray:
    memory, dtype = _memory_of(tensor, argument), _numpy_dtype(tensor.dtype)
    queue = torch_queue_finder(backend("cuda", tensor.get_device()))()
    strides = tuple([step * dtype.itemsize for step in tensor.stride()])
    return DeviceArray(queue, memory, tuple(tensor.shape), strides, dtype)


def tensor_allocator(
    source: DeviceArray, shape: Shape, dtype: np.dtype[Any], steps: Shape
) -> Callable[[Any], Any]:
    """Makes a result for a tensor that is laid out as `source` is. `steps` leave no gaps."""
    torch, strides = sys.modules["torch"], tuple(step * dtype.itemsize for step in steps)
    if (shape, strides, dtype) == (source.shape, source.strides, source.dtype):
        return torch.empty_like  # type: ignore[no-any-return]  # It parses no sizes.
    element = getattr(torch, dtype.name)
    return lambda tensor: tensor.new_empty_strided(shape, steps, dtype=element)


def from_cupy(array: Any) -> DeviceArray:
    stream = sys.modules["cupy"].cuda.get_current_stream(array.device.id).ptr
    queue = _queue(_CupyQueue, backend("cuda", array.device.id), stream)
    return DeviceArray(
        queue, ForeignMemory(array.data.ptr, array), array.shape, array.strides, array.dtype
    )
