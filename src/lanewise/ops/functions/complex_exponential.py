"""Exponentials, logarithms and powers of one complex element, with C's special values."""

from __future__ import annotations

import math
from collections.abc import Callable

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr, apply
from lanewise.kernel import derived
from lanewise.kernel.derived import signed_like
from lanewise.kernel.exact import exact_sum
from lanewise.ops.arithmetic import Parts
from lanewise.ops.functions.complex_arithmetic import (
    choose,
    is_finite,
    is_zero,
    larger_part,
    least_normal,
    multiply,
    one,
    plain_product,
    reciprocal,
    scaled_into_range,
)

_LARGEST_WHOLE_EXPONENT = 99  # Up to here, NumPy takes a power by multiplying.


def from_polar(
    exponent: Expr, angle: Expr, size_of: Callable[[Expr], Expr], base: float = math.e
) -> Parts:
    """The number at `angle` whose size is `size_of(exponent)`, a multiple of `base**exponent`.

    A small sine or cosine can bring a huge size into range, so the size comes in pieces.
    """
    dtype = exponent.dtype
    step = math.floor(math.log(dtype.highest / 1.5, base))
    parts: Parts = apply("cos", angle), apply("sin", angle)
    rest = exponent
    for _ in range(2):
        is_large = rest > step
        growth = math.exp(step) if base == math.e else base**step
        parts = choose(is_large, [part * growth for part in parts], parts)
        rest = k.where(is_large, rest - step, rest)
    re, im = (part * size_of(rest) for part in parts)
    # An infinite exponent decides the size, even where the angle has no sine.
    has_no_angle, zero = ~(abs(angle) < math.inf), k.constant(0, dtype)
    vanishes = has_no_angle & (exponent == -math.inf)
    re = k.where(has_no_angle & (exponent == math.inf), math.inf, k.where(vanishes, zero, re))
    return re, k.where(vanishes | (angle == 0), signed_like(angle, zero), im)


def exp(z: Parts) -> Parts:
    return from_polar(z[0], z[1], k.exp)


def exp2(z: Parts) -> Parts:
    return from_polar(z[0], z[1] * math.log(2), derived.exp2, base=2.0)


def expm1(z: Parts) -> Parts:
    """Near zero, cos(y) - 1 would cancel, so it comes from the sine of half the angle."""
    re, im = exp(z)
    half_sine = apply("sin", z[1] * 0.5)
    near = derived.expm1(z[0]) * apply("cos", z[1]) - 2 * half_sine * half_sine
    return k.where(abs(z[0]) < 1, near, re - 1), im


def _exact_square(x: Expr) -> tuple[Expr, Expr]:
    """The rounded square, and what rounding took from it.

    Products of halves of `x` are exact, whether or not a compiler fuses them.
    """
    dtype, dropped = x.dtype, x.dtype.fraction_bits // 2 + 1
    rounded = x.view(dtype.unsigned) + (1 << (dropped - 1))
    high = ((rounded >> dropped) << dropped).view(dtype)
    low = x - high
    square = high * high + (2 * high * low + low * low)
    return square, (high * high - square) + 2 * high * low + low * low


def squared_size_plus(z: Parts, addend: Expr) -> Expr:
    """|z|**2 + addend, with all its digits however much of it cancels."""
    large, large_error = _exact_square(larger_part(z))
    # With the parts in the other order, this keeps a NaN that the larger part drops.
    small, small_error = _exact_square(k.minimum(abs(z[1]), abs(z[0])))
    total, first_error = exact_sum(large, addend)
    total, second_error = exact_sum(total, small)
    errors, third_error = exact_sum(large_error, small_error)
    return (total + errors) + (first_error + second_error + third_error)


def log_of_size(z: Parts) -> Expr:
    """log |z|. It loses digits near the unit circle."""
    scaled, of_factor = scaled_into_range(z)
    return k.log(apply("hypot", *scaled)) - of_factor(math.log)


def _log(z: Parts, squared_size_less_one: Expr) -> Parts:
    is_near_one = (squared_size_less_one > -0.5) & (squared_size_less_one < 3)
    near = derived.log1p(squared_size_less_one) * 0.5
    return k.where(is_near_one, near, log_of_size(z)), apply("atan2", z[1], z[0])


def log(z: Parts) -> Parts:
    return _log(z, squared_size_plus(z, k.constant(-1, z[0].dtype)))


def log1p(z: Parts) -> Parts:
    return _log((z[0] + 1, z[1]), squared_size_plus(z, z[0] * 2))


def _whole_power(z: Parts, count: Expr) -> Parts:
    """By squaring. The first factor is taken as it is, since an infinity times 1 + 0j has a NaN."""
    result = z
    for bit in range(1, _LARGEST_WHOLE_EXPONENT.bit_length()):
        z = multiply(z, z)
        is_first = (count & ((1 << bit) - 1)) == 0
        has_bit = ((count >> bit) & 1) == 1
        result = choose(has_bit, choose(is_first, z, multiply(result, z)), result)
    return result


def power(z: Parts, w: Parts) -> Parts:
    dtype = z[0].dtype
    general = exp(plain_product(w, log(z)))

    is_whole = (w[1] == 0) & (k.rint(w[0]) == w[0]) & (abs(w[0]) <= _LARGEST_WHOLE_EXPONENT)
    product = _whole_power(z, k.where(is_whole, abs(w[0]), 0).astype(DType.int32))
    # A product that has left the range of normal numbers has lost what its reciprocal needs.
    is_invertible = is_finite(product) & (larger_part(product) >= least_normal(dtype))
    result = choose(is_whole & (w[0] > 0), product, general)
    result = choose(is_whole & (w[0] < 0) & is_invertible, reciprocal(product), result)

    of_zero = k.where(w[0] > 0, k.constant(0, dtype), math.nan)
    return choose(is_zero(w), one(dtype), choose(is_zero(z), (of_zero, of_zero), result))
