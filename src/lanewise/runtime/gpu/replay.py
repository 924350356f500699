"""Launches that are worked out once, and then replayed on each call's memory.

A launch names a call's memory by its slot: first come the call's arrays, and then its scratch.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise.ir.statements import Failure
from lanewise.runtime.gpu.backend import Batch, DeviceArray, Driver, GridLaunch, Queue

STATUS_BYTES = 4


class Clear(NamedTuple):
    """Zeroes the status that a kernel sets when one of its checks fails."""

    slot: int


class StatusCheck(NamedTuple):
    """Waits for a status, and raises the error that it stands for."""

    slot: int
    failures: Sequence[Failure]  # A status of n stands for `failures[n - 1]`.


Action: TypeAlias = GridLaunch | Clear | StatusCheck


class LaunchReplay:
    def __init__(
        self, backend: Driver, actions: Sequence[Action], arrays: int, scratch: Sequence[int]
    ) -> None:
        """`arrays` is how many a call gives, and `scratch` has the bytes of each further slot."""
        self.backend, self.actions, self.arrays, self.scratch = backend, actions, arrays, scratch
        self._steps: list[Batch] | None = None

    def __call__(self, queue: Queue, arrays: Sequence[DeviceArray]) -> None:
        self.run(queue, [array.memory for array in arrays])

    def run(self, queue: Queue, memories: list[Any]) -> None:
        """Takes the driver's memory for each of the call's arrays."""
        if self.scratch:
            memories = memories + queue.allocate_scratch(self.scratch)
        self.enqueue(memories, queue.stream)

    def enqueue(self, memories: Sequence[Any], stream: int) -> None:
        """Takes the driver's memory for every slot."""
        if self._steps is None:
            self._steps = self._prepared_steps()
        for step in self._steps:
            step(memories, stream)

    def _prepared_steps(self) -> list[Batch]:
        steps: list[Batch] = []
        for kind, actions in itertools.groupby(self.actions, type):
            run: list[Any] = list(actions)
            if kind is GridLaunch:
                steps.append(self.backend.batch(run))
            else:
                steps += [_status_step(self.backend, action) for action in run]
        return steps


def _status_step(backend: Driver, action: Clear | StatusCheck) -> Batch:
    def step(memories: Sequence[Any], stream: int) -> None:
        status = np.zeros(STATUS_BYTES, np.uint8)
        if isinstance(action, Clear):
            backend.write(memories[action.slot], status, stream)
            return
        backend.read(memories[action.slot], 0, status, stream)
        if code := int(status.view(np.int32)[0]):
            raise action.failures[code - 1].error()

    return step


def reseated(action: Action, slots: Sequence[Any]) -> Action:
    """With each slot replaced by another, or by memory that every call shares."""
    if isinstance(action, GridLaunch):
        return action._replace(buffers=action.memories(slots))
    return action._replace(slot=slots[action.slot])


class ScratchSlots:
    """Hands out slots for temporaries. One that has been released is used again."""

    def __init__(self, first: int) -> None:
        self.first, self.sizes = first, list[int]()
        self._free: list[int] = []

    def take(self, size: int) -> int:
        """The smallest free slot that is large enough, or else the largest, which then grows."""
        if not self._free:
            return self.take_unused(size)
        self._free.sort(key=self.sizes.__getitem__)
        fitting = (number for number in self._free if self.sizes[number] >= size)
        self._free.remove(number := next(fitting, self._free[-1]))
        self.sizes[number] = max(self.sizes[number], size)
        return self.first + number

    def take_unused(self, size: int) -> int:
        self.sizes.append(size)
        return self.first + len(self.sizes) - 1

    def release(self, slot: int) -> None:
        self._free.append(slot - self.first)
