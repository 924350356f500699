"""What lanewise needs of a GPU's driver, and the arrays in its memory."""

from __future__ import annotations

import math
import sys
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from lanewise.codegen.targets import Target
from lanewise.ir.errors import Error
from lanewise.runtime import forking

Shape = tuple[int, ...]
T = TypeVar("T")
# Launches some kernels on a stream, given the memory of each slot. It does not wait.
Batch: TypeAlias = Callable[[Sequence[Any], int], None]


class GridLaunch(NamedTuple):
    kernel: Any
    blocks: int
    threads: int
    buffers: Sequence[Any]  # Each is the number of a slot, or memory that every call shares.
    scalars: Sequence[NDArray[Any]]  # Each has one element.

    def memories(self, slots: Sequence[Any]) -> list[Any]:
        return [slots[buffer] if type(buffer) is int else buffer for buffer in self.buffers]


class _Dropped(weakref.ref[Any]):
    """It does what `weakref.finalize` does, in a third of the time. Every result needs one."""

    __slots__ = ("work",)
    work: tuple[int, Callable[..., object], tuple[Any, ...]]


_watched: dict[int, _Dropped] = {}


def _release(reference: Any, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
    if not is_finalizing():
        generation, action, arguments = _watched.pop(id(reference)).work
        if generation == forking.generation:
            action(*arguments)


class Driver(ABC):
    """One device. Its memory and its loaded kernels are whatever objects its driver has."""

    kind: str
    dlpack_type: int
    largest_array = 1 << 40  # In bytes.

    def __init__(self, number: int, target: Target) -> None:
        self.number, self.target, self.queue = number, target, Queue(self)
        self._generation = forking.generation

    def __repr__(self) -> str:
        return f"{self.kind}({self.number})"

    def target_for(self, language: str) -> Target:
        """The same device, for another of the languages that it runs."""
        return replace(
            self.target, name=f"{language} on {self.target.llvm_cpu}", architecture=language
        )

    def check_process(self) -> None:
        if forking.generation != self._generation:
            raise Error(f"{self} was opened before a fork, which no driver survives: use spawn")

    def on_drop(self, memory: Any, action: Callable[..., object], *arguments: Any) -> None:
        """Call `action` when `memory` is dropped, but not at exit or in a forked child."""
        reference = _Dropped(memory, _release)
        reference.work = self._generation, action, arguments
        _watched[id(reference)] = reference

    def compiler_version(self, target: Target) -> str:
        """For the cache's key, where neither the target nor lanewise's version implies it."""
        return ""

    @abstractmethod
    def compile(self, source: str, target: Target) -> bytes: ...

    @abstractmethod
    def load(self, binary: bytes, shared_bytes: Mapping[str, int]) -> list[Any]:
        """The kernels of these names, which each need so much shared memory."""

    @abstractmethod
    def batch(self, launches: Sequence[GridLaunch]) -> Batch:
        """Does now whatever the launches need that is the same for every call."""

    @abstractmethod
    def allocate(self, size: int, stream: int) -> Any:
        """The memory is released when the result is dropped."""

    def allocate_scratch(self, queue: Queue, sizes: Sequence[int]) -> list[Any]:
        """Memory of each size, for one call."""
        return [queue.allocate(size) for size in sizes]

    def upload_table(self, table: NDArray[Any]) -> Any:
        """Memory that any stream may read. With one stream, that is any memory."""
        return self.queue.upload(table).memory

    @abstractmethod
    def write(self, memory: Any, data: NDArray[Any], stream: int) -> None: ...

    @abstractmethod
    def read(self, memory: Any, start: int, data: NDArray[Any], stream: int) -> None: ...

    @abstractmethod
    def address(self, memory: Any) -> int:
        """What DLPack calls it."""

    @abstractmethod
    def wait(self) -> None:
        """Block until the whole device is idle."""

    def wait_for(self, stream: int) -> None:
        """Block until one stream has finished what it has been given."""
        self.wait()

    def order(self, first: int, then: int) -> None:  # noqa: B027
        """Make one stream wait for what another has been given. Most drivers have just one."""


class OnFirstUse(Generic[T]):
    """A driver's object, such as a context, that is made once however many threads ask for it.

    Listing the devices must not open them all, since a context takes time and memory.
    """

    def __init__(self, backend: Driver, make: Callable[[], T]) -> None:
        self._backend, self._make = backend, make
        self._lock = threading.Lock()
        self._value: T | None = None

    def __call__(self) -> T:
        # A forked child stops here, so it never waits for a lock that it inherited.
        self._backend.check_process()
        if self._value is not None:
            return self._value
        with self._lock:
            if self._value is None:
                self._value = self._make()
            return self._value


class Queue:
    """Where a call's work goes, and where its memory comes from."""

    def __init__(self, backend: Driver, stream: int = 0) -> None:
        self.backend, self.stream = backend, stream

    def allocate(self, size: int) -> Any:
        self.backend.check_process()
        return self.backend.allocate(max(size, 1), self.stream)

    def allocate_scratch(self, sizes: Sequence[int]) -> list[Any]:
        return self.backend.allocate_scratch(self, sizes)

    def empty(self, shape: Shape, dtype: np.dtype[Any], steps: Shape | None = None) -> DeviceArray:
        """`steps` count elements, and leave no gaps."""
        if steps is None:
            steps = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return self.allocator(shape, dtype, steps)()

    def allocator(
        self, shape: Shape, dtype: np.dtype[Any], steps: Shape
    ) -> Callable[[], DeviceArray]:
        """For a call that makes the same array again and again."""
        size = math.prod(shape) * dtype.itemsize
        strides = tuple(step * dtype.itemsize for step in steps)
        return lambda: DeviceArray(self, self.allocate(size), shape, strides, dtype)

    def upload(self, host: NDArray[Any]) -> DeviceArray:
        # CUDA reads pinned memory after the call returns, so it is given a copy that is not pinned.
        dense = np.array(host, host.dtype.newbyteorder("="), order="C")
        array = self.empty(dense.shape, dense.dtype)
        if dense.size:
            self.backend.write(array.memory, dense.reshape(-1).view(np.uint8), self.stream)
        return array

    def export(self, array: DeviceArray) -> Any:
        """As the kind of array whose library this queue belongs to, if there is one."""


def reach_of(array: Any) -> tuple[int, int]:
    """The bytes that an array covers, counted from its first element."""
    ends = [(size - 1) * step for size, step in zip(array.shape, array.strides, strict=True)]
    low, high = sum(min(end, 0) for end in ends), sum(max(end, 0) for end in ends)
    return (low, high + array.itemsize) if array.size else (0, 0)


@dataclass(slots=True, eq=False)
class DeviceArray:
    """It answers as a NumPy array does, as far as the operators ask."""

    queue: Queue
    memory: Any
    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))
    itemsize = property(lambda self: self.dtype.itemsize)

    @property
    def reach(self) -> tuple[int, int]:
        return reach_of(self)

    @property
    def is_contiguous(self) -> bool:
        steps = zip(self.shape, self.strides, strict=True)
        return not self.size or all(
            size == 1 or step == math.prod(self.shape[axis + 1 :]) * self.itemsize
            for axis, (size, step) in enumerate(steps)
        )

    @property
    def has_gaps(self) -> bool:
        low, high = self.reach
        return bool(high - low > self.size * self.itemsize)

    def overlaps(self, other: DeviceArray) -> bool:
        if self.queue.backend.kind != "cuda":  # Elsewhere, memory has no address to compare.
            return self.memory is other.memory and bool(self.size and other.size)
        (low, high), (other_low, other_high) = (
            [array.memory.address + end for end in array.reach] for array in (self, other)
        )
        return bool(max(low, other_low) < min(high, other_high))

    def swapaxes(self, first: int, second: int) -> DeviceArray:
        shape, strides = list(self.shape), list(self.strides)
        for entries in (shape, strides):
            entries[first], entries[second] = entries[second], entries[first]
        return replace(self, shape=tuple(shape), strides=tuple(strides))

    def squeeze(self, axes: Shape) -> DeviceArray:
        kept = [axis for axis in range(len(self.shape)) if axis not in axes]
        shape = tuple(self.shape[axis] for axis in kept)
        strides = tuple(self.strides[axis] for axis in kept)
        return replace(self, shape=shape, strides=strides)

    def fill(self, values: NDArray[Any]) -> None:
        """Its gaps may hold a neighbour's elements, so they are read and written back."""
        if self.size:
            self.queue.backend.check_process()
            data = np.zeros(self.reach[1], np.uint8)
            if self.has_gaps:
                self.queue.backend.read(self.memory, 0, data, self.queue.stream)
            np.copyto(np.ndarray(self.shape, self.dtype, data, 0, self.strides), values, "unsafe")
            self.queue.backend.write(self.memory, data, self.queue.stream)

    def numpy(self) -> NDArray[Any]:
        (low, high), backend = self.reach, self.queue.backend
        backend.check_process()
        if high == low:
            return np.empty(self.shape, self.dtype)
        backend.read(self.memory, low, data := np.empty(high - low, np.uint8), self.queue.stream)
        return np.asarray(np.ndarray(self.shape, self.dtype, data, -low, self.strides), order="C")
