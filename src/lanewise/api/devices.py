"""Runs an operator on a GPU's arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.api.calls import MOST_CALLS, Maker, Options, PreparedCall, device_shortcuts, prepare
from lanewise.ops.geometry import description_of
from lanewise.ops.launch import Operator
from lanewise.runtime.arrays import is_cupy
from lanewise.runtime.devices import Array, device_of
from lanewise.runtime.gpu.backend import DeviceArray
from lanewise.runtime.gpu.foreign import (
    ForeignMemory,
    from_cupy,
    from_torch,
    tensor_allocator,
    torch_queue_finder,
)
from lanewise.runtime.gpu.queues import common_queue
from lanewise.runtime.native_tensors import describe_tensors_natively
from lanewise.runtime.shortcuts import substituted
from lanewise.runtime.torch_tensors import is_plain_on_cuda, is_tensor

# These are small, and are copied to the device if they are not there.
_SETTINGS = (
    "window",
    "valid_count",
    "scales",
    "zero_points",
    "rng",
    "temperature",
    "top_k",
    "top_p",
    "min_p",
)


def plain_on_device(x: Any) -> DeviceArray | None:
    """The memory of a GPU's array that needs no further checks."""
    if type(x) is Array:
        return x.data if type(x.data) is DeviceArray else None
    if is_plain_on_cuda(x):
        return from_torch(x, "x")
    return from_cupy(x) if is_cupy(x) else None


def run_again(make: Maker, options: Options, x: Any, source: DeviceArray) -> Any:
    """For an operator of one array. A call that has been seen only allocates and launches."""
    key = make, options, source.shape, source.strides, source.dtype, source.queue
    if (repeat := device_shortcuts.get(key)) is None:
        call = prepare(make, options, ("x",), None, device_of(source), description_of(source))
        if len(device_shortcuts) >= MOST_CALLS:
            device_shortcuts.clear()
        repeat = (_for_tensors if is_tensor(x) else _for_arrays)(call, source)
        device_shortcuts[key] = repeat
    return substituted(repeat, x) if is_tensor(x) else repeat(source)


def _for_arrays(call: PreparedCall, source: DeviceArray) -> Callable[[DeviceArray], Any]:
    queue, replay = source.queue, _replay_of(call)
    allocators = [queue.allocator(y.shape, y.numpy, y.strides) for y in call.results]

    def repeat(x: DeviceArray) -> Any:
        memories, results = [x.memory], []
        for allocate in allocators:
            result = allocate()
            memories.append(result.memory)
            results.append(
                Array(result) if (exported := queue.export(result)) is None else exported
            )
        if replay:
            replay.run(queue, memories)
        return results[0] if len(results) == 1 else tuple(results)

    return repeat


def _for_tensors(call: PreparedCall, source: DeviceArray) -> Callable[[Any], Any]:
    """A shortcut calls it with the tensor itself, on whichever stream is then current."""
    describe_tensors_natively()
    replay, current_queue = _replay_of(call), torch_queue_finder(source.queue.backend)
    allocators = [tensor_allocator(source, y.shape, y.numpy, y.strides) for y in call.results]

    def repeat(x: Any) -> Any:
        memories, results = [ForeignMemory(x.data_ptr(), x)], []
        for allocate in allocators:
            results.append(result := allocate(x))
            memories.append(ForeignMemory(result.data_ptr(), result))
        if replay:
            replay.run(current_queue(), memories)
        return results[0] if len(results) == 1 else tuple(results)

    return repeat


def _replay_of(call: PreparedCall) -> Any:
    """An empty result has none."""
    return call.native if call.launch else None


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


def _copy(rank: int, dtype: np.dtype[Any]) -> Operator:
    from lanewise.ops.elementwise import Copy  # Most programs never need the generator of maps.

    return Copy(dtype)


def flattened(array: DeviceArray) -> DeviceArray:
    """As one axis, in C order."""
    if not array.is_contiguous:
        (array,) = run_on_device(
            _copy, (array.dtype,), {"x": array}, array.queue.empty(array.shape, array.dtype)
        )
    return replace(array, shape=(array.size,), strides=(array.itemsize,))
