"""Logarithms, and the inverse hyperbolic functions that are made of them."""

from __future__ import annotations

import math
from decimal import Context
from fractions import Fraction

from lanewise.ir.expressions import Expr, constant, multiply_add, where
from lanewise.ir.functions import sqrt
from lanewise.kernel.elementary import (
    log_of_parts,
    log_tail,
    signed_like,
    split_float,
    split_normal,
    with_log_limits,
)
from lanewise.kernel.exact import halves, ordered_sum


def log2(x: Expr) -> Expr:
    """Exact for powers of two."""
    exponent, f = split_float(x)
    return with_log_limits(x, multiply_add(log_tail(f) + f, math.log2(math.e), exponent))


def log10(x: Expr) -> Expr:
    """Exact for powers of ten, since the leading terms are summed with no rounding."""
    (exponent, f), digits = split_float(x), Context(prec=40)

    def parts(value: Fraction) -> tuple[Expr, float]:
        high, _ = halves(constant(float(value), x.dtype))
        return high, float(value - Fraction(high.detail))

    octave_high, octave_low = parts(Fraction(digits.log10(2)))
    scale_high, scale_low = parts(1 / Fraction(digits.ln(10)))
    f_high, f_low = halves(f)
    high, low = ordered_sum(exponent * octave_high, f_high * scale_high)
    low = multiply_add(f_high, scale_low, multiply_add(exponent, octave_low, low))
    return with_log_limits(x, high + multiply_add(f_low + log_tail(f), math.log10(math.e), low))


def _log1p(x: Expr, extra_exponent: Expr | None = None) -> Expr:
    """log((1 + x) * 2**extra_exponent), for a finite x above -1."""
    dtype, grown = x.dtype, 1 + x
    exponent, f = split_normal(grown)
    # What rounding took from 1 + x goes back in, scaled as f is. 2**-exponent may be subnormal,
    # so the factor is four times that.
    field = grown.view(dtype.unsigned) - (f + 1).view(dtype.unsigned)
    factor = (constant(4, dtype).view(dtype.unsigned) - field).view(dtype)
    f = multiply_add((x - (grown - 1)) * 0.25, factor, f)
    return log_of_parts(exponent if extra_exponent is None else exponent + extra_exponent, f)


def _is_tiny(x: Expr) -> Expr:
    """Whether x**2 is lost beside x."""
    return abs(x) < 2.0 ** -(x.dtype.fraction_bits + 2)


def _is_huge(x: Expr) -> Expr:
    """Whether 1 is lost beside x."""
    return x > 2.0 ** (x.dtype.fraction_bits + 2)


def log1p(x: Expr) -> Expr:
    return where(_is_tiny(x), x, with_log_limits(1 + x, _log1p(x)))


def _inverse_hyperbolic(x: Expr, growth: Expr) -> Expr:
    """log1p(growth). For a huge x, growth may overflow, and the result is log(2 x)."""
    is_huge = _is_huge(x)
    return _log1p(where(is_huge, x, growth), where(is_huge, constant(1, x.dtype), 0))


def asinh(x: Expr) -> Expr:
    size = abs(x)
    growth = size + size * size / (1 + sqrt(multiply_add(size, size, 1)))
    result = signed_like(x, _inverse_hyperbolic(size, growth))
    return where(~_is_tiny(x) & (size < math.inf), result, x)


def acosh(x: Expr) -> Expr:
    excess = x - 1
    result = _inverse_hyperbolic(x, excess + sqrt(multiply_add(excess, excess, excess + excess)))
    return where(x >= 1, where(x < math.inf, result, x), math.nan)


def atanh(x: Expr) -> Expr:
    size = abs(x)
    result = _log1p((size + size) / (1 - size)) * 0.5
    limit = where(size == 1, math.inf, constant(math.nan, x.dtype))
    return where(_is_tiny(x), x, signed_like(x, where(size < 1, result, limit)))
