"""Exact remainders of float32 and float64, and the floored quotient that goes with them."""

from __future__ import annotations

import math

from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr, apply, maximum, minimum, multiply_add, where
from lanewise.ir.functions import floor
from lanewise.kernel.control import while_loop
from lanewise.kernel.elementary import rounder, signed_like
from lanewise.kernel.exact import halves
from lanewise.kernel.slow_paths import anywhere, with_slow_path
from lanewise.kernel.trace import Variable


def floored_division(dividend: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """Python's `divmod`, with NumPy's results for a divisor of zero."""
    truncated = apply("fmod", dividend, divisor)
    crosses_zero = (truncated != 0) & ((truncated < 0) != (divisor < 0))
    remainder = signed_like(divisor, abs(where(crosses_zero, truncated + divisor, truncated)))

    # This is a whole number but for the rounding of its two operations.
    estimate = (dividend - truncated) / divisor - crosses_zero.astype(dividend.dtype)
    whole = where(estimate - floor(estimate) > 0.5, floor(estimate) + 1, floor(estimate))
    ratio = dividend / divisor
    return where(divisor == 0, ratio, signed_like(ratio, abs(whole))), remainder


def fmod(dividend: Expr, divisor: Expr, is_fused: bool) -> Expr:
    """C's `fmod`. It emits a branch for large quotients, and for the ends of the range."""
    dtype, size, modulus = dividend.dtype, abs(dividend), abs(divisor)
    # A device may flush a subnormal remainder, and a multiple of a huge modulus may overflow.
    least_modulus = 2.0 ** (dtype.fraction_bits + 2 - dtype.exponent_bias)
    is_moderate = (modulus >= least_modulus) & (size < dtype.highest / 8)
    is_usual = is_moderate & (size / modulus < 2.0 ** _quotient_bits(dtype, is_fused))
    (remainder,) = with_slow_path(
        [_short_remainder(size, modulus, is_fused)],
        ~is_usual,
        lambda: [_long_remainder(size, modulus, is_fused)],
    )
    return signed_like(dividend, remainder)


def _quotient_bits(dtype: DType, is_fused: bool) -> int:
    """How many bits the largest quotient has that `_short_remainder` can take."""
    return dtype.fraction_bits - 3 if is_fused else dtype.fraction_bits // 2 - 1


def _short_remainder(size: Expr, modulus: Expr, is_fused: bool) -> Expr:
    """Taking off the nearest multiple is exact, even if the division is a few units out."""
    quotient = size / modulus + rounder(size.dtype) - rounder(size.dtype)
    rest = size
    for part in [modulus] if is_fused else halves(modulus):
        rest = multiply_add(-quotient, part, rest)
    return where(size < modulus, size, where(rest < 0, rest + modulus, rest))


def _long_remainder(size: Expr, modulus: Expr, is_fused: bool) -> Expr:
    """Long division of the significands, with as many bits in each step as stay exact.

    For a * 2**i and b * 2**j with i >= j, the remainder is (a * 2**(i - j) mod b) * 2**j.
    """
    dtype, precision = size.dtype, size.dtype.fraction_bits + 1
    is_defined = (size < math.inf) & (modulus > 0)
    significand, exponent = _unpacked(size)
    divisor, unit_exponent = _unpacked(modulus)
    # The dividend starts below 1, since the significand of a subnormal divisor may be that small.
    rest = Variable(significand.astype(dtype) * 2.0**-precision, "rest")
    distance = exponent - unit_exponent + precision
    remaining = Variable(where(is_defined & (size >= modulus), distance, 0), "remaining")
    for _ in while_loop(lambda: anywhere(remaining.get() > 0)):
        step = minimum(remaining.get(), _quotient_bits(dtype, is_fused))
        scale = (step + dtype.exponent_bias << dtype.fraction_bits).view(dtype)
        rest.set(_short_remainder(rest.get() * scale, divisor.astype(dtype), is_fused))
        remaining.set(remaining.get() - step)
    remainder = _packed(rest.get(), unit_exponent)
    return where(is_defined, where(size < modulus, size, remainder), math.nan)


def _unpacked(size: Expr) -> tuple[Expr, Expr]:
    """The significand as an integer, and how many doublings its unit is above the least float."""
    bits, fraction_bits = size.view(size.dtype.signed), size.dtype.fraction_bits
    exponent = maximum((bits >> fraction_bits) - 1, 0)
    return bits - (exponent << fraction_bits), exponent


def _packed(significand: Expr, exponent: Expr) -> Expr:
    """The inverse of `_unpacked`, from a significand that is held in a float.

    It works on bits, since a device may flush subnormal products.
    """
    dtype = significand.dtype
    shift = exponent + (1 - dtype.exponent_bias - dtype.fraction_bits)
    normal = significand.view(dtype.signed) + (shift << dtype.fraction_bits)
    is_normal = (significand != 0) & (normal >= 1 << dtype.fraction_bits)
    return where(is_normal, normal, significand.astype(dtype.signed) << exponent).view(dtype)
