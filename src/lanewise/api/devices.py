"""Runs an operator on a GPU's arrays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.api.calls import Maker, Options, prepare
from lanewise.ops.elementwise import Copy
from lanewise.ops.geometry import description_of
from lanewise.runtime.devices import device_of
from lanewise.runtime.gpu.backend import DeviceArray
from lanewise.runtime.gpu.queues import common_queue

# These are small, and are copied to the device if they are not there.
_SETTINGS = ("window", "valid_count")


def run_on_device(
    make: Maker, options: Options, sources: Mapping[str, Any], out: Any, recorder: Any = None
) -> list[Any]:
    placed = {name: array for name, array in sources.items() if not _is_setting(name, array)}
    with common_queue(placed if out is None else {**placed, "out": out}) as queue:
        arrays = [placed.get(name) or queue.upload(array) for name, array in sources.items()]
        is_direct = out is not None and not any(map(out.overlaps, arrays))
        wanted, device = None if out is None else description_of(out), device_of(arrays[0])
        call = prepare(make, options, tuple(sources), wanted, device, *map(description_of, arrays))
        if out is not None and not (is_direct and call.reaches_out):
            (fresh,) = run_on_device(make, options, sources, None, recorder)
            return run_on_device(_copy, (out.dtype,), {"x": fresh}, out, recorder)
        results = [result.on(queue) for result in call.results] if out is None else [out]
        if recorder:
            recorder.record(call.launch, queue.backend.target)
        elif call.launch:
            call.native(queue, [*arrays, *results])
        return results


def _is_setting(name: str, array: Any) -> bool:
    return name in _SETTINGS and isinstance(array, np.ndarray)


def _copy(rank: int, dtype: np.dtype[Any]) -> Copy:
    return Copy(dtype)


def flattened(array: DeviceArray) -> DeviceArray:
    """As one axis, in C order."""
    if not array.is_contiguous:
        (array,) = run_on_device(
            _copy, (array.dtype,), {"x": array}, array.queue.empty(array.shape, array.dtype)
        )
    return replace(array, shape=(array.size,), strides=(array.itemsize,))
