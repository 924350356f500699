"""Runs an executable on the CPU, as one native call."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.codegen.llvm.machine import llvm
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import evaluate, symbols_of
from lanewise.ir.statements import Program
from lanewise.runtime import workspaces
from lanewise.runtime.arrays import allocator
from lanewise.runtime.artifacts import cached, compile_program
from lanewise.runtime.entry import Span
from lanewise.runtime.executable import (
    Assume,
    Call,
    Executable,
    Home,
    Result,
    Runner,
    Sizes,
    failure_of,
    located,
    may_run,
)
from lanewise.runtime.gpu.backend import reach_of
from lanewise.runtime.host import runnable_targets
from lanewise.runtime.host_function import STEP_SHIFT, HostFunction, Word
from lanewise.runtime.kernels import Kernel
from lanewise.runtime.launch import SMALL_BYTES, Launch

_UNCHECKED = Span(0, 0, False)
# Python frees what the host function allocated, so both must use the same heap.
_malloc, _free = (
    ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)((name, ctypes.pythonapi))
    for name in ("PyMem_RawMalloc", "PyMem_RawFree")
)
_HEAP = {
    name: ctypes.cast(function, ctypes.c_void_p).value or 0
    for name, function in (("malloc", _malloc), ("free", _free))
}


class NativeHost:
    def __init__(self, executable: Executable, imports: Mapping[str, int] | None = None) -> None:
        """`imports` replace what the kernels would link against, such as `malloc`."""
        self.executable, self._imports = executable, imports
        self.host = HostFunction(executable)
        self._entry = _compiled(_Described(self.host.function))
        # A kernel is compiled when a call's sizes first choose it. Until then it has no row.
        self._waiting = [launch for call in executable.calls for launch in call.launches]
        self._kernels: dict[int, Kernel] = {}
        self._table = self._encoded()
        works = [launch.work for launch in self._waiting]
        is_straight = len(self.host.runs) <= 1 and symbols_of(works) <= {*executable.symbols}
        self._work = sum(works) if is_straight else SMALL_BYTES

    def bind(self, sizes: Sizes, arrays: Sequence[Any]) -> Runner:
        executable, table = self.executable, self._table_for(sizes)
        allocators = [
            _allocator(result, sizes)
            for result in executable.results
            if result.memory.home is Home.result
        ]
        spans = [
            Span(*reach_of(array), number in executable.changed)
            if executable.changed
            else _UNCHECKED
            for number, array in enumerate(arrays)
        ]
        is_large = evaluate(self._work, sizes) >= SMALL_BYTES
        native = self._entry.bind(
            [_UNCHECKED, *spans, *[_UNCHECKED] * len(allocators)],
            [sizes[symbol] for symbol in executable.symbols],
            releases_gil=is_large,
            threaded=is_large,
            tables=[table],
        )
        size = self.host.frame_bytes + evaluate(executable.arena_bytes, sizes)
        take, give_back, uses_heap = workspaces.take, workspaces.give_back, bool(self.host.heap)

        def run(arrays: Sequence[Any]) -> list[Any] | None:
            results = [allocate() for allocate in allocators]
            workspace = take(size)
            status = native(workspace, *arrays, *results)
            if uses_heap and status >= 0:
                results = self._collect(workspace, results, succeeded=not status)
            give_back(workspace)
            if status > 0:
                raise self._error(status)
            return None if status else results

        return run

    def _table_for(self, sizes: Sizes) -> NDArray[np.int64]:
        if not self._waiting:
            return self._table
        with llvm():
            conditions = {launch.condition: launch for launch in self._waiting}
            chosen = {size for size, launch in conditions.items() if may_run(launch, sizes)}
            if chosen:
                for launch in self._waiting:
                    if launch.condition in chosen:
                        kernel = launch.kernel(self.executable.target, self._imports)
                        self._kernels[id(launch)] = kernel
                self._table = self._encoded()
                self._waiting = [x for x in self._waiting if x.condition not in chosen]
            return self._table

    def _encoded(self) -> NDArray[np.int64]:
        words = [self.host.arguments, self.host.frame_bytes, *[0] * len(self.host.runs)]
        for number, calls in enumerate(self.host.runs):
            words[2 + number] = len(words)
            for call in calls:
                for launch in call.launches:
                    if id(launch) in self._kernels:
                        words += self._row(call, launch, self._kernels[id(launch)])
            words.append(0)
        return np.array(words, np.int64)

    def _row(self, call: Call, launch: Launch, kernel: Kernel) -> list[int]:
        host = self.host
        words = [Word(0, table.ctypes.data) for table in launch.constants]
        words += map(host.address_word, call.operands)
        for name in kernel.artifact.parameters[len(words) :]:
            value = launch.scalars[name]
            words.append(
                Word(0, _bits(value)) if isinstance(value, float) else host.size_word(value)
            )
        flat = [number for word in (host.size_word(launch.condition), *words) for number in word]
        return [kernel.address, host.number_of(call), len(words), *flat]

    def _collect(self, workspace: Any, given: list[Any], succeeded: bool) -> list[Any]:
        """Copies out the results whose sizes depended on data, and frees the heap."""
        frame, slots = workspace[: self.host.frame_bytes].view(np.int64), self.host.slots
        results, others = [], iter(given)
        try:
            for result in self.executable.results if succeeded else ():
                if result.memory.home is Home.result:
                    results.append(next(others))
                    continue
                sizes = {symbol: int(frame[slots[symbol]]) for symbol in symbols_of(result.shape)}
                results.append(array := _allocator(result, sizes)())
                ctypes.memmove(array.ctypes.data, int(frame[slots[result.memory]]), array.nbytes)
        finally:
            for memory in self.host.heap:
                _free(int(frame[slots[memory]]))
        return results

    def _error(self, status: int) -> Exception:
        step, code = self.host.steps[status >> STEP_SHIFT], status & (1 << STEP_SHIFT) - 1
        if isinstance(step, Assume):
            return ArgumentError(located(step.message, [step.label]))
        if not isinstance(step, Call):
            return MemoryError("a value whose size depends on data does not fit in memory")
        # A call's variants may number their failures differently, but all begin with the checks.
        kernels = (self._kernels.get(id(launch)) for launch in step.launches)
        failures = (kernel.artifact.failures for kernel in kernels if kernel)
        return failure_of(step, next(known for known in failures if len(known) >= code)[code - 1])


def _allocator(result: Result, sizes: Sizes) -> Any:
    return allocator([evaluate(size, sizes) for size in result.shape], result.order, result.dtype)


def _bits(value: float) -> int:
    bits: int = struct.unpack("q", struct.pack("d", value))[0]
    return bits


class _Described:
    """A function that is compared by its text."""

    def __init__(self, function: Any) -> None:
        self.function, self.text = function, str(function)

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Described) and self.text == other.text


@functools.lru_cache(256)
def _compiled(host: _Described) -> Kernel:
    target = runnable_targets()[0]
    program = Program((host.function,))
    return Kernel(cached(host.text, target, lambda: compile_program(program, target))[0], _HEAP)
