"""Gives a CPU kernel its temporary memory from slots in a workspace, in place of the heap."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir import statements as s
from lanewise.ir.expressions import Var
from lanewise.ir.interpreter import evaluate
from lanewise.ir.memory import symbol
from lanewise.ir.traversal import blocks_of
from lanewise.kernel.native import attach, call, leave
from lanewise.kernel.trace import scalar_parameter, tracing
from lanewise.passes.manage_memory import ALIGNMENT, ALWAYS_ON_STACK_BYTES
from lanewise.runtime.artifacts import Artifact, cached, compile_program
from lanewise.runtime.host import runnable_targets
from lanewise.runtime.launch import Launch
from lanewise.runtime.linker import Library

_TABLE, _TAKE, _GIVE = "lanewise_slots", "lanewise_take", "lanewise_give"
# The table's words: these, then for each slot its size, its offset and whether it is taken.
_BASE, _COUNT, _MISSES, _SLOTS = range(4)


def scratch_sizes(launches: Iterable[Launch], target: Target, threads: int) -> list[int]:
    """The sizes of slots that serve each of these launches in turn, in bytes, smallest first."""
    needs = [
        sorted(_needs_of(launch.recipe.trace(target), launch.scalars, threads), reverse=True)
        for launch in launches
    ]
    return sorted(map(max, itertools.zip_longest(*needs, fillvalue=0)))


def _needs_of(function: s.Function, scalars: Mapping[str, Any], threads: int) -> Iterator[int]:
    """The sizes of all that a kernel could hold at once."""
    known: dict[Var, object] = {
        parameter: scalars[parameter.name]
        for parameter in function.parameters
        if isinstance(parameter, Var)
    }

    def visit(block: s.Block, copies: int) -> Iterator[int]:
        for statement in block:
            with suppress(KeyError):  # It depends on a loop's counter, or on memory.
                if isinstance(statement, s.Let) and statement.var.pure and statement.value.pure:
                    known[statement.var] = evaluate(statement.value, known)
                elif isinstance(statement, s.Allocate):
                    size = int(evaluate(statement.size, known)[0]) * statement.buffer.dtype.bytes
                    if statement.size.op != "constant" or size > ALWAYS_ON_STACK_BYTES:
                        yield from [size + 2 * ALIGNMENT] * copies
            for inner in blocks_of(statement):
                yield from visit(
                    inner, threads if isinstance(statement, s.Parallel | s.Routine) else copies
                )

    return visit(function.body, 1)


class Slots:
    """`imports` are a malloc and a free. What no slot can meet goes to the heap, as a miss."""

    def __init__(self, sizes: list[int]) -> None:
        words, self.nbytes = [0, len(sizes), 0], 0
        for size in sizes:
            words += [size, self.nbytes, 0]
            self.nbytes += size
        self._table = np.array(words, np.int64)
        self._library = Library(
            _allocator().code, (_TAKE, _GIVE), {_TABLE: self._table.ctypes.data}
        )
        self.imports = {"malloc": self._library[_TAKE], "free": self._library[_GIVE]}

    def move_to(self, address: int) -> None:
        """Every slot becomes free, since a thread that a fork left behind never gives one back."""
        self._table[_BASE] = address
        self._table[_SLOTS + 2 :: 3] = 0

    @property
    def misses(self) -> int:
        return int(self._table[_MISSES])


@functools.cache
def _allocator() -> Artifact:
    def slots(table: k.Array) -> Iterator[tuple[k.Expr, k.Expr, k.Expr]]:
        """Each one's size, its address, and the address of its flag."""
        for slot in k.loop(_SLOTS, _SLOTS + 3 * table[_COUNT], 3):
            yield table[slot], table[_BASE] + table[slot + 1], symbol(_TABLE) + 8 * (slot + 2)

    with tracing() as take:
        wanted = scalar_parameter("size")
        for size, start, flag in slots(attach(symbol(_TABLE))):
            with k.when(size >= wanted):
                with k.when(call("atomic_exchange", flag, 1) == 0):
                    leave(start)
        call("atomic_add", symbol(_TABLE) + 8 * _MISSES, 1)
        leave(call("malloc", wanted))
    with tracing() as give:
        pointer = scalar_parameter("pointer")
        for _, start, flag in slots(attach(symbol(_TABLE))):
            with k.when(start == pointer):
                leave(call("atomic_exchange", flag, 0))
        call("free", pointer)
    program, target = s.Program((take.function(_TAKE), give.function(_GIVE))), runnable_targets()[0]
    return cached("slots", target, lambda: compile_program(program, target))[0]
