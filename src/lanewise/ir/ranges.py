"""Bounds on index expressions, and proofs from them. Whatever is not proved may still be true."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from lanewise.ir.dtypes import INDEX
from lanewise.ir.expressions import Expr, Var, apply, constant, maximum, minimum
from lanewise.ir.linear import Linear, conjuncts, margins
from lanewise.ir.nodes import postorder

Interval: TypeAlias = tuple[float, float]  # Whole numbers or infinities, both ends included.

_UNBOUNDED = (-math.inf, math.inf)
_ANY_VALUE = (INDEX.lowest, INDEX.highest)  # Data, or arithmetic that may have wrapped.
_DEEPEST = 40  # Beyond this nesting nothing is known, so that recursion stays shallow.
_MOST_CASES = 4  # How many minima and maxima a proof takes apart.


class Ranges:
    """`sizes` are not negative. Each of `loops` lies between two expressions, ends included."""

    def __init__(
        self, sizes: Iterable[Expr] = (), loops: Mapping[Var, tuple[Expr, Expr]] | None = None
    ) -> None:
        self.sizes, self.loops = frozenset(sizes), dict(loops or {})
        self._intervals: dict[Expr, Interval] = {}
        self._extremes: dict[tuple[Expr, bool], Expr | None] = {}

    def inside(self, loops: Mapping[Var, tuple[Expr, Expr]]) -> Ranges:
        return Ranges(self.sizes, {**self.loops, **loops})

    def is_fixed(self, node: Expr) -> bool:
        """Whether it depends on no loop and no memory."""
        return all(
            part not in self.loops and part.op not in ("load", "read") for part in postorder([node])
        )

    def interval(self, node: Expr) -> Interval:
        for part in postorder([node], self._intervals):
            low, high = self._interval(part) if part.dtype is INDEX else _UNBOUNDED
            low = max(low, 0) if part in self.sizes else low
            wraps = any(math.isfinite(end) and not -(2**63) <= end < 2**63 for end in (low, high))
            self._intervals[part] = _ANY_VALUE if wraps else (low, high)
        return self._intervals[node]

    def may_wrap(self, node: Expr) -> bool:
        return self.interval(node) == _ANY_VALUE

    def _interval(self, node: Expr) -> Interval:
        if node.op == "constant":
            return node.detail, node.detail
        if isinstance(node, Var):
            if node in self.loops:
                return self.interval(self.loops[node][0])[0], self.interval(self.loops[node][1])[1]
            return _UNBOUNDED
        source = node.operands[0].dtype if node.op == "cast" else INDEX
        if len(node.operands) < 2 - (node.op == "negate"):
            narrow = not source.is_float and source.bits < 64
            return (source.lowest, source.highest) if narrow else _ANY_VALUE
        (a, b), (c, d) = [(0, 0), *map(self._intervals.__getitem__, node.operands)][-2:]
        match node.op:
            case "add":
                return a + c, b + d
            case "subtract" | "negate":
                return a - d, b - c
            case "multiply":
                products = [x * y if x and y else 0 for x in (a, b) for y in (c, d)]
                return min(products), max(products)
            case "floor_divide" if c == d > 0:
                return a // c if math.isfinite(a) else a, b // c if math.isfinite(b) else b
            case "floor_divide" if c >= 0:
                return min(a, 0), max(b, 0)
            case "modulo" if c >= 0:
                return 0, max(d - 1, 0)
            case "minimum":
                return min(a, c), min(b, d)
            case "maximum":
                return max(a, c), max(b, d)
            case "where":
                return min(a, c), max(b, d)
        return _ANY_VALUE

    def extreme(self, node: Expr, upper: bool, depth: int = 0) -> Expr | None:
        """A bound that `is_fixed`, or None."""
        if (node, upper) not in self._extremes:
            hopeless = self.may_wrap(node) or depth > _DEEPEST
            bound = None if hopeless else self._sum_extreme(node, upper, depth + 1)
            if bound is None and abs(end := self.interval(node)[upper]) < 2**62:
                bound = constant(int(end))
            self._extremes[node, upper] = bound
        return self._extremes[node, upper]

    def _sum_extreme(self, node: Expr, upper: bool, depth: int) -> Expr | None:
        linear = Linear.of(node)
        total = Linear({}, linear.constant)
        for atom, factor in linear.terms.items():
            if atom is node:
                return atom if self.is_fixed(atom) else self._atom_extreme(atom, upper, depth)
            if (bound := self.extreme(atom, upper == (factor > 0), depth)) is None:
                return None
            total = total.plus(Linear.of(bound), factor)
        return total.expr

    def _atom_extreme(self, atom: Expr, upper: bool, depth: int) -> Expr | None:
        if isinstance(atom, Var):
            return self.extreme(self.loops[atom][upper], upper, depth)
        if atom.op == "modulo" and self.interval(divisor := atom.operands[1])[0] >= 0:
            most = self.extreme(divisor, True, depth)
            return (None if most is None else maximum(most - 1, 0)) if upper else constant(0)
        if atom.op not in ("multiply", "floor_divide", "minimum", "maximum", "where"):
            return None
        first, second = atom.operands[-2:]
        bounds = [self.extreme(operand, upper, depth) for operand in (first, second)]
        known = [bound for bound in bounds if bound is not None]
        if len(known) < 2:
            return known[0] if known and atom.op == ("minimum" if upper else "maximum") else None
        if atom.op == "where":
            return (maximum if upper else minimum)(*known)
        rising = {
            "multiply": min(self.interval(first)[0], self.interval(second)[0]) >= 0,
            "floor_divide": self.interval(second)[0] >= 0 and self.is_fixed(second),
        }
        return apply(atom.op, *known) if rising.get(atom.op, True) else None

    def proves(self, condition: Expr, given: Expr | None = None) -> bool:
        facts = [Linear({})]
        facts += (
            [] if given is None else [fact for each in conjuncts(given) for fact in margins(each)]
        )

        def holds(margin: Linear) -> bool:
            return any(self._at_least_zero(margin.plus(fact, -1), facts) for fact in facts)

        parts = map(margins, conjuncts(condition))
        return all(needed and all(map(holds, needed)) for needed in parts)

    def _at_least_zero(self, margin: Linear, facts: list[Linear], cases: int = _MOST_CASES) -> bool:
        if any(self.interval(margin.plus(fact, -1).expr)[0] >= 0 for fact in facts[:_MOST_CASES]):
            return True
        for atom, factor in margin.terms.items():
            if atom.op in ("minimum", "maximum") and cases:
                rest = margin.without(atom)
                sides = (rest.plus(Linear.of(operand), factor) for operand in atom.operands)
                needs = all if (atom.op == "minimum") == (factor > 0) else any
                return needs(self._at_least_zero(side, facts, cases - 1) for side in sides)
        least = self.extreme(node := margin.expr, upper=False)
        if least is None or least is node:
            return False
        return self._at_least_zero(Linear.of(least), facts, cases)
