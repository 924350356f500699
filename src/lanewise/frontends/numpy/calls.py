"""The three ways that a jitted function runs: sealed, unsealed, or on its real arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise.frontends.numpy import purity, results
from lanewise.frontends.numpy.arrays import (
    TracedArray,
    copied,
    from_memory,
    is_tensor_kind,
    is_traceable,
    map_nested,
)
from lanewise.frontends.numpy.interruptions import RefusalError
from lanewise.frontends.numpy.programs import Program
from lanewise.frontends.numpy.trace import Break, Trace, active, is_changed
from lanewise.frontends.numpy.watching import Watcher
from lanewise.ir.errors import ArgumentError
from lanewise.runtime.arrays import mark_written, readable
from lanewise.runtime.devices import CPU, device_of
from lanewise.runtime.torch_tensors import is_tensor

# Takes the memory of the arrays that a guard found, and those arrays. Gives the call's result.
Replay: TypeAlias = Callable[[Sequence[Any], Sequence[Any]], Any]
DECLINED: Any = (
    object()
)  # From a replay that has done nothing, since arrays overlap or are read-only.


class Report(NamedTuple):
    result: Any
    programs: list[Program]
    breaks: list[Break]
    objection: str = ""  # Why the function runs on every call, if it does.
    replay: Callable[[Any], Replay] | None = None  # It takes what the replay must keep alive.


@contextmanager
def tracing(trace: Trace) -> Iterator[None]:
    token = active.set(trace)
    try:
        yield
    finally:
        active.reset(token)


def without_stand_ins(arguments: Any, keywords: Any) -> tuple[Any, Any]:
    """An argument may be a traced array that an earlier call stored."""

    def real(value: Any) -> Any:
        return value._escape() if type(value) is TracedArray else value

    return tuple(map(real, arguments)), {name: real(value) for name, value in keywords.items()}


def has_foreign_array(arguments: Any, keywords: Any) -> bool:
    """Whether an argument gives NumPy's operators a meaning of its own, as pandas and Dask do."""
    for value in (*arguments, *keywords.values()):
        kind = type(value)
        is_array = hasattr(kind, "__array__") or hasattr(kind, "__array_function__")
        if is_array and not (issubclass(kind, np.generic) or is_traceable(value)):
            if is_tensor(value):
                readable(value, "an argument")  # A graph of torch's must not take the call apart.
            return kind is not np.ndarray
    return False


def undecorated(
    function: Any, arguments: Any, keywords: Any, forbids: str, why: str = ""
) -> Report:
    why = why or "an argument is a kind of array that has its own meaning"
    if forbids:
        raise RefusalError(f"{forbids}, but the function must run undecorated: {why}")
    return Report(function(*arguments, **keywords), [], [], f"it runs undecorated, since {why}")


class Sealed:
    """A sealed function that has returned, and whose kernels have yet to run."""

    def __init__(self, watcher: Watcher, result: Any) -> None:
        self.watcher, self.trace = watcher, watcher.trace
        trace, self.found = watcher.trace, [array._buffer for array in watcher.arrays]
        if trace.device != CPU:  # A device has no views.
            result = map_nested(
                lambda x: copied(x) if type(x) is TracedArray and x._steps else x, result
            )
        result = map_nested(_positive_strides, result)
        if results.has_picked_view(results.traced_in(result)):
            trace.is_replayable = False
            trace.flush()
        trace.check_aliases()
        self.changed = list(filter(is_changed, trace.outside))
        buffers = dict.fromkeys(array._buffer for array in results.traced_in(result))
        self.computed = [buffer for buffer in buffers if not buffer.is_outside]
        self.build = results.builder(result, self.computed, self.found, watcher.originals)
        trace.is_replayable &= not _holds(result, watcher.originals)
        self.recording = trace.final_recording(self.computed, self.changed)

    def finish(self, is_dry: bool) -> Report:
        trace, recording = self.trace, self.recording
        trace.is_open = False
        program, arrays = trace.plan(recording) if recording else (None, [])
        programs = [*trace.ran, *filter(None, [program])]
        if is_dry:
            return Report(None, programs, trace.breaks)
        memories = [buffer.home for buffer in self.found]
        replay = self._replay(program, arrays)
        result = replay(None)(memories, [buffer.original for buffer in self.found])
        if result is DECLINED:
            raise ValueError("assignment destination is read-only")
        return Report(result, programs, trace.breaks, "", replay if trace.is_replayable else None)

    def _replay(self, program: Program | None, arrays: list[Any]) -> Callable[[Any], Replay]:
        numbers = {id(buffer.home): number for number, buffer in enumerate(self.found)}
        # The call's arrays take the places of this one's. The rest were made from constants.
        places = [numbers.get(id(array)) for array in arrays]
        held = [array for array, place in zip(arrays, places, strict=True) if place is None]
        counter = iter(range(len(self.found), len(self.found) + len(held)))
        order = [next(counter) if place is None else place for place in places]
        is_in_order = order == list(range(len(self.found) + len(held)))
        written = [
            self.found.index(buffer) for buffer in self.changed if is_tensor(buffer.original)
        ]
        run, build = program.run if program else lambda arrays: [], self.build

        def keeping(dtypes: Any) -> Replay:
            def replay(
                memories: Sequence[Any], originals: Sequence[Any], kept: Any = dtypes
            ) -> Any:
                given = [*memories, *held]
                outputs = run(given if is_in_order else [given[place] for place in order])
                if outputs is None:
                    return DECLINED
                for number in written:
                    mark_written(originals[number])
                return build(outputs, memories, originals)

            return replay

        return keeping


