"""The public functions. They check the sizes, lay out the workspace, and call the host function.

workspace   the host's frame, the arena, each value whose size depends on data, kernels' scratch
"""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any

from lanewise import kernel as k
from lanewise.driver.executables.hosts import ARENA, ExportedHost, argument_slot, capacity_slot
from lanewise.driver.executables.interface import CInterface, Export
from lanewise.driver.executables.kernels import POOL, SCRATCH, THREADS, Kernels
from lanewise.driver.export import SERIAL_FOR, size_checks, symbol_of
from lanewise.driver.header import declaration, header
from lanewise.ir import statements as s
from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.expressions import Var
from lanewise.ir.memory import Buffer, address, symbol
from lanewise.ir.symbols import KERNEL_SYMBOL
from lanewise.ir.traversal import substitute
from lanewise.kernel.native import attach, call, leave
from lanewise.kernel.trace import emit, tracing
from lanewise.passes.pack_arguments import pack_arguments
from lanewise.runtime.executable import Assume, Reserve, located, walk_steps
from lanewise.runtime.host_function import ALIGNMENT, size_expressions

STATIC_ARENA = "lanewise_arena"
_CHECK, _MEASURE, _BODY = "lanewise_check", "lanewise_measure", "lanewise_body"
# A function that allocates its own workspace does not know how many threads will share it.
_USUAL_THREADS, _MOST_THREADS = 32, 1024
_TOO_SMALL = s.Failure("ValueError", "the workspace is too small for these sizes and threads")


