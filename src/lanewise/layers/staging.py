"""Lets a workload use a tensor whose memory is on another device, by copying it in each run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.ops.geometry import description_of
from lanewise.ops.softmax.padded import RESULT_PADDING
from lanewise.runtime.devices import Device
from lanewise.runtime.gpu.backend import DeviceArray, reach_of


class StagedArray:
    """`array` has the original's strides. All that a copy needs is allocated here."""

    def __init__(self, original: Any, device: Device) -> None:
        self.original = original
        _, used = reach_of(original)
        # A kernel may run on into the last row's padding.
        room = np.zeros(used + RESULT_PADDING * original.itemsize, np.uint8)
        self._bytes = room[:used]
        self._host = np.ndarray(original.shape, original.dtype, room, 0, original.strides)
        self.array: Any = self._host
        if backend := device.backend:
            memory = backend.queue.allocate(len(room))
            self.array = DeviceArray(backend.queue, memory, *description_of(original))

    def fetch(self) -> None:
        self._copy(self.original, self.array)

    def deliver(self) -> None:
        self._copy(self.array, self.original)

    def _copy(self, source: Any, target: Any) -> None:
        if isinstance(source, DeviceArray):
            self._download(source)
        elif source is not self._host:
            np.copyto(self._host, source)
        if isinstance(target, DeviceArray):
            self._upload(target)
        elif target is not self._host:
            np.copyto(target, self._host)

    def _download(self, array: DeviceArray) -> None:
        if len(self._bytes):
            array.queue.backend.read(array.memory, 0, self._bytes, array.queue.stream)

    def _upload(self, array: DeviceArray) -> None:
        if len(self._bytes):
            array.queue.backend.write(array.memory, self._bytes, array.queue.stream)


def between_copies(
    call: Callable[[], Any], sources: Sequence[StagedArray], results: Sequence[StagedArray]
) -> Callable[[], Any]:
    """The call, between the copies to and from the workload's device. Both give a status."""
    # A device's result is written back whole, so what lies in its gaps is fetched too.
    with_gaps = [result for result in results if getattr(result.original, "has_gaps", False)]
    fetched = [*sources, *with_gaps]

    def run() -> Any:
        for array in fetched:
            array.fetch()
        if status := call():
            return status
        for result in results:
            result.deliver()
        return 0

    return run
