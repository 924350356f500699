"""Functions that are made from exp and log, and so are vector code too. For float32 and float64."""

from __future__ import annotations

import math
from collections.abc import Callable

from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr, apply, constant, maximum, minimum, multiply_add, where
from lanewise.ir.functions import exp, log, rint, sqrt, trunc
from lanewise.kernel.elementary import polynomial, rounder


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


def expm1(x: Expr) -> Expr:
    terms = 9 if x.dtype is DType.float32 else 16
    series = x * polynomial(x, [1 / math.factorial(power + 1) for power in range(terms)])
    return where(abs(x) < 0.5, series, exp(x) - 1)


def log1p(x: Expr) -> Expr:
    """What rounding took from 1 + x is put back to first order."""
    grown = 1 + x
    lost = where((grown > 0) & (grown < math.inf), (x - (grown - 1)) / grown, 0)
    return where(grown == 1, x, log(grown) + lost)


def exp2(x: Expr) -> Expr:
    """Exact for whole numbers. The power comes in two halves, so that neither overflows."""
    dtype, limit = x.dtype, 2 * x.dtype.exponent_bias - 4
    x = minimum(limit, maximum(-limit, x))
    result, half = exp((x - rint(x)) * math.log(2)), rint(x * 0.5)
    for whole in (half, rint(x) - half):
        biased = (whole + (rounder(dtype) + dtype.exponent_bias)).view(dtype.unsigned)
        result = result * (biased << dtype.fraction_bits).view(dtype)
    return result


def exp10(x: Expr) -> Expr:
    """The digits that x * log(10) loses to rounding are multiplied back in."""
    x = minimum(400, maximum(-400, x))
    short = rint(x * 64) / 64  # Its product with the first part of log(10) is exact.
    rest = multiply_add(x, -0.002102407005954316, (x - short) * 2.3046875)
    root = exp(short * (2.3046875 / 2))
    return root * exp(rest) * root


def log2(x: Expr) -> Expr:
    """Exact for powers of two."""
    estimate = log(x) * (1 / math.log(2))
    return where(exp2(rint(estimate)) == x, rint(estimate), estimate)


def signed_like(x: Expr, magnitude: Expr) -> Expr:
    bits, sign = x.dtype.unsigned, constant(-0.0, x.dtype).view(x.dtype.unsigned)
    return (magnitude.view(bits) | x.view(bits) & sign).view(x.dtype)


def tanh(x: Expr) -> Expr:
    grown = expm1(2 * minimum(20, abs(x)))
    return signed_like(x, grown / (grown + 2))


def _half_exp(x: Expr) -> Expr:
    root = exp(x * 0.5)
    return root * 0.5 * root


def sinh(x: Expr) -> Expr:
    grown = expm1(abs(x))
    return signed_like(
        x, where(abs(x) < 40, (grown + grown / (grown + 1)) * 0.5, _half_exp(abs(x)))
    )


def cosh(x: Expr) -> Expr:
    half = where(abs(x) < 40, exp(abs(x)) * 0.5, _half_exp(abs(x)))
    return half + 0.25 / half


def round_away(x: Expr) -> Expr:
    """To the nearest whole number, and halves away from zero, as in C."""
    whole = trunc(abs(x))
    return signed_like(x, where(abs(x) - whole >= 0.5, whole + 1, whole))


def log10(x: Expr) -> Expr:
    return log(x) * (1 / math.log(10))


def rsqrt(x: Expr) -> Expr:
    return 1 / sqrt(x)


def sigmoid(x: Expr) -> Expr:
    return 1 / (1 + exp(-x))
