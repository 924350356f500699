"""Bounds on an index, as expressions of the variables whose values are known."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping
from typing import NamedTuple

from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.expressions import Expr, Var, apply, constant, maximum, minimum, where
from lanewise.ir.nodes import postorder


class Interval(NamedTuple):
    """Both ends are included. An end is None if there is no bound on that side."""

    low: Expr | None = None
    high: Expr | None = None

    @property
    def exact(self) -> Expr | None:
        """Its one value, if the two ends are the same."""
        return self.low if self.low is self.high else None

    @property
    def number(self) -> int | None:
        """Its one value, if that is a constant."""
        exact = self.exact
        return int(exact.detail) if exact is not None and exact.op == "constant" else None


def interval_of(root: Expr, unknown: Mapping[Var, Interval]) -> Interval:
    """Bounds on `root`, given bounds on the `unknown` variables. Others stand for themselves."""
    found: dict[Expr, Interval] = {}
    for node in postorder([root]):
        operands = [found[operand] for operand in node.operands]
        if isinstance(node, Var) and node in unknown:
            found[node] = unknown[node]
        elif all(x.exact is operand for x, operand in zip(operands, node.operands, strict=True)):
            found[node] = Interval(node, node)
        else:
            found[node] = _combined(node, operands) if node.dtype is INDEX else Interval()
    return found[root]


def _combined(node: Expr, operands: list[Interval]) -> Interval:
    first, last = operands[0], operands[-1]
    match node.op:
        case "add":
            return _endwise(operator.add, first, last)
        case "subtract":
            return _endwise(operator.sub, first, Interval(last.high, last.low))
        case "negate":
            return _scaled(first, -1)
        case "multiply":
            return _product(first, last)
        case "floor_divide":
            return _quotient(first, last)
        case "modulo":
            return hull(last, Interval(constant(0), constant(0)))
        case "minimum":
            return Interval(_both(minimum, first.low, last.low), tighter(first.high, last.high))
        case "maximum":
            low = _either(maximum, first.low, last.low)
            return Interval(low, _both(maximum, first.high, last.high))
        case "where" if first.exact is not None:
            return _endwise(functools.partial(where, first.exact), operands[1], last)
        case "where":
            return hull(operands[1], last)
        case "cast" if node.operands[0].dtype is DType.bool:
            return Interval(constant(0), constant(1))
        case "shift_left" | "shift_right" if last.exact is not None:
            return _endwise(functools.partial(apply, node.op), first, last)
        case "and":
            return _masked(first, last) if first.number is None else _masked(last, first)
    return Interval()


def hull(first: Interval, second: Interval) -> Interval:
    """The smallest interval that holds both."""
    return Interval(_both(minimum, first.low, second.low), _both(maximum, first.high, second.high))


def tighter(first: Expr | None, second: Expr | None) -> Expr | None:
    """The lower of two upper bounds, either of which may be missing."""
    return _either(minimum, first, second)


def _both(combine: Callable[..., Expr], first: Expr | None, second: Expr | None) -> Expr | None:
    """A bound that exists only if both operands do."""
    return None if first is None or second is None else combine(first, second)


def _either(combine: Callable[..., Expr], first: Expr | None, second: Expr | None) -> Expr | None:
    """A bound for which one operand is enough."""
    if first is None:
        return second
    return first if second is None else combine(first, second)


def _endwise(combine: Callable[..., Expr], first: Interval, second: Interval) -> Interval:
    """For an operation that rises with both operands: low with low, and high with high."""
    return Interval(_both(combine, first.low, second.low), _both(combine, first.high, second.high))


def _scaled(interval: Interval, factor: int) -> Interval:
    low, high = (_both(operator.mul, end, constant(factor)) for end in interval)
    return Interval(low, high) if factor >= 0 else Interval(high, low)


def _product(first: Interval, second: Interval) -> Interval:
    if first.number is not None:
        return _scaled(second, first.number)
    if second.number is not None:
        return _scaled(first, second.number)
    corners = [_both(operator.mul, left, right) for left in first for right in second]
    return functools.reduce(hull, [Interval(corner, corner) for corner in corners])


def _quotient(dividend: Interval, divisor: Interval) -> Interval:
    if (divisor.number or 0) > 0:
        return _endwise(operator.floordiv, dividend, divisor)
    (low, high), least = dividend, divisor.low
    if low is None or high is None or least is None:
        return Interval()
    # Dividing by zero gives zero, so no quotient is larger in magnitude than its dividend.
    magnitude = maximum(high, -low)
    return Interval(
        where(least >= 0, minimum(low, 0), -magnitude),
        where(least >= 0, maximum(high, 0) // maximum(least, 1), magnitude),
    )


def _masked(value: Interval, mask: Interval) -> Interval:
    bits = mask.number
    if bits is not None and bits >= 0:
        return Interval(constant(0), mask.high)
    # A mask such as -16 rounds down, which keeps the order of the ends.
    if bits is not None and (-bits).bit_count() == 1:
        return _endwise(operator.and_, value, mask)
    return Interval()
