"""Runs an executable on the CPU, as one native call."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise.codegen.llvm.machine import llvm
from lanewise.ir.printer import function_text
from lanewise.ir.sizes import Atom, Size, evaluate, symbols_of
from lanewise.ir.statements import Failure, Function, Program
from lanewise.runtime import workspaces
from lanewise.runtime.artifacts import cached, compile_program
from lanewise.runtime.cores import default_threads
from lanewise.runtime.entry import SMALL_BYTES, Span
from lanewise.runtime.executable import (
    Assume,
    Executable,
    Home,
    KernelCall,
    Reserve,
    Runner,
    Sizes,
    WhileLoop,
    as_failure_of,
    located,
    walk_steps,
)
from lanewise.runtime.host import runnable_targets
from lanewise.runtime.host_calls import (
    CallLayout,
    HostCaller,
    LinkedTable,
    ResultLayout,
    host_imports,
)
from lanewise.runtime.host_function import Header, HostFunction
from lanewise.runtime.kernels import Kernel
from lanewise.runtime.launch import Bound
from lanewise.runtime.launch_table import LaunchTable
from lanewise.runtime.scratch import Slots, scratch_sizes
from lanewise.runtime.size_functions import SizeFunction, size_function
from lanewise.runtime.threads import get_num_threads


class HostImage(NamedTuple):
    """An executable with every kernel compiled, and nothing that depends on this process."""

    layout: CallLayout
    code: bytes  # The host function's.
    table: LaunchTable
    failures: dict[int, Failure]  # By status.
    assumptions: list[int]  # The statuses which say that the sizes are not those planned for.


class _Table(NamedTuple):
    """The launches whose kernels have been compiled, as the host function reads them."""

    linked: LinkedTable
    unmet: list[Size]  # The other launches' conditions, which no call has yet met.
    unmet_values: SizeFunction


class NativeHost:
    def __init__(self, executable: Executable) -> None:
        self._executable, self._function = executable, HostFunction(executable)
        function = self._function.function
        self._entry = _compiled(_FunctionText(function_text(function), function))
        # A kernel is compiled when a call's sizes first choose it. Until then it has no row.
        self._launches = [launch for call in executable.calls for launch in call.launches]
        self._kernels: dict[int, Kernel] = {}  # By the id of the launch.
        self._table = self._table_without({launch.condition for launch in self._launches})
        self._layout = _call_layout(executable, self._function)
        self._caller = HostCaller(self._layout, self._entry.address)

    def bind(self, sizes: Sizes, arrays: Sequence[Any]) -> Runner:
        return self._caller.bind(sizes, arrays, self._table_for(sizes).linked, self._error)

    def prepare(self, spans: Sequence[Span], workspace: workspaces.Workspace) -> Bound:
        threads = max(get_num_threads(), default_threads())
        slots = Slots(scratch_sizes(self._launches, self._executable.target, threads))
        table = self._table_for({}, slots.imports).linked.words
        frame = workspaces.aligned_bytes(self._function.frame_bytes)
        # The workspace holds it weakly, and the `Bound` holds this host.
        self._tenant = _Tenant(table, frame, evaluate(self._executable.arena_bytes, {}), slots)
        workspace.admit(self._tenant)
        is_long = evaluate(self._layout.work, {}) >= SMALL_BYTES
        native = self._entry.bind(
            spans, [int(is_long)], releases_gil=is_long, threaded=is_long, tables=[table, frame]
        )
        return Bound(native, self._error)

    def image(self) -> HostImage:
        function, target = self._function, self._executable.target
        with llvm():
            self._kernels = {id(launch): launch.kernel(target) for launch in self._launches}
        statuses, assumptions = list[int](), list[int]()
        for step in walk_steps(self._executable.steps):
            if isinstance(step, KernelCall):
                for variant, launch in enumerate(step.launches):
                    count = len(self._kernels[id(launch)].artifact.failures)
                    first = function.failure_status(step, variant) + 1
                    statuses += range(first, first + count)
            elif isinstance(step, Reserve):
                statuses.append(function.failure_status(step) + 1)
            elif isinstance(step, Assume) and not self._executable.checks_early(step):
                assumptions.append(function.failure_status(step) + 1)
        failures = {status: self._failure(status) for status in (*statuses, *assumptions)}
        table = LaunchTable(function, self._kernels)
        return HostImage(self._layout, self._entry.artifact.code, table, failures, assumptions)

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
        words = LaunchTable(self._function, self._kernels).linked()
        return _Table(LinkedTable(words, self._entry), conditions, size_function(known))

    def _error(self, status: int) -> Exception:
        return self._failure(status).error()

    def _failure(self, status: int) -> Failure:
        step, variant, kernel_status = self._function.fault_of(status)
        if isinstance(step, Assume):
            return Failure("ValueError", located(step.message, [step.label]))
        if not isinstance(step, KernelCall):
            message = "a value whose size depends on data does not fit in memory"
            return Failure("MemoryError", located(message, getattr(step, "labels", ())))
        kernel = self._kernels[id(step.launches[variant])]
        return as_failure_of(step, kernel.artifact.failures[kernel_status - 1])


def _call_layout(executable: Executable, function: HostFunction) -> CallLayout:
    works = [launch.work for call in executable.calls for launch in call.launches]
    has_loop = any(isinstance(step, WhileLoop) for step in walk_steps(executable.steps))
    is_predictable = not has_loop and symbols_of(works) <= {*executable.symbols}
    results, size_slots = [], dict[Atom, int]()
    for memory, shape, order, dtype in executable.results:
        slot = None
        if memory.home is not Home.result:
            # A result that is always empty has a home on the heap, but no slot there.
            slot = function.slots.get(memory, 0)
            size_slots |= {symbol: function.slots[symbol] for symbol in symbols_of(shape)}
        results.append(ResultLayout(shape, order, dtype, slot))
    return CallLayout(
        symbols=executable.symbols,
        changed=executable.changed,
        frame_bytes=function.frame_bytes,
        arena_bytes=executable.arena_bytes,
        work=sum(works) if is_predictable else SMALL_BYTES,
        results=results,
        heap_slots=function.heap_slots,
        size_slots=size_slots,
    )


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


@dataclass(frozen=True)
class _FunctionText:
    """A function that is compared by its text, so that executables share equal host functions."""

    text: str
    function: Function = field(compare=False)


@functools.lru_cache(256)
def _compiled(host: _FunctionText) -> Kernel:
    target, program = runnable_targets()[0], Program((host.function,))
    artifact, _ = cached(host.text, target, lambda: compile_program(program, target))
    return Kernel(artifact, host_imports())
