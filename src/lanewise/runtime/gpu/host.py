"""Runs an executable on a GPU.

Without control flow, its launches for a call's sizes are one replay. With it, Python steps through
them, and the device's pool is the arena.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import Atom, OpenSize, evaluate, symbols_of
from lanewise.runtime.entry import Span
from lanewise.runtime.executable import (
    Assume,
    Branch,
    Executable,
    Home,
    KernelCall,
    Memory,
    Operand,
    ReadSize,
    Reserve,
    Result,
    Runner,
    SetSizes,
    Sizes,
    Step,
    WhileLoop,
    as_failure_of,
    located,
)
from lanewise.runtime.gpu.backend import DeviceArray, Driver, Queue, Shape
from lanewise.runtime.gpu.queues import common_queue
from lanewise.runtime.gpu.replay import (
    Action,
    Clear,
    LaunchReplay,
    ScratchSlots,
    StatusCheck,
    reseated,
)
from lanewise.runtime.launch import Bound
from lanewise.runtime.workspaces import Workspace

_MOST_BOUND_CALLS, _MOST_KEPT_BYTES = 4096, 256


class DeviceHost:
    def __init__(self, executable: Executable, backend: Driver) -> None:
        self.executable, self.backend = executable, backend
        memories = (operand.memory for call in executable.calls for operand in call.operands)
        self.constants = {
            memory: backend.upload_table(_flat_bytes(memory.data))
            for memory in dict.fromkeys(memories)
            if memory.home is Home.constant
        }
        self.is_straight = all(isinstance(step, KernelCall | Assume) for step in executable.steps)
        self.symbols = {call: _symbols_of_call(call) for call in executable.calls}
        self._bound = functools.lru_cache(_MOST_BOUND_CALLS)(self._bind_call)

    def bind(self, sizes: Sizes, arrays: Sequence[Any]) -> Runner:
        straight = _StraightLine(self, sizes, len(arrays)) if self.is_straight else None
        uploads = _Uploads()

        def run_on(queue: Queue, arrays: Sequence[Any]) -> list[Any]:
            there = [
                x if type(x) is DeviceArray else uploads.array(queue, number, x)
                for number, x in enumerate(arrays)
            ]
            if straight:
                return straight.results(queue, there)
            return _Execution(self, queue, there, dict(sizes)).results()

        def run(arrays: Sequence[Any]) -> list[Any] | None:
            named = {
                f"array {number}": array
                for number, array in enumerate(arrays, 1)
                if isinstance(array, DeviceArray)
            }
            for name in (f"array {number + 1}" for number in self.executable.changed):
                if any(named[name].overlaps(named[other]) for other in named if other != name):
                    return None
            queue, *others = {array.queue for array in named.values()} or [self.backend.queue]
            with common_queue(named) if others else nullcontext(queue) as queue:
                return run_on(queue, arrays)

        return run

    def prepare(self, spans: Sequence[Span], workspace: Workspace) -> Bound:
        replay = _StraightLine(self, {}, len(spans)).replay
        buffers, stream = (
            workspace.buffers_on(self.backend, replay.scratch),
            self.backend.queue.stream,
        )

        def run_prepared(*arrays: DeviceArray) -> None:
            memories = [array.memory for array in arrays]
            replay.enqueue(memories + [buffer.memory for buffer in buffers], stream)

        return Bound(run_prepared)

    def replay_of(self, call: KernelCall, sizes: Sizes) -> LaunchReplay | None:
        """None if the call has nothing to do."""
        return self._bound(call, tuple(sizes[name] for name in self.symbols[call]))

    def _bind_call(self, call: KernelCall, values: tuple[int, ...]) -> LaunchReplay | None:
        sizes = dict(zip(self.symbols[call], values, strict=True))
        for launch in call.launches:
            if evaluate(launch.condition, sizes) > 0:
                scalars = {
                    name: evaluate(value, sizes) if isinstance(value, OpenSize) else value
                    for name, value in launch.scalars.items()
                }
                replay = launch._replace(scalars=scalars).bind_on(self.backend)
                replay.actions = [_in_words_of(call, action) for action in replay.actions]
                return replay
        return None


class _Upload(NamedTuple):
    content: bytes
    array: DeviceArray


class _Uploads:
    """A call's numbers mostly repeat, and are then on the device already."""

    def __init__(self) -> None:
        self._last: dict[int, _Upload] = {}

    def array(self, queue: Queue, argument: int, host: Any) -> DeviceArray:
        if host.nbytes > _MOST_KEPT_BYTES:
            return queue.upload(host)
        content, last = host.tobytes(), self._last.get(argument)
        if last is None or last.content != content or last.array.queue is not queue:
            last = self._last[argument] = _Upload(content, queue.upload(host))
        return last.array


def _symbols_of_call(call: KernelCall) -> list[Atom]:
    conditions = [launch.condition for launch in call.launches]
    scalars = [value for launch in call.launches for value in launch.scalars.values()]
    return list(symbols_of([*conditions, *scalars]))


