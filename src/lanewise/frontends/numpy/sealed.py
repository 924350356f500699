"""Runs a function that is proved pure, and keeps what a later call needs to skip it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.frontends.numpy.arrays import TracedArray
from lanewise.frontends.numpy.calls import NumpyCall, Report, check_devices, returnable, tracing
from lanewise.frontends.numpy.containers import map_nested
from lanewise.frontends.numpy.results import ResultTemplate, traced_in
from lanewise.frontends.numpy.views import Picked
from lanewise.frontends.numpy.watching import Watcher
from lanewise.runtime.arrays import mark_written
from lanewise.runtime.executable import Runner
from lanewise.runtime.host_calls import HostCall
from lanewise.runtime.shortcuts import decline, note_constants, note_kernel
from lanewise.runtime.torch_tensors import is_tensor

# A replay gives this when it has done nothing, because arrays overlap or are read-only.
DECLINED: Any = object()


class Replay:
    """A recorded call. It holds none of the caller's arrays, so a later call can give its own."""

    def __init__(
        self,
        run: Runner,
        arrays: Sequence[Any],
        found: Sequence[Any],
        written: Sequence[int],
        template: ResultTemplate,
        has_effects: bool,
    ) -> None:
        """The program ran on `arrays`. `found` is the memory of those that the guard gives."""
        self._run = run
        self._written = written  # The tensors that change, whose versions autograd must learn.
        self._build = template.builder()
        # The key that finds a replay holds the addresses of dtypes, so they must stay alive.
        self._dtypes = [memory.dtype for memory in found]
        places = {id(memory): place for place, memory in enumerate(found)}
        self._constants = tuple([array for array in arrays if id(array) not in places])
        places |= {id(array): place for place, array in enumerate(self._constants, len(found))}
        order = [places[id(array)] for array in arrays]
        self._order = None if order == list(range(len(found) + len(self._constants))) else order
        # Running it again must do no harm, since that is how a shortcut's failure is explained.
        self._is_repeatable = not has_effects and template.has_fixed_shapes

    def run(self, memories: tuple[Any, ...], originals: Sequence[Any]) -> Any:
        given: Sequence[Any] = memories + self._constants
        if self._order is not None:
            given = [given[place] for place in self._order]
        outputs = self._run(given)
        if outputs is None:
            return DECLINED
        if self._is_repeatable and type(self._run) is HostCall:
            note_constants(*self._constants)
            note_kernel(self._run.kernel, given, outputs)
        else:
            decline()
        for place in self._written:
            mark_written(originals[place])
        return self._build(outputs, memories, originals)


class SealedCall:
    """A sealed function that has returned, and whose last kernels have yet to run."""

    def __init__(self, watcher: Watcher, call: NumpyCall) -> None:
        trace = self._trace = watcher.trace
        with tracing(trace):
            result = map_nested(returnable, watcher.call(call))
            check_devices(trace, call)
            self._found = [array._buffer for array in watcher.arrays]
            returned = traced_in(result)
            self._check_views(returned, watcher.arrays)
            trace.check_aliases()
            buffers = dict.fromkeys(array._buffer for array in returned)
            computed = [buffer for buffer in buffers if not buffer.is_outside]
            self._template = ResultTemplate(result, computed, self._found, watcher.originals)
            self._recording = trace.final_recording(computed)
        if self._template.holds_originals:
            trace.no_replay = trace.no_replay or "it returns one of the caller's objects"
        self.replay: Replay | None = None

    def _check_views(self, returned: list[TracedArray], found: list[TracedArray]) -> None:
        trace = self._trace
        read_only = {array._buffer for array in found if not array._is_writable}
        if any(array._steps and array._buffer in read_only for array in returned):
            trace.no_replay = "it returns a view of a read-only array"
        for array in returned:
            for step in array._steps:
                if type(step) is Picked:
                    trace.no_replay = "it returns a view whose place depends on the data"
                    step.position._memory()

    def finish(self, *, is_dry: bool) -> Report:
        trace, programs = self._trace, self._trace.ran
        run: Runner = _run_nothing
        arrays: list[Any] = []
        if self._recording is not None:
            program, arrays = trace.plan(self._recording, trace.device)
            run, programs = program.run, [*programs, program]
        result = None
        if not is_dry:
            memories = tuple([buffer.home for buffer in self._found])
            written = [
                place
                for place, buffer in enumerate(self._found)
                if buffer.is_changed and is_tensor(buffer.original)
            ]
            has_effects = any(buffer.is_changed for buffer in self._found)
            replay = Replay(run, arrays, memories, written, self._template, has_effects)
            result = replay.run(memories, [buffer.original for buffer in self._found])
            if result is DECLINED:
                raise ValueError("assignment destination is read-only")
            self.replay = None if trace.no_replay else replay
        objection = "" if trace.breaks else trace.no_replay
        return Report(result, programs, list(trace.breaks), objection)


def _run_nothing(arrays: Sequence[Any]) -> list[Any]:
    return []
