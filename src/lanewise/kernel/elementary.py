"""exp, log and hypot in plain vector arithmetic, and the steps that other functions share."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import (
    Expr,
    Operand,
    apply,
    constant,
    maximum,
    minimum,
    multiply_add,
    where,
)
from lanewise.kernel import fits

LOG2_E = math.log2(math.e)

# ln 2 in two parts. The first is short enough that its product with an exponent is exact.
LN2 = {
    DType.float32: (0.693359375, -2.1219444005469057e-4),
    DType.float64: (0.6931471803691238, 1.9082149292705877e-10),
}

# Minimax fits of 2**x on [-1/2, 1/2], by degree, after the constant term of exactly 1.
# Their relative errors are 1e-4, 3e-6, 9e-8, 2e-9, 2e-16 and 3e-18.
# fmt: off
_EXP2 = {
    3: (0.693282927, 0.2422109595, 0.0550089318),
    4: (0.6931241934, 0.2402409861, 0.0559064247, 0.0095828531),
    5: (0.6931469775819996, 0.24022242074212857, 0.055507337678716406, 0.009671513151641437,
        0.001326471979680821),
    6: (0.6931472028571217, 0.24022647913338432, 0.05550332467873831, 0.009618437377048284,
        0.001339887544119712, 0.0001535335913053265),
    10: (0.6931471805599492, 0.24022650695909104, 0.05550410866448172, 0.009618129107982924,
         0.001333355822581488, 0.00015403529994484325, 1.5252659420058335e-05,
         1.3215653488976055e-06, 1.0208324305561623e-07, 7.038195989895796e-09),
    11: (0.6931471805599453, 0.2402265069591013, 0.055504108664820084, 0.009618129107594122,
         0.0013333558146774607, 0.00015403530457106345, 1.5252733493190626e-05,
         1.321543528568003e-06, 1.0178199524235818e-07, 7.0737826142859365e-09,
         4.4347812964571683e-10),
}
# fmt: on

_LONGEST_CHAIN, _LOW_TERMS = 12, 6  # See polynomial().

# decay() gives 0 from 2**-cutoff down: a little under 1e-30 and 1e-300.
DECAY_CUTOFF = {DType.float32: 101, DType.float64: 998}


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Horner's rule, with the constant term first.

    A long chain of dependent steps would leave the machine waiting. So the high terms of a long
    polynomial are split into even and odd ones, which are summed side by side. The low terms stay
    in one chain, since those two sums may cancel.
    """
    if len(coefficients) > _LONGEST_CHAIN:
        coefficients, high = coefficients[:_LOW_TERMS], coefficients[_LOW_TERMS:]
        result = multiply_add(polynomial(x * x, high[1::2]), x, polynomial(x * x, high[::2]))
    else:
        coefficients, result = coefficients[:-1], constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients):
        result = multiply_add(result, x, coefficient)
    return result


def rounder(dtype: DType) -> float:
    """A magic number. Adding it to a small float leaves the nearest integer in the low bits."""
    return float(3 << dtype.fraction_bits - 1)


def decay(gap: Expr, rate: Operand = LOG2_E, rate_error: Expr | None = None, *, bits: int) -> Expr:
    """`2 ** (rate * gap)` for gap <= 0 < rate, cheaply, for a result that is kept in `bits`.

    `rate_error` is what rounding took from the rate.
    Tiny results are exactly 0, so neither they nor their later products are slow subnormals.
    """
    dtype, cutoff = gap.dtype, DECAY_CUTOFF[gap.dtype]
    gap = maximum(-cutoff / rate, gap)
    # With this bias the exponent field, and so the power, reaches 0 at the cutoff.
    magic = rounder(dtype) + cutoff
    whole = multiply_add(gap, rate, magic)
    fraction = multiply_add(gap, rate, magic - whole)
    if rate_error is not None:
        fraction = multiply_add(gap, rate_error, fraction)
    power = (whole.view(dtype.unsigned) << dtype.fraction_bits).view(dtype)
    unbias = 2.0 ** (dtype.exponent_bias - cutoff)
    fit = _EXP2[{8: 3, 16: 4, 32: 5, 64: 10}[bits]]
    return polynomial(fraction, [unbias * term for term in (1, *fit)]) * power


def clamp(x: Expr, limit: float) -> Expr:
    """Limits `x` to [-limit, limit]. A NaN stays a NaN."""
    return minimum(limit, maximum(-limit, x))


