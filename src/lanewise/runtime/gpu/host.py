"""Runs an executable on a GPU. Python steps through it, and the device's pool is its arena."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from lanewise.ir.errors import ArgumentError, Error
from lanewise.ir.sizes import Atom, OpenSize, evaluate, symbols_of
from lanewise.runtime.entry import Span
from lanewise.runtime.executable import (
    Assume,
    Branch,
    Call,
    Executable,
    Home,
    Loop,
    Memory,
    Operand,
    ReadSize,
    Reserve,
    Runner,
    SetSizes,
    Sizes,
    Step,
    failure_of,
    located,
)
from lanewise.runtime.gpu.backend import Backend, DeviceArray, Queue
from lanewise.runtime.gpu.functions import Run
from lanewise.runtime.gpu.queues import common_queue
from lanewise.runtime.launch import Bound
from lanewise.runtime.workspaces import Workspace

_MOST_BOUND_CALLS = 4096


class DeviceHost:
    def __init__(self, executable: Executable, backend: Backend) -> None:
        self.executable, self.backend = executable, backend
        operands = [operand.memory for call in executable.calls for operand in call.operands]
        self.constants: dict[Memory, Any] = {}
        # Outside control flow, memory goes back to the pool after the last step that uses it.
        self.last_users: dict[Memory, Step] = {}
        if all(isinstance(step, Call | Assume) for step in executable.steps):
            for call in executable.calls:
                self.last_users |= {operand.memory: call for operand in call.operands}
        for result in executable.results:
            self.last_users.pop(result.memory, None)
        for memory in operands:
            if memory.home is Home.constant and memory not in self.constants:
                self.constants[memory] = backend.upload_table(_flat_bytes(memory.data))
        self.symbols = {call: _symbols_of_call(call) for call in executable.calls}
        self.bound = functools.lru_cache(_MOST_BOUND_CALLS)(self._bind_call)

    def bind(self, sizes: Sizes, arrays: Sequence[Any]) -> Runner:
        def run(arrays: Sequence[Any]) -> list[Any] | None:
            named = {
                f"array {number}": array
                for number, array in enumerate(arrays, 1)
                if isinstance(array, DeviceArray)
            }
            for name in (f"array {number + 1}" for number in self.executable.changed):
                if any(named[name].overlaps(named[other]) for other in named if other != name):
                    return None
            with common_queue(named) if named else nullcontext(self.backend.queue) as queue:
                on_device = [
                    array if isinstance(array, DeviceArray) else queue.upload(array)
                    for array in arrays
                ]
                return _Execution(self, queue, on_device, dict(sizes)).results()

        return run

    def prepare(self, spans: Sequence[Span], workspace: Workspace) -> Bound:
        calls = self.executable.calls
        runs = {call: run for call in calls if (run := self.bound(call, ()))}
        memories = dict.fromkeys(operand.memory for call in runs for operand in call.operands)
        temporaries = [memory for memory in memories if memory.home is Home.arena]
        # The workspace's first buffers are the kernels' scratch, and the temporaries follow.
        needs = itertools.zip_longest(*(run.sizes.values() for run in runs.values()), fillvalue=0)
        scratch_sizes: list[int] = list(map(max, needs))
        temporary_sizes = [evaluate(memory.nbytes, {}) for memory in temporaries]
        buffers = workspace.buffers_on(self.backend, [*scratch_sizes, *temporary_sizes])
        # A run lists the call's arrays, the constants and the workspace's buffers, in that order.
        positions = {memory: memory.number for memory in memories if memory.home is Home.argument}
        positions |= zip(self.constants, itertools.count(len(spans)))
        first_buffer = len(spans) + len(self.constants)
        positions |= zip(temporaries, itertools.count(first_buffer + len(scratch_sizes)))
        replay = [
            (call, run, [positions[operand.memory] for operand in call.operands])
            for call, run in runs.items()
        ]
        constants, stream = list(self.constants.values()), self.backend.queue.stream

        def run_prepared(*arrays: DeviceArray) -> None:
            scratch = [buffer.memory for buffer in buffers]
            listed = [array.memory for array in arrays] + constants + scratch
            for call, run, operands in replay:
                _enqueue(call, run, stream, [listed[position] for position in operands], scratch)

        return Bound(run_prepared)

    def _bind_call(self, call: Call, values: tuple[int, ...]) -> Run | None:
        sizes = dict(zip(self.symbols[call], values, strict=True))
        for launch in call.launches:
            if evaluate(launch.condition, sizes) > 0:
                scalars = {
                    name: evaluate(value, sizes) if isinstance(value, OpenSize) else value
                    for name, value in launch.scalars.items()
                }
                return launch._replace(scalars=scalars).bind_on(self.backend)
        return None


def _symbols_of_call(call: Call) -> list[Atom]:
    conditions = [launch.condition for launch in call.launches]
    scalars = [value for launch in call.launches for value in launch.scalars.values()]
    return list(symbols_of([*conditions, *scalars]))


def _enqueue(
    call: Call, run: Run, stream: int, operands: Sequence[Any], scratch: Sequence[Any]
) -> None:
    """A kernel's failure is raised in the words of the node that it came from."""
    try:
        run.enqueue(stream, operands, scratch)
    except Error as error:
        for failure in run.function.program.failures:
            if failure.message == str(error):
                raise failure_of(call, failure) from None
        raise


