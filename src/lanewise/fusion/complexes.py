"""NumPy's ufuncs on one complex element, which is a pair of reals.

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
from lanewise.kernel.derived import log1p, signed_like
from lanewise.ops.arithmetic import Parts

_LARGEST_WHOLE_EXPONENT = 99  # Up to here, NumPy takes a power by multiplying.


def _choose(condition: Expr, if_true: tuple[Operand, Operand] | Parts, if_false: Parts) -> Parts:
    return [k.where(condition, *pair) for pair in zip(if_true, if_false, strict=True)]


def _one(dtype: DType) -> Parts:
    return k.constant(1, dtype), k.constant(0, dtype)


def _is_zero(z: Parts) -> Expr:
    return (z[0] == 0) & (z[1] == 0)


def _is_nan(z: Parts) -> Expr:
    return (z[0] != z[0]) | (z[1] != z[1])


def _is_infinite(z: Parts) -> Expr:
    return (abs(z[0]) == math.inf) | (abs(z[1]) == math.inf)


def _is_finite(z: Parts) -> Expr:
    return (abs(z[0]) < math.inf) & (abs(z[1]) < math.inf)


def _larger_part(z: Parts) -> Expr:
    return k.maximum(abs(z[0]), abs(z[1]))


def _least_normal(dtype: DType) -> float:
    return 2.0 ** (1 - dtype.exponent_bias)


def _moderated(z: Parts) -> tuple[Parts, Callable[[Callable[[float], float]], Expr]]:
    """`z` times a factor that keeps it clear of overflow and of the subnormals.

    The second result gives any function of that factor, which is worked out while compiling.
    """
    dtype, size = z[0].dtype, _larger_part(z)
    growth = 4.0 ** (dtype.fraction_bits + 1)
    is_huge, is_tiny = size > dtype.highest / 16, size < _least_normal(dtype) * growth

    def of_factor(function: Callable[[float], float]) -> Expr:
        huge, tiny, plain = (k.constant(function(factor), dtype) for factor in (1 / 16, growth, 1))
        return k.where(is_huge, huge, k.where(is_tiny, tiny, plain))

    return [part * of_factor(float) for part in z], of_factor


def _plain_product(z: Parts, w: Parts) -> Parts:
    return k.multiply_add(z[0], w[0], -(z[1] * w[1])), k.multiply_add(z[0], w[1], z[1] * w[0])


def _multiply(z: Parts, w: Parts) -> Parts:
    """Where the result is finite, a product of two parts may overflow, but half of one cannot."""
    halves, limit = _plain_product([part * 0.5 for part in z], w), z[0].dtype.highest / 16
    is_huge = _larger_part(halves) > limit
    return _choose(is_huge, [half + half for half in halves], _plain_product(z, w))


def _smith_terms(w: Parts) -> tuple[Expr, Expr, Expr]:
    """Smith's division divides through by the divisor's larger part, and so squares nothing.

    Gives whether that is the real part, the ratio of the parts, and one over the denominator.
    """
    is_flat = abs(w[0]) >= abs(w[1])
    large, small = k.where(is_flat, w[0], w[1]), k.where(is_flat, w[1], w[0])
    ratio = small / large
    return is_flat, ratio, 1 / (large + small * ratio)


def _divide(z: Parts, w: Parts) -> Parts:
    (re, im), of_dividend_factor = _moderated(z)
    divisor, of_divisor_factor = _moderated(w)
    is_flat, ratio, inverse = _smith_terms(divisor)
    numerators = _choose(
        is_flat, (re + im * ratio, im - re * ratio), (re * ratio + im, im * ratio - re)
    )
    correction = of_divisor_factor(float) * of_dividend_factor(lambda factor: 1 / factor)
    quotient = [numerator * inverse * correction for numerator in numerators]
    return _choose(_is_zero(w), [part * math.inf for part in z], quotient)


def _reciprocal(z: Parts) -> Parts:
    moderate, of_factor = _moderated(z)
    is_flat, ratio, inverse = _smith_terms(moderate)
    parts = _choose(is_flat, (inverse, -ratio * inverse), (ratio * inverse, -inverse))
    return [part * of_factor(float) for part in parts]


def _sign(z: Parts) -> Parts:
    moderate, _ = _moderated(z)
    size = apply("hypot", *moderate)
    one, zero = _one(size.dtype)
    is_wide, is_tall = (abs(part) == math.inf for part in z)
    result = _choose(_is_zero(z), (zero, zero), [part / size for part in moderate])
    result = _choose(is_wide, (signed_like(z[0], one), zero), result)
    result = _choose(is_tall, (zero, signed_like(z[1], one)), result)
    return _choose(is_wide & is_tall, (math.nan, math.nan), result)


def _exp(z: Parts) -> Parts:
    """A small sine or cosine can bring a huge exponential into range, so that comes in pieces."""
    (exponent, angle), dtype = z, z[0].dtype
    step = math.floor(math.log(dtype.highest))
    parts: Parts = apply("cos", angle), apply("sin", angle)
    for _ in range(2):
        is_large = exponent > step
        parts = _choose(is_large, [part * math.exp(step) for part in parts], parts)
        exponent = k.where(is_large, exponent - step, exponent)
    re, im = (part * k.exp(exponent) for part in parts)
    # An infinite real part decides the size, even where the angle has no sine.
    has_no_angle, zero = ~(abs(angle) < math.inf), k.constant(0, dtype)
    re = k.where(has_no_angle & (z[0] == math.inf), math.inf, re)
    vanishes = has_no_angle & (z[0] == -math.inf)
    return k.where(vanishes, zero, re), k.where(
        vanishes | (angle == 0), signed_like(angle, zero), im
    )


def _exact_sum(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The rounded sum, and what rounding took from it."""
    total = a + b
    share_of_b = total - a
    return total, (a - (total - share_of_b)) + (b - share_of_b)


