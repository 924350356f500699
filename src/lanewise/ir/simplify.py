"""Simplifies index arithmetic and comparisons of it, which are taken not to overflow."""

from __future__ import annotations

import math
from collections.abc import Callable

from lanewise.ir.dtypes import INDEX
from lanewise.ir.expressions import Expr, constant
from lanewise.ir.linear import Linear, margins
from lanewise.ir.ranges import Ranges
from lanewise.ir.traversal import rewriter


def simplifier(ranges: Ranges) -> Callable[[Expr], Expr]:
    """A function that simplifies the indices in an expression.

    It leaves arithmetic on data alone, since that may wrap.
    """
    indices: set[Expr] = set()  # The nodes that are made only of index variables and constants.

    def rule(node: Expr) -> Expr:
        if node.op in ("load", "read", "cast") or not indices.issuperset(node.operands):
            return node
        if node.op == "variable" and node.dtype is not INDEX:
            return node
        node = _simplified(node, ranges)
        indices.add(node)
        return node

    return rewriter(rule)


def _simplified(node: Expr, ranges: Ranges) -> Expr:
    if margins(node):
        if ranges.proves(node):
            return constant(True)
        return constant(False) if ranges.proves(~node) else node
    if node.dtype is not INDEX or node.lanes > 1:
        return node
    match node.op:
        case "add" | "subtract" | "negate" | "multiply":
            return _recombined(Linear.of(node), ranges).expr
        case "floor_divide" | "modulo":
            quotient, remainder = _divide(node.operands[0], node.operands[1], ranges)
            return remainder if node.op == "modulo" else quotient
        case "minimum" | "maximum":
            for low, high in (node.operands, node.operands[::-1]):
                if ranges.proves(low <= high):
                    return low if node.op == "minimum" else high
    return node


def _divide(dividend: Expr, divisor: Expr, ranges: Ranges) -> tuple[Expr, Expr]:
    """The quotient and the remainder."""
    if ranges.may_wrap(dividend):
        return dividend // divisor, dividend % divisor
    if divisor.op != "constant" or divisor.detail <= 0:
        if ranges.proves((dividend >= 0) & (dividend < divisor)):
            return constant(0), dividend
        return dividend // divisor, dividend % divisor
    whole, rest = Linear.of(dividend).divided(divisor.detail)
    quotient, remainder = _divide_rest(rest, divisor.detail, ranges)
    return whole.plus(Linear.of(quotient)).expr, Linear.of(remainder).expr


def _divide_rest(rest: Linear, divisor: int, ranges: Ranges) -> tuple[Expr, Expr]:
    """The quotient and the remainder of terms whose factors `divisor` does not divide."""
    node = rest.expr
    low, high = ranges.interval(node)
    if math.isfinite(high - low) and low // divisor == high // divisor:
        return constant(int(low // divisor)), node - int(low // divisor) * divisor
    # (g * a + b) // (g * c) is a // c, where 0 <= b < g.
    for common in sorted({math.gcd(factor, divisor) for factor in rest.terms.values()} - {1}):
        coarse, fine = rest.divided(common)
        low, high = ranges.interval(fine.expr)
        if low >= 0 and high < common:
            quotient, remainder = _divide(coarse.expr, constant(divisor // common), ranges)
            return quotient, remainder * common + fine.expr
    # x // a // b is x // (a * b), and x % (k * b) % b is x % b.
    if node.op in ("floor_divide", "modulo") and node.operands[1].op == "constant":
        inner, first = node.operands[0], node.operands[1].detail
        if node.op == "floor_divide" and 0 < first * divisor < 2**62:
            return inner // (first * divisor), node % divisor
        if node.op == "modulo" and first > 0 and not first % divisor:
            return node // divisor, _divide(inner, constant(divisor), ranges)[1]
    return node // divisor, node % divisor


def _recombined(linear: Linear, ranges: Ranges) -> Linear:
    """x // d * d + x % d is x, which makes a fused loop's accesses consecutive again."""
    for atom, factor in linear.terms.items():
        if atom.op == "modulo":
            dividend, divisor = atom.operands
            multiple = Linear.of(_divide(dividend, divisor, ranges)[0] * divisor)
            # With a divisor of 0 the identity fails.
            possible = divisor.op == "constant" or ranges.interval(divisor).low > 0
            present = all(
                linear.terms.get(term) == factor * count for term, count in multiple.terms.items()
            )
            if possible and present and multiple.terms:
                rest = linear.without(atom).plus(multiple, -factor)
                return _recombined(rest.plus(Linear.of(dividend), factor), ranges)
    return linear
