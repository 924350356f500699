"""Memory for executables' temporaries.

An ordinary call borrows spare memory, since fresh memory would cost a fault for each page.
A prepared call uses a `Workspace` that its caller keeps, and so allocates nothing.
"""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from lanewise.runtime.forking import after_fork
from lanewise.runtime.gpu.backend import Driver

MOST_KEPT, LARGEST_KEPT_BYTES = 4, 256 << 20
_ALIGNMENT, _LEAST_BYTES = 64, 4096

# A deque's operations are atomic, so threads and forked children need no lock.
_spare: deque[NDArray[np.uint8]] = deque(maxlen=MOST_KEPT)


def aligned_bytes(size: int) -> NDArray[np.uint8]:
    """New memory that starts on a cache line."""
    if size >= 1 << 62:
        raise MemoryError(f"cannot allocate {size:,} bytes")
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size]


def take(size: int) -> NDArray[np.uint8]:
    """At least so many bytes. They are the caller's until it gives them back."""
    try:
        if len(memory := _spare.pop()) >= size:
            return memory
    except IndexError:
        pass
    return aligned_bytes(max(size, _LEAST_BYTES))


def give_back(memory: NDArray[np.uint8]) -> None:
    if len(memory) <= LARGEST_KEPT_BYTES:
        _spare.append(memory)


def clear() -> None:
    _spare.clear()


class Tenant(Protocol):
    """A prepared call on the CPU, which holds addresses in a workspace."""

    @property
    def nbytes(self) -> int: ...

    @property
    def misses(self) -> int:
        """How many of its kernels' allocations did not fit, and went to the heap."""

    def move_to(self, address: int) -> None:
        """Use the memory at this address from now on, all of which is free."""


class DeviceBuffer(NamedTuple):
    nbytes: int
    memory: Any


class Workspace:
    """It grows to what the neediest of its prepared calls needs. They must hold `lock` to run."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._host_memory = aligned_bytes(0)
        self._tenants: weakref.WeakSet[Tenant] = weakref.WeakSet()
        self._device_buffers: dict[Driver, list[DeviceBuffer]] = {}
        _workspaces.add(self)

    @property
    def nbytes(self) -> int:
        """On the host and on every device."""
        buffers = (buffer for buffers in self._device_buffers.values() for buffer in buffers)
        return len(self._host_memory) + sum(buffer.nbytes for buffer in buffers)

    @property
    def misses(self) -> int:
        """How many allocations have gone to the heap, as they may once there are more threads."""
        return sum(tenant.misses for tenant in self._tenants)

    def admit(self, tenant: Tenant) -> None:
        with self.lock:
            if tenant.nbytes > len(self._host_memory):
                self._host_memory = aligned_bytes(tenant.nbytes)
            self._tenants.add(tenant)
            self._place_tenants()

    def buffers_on(self, backend: Driver, sizes: Sequence[int]) -> list[DeviceBuffer]:
        """A list that begins with buffers of at least these sizes. Larger ones may replace them."""
        with self.lock:
            buffers = self._device_buffers.setdefault(backend, [])
            for number, size in enumerate(sizes):
                if number == len(buffers):
                    buffers.append(DeviceBuffer(size, backend.queue.allocate(size)))
                elif buffers[number].nbytes < size:
                    buffers[number] = DeviceBuffer(size, backend.queue.allocate(size))
        return buffers

    def recover(self) -> None:
        """In a forked child, undo a run or finish an admission that another thread had begun."""
        self.lock = threading.Lock()
        self._place_tenants()

    def _place_tenants(self) -> None:
        for tenant in self._tenants:
            tenant.move_to(self._host_memory.ctypes.data)


_workspaces: weakref.WeakSet[Workspace] = weakref.WeakSet()


def _recover_workspaces() -> None:
    for workspace in _workspaces:
        workspace.recover()


after_fork(_recover_workspaces)
