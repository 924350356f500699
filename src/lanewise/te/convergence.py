"""Keeps a block's threads together at each barrier.

Every thread must reach a barrier, so one cannot stand under a guard that differs between threads,
or inside a loop of virtual threads. Those are moved inward, around the statements between the
barriers.
"""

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
from lanewise.te.sections import AllReduce, Barrier, Section

_MOST_UNROLLED = 8  # Virtual threads.


def _synchronizes(block: s.Block, kinds: type | tuple[type, ...] = (Barrier, AllReduce)) -> bool:
    return any(isinstance(statement, kinds) for statement in walk(block))


def _is_uniform(statement: s.Statement, varying: Set[Expr]) -> bool:
    """Whether it is a stage that is the same for every thread.

    Such a stage needs no outer guard, since its own guards keep it inside its tensor.
    """
    return isinstance(statement, Section) and varying.isdisjoint(free_names((statement,)))


def _inward(
    block: s.Block, wrap: Callable[[s.Block], s.Block], is_outside: Callable[[s.Statement], bool]
) -> s.Block:
    """Applies `wrap` to each run of statements between barriers, at any depth.

    A statement that `is_outside` is left unwrapped.
    """

    def can_wrap(statement: s.Statement) -> bool:
        return not is_outside(statement) and not _synchronizes((statement,))

    result: list[s.Statement] = []
    for is_plain, run in groupby(block, can_wrap):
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
    """Puts a block under a condition that differs between threads, leaving its barriers outside."""

    def wrap(run: s.Block) -> s.Block:
        return (s.If(condition, run),) if run else ()

    def is_outside(statement: s.Statement) -> bool:
        return isinstance(statement, s.Allocate | Barrier | AllReduce) or _is_uniform(
            statement, varying
        )

    return _inward(block, wrap, is_outside) if _synchronizes(block) else wrap(block)


def interleave(loop: s.For, block: s.Block, shared: Set[Buffer]) -> s.Block:
    """Runs a loop of virtual threads, which take turns between each two barriers.

    Their lifetimes then overlap, so each gets a copy of every private buffer.
    """
    kind = "unrolled" if loop.end.detail <= _MOST_UNROLLED else "serial"
    if not _synchronizes(block, Barrier):
        return (replace(loop, kind=kind, body=block),)
    uniform_stages = [statement for statement in walk(block) if _is_uniform(statement, {loop.var})]
    same = {*shared, *written_buffers(tuple(uniform_stages))}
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
        return isinstance(statement, s.Allocate | Barrier) or _is_uniform(statement, {loop.var})

    return _inward(rewrite_statements(shift_accesses(block, offsets), enlarged), wrap, is_outside)


def with_fewer_barriers(block: s.Block) -> s.Block:
    """One barrier serves for two in a row, and none is needed between unrelated stages."""
    result: list[s.Statement] = []
    # The buffers written since the last opening barrier, or None once a closing one has been kept.
    written: set[Buffer] | None = None
    for position, statement in enumerate(block):
        if not isinstance(statement, Barrier):
            result.append(with_blocks(statement, with_fewer_barriers))
            if written is not None:
                written |= written_buffers((statement,))
            continue
        later = (other for other in block[position + 1 :] if not isinstance(other, s.Allocate))
        following = next(later, None)
        if statement.opens:
            needed = free_names((following,)) if following else []
            if written is None or not written.isdisjoint(needed):
                result.append(statement)
                written = set()
        elif not isinstance(following, Barrier):
            result.append(statement)
            written = None
    return tuple(result)
