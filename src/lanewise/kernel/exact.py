"""Sums and products of floats, each with the error of its rounding.

A compiler may fuse a product into a sum. That changes nothing here unless `is_fused` is claimed,
since the products that matter are exact.
"""

from __future__ import annotations

from fractions import Fraction

from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr, multiply_add


def float_parts(value: Fraction, dtype: DType, count: int) -> list[float]:
    """Floats that sum to a constant, each being what rounding took from those before."""
    parts: list[float] = []
    for _ in range(count):
        parts.append(float(dtype.numpy.type(float(value))))
        value -= Fraction(parts[-1])
    return parts


def exact_sum(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The rounded sum, and what rounding took from it."""
    total = a + b
    share_of_b = total - a
    return total, (a - (total - share_of_b)) + (b - share_of_b)


def ordered_sum(large: Expr, small: Expr) -> tuple[Expr, Expr]:
    """A shorter `exact_sum`, for a first term that is zero or the larger in magnitude."""
    total = large + small
    return total, (large - total) + small


def truncated(x: Expr, bits: int) -> Expr:
    """`x` with only the leading `bits` of its significand."""
    dropped = x.dtype.fraction_bits + 1 - bits
    return (x.view(x.dtype.signed) & -(1 << dropped)).view(x.dtype)


def halves(x: Expr) -> tuple[Expr, Expr]:
    """Two parts that sum to `x`. The product of a first part and any other part is exact."""
    high = truncated(x, (x.dtype.fraction_bits + 1) // 2)
    return high, x - high


def exact_product(a: Expr, b: Expr, is_fused: bool) -> tuple[Expr, Expr]:
    """The rounded product, and what rounding took from it.

    `is_fused` says that `multiply_add` rounds once. Otherwise only about half of the second
    result's digits are right.
    """
    if is_fused:
        return a * b, multiply_add(a, b, -(a * b))
    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    return ordered_sum(a_high * b_high, multiply_add(a_high, b_low, a_low * b))