def _in_words_of(call: KernelCall, action: Action) -> Action:
    """A kernel's failure is raised in the words of the node that it came from."""
    if not isinstance(action, StatusCheck):
        return action
    return action._replace(failures=[as_failure_of(call, failure) for failure in action.failures])


def _layout_of(result: Result, sizes: Sizes) -> tuple[Shape, Shape]:
    """Its shape, and its strides in elements."""
    shape = tuple(evaluate(size, sizes) for size in result.shape)
    steps, step = [0] * len(shape), 1
    for axis in reversed(result.order):
        steps[axis], step = step, step * max(shape[axis], 1)
    return shape, tuple(steps)


def _flat_bytes(array: Any) -> Any:
    """A constant has no gaps, but its axes may be in any order."""
    return array.ravel("K").view(np.uint8)


class _StraightLine:
    """All the calls of an executable without control flow, joined into one replay.

    Its slots are the arguments, the results, and then temporaries that take turns.
    """

    def __init__(self, host: DeviceHost, sizes: Sizes, arguments: int) -> None:
        executable, self._sizes = host.executable, sizes
        self._slots: dict[Memory, Any] = dict(host.constants)
        self._slots |= {x.memory: arguments + n for n, x in enumerate(executable.results)}
        self._scratch = ScratchSlots(arguments + len(executable.results))
        last_users = {x.memory: call for call in executable.calls for x in call.operands}
        clears: list[Action] = []
        actions: list[Action] = []
        late_checks: list[Action] = []
        for call in executable.calls:
            if replay := host.replay_of(call, sizes):
                added = self._actions_of(call, replay)
                clears += [action for action in added if isinstance(action, Clear)]
                actions += [action for action in added if not isinstance(action, Clear)]
                # Indices are clamped, so later kernels may run on if none of them has an effect.
                if added and isinstance(added[-1], StatusCheck) and not executable.changed:
                    late_checks.append(actions.pop())
            for memory in dict.fromkeys(operand.memory for operand in call.operands):
                if (
                    memory.home is Home.arena
                    and last_users[memory] is call
                    and memory in self._slots
                ):
                    self._scratch.release(self._slots[memory])
        everything = [*clears, *actions, *late_checks]
        self.replay = LaunchReplay(
            host.backend, everything, self._scratch.first, self._scratch.sizes
        )
        self._layouts = [(*_layout_of(x, sizes), x.dtype) for x in executable.results]
        self._allocators: dict[Queue, list[Callable[[], DeviceArray]]] = {}

    def _actions_of(self, call: KernelCall, replay: LaunchReplay) -> list[Action]:
        slots = [self._slot_of(operand.memory) for operand in call.operands]
        statuses = {action.slot for action in replay.actions if isinstance(action, Clear)}
        brief = []
        for slot, size in enumerate(replay.scratch, replay.arrays):
            slots.append(
                self._scratch.take_unused(size) if slot in statuses else self._scratch.take(size)
            )
            brief += [] if slot in statuses else slots[-1:]
        for slot in brief:
            self._scratch.release(slot)
        return [reseated(action, slots) for action in replay.actions]

    def _slot_of(self, memory: Memory) -> Any:
        if memory.home is Home.argument:
            return memory.number
        if memory not in self._slots:
            self._slots[memory] = self._scratch.take(evaluate(memory.nbytes, self._sizes))
        return self._slots[memory]

    def results(self, queue: Queue, arrays: Sequence[DeviceArray]) -> list[DeviceArray]:
        if (allocators := self._allocators.get(queue)) is None:
            allocators = [
                queue.allocator(shape, dtype, steps) for shape, steps, dtype in self._layouts
            ]
            self._allocators = {queue: allocators}
        results = [allocate() for allocate in allocators]
        self.replay(queue, [*arrays, *results])
        return results


class _Execution:
    """One call of an executable with control flow."""

    def __init__(
        self, host: DeviceHost, queue: Queue, arrays: Sequence[DeviceArray], sizes: dict[Atom, int]
    ) -> None:
        self.host, self.queue, self.arrays, self.sizes = host, queue, arrays, sizes
        self.held: dict[Memory, Any] = dict(host.constants)

    def results(self) -> list[DeviceArray]:
        self._run(self.host.executable.steps)
        arrays = []
        for result in self.host.executable.results:
            (shape, steps), dtype = _layout_of(result, self.sizes), result.dtype
            strides = tuple(step * dtype.itemsize for step in steps)
            arrays.append(
                DeviceArray(self.queue, self._memory(result.memory), shape, strides, dtype)
            )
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
                case KernelCall():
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
                case WhileLoop(condition, body):
                    while self._read(condition):
                        self._run(body)

    def _call(self, call: KernelCall) -> None:
        if replay := self.host.replay_of(call, self.sizes):
            replay.run(self.queue, [self._memory(operand.memory) for operand in call.operands])
