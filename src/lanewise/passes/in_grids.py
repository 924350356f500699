"""Puts a kernel that was written for a CPU on a GPU.

If it is just parallel loops, each gets a thread for every iteration. Otherwise one thread runs it.
"""

from lanewise.ir import statements as s
from lanewise.ir.expressions import Var, constant
from lanewise.ir.traversal import walk
from lanewise.kernel.grids import grid_loop
from lanewise.kernel.trace import Group, emit, tracing


def in_grids(block: s.Block, limits: Group) -> s.Block:
    if any(isinstance(statement, s.Grid) for statement in walk(block)):
        return block
    if not all(map(_suits_the_host, block)):
        return (s.Grid(Var("block"), Var("thread"), constant(1), 1, block),)
    with tracing(group=limits) as trace:
        for statement in block:
            if not isinstance(statement, s.Parallel):
                emit(statement)
                continue
            for index in grid_loop(statement.extent):
                emit(s.Let(statement.begin, index), s.Let(statement.end, index + 1))
                emit(*statement.body)
    return trace.body


def _suits_the_host(statement: s.Statement) -> bool:
    """Whether it is a parallel loop, or something that the host can do with no device memory."""
    match statement:
        case (
            s.Parallel(extent=value) | s.Let(value=value) | s.Allocate(size=value) | s.Check(value)
        ):
            return value.pure
    return isinstance(statement, s.Constants)
