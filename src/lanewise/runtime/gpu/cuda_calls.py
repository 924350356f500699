"""Calls into NVIDIA's driver: how they fail, and how a batch of kernels is launched."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cuda.bindings import driver

from lanewise.ir.errors import Error
from lanewise.runtime.gpu.backend import Driver, GridLaunch

_MOST_BLOCKS = 2**31 - 1
_FEWEST_IN_A_GRAPH = 4  # Fewer kernels cost less to launch one by one.
_WORD_BYTES = 8


def checked(function: Any, *arguments: Any) -> Any:
    results = function(*arguments)
    if not (status := results[0]):
        return results[1] if len(results) > 1 else None
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError(f"the GPU is out of memory, in {function.__name__}")
    raise Error(f"{function.__name__} failed with {status.name}")


class LoadedKernel(NamedTuple):
    function: Any
    shared_bytes: int


class _PackedLaunch:
    """The driver takes the address of a word for each argument. A slot's word is the batch's."""

    def __init__(self, launch: GridLaunch, slot_words: int) -> None:
        if launch.blocks > _MOST_BLOCKS:
            raise Error(f"a launch has {launch.blocks:,} blocks, but the limit is {_MOST_BLOCKS:,}")
        self.launch = launch  # It keeps the tables alive.
        self.slots = {buffer for buffer in launch.buffers if type(buffer) is int}
        values = [0 if type(buffer) is int else buffer.address for buffer in launch.buffers]
        values += [int.from_bytes(scalar.tobytes(), "little") for scalar in launch.scalars]
        self._words = (ctypes.c_uint64 * len(values))(*values)
        places = [ctypes.addressof(self._words) + _WORD_BYTES * n for n in range(len(values))]
        for number, buffer in enumerate(launch.buffers):
            if type(buffer) is int:
                places[number] = slot_words + _WORD_BYTES * buffer
        self._places = (ctypes.c_uint64 * len(places))(*places)
        self.arguments = ctypes.addressof(self._places)
        function, shared_bytes = launch.kernel
        self.configuration = function, launch.blocks, 1, 1, launch.threads, 1, 1, shared_bytes

    def as_node(self) -> Any:
        node = driver.CUDA_KERNEL_NODE_PARAMS()
        node.func, node.sharedMemBytes = self.launch.kernel
        node.gridDimX, node.gridDimY, node.gridDimZ = self.launch.blocks, 1, 1
        node.blockDimX, node.blockDimY, node.blockDimZ = self.launch.threads, 1, 1
        node.kernelParams = self.arguments
        return node


class _Graph:
    """A chain of kernels, which the driver takes in one call."""

    def __init__(
        self, backend: Driver, launches: Sequence[_PackedLaunch], addresses: list[int]
    ) -> None:
        self._launches, self._addresses = launches, addresses
        self._parameters = [launch.as_node() for launch in launches]
        graph, self._nodes = checked(driver.cuGraphCreate, 0), list[Any]()
        backend.on_drop(self, driver.cuGraphDestroy, graph)
        for parameters in self._parameters:
            before = self._nodes[-1:]
            self._nodes.append(
                checked(driver.cuGraphAddKernelNode, graph, before or None, len(before), parameters)
            )
        self._executable = checked(driver.cuGraphInstantiate, graph, 0)
        backend.on_drop(self, driver.cuGraphExecDestroy, self._executable)

    def launch(self, addresses: list[int], stream: int) -> None:
        """A pool mostly gives each call the same memory again, so few nodes have to be told."""
        if addresses != self._addresses:
            pairs = enumerate(zip(addresses, self._addresses, strict=True))
            moved = {slot for slot, (new, old) in pairs if new != old}
            self._addresses = [-1] * len(addresses)  # An interruption leaves them unknown.
            for number, launch in enumerate(self._launches):
                if not moved.isdisjoint(launch.slots):
                    update = self._executable, self._nodes[number], self._parameters[number]
                    checked(driver.cuGraphExecKernelNodeSetParams, *update)
            self._addresses = addresses
        checked(driver.cuGraphLaunch, self._executable, stream)


class CudaBatch:
    """From its second call on, a long one is a graph."""

    def __init__(
        self, backend: Driver, context: Callable[[], Any], launches: Sequence[GridLaunch]
    ) -> None:
        self._backend, self._context = backend, context
        slots = [x for launch in launches for x in launch.buffers if type(x) is int]
        self._count = max(slots, default=-1) + 1
        self._addresses = (ctypes.c_uint64 * self._count)()
        self._launches = [_PackedLaunch(x, ctypes.addressof(self._addresses)) for x in launches]
        self._lock = threading.Lock()  # Threads share the words of the slots.
        self._wants_graph = False
        self._graph: _Graph | None = None

    def __call__(self, memories: Sequence[Any], stream: int) -> None:
        addresses = [memory.address for memory in memories[: self._count]]
        context = self._context()
        with self._lock:
            self._addresses[:] = addresses
            driver.cuCtxPushCurrent(context)  # If this fails, so does the launch.
            try:
                if self._wants_graph and not _is_being_captured(stream):
                    self._graph = self._graph or _Graph(self._backend, self._launches, addresses)
                    self._graph.launch(addresses, stream)
                    return
                for launch in self._launches:
                    arguments = *launch.configuration, stream, launch.arguments, 0
                    if status := driver.cuLaunchKernel(*arguments)[0]:
                        raise Error(f"cuLaunchKernel failed with {status.name}")
                self._wants_graph = len(self._launches) >= _FEWEST_IN_A_GRAPH
            finally:
                driver.cuCtxPopCurrent()


def _is_being_captured(stream: int) -> bool:
    """The caller's own graph can record kernels, but not the launch of another graph."""
    return bool(checked(driver.cuStreamIsCapturing, stream))