def _positive_strides(value: Any) -> Any:
    """torch has no negative strides."""
    is_reversed = type(value) is TracedArray and min(value._strides, default=0) < 0
    return copied(value) if is_reversed and is_tensor_kind(value._kind) else value


def _holds(value: Any, originals: dict[int, Any]) -> bool:
    if id(value) in originals and value != ():
        return True
    items = (
        value.values() if type(value) is dict else value if isinstance(value, list | tuple) else ()
    )
    return type(value) is not TracedArray and any(_holds(item, originals) for item in items)


def sealed(watcher: Watcher, function: Any, arguments: Any, keywords: Any) -> Sealed:
    with tracing(watcher.trace):
        result = watcher.call(function, arguments, keywords)
        _check_devices(
            watcher.trace, [x for x in (*arguments, *keywords.values()) if is_traceable(x)]
        )
        return Sealed(watcher, result)


def _check_devices(trace: Trace, arguments: Sequence[Any]) -> None:
    if trace.device != CPU and any(device_of(readable(x, "an argument")) == CPU for x in arguments):
        raise RefusalDeviceError(
            f"the arguments are on {trace.device} and {CPU}, but must be on one device"
        )


class RefusalDeviceError(RefusalError, ArgumentError):
    """It is a `ValueError` too, as the same mistake is for an operator."""


def unsealed(
    trace: Trace, function: Any, arguments: Any, keywords: Any, objection: str, is_dry: bool
) -> Report:
    given = [value for value in (*arguments, *keywords.values()) if is_traceable(value)]
    on_host = all(device_of(readable(value, "an argument")) == CPU for value in given)
    could_tell = purity.could_tell_stand_ins([function, *arguments], any(map(is_tensor, given)))
    if on_host and (could_tell or "floating-point" in objection):
        why = (
            objection if not could_tell else "it tests types or identities, and is not proved pure"
        )
        if is_dry:
            return Report(None, [], [], f"it runs undecorated, since {why}")
        return undecorated(function, arguments, keywords, trace.forbids_breaks, why)
    stand_ins: dict[int, TracedArray] = {}

    def traced(value: Any) -> Any:
        if id(value) not in stand_ins and any(value is array for array in given):
            stand_ins[id(value)] = from_memory(trace, value, is_outside=True)
            if is_dry:
                stand_ins[id(value)]._buffer.array = trace.copy(stand_ins[id(value)]._buffer.array)
        return stand_ins.get(id(value), value)

    try:
        with tracing(trace):
            positional, named = (
                tuple(map(traced, arguments)),
                {k: traced(v) for k, v in keywords.items()},
            )
            _check_devices(trace, given)
            result = function(*positional, **named)
            if trace.device != CPU:
                result = map_nested(
                    lambda x: copied(x) if type(x) is TracedArray and x._steps else x, result
                )
            result = map_nested(_positive_strides, result)
    finally:
        # Whatever the function stored is computed too, even if it has raised.
        trace.flush()
        trace.is_open = False
    holder = [result]
    del result, positional, named
    stand_ins.clear()
    results.replace_stored([holder], deepest=64)
    if trace.has_stand_ins():
        cells, names = (
            getattr(function, "__closure__", None) or (),
            getattr(function, "__globals__", {}),
        )
        results.replace_stored(
            [*arguments, keywords, getattr(function, "__self__", function), *cells, names]
        )
    return Report(holder[0], trace.ran, trace.breaks, objection)
