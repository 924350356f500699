"""Turns each vectorized loop into vector code.

A chunk in which every lane exists and passes every guard runs with no masks. Any other runs a
second copy of the body, where guards limit the lanes that touch memory.
"""

from __future__ import annotations

from operator import and_, or_
from typing import NamedTuple

from lanewise.ir import statements as s
from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.expressions import Expr, Var, constant, minimum, splat
from lanewise.ir.linear import Linear, conjuncts, margins
from lanewise.ir.memory import access_of, active_mask, load, normal_active
from lanewise.ir.nodes import postorder
from lanewise.ir.traversal import expressions_of, rebuild, rewrite_statements, substitute, walk
from lanewise.ir.vectors import iota
from lanewise.kernel.control import loop, otherwise, when
from lanewise.kernel.reductions import across_lanes
from lanewise.kernel.trace import emit, tracing

_MOST_UNROLLED = 8  # Chunks.


def vectorize_loops(block: s.Block, vector_bytes: int) -> s.Block:
    def rule(statement: s.Statement) -> s.Block:
        if not isinstance(statement, s.For) or statement.kind != "vectorized":
            return (statement,)
        with tracing() as trace:
            _Vectorizer(statement, vector_bytes).cover()
        return trace.body

    return rewrite_statements(block, rule)


class _Active(NamedTuple):
    """The lanes that run: the first so many, where `mask` holds."""

    first: Expr
    mask: Expr = constant(True)


