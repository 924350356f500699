"""Gives a kernel its temporary memory from one region that its caller supplies.

Allocations are stacked in the region as their blocks nest. A parallel loop that allocates is cut
into at most `threads` pieces, and each piece has a part of the region to itself, so no lock is
needed. Small arrays stay on the stack. One whose size depends on more than the kernel's scalar
parameters stays an `Allocate`.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from lanewise.ir import statements as s
from lanewise.ir.expressions import Expr, Var, constant, maximum, minimum, where
from lanewise.ir.nodes import postorder
from lanewise.ir.traversal import substitute
from lanewise.passes.manage_memory import ALIGNMENT, ALWAYS_ON_STACK_BYTES

_NOTHING = constant(0)


class Placed(NamedTuple):
    body: s.Block
    nbytes: Expr  # The most at one time, in terms of the kernel's scalar parameters and `threads`.


def place_scratch(function: s.Function, region: Expr, threads: Expr) -> Placed:
    """`region` is an aligned address, and `threads` is at least 1."""
    return _ScratchPlacer(function, threads).block(function.body, region)


class _ScratchPlacer:
    def __init__(self, function: s.Function, threads: Expr) -> None:
        self._threads = threads
        # The variables whose values follow from the parameters, in terms of those.
        self._known: dict[Expr, Expr] = {
            name: name for name in function.parameters if isinstance(name, Var)
        }
        self._routine_bytes: dict[Var, Expr] = {}

    def _from_parameters(self, value: Expr) -> Expr | None:
        """The value in terms of the kernel's parameters alone, or None if it needs more."""
        if not value.pure or value.lanes > 1:
            return None
        used = {}
        for node in postorder([value]):
            if node.op == "address" or (isinstance(node, Var) and node not in self._known):
                return None
            if isinstance(node, Var):
                used[node] = self._known[node]
        return substitute(value, used)

    def block(self, block: s.Block, start: Expr) -> Placed:
        """Places a block's allocations from the address `start` on."""
        statements: list[s.Statement] = []
        held = most_held = _NOTHING
        for statement in block:
            if isinstance(statement, s.Allocate):
                nbytes = self._bytes_of(statement)
                if nbytes is not None:
                    statement = s.Attach(statement.buffer, start + held)
                    held += nbytes
                    most_held = _larger(most_held, held)
            else:
                statement, inner_bytes = self._statement(statement, start + held)
                if inner_bytes is not _NOTHING:
                    most_held = _larger(most_held, held + inner_bytes)
            statements.append(statement)
        return Placed(tuple(statements), most_held)

    def _bytes_of(self, allocation: s.Allocate) -> Expr | None:
        """The bytes that an allocation takes in the region, or None if it does not go there."""
        width, written = allocation.buffer.dtype.bytes, allocation.size
        if written.op == "constant" and written.detail * width <= ALWAYS_ON_STACK_BYTES:
            return None
        size = self._from_parameters(written)
        return None if size is None else (maximum(size, 1) * width + ALIGNMENT - 1) & -ALIGNMENT

    def _statement(self, statement: s.Statement, start: Expr) -> tuple[s.Statement, Expr]:
        """The statement with its allocations placed, and the bytes it needs from `start` on."""
        match statement:
            case s.Let(var, value) if var.pure:
                if (known := self._from_parameters(value)) is not None:
                    self._known[var] = known
            case s.For(body=body) | s.While(body=body):
                inner = self.block(body, start)
                return replace(statement, body=inner.body), inner.nbytes
            case s.If():
                return self._branch(statement, start)
            case s.Parallel():
                return self._parallel(statement, start)
            case s.Routine(handle, parameters, body):
                routines_start = Var("scratch")  # Each caller passes the end of what it holds.
                inner = self.block(body, routines_start)
                if inner.nbytes is not _NOTHING:
                    self._routine_bytes[handle] = inner.nbytes
                    return s.Routine(handle, (*parameters, routines_start), inner.body), _NOTHING
            case s.Invoke(handle, arguments) if handle in self._routine_bytes:
                return s.Invoke(handle, (*arguments, start)), self._routine_bytes[handle]
        return statement, _NOTHING

    def _branch(self, branch: s.If, start: Expr) -> tuple[s.Statement, Expr]:
        then, otherwise = self.block(branch.then, start), self.block(branch.otherwise, start)
        nbytes = _larger(then.nbytes, otherwise.nbytes)
        condition = None if nbytes is _NOTHING else self._from_parameters(branch.condition)
        if condition is not None:
            nbytes = where(condition, then.nbytes, otherwise.nbytes)
        return s.If(branch.condition, then.body, otherwise.body), nbytes

    def _parallel(self, loop: s.Parallel, start: Expr) -> tuple[s.Statement, Expr]:
        first_piece, last_piece, part = Var("first_piece"), Var("last_piece"), Var("scratch")
        inner = self.block(loop.body, part)
        if inner.nbytes is _NOTHING:
            return loop, _NOTHING
        pieces = minimum(self._threads, loop.extent)
        # No two tasks begin at the same piece, so that piece's part is this task's alone.
        body = (
            s.Let(part, start + first_piece * inner.nbytes),
            s.Let(loop.begin, first_piece * loop.extent // pieces),
            s.Let(loop.end, last_piece * loop.extent // pieces),
            *inner.body,
        )
        extent = self._from_parameters(loop.extent)
        most = self._threads if extent is None else minimum(self._threads, maximum(extent, 0))
        return s.Parallel(first_piece, last_piece, pieces, loop.work, body), most * inner.nbytes


def _larger(first: Expr, second: Expr) -> Expr:
    if first is _NOTHING:
        return second
    return first if second is _NOTHING else maximum(first, second)