def _exact_square(x: Expr) -> tuple[Expr, Expr]:
    """Likewise. Products of halves of `x` are exact, whether or not a compiler fuses them."""
    dtype, dropped = x.dtype, x.dtype.fraction_bits // 2 + 1
    high = (x.view(dtype.unsigned) + (1 << dropped - 1) >> dropped << dropped).view(dtype)
    low = x - high
    square = high * high + (2 * high * low + low * low)
    return square, (high * high - square) + 2 * high * low + low * low


def _squared_size_less_one(z: Parts) -> Expr:
    """|z|**2 - 1, with all its digits however near `z` is to the unit circle."""
    large, large_error = _exact_square(_larger_part(z))
    small, small_error = _exact_square(k.minimum(abs(z[0]), abs(z[1])))
    total, first_error = _exact_sum(large, k.constant(-1, large.dtype))
    total, second_error = _exact_sum(total, small)
    errors, third_error = _exact_sum(large_error, small_error)
    return (total + errors) + (first_error + second_error + third_error)


def _log(z: Parts) -> Parts:
    moderate, of_factor = _moderated(z)
    size = apply("hypot", *moderate)
    is_near_one = (size > 0.7) & (size < 2)
    near, far = log1p(_squared_size_less_one(z)) * 0.5, k.log(size) - of_factor(math.log)
    return k.where(is_near_one, near, far), apply("atan2", z[1], z[0])


def _whole_power(z: Parts, count: Expr) -> Parts:
    """By squaring. The first factor is taken as it is, since an infinity times 1 + 0j has a NaN."""
    result = z
    for bit in range(1, _LARGEST_WHOLE_EXPONENT.bit_length()):
        z = _multiply(z, z)
        is_first = count & (1 << bit) - 1 == 0
        result = _choose(count >> bit & 1 == 1, _choose(is_first, z, _multiply(result, z)), result)
    return result


def _power(z: Parts, w: Parts) -> Parts:
    dtype = z[0].dtype
    general = _exp(_plain_product(w, _log(z)))

    is_whole = (w[1] == 0) & (k.rint(w[0]) == w[0]) & (abs(w[0]) <= _LARGEST_WHOLE_EXPONENT)
    product = _whole_power(z, k.where(is_whole, abs(w[0]), 0).astype(DType.int32))
    # A product that has left the range of normal numbers has lost what its reciprocal needs.
    is_invertible = _is_finite(product) & (_larger_part(product) >= _least_normal(dtype))
    result = _choose(is_whole & (w[0] > 0), product, general)
    result = _choose(is_whole & (w[0] < 0) & is_invertible, _reciprocal(product), result)

    of_zero = k.where(w[0] > 0, k.constant(0, dtype), math.nan)
    return _choose(_is_zero(w), _one(dtype), _choose(_is_zero(z), (of_zero, of_zero), result))


def _sqrt(z: Parts) -> Parts:
    moderate, of_factor = _moderated(z)
    root = k.sqrt((apply("hypot", *moderate) + abs(moderate[0])) * 0.5)
    large = root * of_factor(lambda factor: factor**-0.5)
    small = k.where(large == 0, 0, abs(z[1]) / (large + large))
    re, im = _choose(z[0] < 0, (small, large), (large, small))
    re, im = _choose(abs(z[1]) == math.inf, (math.inf, math.inf), (re, im))
    return re, signed_like(z[1], abs(im))


COMPLEX: dict[str, Callable[..., Parts]] = {
    "add": lambda z, w: (z[0] + w[0], z[1] + w[1]),
    "subtract": lambda z, w: (z[0] - w[0], z[1] - w[1]),
    "multiply": _multiply,
    "divide": _divide,
    "reciprocal": _reciprocal,
    "square": lambda z: _multiply(z, z),
    "negative": lambda z: (-z[0], -z[1]),
    "positive": lambda z: z,
    "conjugate": lambda z: (z[0], -z[1]),
    "absolute": lambda z: [apply("hypot", *z)],
    "sign": _sign,
    "exp": _exp,
    "log": _log,
    "power": _power,
    "sqrt": _sqrt,
    "equal": lambda z, w: [(z[0] == w[0]) & (z[1] == w[1])],
    "not_equal": lambda z, w: [(z[0] != w[0]) | (z[1] != w[1])],
    "isnan": lambda z: [_is_nan(z)],
    "isinf": lambda z: [_is_infinite(z)],
    "isfinite": lambda z: [_is_finite(z)],
}