class Entries:
    """The functions of an export, as IR: `public()` for callers, and `internal` beneath those."""

    def __init__(
        self, export: Export, interface: CInterface, kernels: Kernels, host: ExportedHost
    ) -> None:
        self.symbol = symbol_of(export.name)
        self.workspace = Buffer("workspace", DType.uint8)
        self._export, self._interface, self._host = export, interface, host
        self._signature, self._target = interface.signature, export.executable.target
        self._sizes = interface.signature.sizes
        self._shapes = [
            Buffer(f"{output.buffer.name}_shape", INDEX, [len(output.buffer.shape or ())])
            for output in interface.outputs
        ]
        self.written = {*self._signature.written, *self._shapes, self.workspace}
        self._offsets: dict[Any, k.Expr] = {}  # In the workspace, by the slot that takes each.
        self._capacities: dict[Any, k.Expr] = {}
        self._workspace_bytes = self._lay_out(kernels.scratch_bytes)
        self.internal = [self._check(), self._measure(), self._body()]

    @property
    def static_bytes(self) -> int | None:
        """The size of the static arena, which only C with fixed sizes has."""
        is_static = self._target.is_source and not self._sizes
        return int(self._workspace_bytes.detail) if is_static else None

    def public(self) -> list[s.Function]:
        with tracing() as trace:
            if self.static_bytes is None:
                self._run_on_heap(k.constant(0), 1)
            else:
                self._run(symbol(STATIC_ARENA), k.constant(self.static_bytes), k.constant(0), 1)
        plain = s.Function(self.symbol, self._arrays_and_sizes, trace.body)
        functions = [plain, self._with_workspace(), self._workspace_size(), self._result_shapes()]
        if not self._target.is_source:
            with tracing() as trace:
                self._run_on_heap(POOL, _USUAL_THREADS)
            parameters = (*self._arrays_and_sizes, POOL)
            functions.append(s.Function(f"{self.symbol}_parallel", parameters, trace.body))
        return functions

    def for_python(self, pool: k.Expr) -> s.Function:
        """The entry that Python calls. It takes its arguments as words, as kernels do."""
        with tracing() as trace:
            self._run_on_heap(pool, _USUAL_THREADS)
        return pack_arguments(s.Function(KERNEL_SYMBOL, self._arrays_and_sizes, trace.body))

    def header(self) -> str:
        signature = self._signature._replace(written=frozenset(self.written))
        threads = [] if self._target.is_source else [THREADS]
        pool = [] if self._target.is_source else ["lanewise_parallel_for"]
        workspace = ["void * /* workspace */", "int64_t /* workspace_bytes */"]

        def declare(comment: str, suffix: str, *parameters: Var | Buffer | str) -> str:
            lines = textwrap.wrap(
                f"{comment} */", 100, initial_indent="/* ", subsequent_indent=" * "
            )
            return "\n".join(
                [*lines, declaration(f"{self.symbol}_{suffix}", parameters, signature)]
            )

        about_run = "The same, in the caller's workspace. Calls that overlap need one each."
        if threads:
            about_run += " With a null parallel-for and 1 thread, it runs on the caller's thread."
        about_bytes = (
            "What a call with these sizes needs. It is minus a status if they are refused."
        )
        about_shapes = "The shape of each result's array. A null pointer is skipped."
        parts = [
            declare(about_run, "run", *self._arrays_and_sizes, *workspace, *pool, *threads),
            declare(about_bytes, "workspace_bytes", *self._sizes, *threads),
            declare(about_shapes, "shapes", *self._sizes, *self._shapes),
        ]
        notes = ["It takes its workspace from the heap."]
        if self.static_bytes is not None:
            notes = [
                f"It uses a static arena of {self.static_bytes} bytes: call it from one thread."
            ]
            parts.append(f"#define {self.symbol}_WORKSPACE_BYTES {self.static_bytes}\n")
        names = {buffer.name for buffer in self._signature.written}
        if any(f"{name}_shape" in names for name in names):
            notes.append("A result that has a _shape fills only the start of its array.")
        return header(self.symbol, self._signature, self._target, self._host.failures, notes, parts)

    @property
    def _arrays_and_sizes(self) -> tuple[Var | Buffer, ...]:
        return (*self._signature.parameters, *self._sizes)

    def _lay_out(self, scratch_bytes: k.Expr) -> k.Expr:
        """Gives each region of the workspace its offset, and returns the bytes of the whole."""
        executable, bounds = self._export.executable, self._interface.bounds
        regions: dict[Any, k.Expr] = {ARENA: bounds.expression(executable.arena_bytes)}
        outputs = {output.result.memory: output.buffer for output in self._interface.outputs}
        steps = walk_steps(executable.steps)
        for memory in dict.fromkeys(step.memory for step in steps if isinstance(step, Reserve)):
            if memory in outputs:  # It is computed in the caller's array.
                capacity = outputs[memory].size * memory.dtype.bytes
            else:
                capacity = regions[memory] = k.maximum(bounds.most(memory.nbytes), 0)
            self._capacities[capacity_slot(memory)] = capacity
        regions[SCRATCH] = scratch_bytes
        end = k.constant(8 * self._host.frame_words)
        for name, nbytes in regions.items():
            self._offsets[name] = _aligned(end)
            end = self._offsets[name] + nbytes
        return end + ALIGNMENT  # The caller's memory may start anywhere.

    def _fail_when(self, condition: k.Expr, failure: s.Failure) -> None:
        with k.when(condition):
            leave(failure.status_in(self._host.failures))

    def _check(self) -> s.Function:
        """The function that gives a status for sizes that are refused, and otherwise 0."""
        executable, bounds = self._export.executable, self._interface.bounds

        def roughly(size: Any) -> k.Expr:
            """As a float, a product of sizes cannot overflow and look small."""
            return bounds.given[size].astype(DType.float64)

        with tracing() as trace:
            for check in size_checks(self._signature):
                self._fail_when(~check.condition, check.failure)
            for limit in self._export.limits:
                (rough,) = size_expressions([limit.size], roughly, DType.float64)
                self._fail_when(rough > limit.most, s.Failure("MemoryError", limit.message))
            for step in executable.steps:
                if isinstance(step, Assume) and executable.checks_early(step):
                    failure = s.Failure("ValueError", located(step.message, [step.label]))
                    self._fail_when(bounds.expression(step.margin) < 0, failure)
        return s.Function(_CHECK, self._sizes, trace.body, exported=False)

    def _measure(self) -> s.Function:
        """The function that gives the workspace's bytes, or minus a status."""
        threads = Var("threads")
        with tracing() as trace:
            status = call(_CHECK, *self._sizes)
            with k.when(status != 0):
                leave(-status)
            leave(substitute(self._workspace_bytes, {THREADS: _clamped(threads)}))
        return s.Function(_MEASURE, (*self._sizes, threads), trace.body, exported=False)

    def _body(self) -> s.Function:
        """The function that fills the host's frame and calls it. It takes arrays as addresses."""
        host, interface = self._host, self._interface
        addresses = {buffer: Var(buffer.name) for buffer in self._signature.buffers}
        workspace, nbytes, pool, threads = map(Var, ("workspace", "nbytes", "pool", "threads"))
        with tracing() as trace:
            needed = self._measured(threads)
            self._fail_when((nbytes < needed) | (workspace == 0), _TOO_SMALL)
            emit(s.Let(THREADS, _clamped(threads)))
            start = k.let(_aligned(workspace), "start")
            values: dict[Any, k.Expr] = {THREADS: THREADS, **self._capacities}
            values |= {name: start + offset for name, offset in self._offsets.items()}
            values |= interface.bounds.given
            for number, buffer in enumerate(interface.arguments):
                values[argument_slot(number)] = addresses[buffer]
            for output in interface.outputs:
                values[output.result.memory] = addresses[output.buffer]
            if not self._target.is_source:
                values[POOL] = k.where(pool == 0, symbol(SERIAL_FOR), pool)
            frame = attach(start, name="frame")
            host.fill(frame, values)
            _call_or_fail(host.function.name, [start])
            for output in interface.outputs:
                if output.shape is not None:
                    sizes = size_expressions(output.result.shape, lambda x: frame[host.slots[x]])
                    _store(attach(addresses[output.shape], name="shape"), sizes)
        parameters = (*addresses.values(), *self._sizes, workspace, nbytes, pool, threads)
        return s.Function(_BODY, parameters, trace.body, exported=False)

    def _measured(self, threads: k.Expr | int) -> k.Expr:
        nbytes = call(_MEASURE, *self._sizes, threads)
        with k.when(nbytes < 0):
            leave(-nbytes)
        return nbytes

    def _run(self, workspace: k.Expr, nbytes: k.Expr, pool: k.Expr, threads: k.Expr | int) -> None:
        arrays = map(address, self._signature.buffers)
        count = k.constant(0) + threads
        _call_or_fail(_BODY, [*arrays, *self._sizes, workspace, nbytes, pool, count])

    def _run_on_heap(self, pool: k.Expr, threads: int) -> None:
        nbytes = self._measured(threads)
        memory = k.allocate(DType.uint8, nbytes, "workspace")
        self._run(address(memory.buffer), nbytes, pool, threads)

    def _with_workspace(self) -> s.Function:
        nbytes = Var("workspace_bytes")
        parameters = (*self._arrays_and_sizes, self.workspace, nbytes)
        with tracing() as trace:
            if self._target.is_source:
                self._run(address(self.workspace), nbytes, k.constant(0), 1)
            else:
                parameters += (POOL, THREADS)
                self._run(address(self.workspace), nbytes, POOL, THREADS)
        return s.Function(f"{self.symbol}_run", parameters, trace.body)

    def _workspace_size(self) -> s.Function:
        parameters = self._sizes if self._target.is_source else (*self._sizes, THREADS)
        with tracing() as trace:
            leave(call(_MEASURE, *self._sizes, 1 if self._target.is_source else THREADS))
        return s.Function(f"{self.symbol}_workspace_bytes", parameters, trace.body)

    def _result_shapes(self) -> s.Function:
        with tracing() as trace:
            _call_or_fail(_CHECK, self._sizes)
            for output, shape in zip(self._interface.outputs, self._shapes, strict=True):
                with k.when(address(shape) != 0):
                    _store(k.Array(shape), output.buffer.shape or ())
        return s.Function(f"{self.symbol}_shapes", (*self._sizes, *self._shapes), trace.body)


def _call_or_fail(name: str, arguments: Sequence[k.Expr]) -> None:
    emit(s.Call(Var("status"), name, tuple(arguments), can_fail=True))


def _store(array: k.Array, values: Sequence[k.Expr]) -> None:
    for position, value in enumerate(values):
        array[position] = value


def _aligned(offset: k.Expr) -> k.Expr:
    return (offset + ALIGNMENT - 1) & -ALIGNMENT


def _clamped(threads: k.Expr) -> k.Expr:
    return k.minimum(k.maximum(threads, 1), _MOST_THREADS)
