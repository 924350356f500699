"""Turns each outermost stage into a grid, and its bound loops into blocks and threads.

The loops mean what they would on one thread, and that is the fallback: where sharing a loop among
threads could change a result, each thread runs it whole, in memory of its own.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from lanewise.ir import statements as s
from lanewise.ir.expressions import Expr, Var, constant, is_constant, maximum
from lanewise.ir.memory import Buffer
from lanewise.ir.traversal import (
    blocks_of,
    free_names,
    rewrite_statements,
    substituted,
    variables_of,
    walk,
    with_blocks,
    written_buffers,
)
from lanewise.kernel.grids import across_threads, barrier
from lanewise.kernel.trace import Group, emit, let, tracing
from lanewise.te.convergence import interleave, under, with_fewer_barriers
from lanewise.te.sections import AllReduce, Barrier, Indivisible, Section

_THREADS = ["threadIdx.x", "threadIdx.y", "threadIdx.z"]
_BLOCKS = ["blockIdx.x", "blockIdx.y", "blockIdx.z"]
_GUESSED_THREADS = 64  # For a loop whose extent is not a constant.


def as_grid(section: Section, limits: Group) -> s.Grid:
    return _GridMapper(section, limits).grid()


class _Context(NamedTuple):
    """What surrounds a statement."""

    section: Section
    memory: str  # Where the section's outputs are: global, shared or private.
    busy: frozenset[str] = frozenset()  # The thread axes that loops around it run on.
    varying: frozenset[Expr] = frozenset()  # Counters that differ between the threads.
    diverges: bool = False  # Some loop around it has more steps on some threads than on others.


def _direct_statements(block: s.Block) -> Iterator[s.Statement]:
    """A section's statements, without those of the sections inside it."""
    for statement in block:
        yield statement
        for inner in () if isinstance(statement, Section) else blocks_of(statement):
            yield from _direct_statements(inner)


def _loops(statements: Iterator[s.Statement], kinds: list[str]) -> list[s.For]:
    return [loop for loop in statements if isinstance(loop, s.For) and loop.kind in kinds]


