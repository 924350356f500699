"""Powers and cube roots, for float32 and float64."""

from __future__ import annotations

import math
from fractions import Fraction

from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr, constant, multiply_add, where
from lanewise.ir.functions import sqrt
from lanewise.kernel import fits
from lanewise.kernel.elementary import (
    LN2,
    clamp,
    polynomial,
    precise_exp,
    rounder,
    signed_like,
    split_float,
)
from lanewise.kernel.exact import exact_product, float_parts, ordered_sum, truncated
from lanewise.kernel.slow_paths import with_slow_path


def power(x: Expr, y: Expr, is_fused: bool) -> Expr:
    """C's `pow`. It emits a branch for bases that are not positive and finite."""
    if y.op == "constant" and (simple := _simple_power(x, y.detail)) is not None:
        return simple
    # A constant base is folded while compiling, where `multiply_add` may round twice.
    is_known = x.op in ("constant", "vector")
    half_log, half_log_error = _half_log(abs(x), is_fused and not is_known)
    # Past this limit, every base but 1 overflows or vanishes.
    doubled = clamp(y, 2.0 ** (x.dtype.fraction_bits + 12)) * 2
    exponent, error = exact_product(doubled, half_log, is_fused)
    # The error is large only beside an exponent that is out of range anyway.
    size = precise_exp(exponent, clamp(multiply_add(doubled, half_log_error, error), 2.0**-10))
    is_usual = (x > 0) & (x < math.inf) & (y == y)
    return with_slow_path([size], ~is_usual, lambda: [_unusual_power(x, y, size)])[0]


def _simple_power(x: Expr, y: float) -> Expr | None:
    """The common exponents, where a few operations are accurate enough."""
    match y:
        case 0:
            return constant(1, x.dtype, x.lanes)
        case 1:
            return x
        case 2:
            return x * x
        case 3:
            return x * x * x
        case 4:
            return x * x * (x * x)
        case -1:
            return 1 / x
        case -2:
            return 1 / x / x
        case 0.5:
            return where(x == -math.inf, math.inf, abs(sqrt(x)))
        case -0.5:
            return where(x == -math.inf, 0, 1 / abs(sqrt(x)))
        case 1.5:
            return where(x == -math.inf, math.inf, x * sqrt(x))
    return None


def _half_log(x: Expr, is_fused: bool) -> tuple[Expr, Expr]:
    """log(x) / 2 as a sum of two floats, since a large exponent magnifies its error.

    For x = 1 + f, it is atanh(s) with s = f / (2 + f). The first two terms of that series are
    carried with their rounding errors.
    """
    dtype, (exponent, f) = x.dtype, split_float(x)
    inverse = 1 / (f + 2)
    s = f * inverse
    if is_fused:
        residual = multiply_add(-s, f, multiply_add(s, -2, f))
    else:
        product, product_error = exact_product(s, f, is_fused)
        residual = f - 2 * s - product - product_error

    square, square_error = exact_product(s, s, is_fused)
    cube, cube_error = exact_product(square, s, is_fused)
    third, third_error = float_parts(Fraction(1, 3), dtype, 2)
    cubic, low = exact_product(cube, constant(third, dtype), is_fused)
    low = multiply_add(multiply_add(square_error, s, cube_error), third, low)
    low = multiply_add(residual * inverse, polynomial(square, (1, 1, 1)), low)
    low = multiply_add(cube, polynomial(square, (third_error, *fits.ATANH_TAIL[dtype])), low)

    high, first_error = ordered_sum(s, cubic)
    high, second_error = ordered_sum(exponent * (LN2[dtype][0] / 2), high)
    low = multiply_add(exponent, LN2[dtype][1] / 2, first_error + second_error) + low
    return ordered_sum(high, low)


def _is_whole(y: Expr) -> Expr:
    whole = 2.0**y.dtype.fraction_bits  # From here up, every float is a whole number.
    return (abs(y) >= whole) | (abs(y) + whole - whole == abs(y))


def _unusual_power(x: Expr, y: Expr, size: Expr) -> Expr:
    """`size` is |x|**y, if x is finite and not zero."""
    is_extreme = (x == 0) | (abs(x) == math.inf)
    extreme = where((x == 0) == (y < 0), math.inf, constant(0, x.dtype))
    result = where(is_extreme, extreme, size)
    result = where(_is_whole(y) & ~_is_whole(y * 0.5), signed_like(x, result), result)
    has_none = (x != x) | (y != y) | ((x < 0) & ~is_extreme & ~_is_whole(y))
    return where((y == 0) | (x == 1), 1, where(has_none, math.nan, result))


def cbrt(x: Expr) -> Expr:
    """An estimate is cut so short that its cube is exact, and a series corrects it."""
    dtype, (exponent, f) = x.dtype, split_float(abs(x))
    magic = rounder(dtype) + dtype.exponent_bias
    shifted = multiply_add(exponent, 1 / 3, magic)
    spare = multiply_add(shifted - magic, -3, exponent)  # It is -1, 0 or 1.

    def for_spare(base: float) -> Expr:
        return where(spare < 0, 1 / base, where(spare > 0, base, constant(1, dtype)))

    estimate = polynomial(f, fits.CBRT[dtype]) * for_spare(2 ** (1 / 3))
    root = truncated(estimate, (dtype.fraction_bits + 1) // 3)
    cube = root * root * root
    excess = multiply_add(f + 1, for_spare(2), -cube) / cube
    series = (1 / 3, -1 / 9, 5 / 81, -10 / 243)[: 4 if dtype is DType.float32 else 3]
    root = multiply_add(root * excess, polynomial(excess, series), root)
    root *= (shifted.view(dtype.unsigned) << dtype.fraction_bits).view(dtype)
    return where((x != 0) & (abs(x) < math.inf), signed_like(x, root), x)
