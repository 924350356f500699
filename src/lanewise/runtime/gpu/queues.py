"""Chooses the queue for a call."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from lanewise.ir.errors import ArgumentError
from lanewise.runtime.arrays import place_of
from lanewise.runtime.gpu.backend import DeviceArray, Queue


@contextmanager
def common_queue(arrays: Mapping[str, Any]) -> Iterator[Queue]:
    """That of the first array on a device. Work on it is kept in order with the others' streams."""
    name, first = next((name, x) for name, x in arrays.items() if isinstance(x, DeviceArray))
    queue, streams = first.queue, set[int]()
    for other, array in arrays.items():
        if not isinstance(array, DeviceArray) or array.queue.backend is not queue.backend:
            raise ArgumentError(
                f"{name} is on {queue.backend}, but {other} is on {place_of(array)}: "
                "move it with to_device"
            )
        streams.add(array.queue.stream)
    for stream in streams:
        queue.backend.order(stream, queue.stream)
    try:
        yield queue
    finally:  # A call that fails may already have launched some of its kernels.
        for stream in streams:
            queue.backend.order(queue.stream, stream)
