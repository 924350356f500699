"""Lets a workload use a tensor whose memory is on another device, through a copy on its own."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.ops.geometry import description_of
from lanewise.ops.softmax.padded import RESULT_STEP
from lanewise.runtime.devices import Device
from lanewise.runtime.gpu.backend import DeviceArray, reach_of


class StagedArray:
    """`array` has the original's strides. All that a copy needs is allocated here."""

    def __init__(self, original: Any, device: Device) -> None:
        self.original, layout = original, description_of(original)
        used = reach_of(original)[1]
        room = np.zeros(used + RESULT_STEP * original.itemsize, np.uint8)
        self._bytes = room[:used]
        self._host = np.ndarray(original.shape, original.dtype, room, 0, original.strides)
        self.array: Any = self._host
        if backend := device.backend:
            self.array = DeviceArray(backend.queue, backend.queue.allocate(len(room)), *layout)

    def fetch(self) -> None:
        self._copy(self.original, self.array)

    def deliver(self) -> None:
        self._copy(self.array, self.original)

    def _copy(self, source: Any, target: Any) -> None:
        if isinstance(source, DeviceArray):
            self._transfer("read", source)
        elif source is not self._host:
            np.copyto(self._host, source)
        if isinstance(target, DeviceArray):
            self._transfer("write", target)
        elif target is not self._host:
            np.copyto(target, self._host)

    def _transfer(self, direction: str, array: DeviceArray) -> None:
        backend, stream = array.queue.backend, array.queue.stream
        if len(self._bytes) and direction == "read":
            backend.read(array.memory, 0, self._bytes, stream)
        elif len(self._bytes):
            backend.write(array.memory, self._bytes, stream)
