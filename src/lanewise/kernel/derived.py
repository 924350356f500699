"""The functions of float32 and float64 that are not operations of the IR, but made of them."""

from __future__ import annotations

import math
from collections.abc import Callable

from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr, apply, maximum, minimum, multiply_add, where
from lanewise.ir.functions import exp, rint, sqrt, trunc
from lanewise.kernel import elementary
from lanewise.kernel.elementary import (
    exp2,
    exp_of_negative,
    expm1,
    polynomial,
    signed_like,
    split_exp,
)
from lanewise.kernel.logarithms import log1p, log2, log10

__all__ = [
    "cosh", "exp2", "exp10", "expm1", "extreme", "log1p", "log2", "log10", "round_away", "rsqrt",
    "sigmoid", "signed_like", "sinh", "tanh", "widened",
]  # fmt: skip


def widened(function: Callable[..., Expr]) -> Callable[..., Expr]:
    """Extends a function to the 16-bit floats, which are computed in float32 and rounded once."""

    def extended(*operands: Expr) -> Expr:
        dtype = operands[0].dtype
        wide = (x.astype(DType.float32) if x.dtype.is_half else x for x in operands)
        return function(*wide).astype(dtype)

    return extended


def extreme(name: str, x: Expr, y: Expr) -> Expr:
    """The "minimum" or "maximum" of two floats, where a NaN wins from either side."""
    if y.op == "constant":  # The test of a constant folds away.
        x, y = y, x
    return where(x != x, x, apply(name, x, y))


def exp10(x: Expr) -> Expr:
    """The digits that x * log(10) loses to rounding are multiplied back in."""
    x = minimum(400, maximum(-400, x))
    short = rint(x * 64) / 64  # Its product with the first part of log(10) is exact.
    rest = multiply_add(x, -0.002102407005954316, (x - short) * 2.3046875)
    root = exp(short * (2.3046875 / 2))
    return root * exp(rest) * root


def tanh(x: Expr) -> Expr:
    power, excess = split_exp(minimum(20, abs(x)), rate=2)
    grown = multiply_add(power, excess, multiply_add(power, 0.5, -0.5))  # expm1(2 |x|) / 2
    return signed_like(x, grown / (grown + 1))


def sinh(x: Expr) -> Expr:
    """Below 1 the exponentials would cancel, so it is the Taylor series."""
    terms = 4 if x.dtype is DType.float32 else 8
    series = polynomial(x * x, [1 / math.factorial(2 * term + 3) for term in range(terms)])
    half = elementary.exp(abs(x), scale=0.5)
    near = multiply_add(x * x * x, series, x)
    return where(abs(x) < 1, near, signed_like(x, half - 0.25 / half))


def cosh(x: Expr) -> Expr:
    half = elementary.exp(abs(x), scale=0.5)
    return half + 0.25 / half


def round_away(x: Expr) -> Expr:
    """To the nearest whole number, and halves away from zero, as in C."""
    whole = trunc(abs(x))
    return signed_like(x, where(abs(x) - whole >= 0.5, whole + 1, whole))


def rsqrt(x: Expr) -> Expr:
    return 1 / sqrt(x)


def sigmoid(x: Expr) -> Expr:
    decay = exp_of_negative(-abs(x))
    return where(x < 0, decay, 1) / (1 + decay)
