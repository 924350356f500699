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
from lanewise.te.convergence import interleave, under, with_fewer_meetings
from lanewise.te.sections import Gather, Indivisible, Meeting, Section

_THREADS, _BLOCKS = ([f"{kind}Idx.{axis}" for axis in "xyz"] for kind in ("thread", "block"))
_GUESSED_THREADS = 64  # For a loop whose extent is not a constant.


def as_grid(section: Section, limits: Group) -> s.Grid:
    return _Mapper(section, limits).grid()


class _Place(NamedTuple):
    """Where a statement stands."""

    section: Section
    memory: str  # That the section's outputs are in: global, shared or private.
    busy: frozenset[str] = frozenset()  # The thread axes that a loop around it has taken.
    varying: frozenset[Expr] = frozenset()  # Counters that differ between the threads.
    diverges: bool = False  # Some loop around it has more steps on some threads than on others.


def _own(block: s.Block) -> Iterator[s.Statement]:
    """A section's statements, without those of the sections inside it."""
    for statement in block:
        yield statement
        for inner in () if isinstance(statement, Section) else blocks_of(statement):
            yield from _own(inner)


def _loops(statements: Iterator[s.Statement], kinds: list[str]) -> list[s.For]:
    return [loop for loop in statements if isinstance(loop, s.For) and loop.kind in kinds]


