"""Exact remainders of float32 and float64, and the floored quotient that goes with them."""

from __future__ import annotations

import math

from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr, apply, constant, maximum, where
from lanewise.ir.functions import floor
from lanewise.kernel.derived import signed_like

_WORD = DType.int64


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


def fmod(dividend: Expr, divisor: Expr) -> Expr:
    """C's `fmod` in integer arithmetic, with no loop, for a target that has no C library.

    For a * 2**i and b * 2**j with i >= j, the remainder is (a * 2**(i - j) mod b) * 2**j.
    """
    dtype = dividend.dtype
    significand, exponent = _unpacked(dividend)
    modulus, unit_exponent = _unpacked(divisor)
    modulus, distance = maximum(modulus, 1), maximum(exponent - unit_exponent, 0)

    # A shift gives the power for the distance's top five bits. Each other bit takes a squaring.
    low_bits = dtype.bits - dtype.fraction_bits - 6
    power = _reduced(constant(1, _WORD) << (distance >> low_bits), modulus)
    for bit in reversed(range(low_bits)):
        power = _product_modulo(power, power << (distance >> bit & 1), modulus, dtype)
    units = _product_modulo(power, significand, modulus, dtype)

    remainder = signed_like(dividend, _packed(units, unit_exponent, dtype))
    is_defined = (abs(dividend) < math.inf) & (abs(divisor) > 0)
    return where(is_defined, where(abs(dividend) < abs(divisor), dividend, remainder), math.nan)


def _unpacked(value: Expr) -> tuple[Expr, Expr]:
    """The significand as an integer, and how many doublings its unit is above the least float."""
    bits, fraction_bits = (
        abs(value).view(value.dtype.signed).astype(_WORD),
        value.dtype.fraction_bits,
    )
    exponent = maximum((bits >> fraction_bits) - 1, 0)
    return bits - (exponent << fraction_bits), exponent


def _packed(significand: Expr, exponent: Expr, dtype: DType) -> Expr:
    """The inverse of `_unpacked`. It works on bits, since a device may flush subnormal products."""
    shift = exponent + (1 - dtype.exponent_bias - dtype.fraction_bits)
    normal = significand.astype(dtype).view(dtype.signed).astype(_WORD)
    normal += shift * (1 << dtype.fraction_bits)
    is_normal = (significand != 0) & (normal >= 1 << dtype.fraction_bits)
    return where(is_normal, normal, significand << exponent).astype(dtype.signed).view(dtype)


def _product_modulo(first: Expr, second: Expr, modulus: Expr, dtype: DType) -> Expr:
    if dtype is DType.float32:
        return _reduced(first * second, modulus)
    # The product passes 64 bits, but its distance from a nearby multiple of the modulus does not.
    # Integers wrap, so that distance comes out exact.
    nearby = (first.astype(dtype) * second.astype(dtype) / modulus.astype(dtype)).astype(_WORD)
    return _reduced(first * second - nearby * modulus, modulus)


def _reduced(value: Expr, modulus: Expr) -> Expr:
    """`value % modulus` for a positive modulus, which needs no test for the machine's traps."""
    rest = value - apply("quotient", value, modulus) * modulus
    return where(rest < 0, rest + modulus, rest)
