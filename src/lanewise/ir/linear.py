"""Index arithmetic in one canonical form: a constant, plus whole multiples of other expressions."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.expressions import Expr, constant

# A product with a larger factor is a hash that means to wrap, not an index.
_LARGEST_FACTOR = 1 << 48


class Linear(NamedTuple):
    terms: dict[Expr, int]
    constant: int = 0

    @classmethod
    def of(cls, root: Expr) -> Linear:
        terms: dict[Expr, int] = {}
        total, stack = 0, [(root, 1)]
        while stack:
            node, factor = stack.pop()
            known = [each for each in node.operands if each.op == "constant"]
            if node.op == "constant":
                total += factor * node.detail
            elif node.op in ("add", "subtract", "negate"):
                *first, last = node.operands
                stack.append((last, factor if node.op == "add" else -factor))
                stack.extend((each, factor) for each in first)
            elif (
                node.op == "multiply" and known and abs(factor * known[0].detail) <= _LARGEST_FACTOR
            ):
                stack.append(
                    (node.operands[node.operands[0] is known[0]], factor * known[0].detail)
                )
            else:
                terms[node] = terms.get(node, 0) + factor
        return cls({atom: factor for atom, factor in terms.items() if factor}, total)

    def plus(self, other: Linear, factor: int = 1) -> Linear:
        terms = dict(self.terms)
        for atom, own in other.terms.items():
            terms[atom] = terms.get(atom, 0) + factor * own
        kept = {atom: each for atom, each in terms.items() if each}
        return Linear(kept, self.constant + factor * other.constant)

    def without(self, atom: Expr) -> Linear:
        return Linear(
            {each: factor for each, factor in self.terms.items() if each is not atom}, self.constant
        )

    def divided(self, divisor: int) -> tuple[Linear, Linear]:
        """The terms that `divisor` divides, divided, and the rest."""
        whole = {
            atom: factor // divisor for atom, factor in self.terms.items() if not factor % divisor
        }
        rest = {atom: factor for atom, factor in self.terms.items() if atom not in whole}
        return Linear(whole, self.constant // divisor), Linear(rest, self.constant % divisor)

    @property
    def expr(self) -> Expr:
        """Older terms come first. They belong to outer loops, so their sum can be hoisted."""
        ordered = sorted(self.terms.items(), key=lambda term: (term[1] < 0, term[0].serial))
        offset = (self.constant + 2**63) % 2**64 - 2**63
        leads = not ordered or ordered[0][1] < 0
        total = constant(offset if leads else 0)
        for atom, factor in ordered:
            total = total + atom * factor if factor > 0 else total - atom * -factor
        if leads:
            return total
        return total - -offset if -(2**63) < offset < 0 else total + offset


def conjuncts(condition: Expr) -> list[Expr]:
    """Conditions that all hold exactly when this one does."""
    found, stack = [], [(condition, True)]
    while stack:
        node, holds = stack.pop()
        if node.op == "not":
            stack.append((node.operands[0], not holds))
        elif node.op == ("and" if holds else "or"):
            stack.extend((each, holds) for each in reversed(node.operands))
        elif node.op != "constant" or node.detail != holds:
            found.append(node if holds else ~node)
    return list(dict.fromkeys(found))


def margins(condition: Expr) -> list[Linear]:
    """A comparison of indices, as amounts that must not be negative. Anything else gives none."""
    holds = condition.op != "not"
    node = condition if holds else condition.operands[0]
    if (
        node.dtype is not DType.bool
        or len(node.operands) != 2
        or node.operands[0].dtype is not INDEX
    ):
        return []
    if node.op not in ("less", "less_equal", "equal" if holds else "not_equal"):
        return []
    left, right = map(Linear.of, node.operands)
    if node.op in ("equal", "not_equal"):
        return [right.plus(left, -1), left.plus(right, -1)]
    margin = right.plus(left, -1) if holds else left.plus(right, -1)
    return [margin._replace(constant=margin.constant - ((node.op == "less") == holds))]