class _Mapper:
    def __init__(self, root: Section, limits: Group) -> None:
        self.root, self.limits, self.block, self.thread = root, limits, Var("block"), Var("thread")
        sizes = dict.fromkeys(_THREADS, 1)
        for loop in _loops(walk(root.body), _THREADS):
            size = loop.end.detail if loop.end.op == "constant" else _GUESSED_THREADS
            sizes[loop.kind] = max(sizes[loop.kind], size)
        while math.prod(sizes.values()) > limits.threads:  # Each thread then takes several steps.
            largest = max(sizes, key=sizes.__getitem__)
            sizes[largest] = (sizes[largest] + 1) // 2
        self.sizes, self.threads = sizes, math.prod(sizes.values())
        self.strides = {tag: math.prod([*sizes.values()][:at]) for at, tag in enumerate(sizes)}
        self.ids = {tag: self.thread // self.strides[tag] % sizes[tag] for tag in _THREADS}
        extents = {loop.kind: maximum(loop.end, 0) for loop in _loops(_own(root.body), _BLOCKS)}
        self.blocks = constant(1)
        for tag in sorted(extents):
            self.ids[tag] = self.block // self.blocks % extents[tag]
            self.blocks *= extents[tag]
        self.gathered = {
            var
            for statement in walk(root.body)
            if isinstance(statement, Gather)
            for var in statement.counters
        }
        self.taken: dict[Var, str] = {}  # The reduction loops that threads do share.
        self.shared: set[Buffer] = set()

    def grid(self) -> s.Grid:
        body = self.statements(self.root.body, _Place(self.root, "global"))
        body = rewrite_statements(with_fewer_meetings(body), self.finished)
        return s.Grid(self.block, self.thread, self.blocks, self.threads, body)

    def statements(self, block: s.Block, place: _Place) -> s.Block:
        result: list[s.Statement] = []
        simple = (s.Let, s.Check, s.Store, Indivisible)
        for is_simple, run in groupby(block, lambda statement: isinstance(statement, simple)):
            if is_simple:
                result += self.by_one_thread(tuple(run), place)
            else:
                result += [new for statement in run for new in self.statement(statement, place)]
        return tuple(result)

    def by_one_thread(self, run: s.Block, place: _Place) -> s.Block:
        """Of the threads that have the same element, the first stores it."""
        outputs = place.section.outputs
        if place.memory == "private" or written_buffers(run).isdisjoint(outputs):
            return run
        loops = _loops(_own(place.section.body), _THREADS)
        first, spatial = constant(True), {loop.kind for loop in loops if not loop.reduces}
        for tag in (tag for tag in _THREADS if tag not in spatial):
            first &= self.ids[tag] == 0
        return run if first.op == "constant" else (s.If(first, run),)

    def statement(self, statement: s.Statement, place: _Place) -> s.Block:
        match statement:
            case Section():
                return self.section(statement, place)
            case s.If(condition, then, otherwise) if _varies(place, condition):
                sides = (condition, then), (~condition, otherwise)
                return tuple(
                    guarded
                    for test, block in sides
                    for guarded in under(test, self.statements(block, place), place.varying)
                )
            case s.For():
                return self.loop(statement, place)
        return (with_blocks(statement, lambda inner: self.statements(inner, place)),)

    def section(self, section: Section, place: _Place) -> s.Block:
        has_threads = any(not loop.reduces for loop in _loops(_own(section.body), _THREADS))
        wants = has_threads or section.scope != "local"
        is_common = place.varying.isdisjoint(free_names((section,)))
        is_common &= section.scope.startswith(("shared", "warp")) or not place.varying
        if not (wants and is_common and self.threads > 1) or place.diverges:
            inside = place._replace(section=section, memory="private")
            return (replace(section, body=self.statements(section.body, inside)),)
        self.shared.update(section.outputs)
        body = self.statements(section.body, _Place(section, "shared"))
        return Meeting(opens=True), replace(section, body=body), Meeting(opens=False)

    def loop(self, loop: s.For, place: _Place) -> s.Block:
        var, tag, extent = loop.var, loop.kind, loop.end
        place = place._replace(diverges=place.diverges or _varies(place, loop.begin, extent))
        if tag in _BLOCKS and place.memory == "global":
            return substituted(self.statements(loop.body, place), {var: self.ids[tag]})
        varied = place._replace(varying=place.varying | {var})
        if tag.startswith(("vthread", "cthread")) and extent.op == "constant":
            return interleave(loop, self.statements(loop.body, varied), self.shared)
        can_share = (
            var in self.gathered and not place.diverges
            if loop.reduces
            else place.memory != "private"
        )
        if tag not in _THREADS or tag in place.busy or not can_share:
            kind = tag if tag in ("unrolled", "vectorized") else "serial"
            inside = varied if _varies(place, loop.begin) else place
            return (replace(loop, kind=kind, body=self.statements(loop.body, inside)),)
        if loop.reduces:
            self.taken[var] = tag
        size, step = self.sizes[tag], Var("step")
        body = self.statements(loop.body, varied._replace(busy=place.busy | {tag}))
        if extent.op != "constant" or extent.detail % size:
            body = under(var < extent, body, varied.varying)
        if is_constant(steps := (extent + size - 1) // size, 1):
            return substituted(body, {var: self.ids[tag]})
        body = substituted(body, {var: step * size + self.ids[tag]})
        return (s.For(step, constant(0), steps, constant(1), body),)

    def finished(self, statement: s.Statement) -> s.Block:
        with tracing(group=self.limits) as trace:
            match statement:
                case Section(body=body) | Indivisible(body=body):
                    emit(*body)
                case Meeting():
                    barrier()
                case s.Allocate(buffer):
                    emit(replace(statement, scope="shared" if buffer in self.shared else ""))
                case Gather(totals, combiner, counters):
                    values: Sequence[Expr] = list(map(let, totals))
                    for tag in (self.taken[var] for var in counters if var in self.taken):
                        sizes = self.threads, self.sizes[tag], self.strides[tag]
                        values = across_threads(combiner.combine, values, self.thread, *sizes)
                    for total, value in zip(totals, values, strict=True):
                        emit(s.Store(total.detail, total.operands[0], value))
                case _:
                    emit(statement)
        return trace.body


def _varies(place: _Place, *nodes: Expr) -> bool:
    return not all(node.pure for node in nodes) or not place.varying.isdisjoint(
        variables_of(*nodes)
    )
