"""Runs an operator on a GPU's arrays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.api.calls import Maker, Options, prepare
from lanewise.ir.dtypes import as_dtype
from lanewise.ops.elementwise import Copy
from lanewise.ops.geometry import description_of
from lanewise.runtime.gpu.backend import DeviceArray
from lanewise.runtime.gpu.queues import common_queue

# These are small, and are copied to the device if they are not there.
_SETTINGS = ("window", "valid_count")


def run_on_device(
    make: Maker, options: Options, sources: Mapping[str, Any], out: Any, recorder: Any = None
) -> list[Any]:
    given = {name: each for name, each in sources.items() if not _is_setting(name, each)}
    with common_queue(given if out is None else {**given, "out": out}) as queue:
        arrays = [given.get(name) or queue.upload(each) for name, each in sources.items()]
        is_direct = out is not None and not any(map(out.overlaps, arrays))
        descriptions = [description_of(each) for each in arrays]
        wanted = None if out is None else description_of(out)
        call = prepare(make, options, tuple(sources), wanted, queue.backend, *descriptions)
        if out is not None and not (is_direct and call.reaches_out):
            (fresh,) = run_on_device(make, options, sources, None, recorder)
            return run_on_device(_copy, (out.dtype,), {"x": fresh}, out, recorder)
        results = [each.on(queue) for each in call.results] if out is None else [out]
        if recorder:
            recorder.record(call.launch, queue.backend.target)
        elif call.launch:
            call.native(queue, [*arrays, *results])
        return results


def _is_setting(name: str, array: Any) -> bool:
    return name in _SETTINGS and isinstance(array, np.ndarray)


def _copy(rank: int, dtype: np.dtype[Any]) -> Copy:
    return Copy(as_dtype(np.finfo(dtype).dtype if dtype.kind == "c" else dtype))


def flattened(array: DeviceArray) -> DeviceArray:
    """As one axis, in C order."""
    if not array.is_contiguous:
        (array,) = run_on_device(
            _copy, (array.dtype,), {"x": array}, array.queue.empty(array.shape, array.dtype)
        )
    return replace(array, shape=(array.size,), strides=(array.itemsize,))
