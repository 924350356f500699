"""Bounds on index expressions, and proofs from them. Whatever is not proved may still be true."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from lanewise.ir.dtypes import INDEX
from lanewise.ir.expressions import Expr, Var, apply, constant, maximum, minimum
from lanewise.ir.linear import Linear, conjuncts, margins
from lanewise.ir.nodes import postorder


class NumericRange(NamedTuple):
    """Whole numbers or infinities, with both ends included."""

    low: float
    high: float


_UNBOUNDED = NumericRange(-math.inf, math.inf)
_ANY_VALUE = NumericRange(INDEX.lowest, INDEX.highest)  # Data, or arithmetic that may have wrapped.
_DEEPEST = 40  # Beyond this nesting nothing is known, so that recursion stays shallow.
_MOST_CASES = 4  # How many minima and maxima a proof takes apart.


class Ranges:
    """What is known of the variables at one place in a program.

    The `sizes` are not negative. Each variable of `loops` lies between its two expressions, ends
    included.
    """

    def __init__(
        self, sizes: Iterable[Expr] = (), loops: Mapping[Var, tuple[Expr, Expr]] | None = None
    ) -> None:
        self.sizes, self.loops = frozenset(sizes), dict(loops or {})
        self._intervals: dict[Expr, NumericRange] = {}
        self._extremes: dict[tuple[Expr, bool], Expr | None] = {}

    def inside(self, loops: Mapping[Var, tuple[Expr, Expr]]) -> Ranges:
        """What is known inside some more loops."""
        return Ranges(self.sizes, {**self.loops, **loops})

    def is_fixed(self, node: Expr) -> bool:
        """Whether it depends on no loop and no memory."""
        return all(
            part not in self.loops and part.op not in ("load", "read") for part in postorder([node])
        )

    def interval(self, node: Expr) -> NumericRange:
        """The least and the greatest number that an index can be."""
        for part in postorder([node], self._intervals):
            low, high = self._ends(part) if part.dtype is INDEX else _UNBOUNDED
            if part in self.sizes:
                low = max(low, 0)
            wraps = any(math.isfinite(end) and not -(2**63) <= end < 2**63 for end in (low, high))
            self._intervals[part] = _ANY_VALUE if wraps else NumericRange(low, high)
        return self._intervals[node]

    def may_wrap(self, node: Expr) -> bool:
        return self.interval(node) == _ANY_VALUE

    def _ends(self, node: Expr) -> tuple[float, float]:
        """The range of one node, from the ranges of its operands."""
        if node.op == "constant":
            return node.detail, node.detail
        if isinstance(node, Var):
            if node not in self.loops:
                return _UNBOUNDED
            first, last = self.loops[node]
            return self.interval(first).low, self.interval(last).high
        if node.op == "cast":
            source = node.operands[0].dtype
            is_narrow = not source.is_float and source.bits < 64
            return (source.lowest, source.highest) if is_narrow else _ANY_VALUE
        if node.op == "negate":
            operand = self._intervals[node.operands[0]]
            return -operand.high, -operand.low
        if len(node.operands) < 2:
            return _ANY_VALUE
        # The operands lie in [a, b] and [c, d]. Those of a `where` are its two values.
        a, b = self._intervals[node.operands[-2]]
        c, d = self._intervals[node.operands[-1]]
        match node.op:
            case "add":
                return a + c, b + d
            case "subtract":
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
        """An upper or a lower bound that depends on no loop, or None if none is found.

        For example, with `i` from 0 to `n - 1`, the upper bound of `2 * i + 1` is `2 * n - 1`.
        """
        if (node, upper) not in self._extremes:
            hopeless = self.may_wrap(node) or depth > _DEEPEST
            bound = None if hopeless else self._sum_extreme(node, upper, depth + 1)
            if bound is None:
                numbers = self.interval(node)
                end = numbers.high if upper else numbers.low
                bound = constant(int(end)) if abs(end) < 2**62 else None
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
            first, last = self.loops[atom]
            return self.extreme(last if upper else first, upper, depth)
        if atom.op == "modulo" and self.interval(atom.operands[1]).low >= 0:
            largest_divisor = self.extreme(atom.operands[1], True, depth)
            if not upper:
                return constant(0)
            return None if largest_divisor is None else maximum(largest_divisor - 1, 0)
        if atom.op not in ("multiply", "floor_divide", "minimum", "maximum", "where"):
            return None
        first, second = atom.operands[-2:]
        bounds = [self.extreme(operand, upper, depth) for operand in (first, second)]
        known = [bound for bound in bounds if bound is not None]
        if len(known) < 2:  # Either side alone bounds a minimum above, or a maximum below.
            return known[0] if known and atom.op == ("minimum" if upper else "maximum") else None
        if atom.op == "where":
            return (maximum if upper else minimum)(*known)
        # The operands' bounds give the result's only if it rises with both of them.
        rises = True
        if atom.op == "multiply":
            rises = min(self.interval(first).low, self.interval(second).low) >= 0
        elif atom.op == "floor_divide":
            rises = self.interval(second).low >= 0 and self.is_fixed(second)
        return apply(atom.op, *known) if rises else None

    def proves(self, condition: Expr, given: Expr | None = None) -> bool:
        """Whether a condition on indices is sure to hold wherever `given` does."""
        facts = [Linear({})]  # Amounts that are known to be at least 0.
        if given is not None:
            facts += [fact for part in conjuncts(given) for fact in margins(part)]

        def holds(margin: Linear) -> bool:
            return any(self._at_least_zero(margin.plus(fact, -1), facts) for fact in facts)

        parts = map(margins, conjuncts(condition))
        return all(needed and all(map(holds, needed)) for needed in parts)

    def _at_least_zero(self, margin: Linear, facts: list[Linear], cases: int = _MOST_CASES) -> bool:
        """Tries the numeric range, then each side of a minimum or maximum, then a lower bound."""
        if any(self.interval(margin.plus(fact, -1).expr).low >= 0 for fact in facts[:_MOST_CASES]):
            return True
        for atom, factor in margin.terms.items():
            if atom.op in ("minimum", "maximum") and cases:
                rest = margin.without(atom)
                sides = (rest.plus(Linear.of(operand), factor) for operand in atom.operands)
                needs = all if (atom.op == "minimum") == (factor > 0) else any
                return needs(self._at_least_zero(side, facts, cases - 1) for side in sides)
        node = margin.expr
        least = self.extreme(node, upper=False)
        if least is None or least is node:
            return False
        return self._at_least_zero(Linear.of(least), facts, cases)
