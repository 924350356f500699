"""Runs a function that may have effects. It runs on every call, with its arguments traced."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from lanewise.frontends.numpy import stored
from lanewise.frontends.numpy.arrays import TracedArray, from_memory
from lanewise.frontends.numpy.calls import NumpyCall, Report, check_devices, returnable, tracing
from lanewise.frontends.numpy.containers import map_tuples
from lanewise.frontends.numpy.kinds import is_traceable
from lanewise.frontends.numpy.trace import Trace


def run_unsealed(
    trace: Trace, call: NumpyCall, objection: str, reached: Iterable[Any], *, is_dry: bool
) -> Report:
    """`reached` are the objects in which the function may store an array."""
    results: list[Any] = []
    try:
        results.append(_traced(trace, call, is_dry))
    finally:
        if not any(buffer.is_pending for buffer in trace.live_buffers()):  # Else a kernel failed.
            stored.replace_stand_ins(trace, [results, sys.exception(), *reached])
    stored.check_none_is_left(trace)
    return Report(results[0], trace.ran, list(trace.breaks), objection)


def _traced(trace: Trace, call: NumpyCall, is_dry: bool) -> Any:
    stand_ins: dict[int, TracedArray] = {}

    def stand_in(value: Any) -> Any:
        if id(value) not in stand_ins and is_traceable(value):
            array = stand_ins[id(value)] = from_memory(trace, value, is_outside=True)
            if is_dry:  # Changes must not reach the caller's array, even through a break.
                array._buffer.array = trace.copy(array._buffer.array)
                array._buffer.original = None
        return stand_ins.get(id(value), value)

    try:
        with tracing(trace):
            traced_call = call.mapped(stand_in)
            check_devices(trace, call)
            return map_tuples(returnable, traced_call.run())
    finally:
        # Whatever the function stored is computed too, even if it has raised.
        try:
            trace.flush()
        finally:
            trace.is_open = False
