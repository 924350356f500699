"""Scratch memory that workloads share."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.runtime.forking import after_fork
from lanewise.runtime.gpu.backend import Backend, Queue
from lanewise.runtime.scratch import Slots


class MemoryManager:
    """It holds what the neediest of its workloads does, and lends that for the length of a run.

    They take turns if they are run from several threads.
    """

    def __init__(self) -> None:
        self.lock, self._host = threading.Lock(), np.empty(0, np.uint8)
        self._users: weakref.WeakSet[Slots] = weakref.WeakSet()
        self._buffers: dict[Backend, list[tuple[int, Any]]] = {}
        _managers.add(self)

    @property
    def nbytes(self) -> int:
        on_devices = sum(size for buffers in self._buffers.values() for size, _ in buffers)
        return len(self._host) + on_devices

    def reserve(self, slots: Slots) -> None:
        with self.lock:
            if slots.size > len(self._host):
                self._host = np.empty(slots.size, np.uint8)
            self._users.add(slots)
            for user in self._users:
                user.place_at(self._host.ctypes.data)

    def lender(self, backend: Backend, sizes: Sequence[int]) -> Queue:
        """A queue whose allocations, which are of these sizes in this order, are all set aside."""
        with self.lock:
            buffers = self._buffers.setdefault(backend, [])
            for at, size in enumerate(sizes):
                if at == len(buffers) or buffers[at][0] < size:
                    buffers[at : at + 1] = [(size, backend.queue.allocate(size))]
        return _Lender(backend, buffers, len(sizes))

    def recover(self) -> None:
        """In a forked child, undo a run or finish a reservation that another thread had begun."""
        self.lock = threading.Lock()
        for slots in self._users:
            slots.place_at(self._host.ctypes.data)
            slots.free_all()


_managers: weakref.WeakSet[MemoryManager] = weakref.WeakSet()


def _recover_managers() -> None:
    for manager in _managers:
        manager.recover()


after_fork(_recover_managers)


class _Lender(Queue):
    def __init__(self, backend: Backend, buffers: list[tuple[int, Any]], count: int) -> None:
        super().__init__(backend)
        self._buffers, self._turns = buffers, itertools.cycle(range(count))

    def allocate(self, size: int) -> Any:
        return self._buffers[next(self._turns)][1]