class _GridMapper:
    """Maps one outermost section. The grid is flat, so `ids` computes the index on each axis."""

    def __init__(self, root: Section, limits: Group) -> None:
        self.root, self.limits = root, limits
        self.block, self.thread = Var("block"), Var("thread")
        sizes = dict.fromkeys(_THREADS, 1)
        for loop in _loops(walk(root.body), _THREADS):
            size = loop.end.detail if loop.end.op == "constant" else _GUESSED_THREADS
            sizes[loop.kind] = max(sizes[loop.kind], size)
        while math.prod(sizes.values()) > limits.threads:  # Each thread then takes several steps.
            largest = max(sizes, key=sizes.__getitem__)
            sizes[largest] = (sizes[largest] + 1) // 2
        self.sizes, self.threads = sizes, math.prod(sizes.values())
        self.strides: dict[str, int] = {}
        stride = 1
        for tag, size in sizes.items():
            self.strides[tag] = stride
            stride *= size
        self.ids = {tag: self.thread // self.strides[tag] % sizes[tag] for tag in _THREADS}
        extents = {
            loop.kind: maximum(loop.end, 0)
            for loop in _loops(_direct_statements(root.body), _BLOCKS)
        }
        self.blocks = constant(1)
        for tag in sorted(extents):
            self.ids[tag] = self.block // self.blocks % extents[tag]
            self.blocks *= extents[tag]
        self.reduction_counters = {
            var
            for statement in walk(root.body)
            if isinstance(statement, AllReduce)
            for var in statement.counters
        }
        self.shared_reductions: dict[Var, str] = {}  # The thread axis that shares each.
        self.shared: set[Buffer] = set()

    def grid(self) -> s.Grid:
        body = self.statements(self.root.body, _Context(self.root, "global"))
        body = rewrite_statements(with_fewer_barriers(body), self.finished)
        return s.Grid(self.block, self.thread, self.blocks, self.threads, body)

    def statements(self, block: s.Block, context: _Context) -> s.Block:
        result: list[s.Statement] = []
        simple = (s.Let, s.Check, s.Store, Indivisible)
        for is_simple, run in groupby(block, lambda statement: isinstance(statement, simple)):
            if is_simple:
                result += self.by_one_thread(tuple(run), context)
            else:
                result += [new for statement in run for new in self.statement(statement, context)]
        return tuple(result)

    def by_one_thread(self, run: s.Block, context: _Context) -> s.Block:
        """Guards stores to common memory, so that just one thread stores each element."""
        outputs = context.section.outputs
        if context.memory == "private" or written_buffers(run).isdisjoint(outputs):
            return run
        loops = _loops(_direct_statements(context.section.body), _THREADS)
        spatial = {loop.kind for loop in loops if not loop.reduces}
        first = constant(True)
        for tag in _THREADS:
            if tag not in spatial:
                first &= self.ids[tag] == 0
        return run if first.op == "constant" else (s.If(first, run),)

    def statement(self, statement: s.Statement, context: _Context) -> s.Block:
        match statement:
            case Section():
                return self.section(statement, context)
            case s.If(condition, then, otherwise) if _varies(context, condition):
                sides = (condition, then), (~condition, otherwise)
                return tuple(
                    guarded
                    for test, block in sides
                    for guarded in under(test, self.statements(block, context), context.varying)
                )
            case s.For():
                return self.loop(statement, context)
        return (with_blocks(statement, lambda inner: self.statements(inner, context)),)

    def section(self, section: Section, context: _Context) -> s.Block:
        """An attached stage goes in shared memory if all threads need the same, else in private."""
        has_threads = any(
            not loop.reduces for loop in _loops(_direct_statements(section.body), _THREADS)
        )
        wants_sharing = has_threads or section.scope != "local"
        is_uniform = context.varying.isdisjoint(free_names((section,)))
        is_uniform &= section.scope.startswith(("shared", "warp")) or not context.varying
        if not (wants_sharing and is_uniform and self.threads > 1) or context.diverges:
            inside = context._replace(section=section, memory="private")
            return (replace(section, body=self.statements(section.body, inside)),)
        self.shared.update(section.outputs)
        body = self.statements(section.body, _Context(section, "shared"))
        return Barrier(opens=True), replace(section, body=body), Barrier(opens=False)

    def loop(self, loop: s.For, context: _Context) -> s.Block:
        """A bound loop becomes its block's or thread's index. Any other stays a loop."""
        var, tag, extent = loop.var, loop.kind, loop.end
        context = context._replace(
            diverges=context.diverges or _varies(context, loop.begin, extent)
        )
        if tag in _BLOCKS and context.memory == "global":
            return substituted(self.statements(loop.body, context), {var: self.ids[tag]})
        varied = context._replace(varying=context.varying | {var})
        if tag.startswith(("vthread", "cthread")) and extent.op == "constant":
            return interleave(loop, self.statements(loop.body, varied), self.shared)
        if loop.reduces:
            can_share = var in self.reduction_counters and not context.diverges
        else:
            can_share = context.memory != "private"
        if tag not in _THREADS or tag in context.busy or not can_share:
            kind = tag if tag in ("unrolled", "vectorized") else "serial"
            inside = varied if _varies(context, loop.begin) else context
            return (replace(loop, kind=kind, body=self.statements(loop.body, inside)),)
        if loop.reduces:
            self.shared_reductions[var] = tag
        size, step = self.sizes[tag], Var("step")
        body = self.statements(loop.body, varied._replace(busy=context.busy | {tag}))
        if extent.op != "constant" or extent.detail % size:
            body = under(var < extent, body, varied.varying)
        steps = (extent + size - 1) // size  # For each thread.
        if is_constant(steps, 1):
            return substituted(body, {var: self.ids[tag]})
        body = substituted(body, {var: step * size + self.ids[tag]})
        return (s.For(step, constant(0), steps, constant(1), body),)

    def finished(self, statement: s.Statement) -> s.Block:
        """Lowers the statements of `sections.py`, now that it is known what the threads share."""
        with tracing(group=self.limits) as trace:
            match statement:
                case Section(body=body) | Indivisible(body=body):
                    emit(*body)
                case Barrier():
                    barrier()
                case s.Allocate(buffer):
                    emit(replace(statement, scope="shared" if buffer in self.shared else ""))
                case AllReduce(totals, combiner, counters):
                    values: Sequence[Expr] = list(map(let, totals))
                    for tag in (
                        self.shared_reductions[var]
                        for var in counters
                        if var in self.shared_reductions
                    ):
                        sizes = self.threads, self.sizes[tag], self.strides[tag]
                        values = across_threads(combiner.combine, values, self.thread, *sizes)
                    for total, value in zip(totals, values, strict=True):
                        emit(s.Store(total.detail, total.operands[0], value))
                case _:
                    emit(statement)
        return trace.body


def _varies(context: _Context, *nodes: Expr) -> bool:
    """Whether any of these values may differ between the threads."""
    reads_memory = not all(node.pure for node in nodes)
    return reads_memory or not context.varying.isdisjoint(variables_of(*nodes))
