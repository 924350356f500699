"""Index arithmetic in one canonical form: a constant, plus whole multiples of other expressions."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.expressions import Expr, constant

# A product with a larger factor is a hash that means to wrap, not an index.
_LARGEST_FACTOR = 1 << 48


class Linear(NamedTuple):
    """`constant` plus each of `terms` times its factor.

    A term is an *atom*: anything but a sum or a constant multiple. For example, `2 * (i + n // 4) -
    1` has the terms `{i: 2, n // 4: 2}` and the constant -1.
    """

    terms: dict[Expr, int]
    constant: int = 0

    @classmethod
    def of(cls, root: Expr) -> Linear:
        terms: dict[Expr, int] = {}
        total, stack = 0, [(root, 1)]
        while stack:
            node, factor = stack.pop()
            if node.op == "constant":
                total += factor * node.detail
            elif node.op == "negate":
                stack.append((node.operands[0], -factor))
            elif node.op in ("add", "subtract"):
                left, right = node.operands
                stack.append((right, factor if node.op == "add" else -factor))
                stack.append((left, factor))
            elif node.op == "multiply" and (scaled := _constant_multiple(node, factor)):
                stack.append(scaled)
            else:
                terms[node] = terms.get(node, 0) + factor
        return cls({atom: factor for atom, factor in terms.items() if factor}, total)

    def plus(self, other: Linear, factor: int = 1) -> Linear:
        """`self + factor * other`."""
        terms = dict(self.terms)
        for atom, other_factor in other.terms.items():
            terms[atom] = terms.get(atom, 0) + factor * other_factor
        nonzero = {atom: total for atom, total in terms.items() if total}
        return Linear(nonzero, self.constant + factor * other.constant)

    def without(self, atom: Expr) -> Linear:
        others = {term: factor for term, factor in self.terms.items() if term is not atom}
        return Linear(others, self.constant)

    def divided(self, divisor: int) -> tuple[Linear, Linear]:
        """A quotient and a rest, such that `self` is `quotient * divisor + rest`."""
        whole = {
            atom: factor // divisor for atom, factor in self.terms.items() if not factor % divisor
        }
        rest = {atom: factor for atom, factor in self.terms.items() if atom not in whole}
        return Linear(whole, self.constant // divisor), Linear(rest, self.constant % divisor)

    @property
    def expr(self) -> Expr:
        """The sum. Older terms belong to outer loops, so they come first and can be hoisted."""
        ordered = sorted(self.terms.items(), key=lambda term: (term[1] < 0, term[0].serial))
        offset = (self.constant + 2**63) % 2**64 - 2**63  # Wrapped into an int64.
        # With no positive term, the constant comes first: `7 - i`, not `0 - i + 7`.
        constant_leads = not ordered or ordered[0][1] < 0
        total = constant(offset if constant_leads else 0)
        for atom, factor in ordered:
            total = total + atom * factor if factor > 0 else total - atom * -factor
        if constant_leads:
            return total
        return total - -offset if -(2**63) < offset < 0 else total + offset


def _constant_multiple(product: Expr, factor: int) -> tuple[Expr, int] | None:
    """If one operand is a constant, gives the other operand and its factor in the whole sum."""
    left, right = product.operands
    multiplier, other = (left, right) if left.op == "constant" else (right, left)
    if multiplier.op != "constant" or abs(factor * multiplier.detail) > _LARGEST_FACTOR:
        return None
    return other, factor * multiplier.detail


def conjuncts(condition: Expr) -> list[Expr]:
    """Conditions that all hold exactly when this one does."""
    found, stack = [], [(condition, True)]
    while stack:
        node, holds = stack.pop()
        if node.op == "not":
            stack.append((node.operands[0], not holds))
        elif node.op == ("and" if holds else "or"):
            stack.extend((operand, holds) for operand in reversed(node.operands))
        elif node.op != "constant" or node.detail != holds:
            found.append(node if holds else ~node)
    return list(dict.fromkeys(found))


def margins(condition: Expr) -> list[Linear]:
    """A comparison of indices, as amounts that are all at least 0 exactly when it holds.

    For example, `i < n` gives `[n - i - 1]`, and `i == n` gives `[n - i, i - n]`. Any other kind of
    condition gives an empty list.
    """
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
    is_strict = (node.op == "less") == holds  # The opposite of `<=` is `>`.
    return [margin._replace(constant=margin.constant - 1) if is_strict else margin]
