"""Runs a function that is proved pure, and keeps what a later call needs to skip it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from lanewise.frontends.numpy.arrays import TracedArray
from lanewise.frontends.numpy.calls import NumpyCall, Report, check_devices, returnable, tracing
from lanewise.frontends.numpy.containers import map_nested
from lanewise.frontends.numpy.results import ResultTemplate, traced_in
from lanewise.frontends.numpy.views import Picked
from lanewise.frontends.numpy.watching import Watcher
from lanewise.runtime.arrays import mark_written
from lanewise.runtime.executable import Runner
from lanewise.runtime.host_calls import DirectCall
from lanewise.runtime.torch_tensors import as_tensor, is_tensor

# A replay gives this when it has done nothing, because arrays overlap or are read-only.
DECLINED: Any = object()
# Takes the memory of the arrays that a guard found, and those arrays.
Run: TypeAlias = Callable[[tuple[Any, ...], Sequence[Any]], Any]


class Replay:
    """A recorded call. It holds none of the caller's arrays, so a later call can give its own."""

    def __init__(
        self,
        run: Runner,
        arrays: Sequence[Any],
        found: Sequence[Any],
        written: Sequence[int],
        template: ResultTemplate,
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
        is_plain = (
            template.is_one_output and not written and (self._order is None or len(order) > 1)
        )
        if type(run) is DirectCall and is_plain:
            self.run = self._shortened(run, template.gives_a_tensor)  # type: ignore[method-assign,assignment]

    def _shortened(self, call: DirectCall, gives_a_tensor: bool) -> Run:
        """Most small calls are of this kind, and each step that they skip is a tenth of them."""
        (native, allocate, error), constants = call, self._constants
        arrange = self._order and operator.itemgetter(*self._order)

        def run(memories: tuple[Any, ...], originals: Sequence[Any]) -> Any:
            given = arrange(memories + constants) if arrange else memories + constants
            if not (status := native(*given, result := allocate())):
                return as_tensor(result) if gives_a_tensor else result
            if status > 0:
                raise error(status)
            return DECLINED

        return run

    def run(self, memories: tuple[Any, ...], originals: Sequence[Any]) -> Any:
        given: Sequence[Any] = memories + self._constants
        if self._order is not None:
            given = [given[place] for place in self._order]
        outputs = self._run(given)
        if outputs is None:
            return DECLINED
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
            replay = Replay(run, arrays, memories, written, self._template)
            result = replay.run(memories, [buffer.original for buffer in self._found])
            if result is DECLINED:
                raise ValueError("assignment destination is read-only")
            self.replay = None if trace.no_replay else replay
        objection = "" if trace.breaks else trace.no_replay
        return Report(result, programs, list(trace.breaks), objection)


def _run_nothing(arrays: Sequence[Any]) -> list[Any]:
    return []