def signed_like(x: Expr, magnitude: Expr) -> Expr:
    """C's `copysign(magnitude, x)`, for a magnitude whose sign bit is clear."""
    bits, sign = x.dtype.unsigned, constant(-0.0, x.dtype).view(x.dtype.unsigned)
    return (magnitude.view(bits) | x.view(bits) & sign).view(x.dtype)


def _from_exponent_field(word: Expr, dtype: DType) -> Expr:
    """The power of two whose biased exponent is in the low bits of `word`."""
    return (word << dtype.fraction_bits).view(dtype)


def _exp_series(rest: Expr, rate: float = LOG2_E, scale: float = 1) -> Expr:
    """`scale * 2 ** (rate * rest)`, where that exponent is at most 1/2 in size."""
    fit = _EXP2[6 if rest.dtype is DType.float32 else 11]
    return polynomial(rest, [scale * term * rate**power for power, term in enumerate((1, *fit))])


def _exponent_limit(dtype: DType) -> int:
    """An exponent so large that 2**limit overflows, and 2**-limit rounds to zero."""
    return dtype.exponent_bias + dtype.fraction_bits + 4


def _wide_rounder(dtype: DType) -> float:
    """A `rounder` that leaves an exponent as `_times_power_of_two` takes it."""
    return rounder(dtype) + 2 * dtype.exponent_bias


def _times_power_of_two(value: Expr, shifted: Expr) -> Expr:
    """`value * 2**n`, where `shifted` is `n` plus `_wide_rounder`.

    The power comes in two halves, since alone it may overflow where the result does not.
    """
    word = shifted.view(value.dtype.unsigned)
    for half in (word >> 1, word - (word >> 1)):
        value = value * _from_exponent_field(half, value.dtype)
    return value


def _reduce_exponent(x: Expr, magic: float) -> tuple[Expr, Expr, Expr]:
    """The range reduction of exp, by the whole number n that is nearest to x / log 2.

    It gives `magic + n`, then `n`, then `x` less `n` times the first part of log 2.
    """
    shifted, (high, _) = multiply_add(x, LOG2_E, magic), LN2[x.dtype]
    return shifted, shifted - magic, multiply_add(shifted - magic, -high, x)


def exp(x: Expr, scale: float = 1) -> Expr:
    """`scale * exp(x)`. The scale is a power of two near 1, applied before anything overflows."""
    dtype = x.dtype
    x = clamp(x, _exponent_limit(dtype) / LOG2_E)
    shifted, whole, rest = _reduce_exponent(x, _wide_rounder(dtype))
    rest = multiply_add(whole, -LN2[dtype][1], rest)
    return _times_power_of_two(_exp_series(rest, scale=scale), shifted)


def precise_exp(x: Expr, error: Expr) -> Expr:
    """exp(x + error) for a tiny error. It gives any result that a float can hold exactly."""
    dtype = x.dtype
    x = clamp(x, _exponent_limit(dtype) / LOG2_E)
    shifted, whole, high = _reduce_exponent(x, _wide_rounder(dtype))
    low = multiply_add(whole, -LN2[dtype][1], error)
    rest = high + low
    low = multiply_add(rest * rest, polynomial(rest, fits.EXPM1[dtype]), low)
    return _times_power_of_two(1 + (high + low), shifted)


def exp2(x: Expr) -> Expr:
    """Exact for whole numbers."""
    x, magic = clamp(x, _exponent_limit(x.dtype)), _wide_rounder(x.dtype)
    shifted = x + magic
    return _times_power_of_two(_exp_series(x - (shifted - magic), rate=1), shifted)


def exp_of_negative(x: Expr, error: Expr | None = None) -> Expr:
    """A shorter exp(x + error) for x <= 0, where nothing can overflow."""
    dtype = x.dtype
    # With this bias the power is a normal number, or exactly 0 where the result rounds to 0.
    cutoff = dtype.exponent_bias + dtype.fraction_bits + 1
    shifted, whole, rest = _reduce_exponent(maximum(-cutoff / LOG2_E, x), rounder(dtype) + cutoff)
    if error is None:
        rest = multiply_add(whole, -LN2[dtype][1], rest)
    else:
        rest += multiply_add(whole, -LN2[dtype][1], error)
    series = _exp_series(rest, scale=2.0 ** (dtype.exponent_bias - cutoff))
    return series * _from_exponent_field(shifted.view(dtype.unsigned), dtype)


def _expm1_series(rest: Expr, rate: int = 1) -> Expr:
    """expm1(rate * rest) / rate."""
    fit = [term * rate ** (power + 1) for power, term in enumerate(fits.EXPM1[rest.dtype])]
    return multiply_add(rest * rest, polynomial(rest, fit), rest)


