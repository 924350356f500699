"""Moves guards and virtual threads inward, past the work that a block's threads do together."""

from __future__ import annotations

from collections.abc import Callable, Set
from dataclasses import replace
from itertools import groupby

from lanewise.ir import statements as s
from lanewise.ir.expressions import Expr, Var
from lanewise.ir.memory import Buffer
from lanewise.ir.traversal import (
    free_names,
    rewrite_statements,
    shift_accesses,
    substituted,
    walk,
    with_blocks,
    written_buffers,
)
from lanewise.te.sections import Gather, Meeting, Section

_MOST_UNROLLED = 8  # Virtual threads.


def _meets(block: s.Block, kinds: type | tuple[type, ...] = (Meeting, Gather)) -> bool:
    return any(isinstance(statement, kinds) for statement in walk(block))


def _is_common(statement: s.Statement, varying: Set[Expr]) -> bool:
    """A stage that is the same for every thread. Its own guards keep it inside its tensor."""
    return isinstance(statement, Section) and varying.isdisjoint(free_names((statement,)))


def _inward(
    block: s.Block, wrap: Callable[[s.Block], s.Block], is_outside: Callable[[s.Statement], bool]
) -> s.Block:
    """Wrap each run of statements, and go inside those in which the threads meet."""
    result: list[s.Statement] = []
    for is_plain, run in groupby(block, lambda each: not is_outside(each) and not _meets((each,))):
        if is_plain:
            result += wrap(tuple(run))
            continue
        for statement in run:
            if is_outside(statement):
                result.append(statement)
            elif statement.blocks:
                result.append(
                    with_blocks(statement, lambda inner: _inward(inner, wrap, is_outside))
                )
            else:
                result += wrap((statement,))
    return tuple(result)


def under(condition: Expr, block: s.Block, varying: Set[Expr]) -> s.Block:
    """A block under a condition that differs between the threads."""

    def wrap(run: s.Block) -> s.Block:
        return (s.If(condition, run),) if run else ()

    def is_outside(statement: s.Statement) -> bool:
        return isinstance(statement, s.Allocate | Meeting | Gather) or _is_common(
            statement, varying
        )

    return _inward(block, wrap, is_outside) if _meets(block) else wrap(block)


def interleave(loop: s.For, block: s.Block, shared: Set[Buffer]) -> s.Block:
    """Virtual threads take turns between the barriers, so each needs its own private memory."""
    kind = "unrolled" if loop.end.detail <= _MOST_UNROLLED else "serial"
    if not _meets(block, Meeting):
        return (replace(loop, kind=kind, body=block),)
    commons = [statement for statement in walk(block) if _is_common(statement, {loop.var})]
    same = {*shared, *written_buffers(tuple(commons))}
    sizes = {
        statement.buffer: statement.size
        for statement in walk(block)
        if isinstance(statement, s.Allocate)
    }
    offsets = {buffer: loop.var * size for buffer, size in sizes.items() if buffer not in same}

    def enlarged(statement: s.Statement) -> s.Block:
        if isinstance(statement, s.Allocate) and statement.buffer in offsets:
            return (replace(statement, size=statement.size * loop.end),)
        return (statement,)

    def wrap(run: s.Block) -> s.Block:
        counter = Var(loop.var.name)
        return (replace(loop, var=counter, kind=kind, body=substituted(run, {loop.var: counter})),)

    def is_outside(statement: s.Statement) -> bool:
        return isinstance(statement, s.Allocate | Meeting) or _is_common(statement, {loop.var})

    return _inward(rewrite_statements(shift_accesses(block, offsets), enlarged), wrap, is_outside)


def with_fewer_meetings(block: s.Block) -> s.Block:
    """One meeting serves for two in a row, and none is needed between stages that are unrelated."""
    result: list[s.Statement] = []
    fresh: set[Buffer] | None = None  # Written since the last meeting, if by shared stages alone.
    for at, each in enumerate(block):
        following = [other for other in block[at + 1 :] if not isinstance(other, s.Allocate)][:2]
        if isinstance(each, Meeting) and each.opens:
            if fresh is None or not fresh.isdisjoint(free_names(tuple(following[:1]))):
                result.append(each)
                fresh = set()
        elif isinstance(each, Meeting):
            if not (following and isinstance(following[0], Meeting)):
                result.append(each)
                fresh = None
        else:
            result.append(with_blocks(each, with_fewer_meetings))
            if fresh is not None:
                fresh |= written_buffers((each,))
    return tuple(result)
