"""Runs an executable on the CPU, as one native call."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise.codegen.llvm.machine import llvm
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import Size, evaluate, size_of, symbols_of
from lanewise.ir.statements import Function, Program
from lanewise.runtime import signals, support, workspaces
from lanewise.runtime.arrays import allocator
from lanewise.runtime.artifacts import cached, compile_program
from lanewise.runtime.cores import default_threads
from lanewise.runtime.entry import Span, record_start
from lanewise.runtime.executable import (
    Assume,
    Call,
    Executable,
    Home,
    Loop,
    Result,
    Runner,
    Sizes,
    failure_of,
    located,
    walk_steps,
)
from lanewise.runtime.gpu.backend import reach_of
from lanewise.runtime.host import runnable_targets
from lanewise.runtime.host_function import Header, HostFunction, constant_word
from lanewise.runtime.kernels import Kernel
from lanewise.runtime.launch import SMALL_BYTES, Bound
from lanewise.runtime.scratch import Slots, scratch_sizes
from lanewise.runtime.size_functions import SizeFunction, size_function
from lanewise.runtime.threads import get_num_threads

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


class _Table(NamedTuple):
    """The launches whose kernels have been compiled, as the host function reads them."""

    words: NDArray[np.int64]
    address: int
    unmet: list[Size]  # The other launches' conditions, which no call has yet met.
    unmet_values: SizeFunction
    record_starts: dict[tuple[int, bool], bytes]


class NativeHost:
    def __init__(self, executable: Executable) -> None:
        self._executable, self._function = executable, HostFunction(executable)
        function = self._function.function
        self._entry = _compiled(_FunctionText(str(function), function))
        # A kernel is compiled when a call's sizes first choose it. Until then it has no row.
        self._launches = [launch for call in executable.calls for launch in call.launches]
        self._kernels: dict[int, Kernel] = {}  # By the id of the launch.
        self._table = self._table_without({launch.condition for launch in self._launches})
        works = [launch.work for launch in self._launches]
        has_loop = any(isinstance(step, Loop) for step in walk_steps(executable.steps))
        is_predictable = not has_loop and symbols_of(works) <= {*executable.symbols}
        self._work = sum(works) if is_predictable else SMALL_BYTES
        self._allocated = [x for x in executable.results if x.memory.home is Home.result]
        # A result that is always empty has a home on the heap, but no slot there.
        has_others = len(self._allocated) < len(executable.results)
        self._has_heap = bool(self._function.heap_slots) or has_others
        # Each new length is bound, so all that does not depend on the sizes is worked out here.
        memory_bytes = self._function.frame_bytes + executable.arena_bytes
        self._totals = size_function([memory_bytes, self._work])
        self._shapes = [size_function(result.shape) for result in self._allocated]
        self._symbol_values = size_function(list(map(size_of, executable.symbols)))
        self._pack_scalars = struct.Struct(f"{len(executable.symbols) + 1}q").pack

    def bind(self, sizes: Sizes, arrays: Sequence[Any]) -> Runner:
        nbytes, work = self._totals(sizes)
        allocators = []
        for result, shape in zip(self._allocated, self._shapes, strict=True):
            allocators.append(allocator(shape(sizes), result.order, result.dtype))
        table, is_long = self._table_for(sizes), work >= SMALL_BYTES
        start = self._record_start(table, arrays, is_long)
        record = start + self._pack_scalars(*self._symbol_values(sizes), is_long)
        native = support.method(record, (self._entry, table))
        take, give_back = workspaces.take, workspaces.give_back

        def run(arrays: Sequence[Any]) -> list[Any] | None:
            results = [allocate() for allocate in allocators]
            memory = take(nbytes)
            status = native(memory, *arrays, *results)
            give_back(memory)
            if status > 0:
                raise self._error(status)
            return None if status else results

        def run_with_heap(arrays: Sequence[Any]) -> list[Any] | None:
            results = [allocate() for allocate in allocators]
            memory = take(nbytes)
            frame = memory[: self._function.frame_bytes].view(np.int64)
            frame[self._function.heap_slots] = 0
            try:
                status = native(memory, *arrays, *results)
                if status > 0:
                    raise self._error(status)
                return None if status else self._with_heap_results(results, frame)
            finally:
                for address in frame[self._function.heap_slots].tolist():
                    _free(address)
                give_back(memory)

        return run_with_heap if self._has_heap else run

    def prepare(self, spans: Sequence[Span], workspace: workspaces.Workspace) -> Bound:
        threads = max(get_num_threads(), default_threads())
        slots = Slots(scratch_sizes(self._launches, self._executable.target, threads))
        table = self._table_for({}, slots.imports).words
        frame = workspaces.aligned_bytes(self._function.frame_bytes)
        # The workspace holds it weakly, and the `Bound` holds this host.
        self._tenant = _Tenant(table, frame, evaluate(self._executable.arena_bytes, {}), slots)
        workspace.admit(self._tenant)
        is_long = evaluate(self._work, {}) >= SMALL_BYTES
        native = self._entry.bind(
            spans, [int(is_long)], releases_gil=is_long, threaded=is_long, tables=[table, frame]
        )
        return Bound(native, self._error)

    def _record_start(self, table: _Table, arrays: Sequence[Any], is_long: bool) -> bytes:
        """Only a call that changes its arguments checks their spans, which depend on the sizes."""
        key = len(arrays), is_long
        if (start := table.record_starts.get(key)) is not None:
            return start
        changed, spans = self._executable.changed, [_UNCHECKED] * len(arrays)
        if changed:
            spans = [
                Span(*reach_of(array), written=number in changed)
                for number, array in enumerate(arrays)
            ]
        spans = [_UNCHECKED, *spans, *[_UNCHECKED] * len(self._allocated)]  # The frame comes first.
        scalars = len(self._executable.symbols) + 1
        start = record_start(self._entry.address, [table.address], spans, scalars, is_long, is_long)
        if not changed:
            table.record_starts[key] = start
        return start

    def _table_for(self, sizes: Sizes, imports: Mapping[str, int] | None = None) -> _Table:
        """One with every kernel that these sizes may run. `imports` replace such as `malloc`."""
        table = self._table
        if not table.unmet or max(table.unmet_values(sizes)) <= 0:
            return table
        with llvm():
            table = self._table  # Another thread may have replaced it.
            values = zip(table.unmet, table.unmet_values(sizes), strict=True)
            if met := {condition for condition, value in values if value > 0}:
                for launch in self._launches:
                    if launch.condition in met:
                        self._kernels[id(launch)] = launch.kernel(self._executable.target, imports)
                self._table = self._table_without(set(table.unmet) - met)
            return self._table

    def _table_without(self, unmet: set[Size]) -> _Table:
        conditions, symbols = list(unmet), set(self._executable.symbols)
        # One that depends on data may hold in any call.
        known = [size if symbols_of([size]) <= symbols else 1 for size in conditions]
        words = self._encode_table()
        return _Table(words, words.ctypes.data, conditions, size_function(known), {})

    def _encode_table(self) -> NDArray[np.int64]:
        runs = self._function.runs
        table = [*self._function.header, *[0] * len(runs)]
        for number, calls in enumerate(runs):
            table[len(Header) + number] = len(table)
            for call in calls:
                for variant, launch in enumerate(call.launches):
                    if id(launch) in self._kernels:
                        table += self._encode_row(call, variant)
            table.append(0)
        return np.array(table, np.int64)

    def _encode_row(self, call: Call, variant: int) -> list[int]:
        function, launch = self._function, call.launches[variant]
        kernel = self._kernels[id(launch)]
        words = [constant_word(table.ctypes.data) for table in launch.constants]
        words += map(function.address_word, call.operands)
        for name in kernel.artifact.parameters[len(words) :]:
            value = launch.scalars[name]
            if isinstance(value, float):
                words.append(constant_word(_bits_of(value)))
            else:
                words.append(function.size_word(value))
        row = [kernel.address, function.failure_status(call, variant), len(words)]
        for word in (function.size_word(launch.condition), *words):
            row += word
        return row

    def _with_heap_results(self, allocated: list[Any], frame: NDArray[np.int64]) -> list[Any]:
        """All the results. Those whose sizes depended on data are copied out of the heap."""
        slots, results, remaining = self._function.slots, [], iter(allocated)
        for result in self._executable.results:
            if result.memory.home is Home.result:
                results.append(next(remaining))
                continue
            sizes = {symbol: int(frame[slots[symbol]]) for symbol in symbols_of(result.shape)}
            array = _allocator(result, sizes)()
            if array.nbytes:  # Nothing ever reserves a result that is always empty.
                ctypes.memmove(array.ctypes.data, int(frame[slots[result.memory]]), array.nbytes)
            results.append(array)
        return results

    def _error(self, status: int) -> Exception:
        step, variant, kernel_status = self._function.fault_of(status)
        if isinstance(step, Assume):
            return ArgumentError(located(step.message, [step.label]))
        if not isinstance(step, Call):
            message = "a value whose size depends on data does not fit in memory"
            return MemoryError(located(message, getattr(step, "labels", ())))
        kernel = self._kernels[id(step.launches[variant])]
        return failure_of(step, kernel.artifact.failures[kernel_status - 1])


@dataclass(eq=False)
class _Tenant:
    """What a prepared call keeps in a workspace: the arena, and then its kernels' scratch."""

    table: NDArray[np.int64]
    frame: NDArray[np.uint8]
    arena_bytes: int
    slots: Slots

    @property
    def nbytes(self) -> int:
        return self.arena_bytes + self.slots.nbytes

    @property
    def misses(self) -> int:
        return self.slots.misses

    def move_to(self, address: int) -> None:
        self.table[Header.arena] = address - self.frame.ctypes.data
        self.slots.move_to(address + self.arena_bytes)


def _allocator(result: Result, sizes: Sizes) -> Callable[[], NDArray[Any]]:
    return allocator([evaluate(size, sizes) for size in result.shape], result.order, result.dtype)


def _bits_of(value: float) -> int:
    bits: int = struct.unpack("q", struct.pack("d", value))[0]
    return bits


@dataclass(frozen=True)
class _FunctionText:
    """A function that is compared by its text, so that executables share equal host functions."""

    text: str
    function: Function = field(compare=False)


@functools.lru_cache(256)
def _compiled(host: _FunctionText) -> Kernel:
    target, program = runnable_targets()[0], Program((host.function,))
    artifact, _ = cached(host.text, target, lambda: compile_program(program, target))
    return Kernel(artifact, {**_HEAP, **signals.imports()})
