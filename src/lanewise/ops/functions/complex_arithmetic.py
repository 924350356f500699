"""Arithmetic on one complex element, which is a pair of reals.

No step overflows, underflows or cancels where the result does not. Operands near the ends of the
range are scaled by powers of two, which is exact. Everything stays in the operands' own precision,
since a GPU may have no float64.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr, Operand, apply
from lanewise.kernel.derived import signed_like
from lanewise.ops.arithmetic import Parts


def choose(condition: Expr, if_true: tuple[Operand, Operand] | Parts, if_false: Parts) -> Parts:
    return [k.where(condition, *pair) for pair in zip(if_true, if_false, strict=True)]


def one(dtype: DType) -> Parts:
    return k.constant(1, dtype), k.constant(0, dtype)


def is_zero(z: Parts) -> Expr:
    return (z[0] == 0) & (z[1] == 0)


def is_nan(z: Parts) -> Expr:
    return (z[0] != z[0]) | (z[1] != z[1])


def is_infinite(z: Parts) -> Expr:
    return (abs(z[0]) == math.inf) | (abs(z[1]) == math.inf)


def is_finite(z: Parts) -> Expr:
    return (abs(z[0]) < math.inf) & (abs(z[1]) < math.inf)


def larger_part(z: Parts) -> Expr:
    return k.maximum(abs(z[0]), abs(z[1]))


def least_normal(dtype: DType) -> float:
    return 2.0 ** (1 - dtype.exponent_bias)


def scaled_into_range(z: Parts) -> tuple[Parts, Callable[[Callable[[float], float]], Expr]]:
    """`z` times a factor that keeps it clear of overflow and of the subnormals.

    The second result takes a Python function, such as `math.log`, and gives its value at the factor
    that was used. There are only three factors, so the function runs while the kernel is traced.
    """
    dtype, size = z[0].dtype, larger_part(z)
    growth = 4.0 ** (dtype.fraction_bits + 1)
    is_huge = size > dtype.highest / 16
    is_tiny = size < least_normal(dtype) * growth

    def of_factor(function: Callable[[float], float]) -> Expr:
        huge, tiny, plain = (k.constant(function(factor), dtype) for factor in (1 / 16, growth, 1))
        return k.where(is_huge, huge, k.where(is_tiny, tiny, plain))

    return [part * of_factor(float) for part in z], of_factor


def plain_product(z: Parts, w: Parts) -> Parts:
    return k.multiply_add(z[0], w[0], -(z[1] * w[1])), k.multiply_add(z[0], w[1], z[1] * w[0])


def multiply(z: Parts, w: Parts) -> Parts:
    """Where the result is finite, a product of two parts may overflow, but half of one cannot."""
    halves = plain_product([part * 0.5 for part in z], w)
    limit = z[0].dtype.highest / 16
    is_huge = larger_part(halves) > limit
    return choose(is_huge, [half + half for half in halves], plain_product(z, w))


def _smith_terms(w: Parts) -> tuple[Expr, Expr, Expr]:
    """Smith's division divides through by the divisor's larger part, and so squares nothing.

    Gives whether that is the real part, the ratio of the parts, and one over the denominator.
    """
    real_is_larger = abs(w[0]) >= abs(w[1])
    large = k.where(real_is_larger, w[0], w[1])
    small = k.where(real_is_larger, w[1], w[0])
    ratio = small / large
    return real_is_larger, ratio, 1 / (large + small * ratio)


def divide(z: Parts, w: Parts) -> Parts:
    (re, im), of_dividend_factor = scaled_into_range(z)
    divisor, of_divisor_factor = scaled_into_range(w)
    real_is_larger, ratio, inverse = _smith_terms(divisor)
    numerators = choose(
        real_is_larger, (re + im * ratio, im - re * ratio), (re * ratio + im, im * ratio - re)
    )
    correction = of_divisor_factor(float) * of_dividend_factor(lambda factor: 1 / factor)
    quotient = [numerator * inverse * correction for numerator in numerators]
    return choose(is_zero(w), [part * math.inf for part in z], quotient)


def reciprocal(z: Parts) -> Parts:
    scaled, of_factor = scaled_into_range(z)
    real_is_larger, ratio, inverse = _smith_terms(scaled)
    parts = choose(real_is_larger, (inverse, -ratio * inverse), (ratio * inverse, -inverse))
    return [part * of_factor(float) for part in parts]


def sign(z: Parts) -> Parts:
    scaled, _ = scaled_into_range(z)
    size = apply("hypot", *scaled)
    unit, zero = one(size.dtype)
    real_is_infinite, imaginary_is_infinite = (abs(part) == math.inf for part in z)
    result = choose(is_zero(z), (zero, zero), [part / size for part in scaled])
    result = choose(real_is_infinite, (signed_like(z[0], unit), zero), result)
    result = choose(imaginary_is_infinite, (zero, signed_like(z[1], unit)), result)
    return choose(real_is_infinite & imaginary_is_infinite, (math.nan, math.nan), result)


def sqrt(z: Parts) -> Parts:
    scaled, of_factor = scaled_into_range(z)
    root = k.sqrt((apply("hypot", *scaled) + abs(scaled[0])) * 0.5)
    large = root * of_factor(lambda factor: factor**-0.5)
    small = k.where(large == 0, 0, abs(z[1]) / (large + large))
    re, im = choose(z[0] < 0, (small, large), (large, small))
    re, im = choose(abs(z[1]) == math.inf, (math.inf, math.inf), (re, im))
    return re, signed_like(z[1], abs(im))
