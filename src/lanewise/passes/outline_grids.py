"""Moves each grid's body into a kernel. What is left is the host's part, which reads no memory.

Memory that a block or a thread cannot hold becomes a slice of a global buffer. A failed check
stores its status, and skips the work that it guards.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from lanewise.ir import statements as s
from lanewise.ir.dtypes import DType
from lanewise.ir.errors import ProgramError
from lanewise.ir.expressions import Expr, Var, constant, maximum
from lanewise.ir.memory import Buffer
from lanewise.ir.printer import function_text
from lanewise.ir.traversal import (
    definitions_of,
    expressions_of,
    free_names,
    rewrite_statements,
    shift_accesses,
    substitute,
    variables_of,
    walk,
    with_blocks,
)
from lanewise.kernel.trace import Group
from lanewise.passes.serialize import serialize

_PRIVATE_BYTES = 2048  # For one buffer of one thread.
_ALIGNMENT = 16


class SharedSlot(NamedTuple):
    start: int  # In bytes, in the block's memory.
    elements: int


class GridKernel(NamedTuple):
    """One GPU kernel. Its function takes its buffers before its scalars."""

    function: s.Function
    threads: int
    shared: dict[Buffer, SharedSlot]
    shared_bytes: int


class GridProgram(NamedTuple):
    host: s.Function  # Its grids have no bodies.
    kernels: dict[Var, GridKernel]  # By their grid's `block`.
    failures: list[s.Failure]
    status: Buffer  # Holds one int32: a failed check stores n for `failures[n - 1]`.

    def launches(self) -> str:
        """The host's part as text, for whoever launches saved kernels."""
        lines = [function_text(self.host), "", "Its grids are these kernels, in order:"]
        for kernel in self.kernels.values():
            parameters = ", ".join(map(_declaration, kernel.function.parameters))
            lines.append(
                f"{kernel.function.name}({parameters}), {kernel.threads} threads, "
                f"{kernel.shared_bytes} shared bytes"
            )
        return "\n".join(lines)


def _declaration(parameter: Var | Buffer) -> str:
    brackets = "[]" if isinstance(parameter, Buffer) else ""
    return f"{parameter.name!r}: {parameter.dtype}{brackets}"


def has_barrier(block: s.Block) -> bool:
    calls = (statement.callee for statement in walk(block) if isinstance(statement, s.Call))
    return any(callee in ("barrier", "exchange") for callee in calls)


def outline_grids(function: s.Function, limits: Group) -> GridProgram:
    program = GridProgram(function, {}, [], Buffer("status", DType.int32))
    # The host cannot read device memory, so each kernel repeats the reads that it needs.
    reads: list[s.Let] = []

    def is_for_device(node: Expr) -> bool:
        return not node.pure or not {read.var for read in reads}.isdisjoint(variables_of(node))

    def with_needed_reads(body: s.Block) -> s.Block:
        for read in reversed(reads):
            if read.var in set(free_names(body)):
                body = (read, *body)
        return body

    def host(block: s.Block) -> s.Block:
        result: list[s.Statement] = []
        for statement in block:
            if isinstance(statement, s.Grid):
                grid = replace(statement, body=with_needed_reads(statement.body))
                result += _outline(grid, program, limits)
            elif isinstance(statement, s.Let) and is_for_device(statement.value):
                reads.append(statement)
            elif isinstance(statement, _FOR_HOST) and not any(
                map(is_for_device, expressions_of(statement))
            ):
                result.append(with_blocks(statement, host))
            else:
                kind = "call of Python" if isinstance(statement, s.Callback) else "use of memory"
                raise ProgramError(
                    f"a GPU's program can have no {kind} outside its grids, but "
                    f"{function.name!r} has one: build it for a CPU, or keep its work inside grid()"
                )
        return tuple(result)

    return program._replace(host=replace(function, body=host(function.body)))


_FOR_HOST = (s.Let, s.Allocate, s.Constants, s.For, s.If, s.Check)


def _outline(grid: s.Grid, program: GridProgram, limits: Group) -> s.Block:
    """Adds a grid's kernel to the program, and gives the host's statements that launch it."""
    before: list[s.Statement] = []
    shared: dict[Buffer, SharedSlot] = {}
    used = 0  # Bytes of shared memory.
    body = serialize(grid.body)
    inside = {
        statement.var: statement.value for statement in walk(body) if isinstance(statement, s.Let)
    }
    bound = {
        name
        for statement in walk((replace(grid, body=body),))
        for name in definitions_of(statement)
    }
    slices: dict[Buffer, Expr] = {}

    def place(statement: s.Statement) -> s.Block:
        nonlocal used
        if isinstance(statement, s.Callback):
            raise ProgramError(f"a GPU cannot call the Python function {statement.name!r}")
        if isinstance(statement, s.Constants):
            before.append(statement)
            return ()
        if not isinstance(statement, s.Allocate):
            return (statement,)
        buffer, size, is_shared = statement.buffer, statement.size, statement.scope == "shared"
        room = limits.shared_bytes - used if is_shared else _PRIVATE_BYTES
        if size.op == "constant" and max(size.detail, 1) * buffer.dtype.bytes <= room:
            length = max(size.detail, 1) * buffer.dtype.bytes
            if is_shared:
                shared[buffer] = SharedSlot(used, max(size.detail, 1))
                used += length + -length % _ALIGNMENT
            return (replace(statement, size=maximum(size, 1)),)
        # It becomes a slice of a global buffer, whose size the host must be able to compute.
        size = _expanded(size, inside)
        if not size.pure or not bound.isdisjoint(variables_of(size)):
            raise ProgramError(f"on a GPU, the size of {buffer.name!r} must be known at the launch")
        copies = 1 if is_shared else grid.threads
        before.append(s.Allocate(buffer, size * grid.extent * copies))
        slices[buffer] = (grid.block * copies + (0 if is_shared else grid.thread)) * size
        return ()

    body = _report_checks(shift_accesses(rewrite_statements(body, place), slices), program)
    body = (s.Call(grid.block, "block_index", ()), s.Call(grid.thread, "thread_index", ()), *body)
    parameters = sorted(free_names(body), key=lambda name: isinstance(name, Var))
    function = s.Function(f"kernel_{len(program.kernels)}", tuple(parameters), body)
    program.kernels[grid.block] = GridKernel(function, grid.threads, shared, used)
    return (*before, replace(grid, body=()))


def _expanded(node: Expr, definitions: dict[Var, Expr]) -> Expr:
    """An expression with each immutable variable replaced by its definition, at any depth."""
    while True:
        names = [var for var in variables_of(node) if var in definitions and var.pure]
        if not names:
            return node
        node = substitute(node, {var: definitions[var] for var in names})


def _report_checks(block: s.Block, program: GridProgram) -> s.Block:
    """A thread that fails skips what follows, but must still meet the others at later barriers."""
    result: list[s.Statement] = []
    for statement in reversed(block):
        if not isinstance(statement, s.Check):
            result.insert(0, with_blocks(statement, lambda inner: _report_checks(inner, program)))
            continue
        code = constant(statement.failure.status_in(program.failures), DType.int32)
        report = (s.Store(program.status, constant(0), code),)
        # It guards the statements up to the next barrier, unless later ones need their names.
        count = len(list(takewhile(lambda later: not has_barrier((later,)), result)))
        defined = {name for guarded in result[:count] for name in definitions_of(guarded)}
        if not count or not defined.isdisjoint(free_names(tuple(result[count:]))):
            count = len(result)
        result[:count] = [s.If(statement.condition, tuple(result[:count]), report)]
    return tuple(result)