class _Vectorizer:
    """Emits the vector code for one loop. `varying` has the nodes that differ between lanes."""

    def __init__(self, loop: s.For, vector_bytes: int) -> None:
        self.loop, statements = loop, list(walk(loop.body))
        nodes = list(
            postorder(node for statement in statements for node in expressions_of(statement))
        )
        accesses = [node for node in nodes if node.op == "load"]
        stored = [statement.value for statement in statements if isinstance(statement, s.Store)]
        self.lanes = vector_bytes // min(node.dtype.bytes for node in (*accesses, *stored))
        extent = loop.end - loop.begin
        if extent.op == "constant":  # A short loop gets a narrower vector.
            self.lanes = min(self.lanes, 1 << (max(extent.detail, 1) - 1).bit_length())
        self.varying: set[Expr] = {
            loop.var,
            *(statement.var for statement in statements if isinstance(statement, s.Let)),
        }
        for node in nodes:
            if not self.varying.isdisjoint(node.operands):
                self.varying.add(node)
        conditions = [
            statement.condition for statement in statements if isinstance(statement, s.If)
        ]
        conditions += [active for _, active in map(access_of, accesses) if active is not None]
        parts = dict.fromkeys(part for condition in conditions for part in conjuncts(condition))
        # These hold in every lane if they hold in the first and the last.
        self.monotone = [
            part for part in parts if part.pure and self.slope_of(part) not in (None, 0)
        ]

    def slope(self, linear: Linear) -> int | None:
        """By how much an index rises from lane to lane, or None if it does not rise evenly."""
        even = self.varying.isdisjoint(linear.without(self.loop.var).terms)
        return linear.terms.get(self.loop.var, 0) if even else None

    def slope_of(self, condition: Expr) -> int | None:
        """The slope of a comparison's margin: -1 for `i < n`, where `i` is the loop's variable."""
        amounts = margins(condition)
        return self.slope(amounts[0]) if len(amounts) == 1 else None

    def cover(self) -> None:
        """Emits chunks that cover the loop's range: unrolled if they are few, else in a loop."""
        begin, end, lanes = self.loop.begin, self.loop.end, self.lanes
        if (end - begin).op == "constant" and (end - begin).detail <= _MOST_UNROLLED * lanes:
            for offset in range(0, (end - begin).detail, lanes):
                self.chunk(begin + offset, minimum(end - begin - offset, lanes))
            return
        rest = end - (end - begin) % lanes
        for start in loop(begin, rest, lanes, name=self.loop.var.name):
            self.chunk(start, constant(lanes))
        if rest is not end:
            with when((rest < end) & (begin < end)):
                self.body(rest, _Active(end - rest), {})

    def chunk(self, start: Expr, count: Expr) -> None:
        """Emits `count` iterations, with a faster version for when every guard holds."""
        whole = constant(True)
        for part in self.monotone:
            rises = (self.slope_of(part) or 0) > 0
            whole &= substitute(part, {self.loop.var: start if rises else start + (count - 1)})
        with when(whole):
            self.body(start, _Active(count), dict.fromkeys(self.monotone, constant(True)))
        with otherwise():
            self.body(start, _Active(count), {})

    def body(self, start: Expr, active: _Active, known: dict[Expr, Expr]) -> None:
        """Emits the loop's body for the lanes from `start`. The `known` conditions are true."""
        self.start, self.known = start, known
        self.names: dict[Expr, Expr] = {
            self.loop.var: start + iota(self.lanes) if self.lanes > 1 else start
        }
        self.block(self.loop.body, active)

    def block(self, block: s.Block, active: _Active) -> None:
        for statement in block:
            match statement:
                case s.Let(var, value):
                    vector = splat(self.value(value, active), self.lanes)
                    self.names[var] = name = Var(var.name, var.dtype, self.lanes)
                    emit(s.Let(name, vector))
                case s.Store(buffer, index, value):
                    vector = splat(self.value(value, active), self.lanes)
                    place = self.place(index, self.value(index, active))
                    emit(s.Store(buffer, place, vector, self.operand(active, buffer.dtype)))
                case s.Check(condition, failure):
                    passes = self.value(condition, active) | ~self.mask(active, INDEX)
                    emit(s.Check(across_lanes(and_, passes), failure))
                case s.If(condition, then):
                    self.block(
                        then, self.narrowed(active, condition, self.value(condition, active))
                    )
                case _:
                    raise NotImplementedError(
                        f"a vectorized loop holds a {type(statement).__name__}"
                    )

    def narrowed(self, active: _Active, condition: Expr, vector: Expr) -> _Active:
        """The active lanes that also meet a condition, whose vector form is `vector`.

        An upper limit shortens the count of lanes, which is cheaper than a mask on most targets.
        """
        parts = [part for part in conjuncts(condition) if part not in self.known]
        count = active.first
        for part in parts:
            if not part.pure or self.slope_of(part) not in (0, -1):
                return active._replace(mask=active.mask & vector)
            margin = substitute(margins(part)[0].expr, {self.loop.var: self.start})
            if self.slope_of(part):
                count = minimum(count, margin + 1)
            else:  # It is the same in every lane.
                count = count * (margin >= 0).astype(INDEX)
        return active._replace(first=count)

    def mask(self, active: _Active, dtype: DType) -> Expr:
        return (
            active_mask(normal_active(active.first, self.lanes), self.lanes, dtype.bits)
            & active.mask
        )

    def operand(self, active: _Active, dtype: DType) -> Expr | None:
        """The `active` operand of an access: a count if that will do, else a mask."""
        unmasked = active.mask.op == "constant" and active.mask.detail
        return normal_active(active.first if unmasked else self.mask(active, dtype), self.lanes)

    def place(self, index: Expr, vector: Expr) -> Expr:
        """A scalar where the lanes are consecutive, else a vector of indices."""
        if index.pure and self.slope(Linear.of(index)) == 1:
            return substitute(index, {self.loop.var: self.start})
        return splat(vector, self.lanes)

    def value(self, root: Expr, active: _Active) -> Expr:
        """An expression over all the lanes. What does not vary stays a scalar."""
        done: dict[Expr, Expr] = {**self.known, **self.names}
        for node in postorder([root], done):
            operands = [done[operand] for operand in node.operands]
            if node.op != "load":
                done[node] = rebuild(node, operands)
                continue
            index, guard = access_of(node)
            loading = active if guard is None else self.narrowed(active, guard, operands[1])
            limit = self.operand(loading, node.dtype)
            if index in self.varying:
                done[node] = load(node.detail, self.place(index, operands[0]), self.lanes, limit)
            elif limit is None:
                done[node] = load(node.detail, operands[0])
            else:  # One element serves every lane, and is read only if some lane runs.
                wanted = across_lanes(or_, limit) if limit.dtype is DType.bool else limit > 0
                done[node] = load(node.detail, operands[0], 1, wanted)
        return done[root]