def _flat_bytes(array: Any) -> Any:
    """A constant has no gaps, but its axes may be in any order."""
    return array.ravel("K").view(np.uint8)


class _Execution:
    """One call."""

    def __init__(
        self, host: DeviceHost, queue: Queue, arrays: Sequence[DeviceArray], sizes: dict[Atom, int]
    ) -> None:
        self.host, self.queue, self.arrays, self.sizes = host, queue, arrays, sizes
        self.held: dict[Memory, Any] = dict(host.constants)

    def results(self) -> list[DeviceArray]:
        self._run(self.host.executable.steps)
        arrays = []
        for memory, open_shape, order, dtype in self.host.executable.results:
            shape = tuple(evaluate(size, self.sizes) for size in open_shape)
            strides, stride = [0] * len(shape), dtype.itemsize
            for axis in reversed(order):
                strides[axis], stride = stride, stride * max(shape[axis], 1)
            arrays.append(DeviceArray(self.queue, self._memory(memory), shape, (*strides,), dtype))
        return arrays

    def _memory(self, memory: Memory) -> Any:
        if memory.home is Home.argument:
            return self.arrays[memory.number].memory
        if memory not in self.held:
            self.held[memory] = self.queue.allocate(evaluate(memory.nbytes, self.sizes))
        return self.held[memory]

    def _read(self, operand: Operand) -> int:
        if operand.memory.home is Home.constant:
            return int(operand.memory.data.reshape(-1)[0])
        dtype = operand.memory.dtype.numpy
        return int(DeviceArray(self.queue, self._memory(operand.memory), (), (), dtype).numpy())

    def _run(self, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case Call():
                    self._call(step)
                case Assume(margin, message, label) if evaluate(margin, self.sizes) < 0:
                    raise ArgumentError(located(message, [label]))
                case Reserve(memory):
                    self.held[memory] = self.queue.allocate(evaluate(memory.nbytes, self.sizes))
                case ReadSize(symbol, source):
                    self.sizes[symbol] = max(self._read(source), 0)
                case SetSizes(values):
                    self.sizes |= {
                        name: evaluate(size, self.sizes) for name, size in values.items()
                    }
                case Branch(condition, then, otherwise):
                    self._run(then if self._read(condition) else otherwise)
                case Loop(condition, body):
                    while self._read(condition):
                        self._run(body)

    def _call(self, call: Call) -> None:
        run = self.host.bound(call, tuple(self.sizes[name] for name in self.host.symbols[call]))
        memories = [operand.memory for operand in call.operands]
        if run is not None:
            operands = list(map(self._memory, memories))
            scratch = list(map(self.queue.allocate, run.sizes.values()))
            _enqueue(call, run, self.queue.stream, operands, scratch)
        for memory in memories:
            if self.host.last_users.get(memory) is call:
                self.held.pop(memory, None)