def split_exp(x: Expr, rate: int) -> tuple[Expr, Expr]:
    """A power of two and an excess, with exp(rate * x) = power * (1 + rate * excess).

    The excess keeps its digits near zero. Its error grows with x, so this suits functions that
    level off. The power must be a normal number.
    """
    dtype, magic = x.dtype, rounder(x.dtype) + x.dtype.exponent_bias
    shifted = multiply_add(x, rate * LOG2_E, magic)
    rest = multiply_add(shifted - magic, -math.log(2) / rate, x)
    return _from_exponent_field(shifted.view(dtype.unsigned), dtype), _expm1_series(rest, rate)


def expm1(x: Expr) -> Expr:
    """exp(x) - 1. It computes half of that first, since the whole power of two may overflow."""
    dtype, bias = x.dtype, x.dtype.exponent_bias
    clamped = minimum((bias + 1.25) / LOG2_E, maximum(-40, x))
    shifted, whole, rest = _reduce_exponent(clamped, rounder(dtype) + bias - 1)
    excess = _expm1_series(multiply_add(whole, -LN2[dtype][1], rest))
    half_power = _from_exponent_field(shifted.view(dtype.unsigned), dtype)
    return where(abs(x) < 2.0**-60, x, multiply_add(half_power, excess, half_power - 0.5) * 2)


def split_normal(x: Expr, extra_exponent: Operand = 0) -> tuple[Expr, Expr]:
    """Splits a positive, normal x into 2**exponent * (1 + f), and adds `extra_exponent`.

    Both results are floats, and 1 + f is between the square roots of 1/2 and 2.
    """
    dtype, bits = x.dtype, x.dtype.fraction_bits
    one, root, magic = (constant(v, dtype).view(dtype.unsigned) for v in (1, 0.5**0.5, 2**bits))
    moved = x.view(dtype.unsigned) + (one - root)
    offset = 2**bits + dtype.exponent_bias - extra_exponent
    exponent = (moved >> bits | magic).view(dtype) - offset
    return exponent, ((moved & (1 << bits) - 1) + root).view(dtype) - 1


def split_float(x: Expr) -> tuple[Expr, Expr]:
    """`split_normal`, for subnormals too."""
    dtype, bits = x.dtype, x.dtype.fraction_bits
    is_subnormal = x < 2.0 ** (1 - dtype.exponent_bias)
    normal = where(is_subnormal, x * 2.0**bits, x)
    return split_normal(normal, where(is_subnormal, -bits, constant(0, dtype)))


def log_tail(f: Expr, addend: Expr | None = None) -> Expr:
    """log(1 + f) - f, plus `addend`. The logarithm is 2 atanh(s), and 2 s is f - s f."""
    s = f / (f + 2)
    series = polynomial(s * s, [2 * term for term in fits.ATANH[f.dtype]])
    slope = multiply_add(s * s, series, -f)
    return s * slope if addend is None else multiply_add(s, slope, addend)


def log_of_parts(exponent: Expr, f: Expr) -> Expr:
    high, low = LN2[f.dtype]
    return multiply_add(exponent, high, log_tail(f, exponent * low) + f)


def log_of_normal(x: Expr) -> Expr:
    """The logarithm of a positive, normal number."""
    return log_of_parts(*split_normal(x))


def with_log_limits(x: Expr, logarithm: Expr) -> Expr:
    """Completes a logarithm that is right only where x is positive and finite."""
    otherwise = where(x == 0, -math.inf, constant(math.nan, x.dtype))
    return where(x > 0, where(x == math.inf, x, logarithm), otherwise)


def log(x: Expr) -> Expr:
    return with_log_limits(x, log_of_parts(*split_float(x)))


def hypot(x: Expr, y: Expr) -> Expr:
    """A power of two brings the larger side to where its square is an ordinary number."""
    larger, reach = maximum(abs(x), abs(y)), 2.0 ** (x.dtype.exponent_bias // 3)
    one, step = constant(1, x.dtype), reach**2 * 2.0**10
    scale = where(larger > reach, one / step, where(larger < 1 / reach, one * step, one))
    root = apply("sqrt", multiply_add(x * scale, x * scale, y * scale * (y * scale)))
    back = where(larger > reach, one * step, where(larger < 1 / reach, one / step, one))
    return where((abs(x) == math.inf) | (abs(y) == math.inf), math.inf, root * back)
