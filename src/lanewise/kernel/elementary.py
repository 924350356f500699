"""Elementary functions in plain vector arithmetic, where libm would take a call for each lane."""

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

LOG2_E = math.log2(math.e)

# ln 2 in two parts. The first is short enough that its product with an exponent is exact.
_LN2 = {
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

# The bits of 2/π, 28 at a time. Times a float32, each piece is exact in float64.
_TWO_OVER_PI = (0xA2F9836, 0xE4E4415, 0x29FC275, 0x7D1F534, 0xDDC0DB6, 0x295993C, 0x439041F)

# decay() gives 0 from 2**-cutoff down: a little under 1e-30 and 1e-300.
DECAY_CUTOFF = {DType.float32: 101, DType.float64: 998}


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Horner's rule, with the constant term first."""
    result = constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = multiply_add(result, x, coefficient)
    return result


def rounder(dtype: DType) -> float:
    """Adding this rounds a small number to an integer, and leaves that in the low bits."""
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


def exp(x: Expr) -> Expr:
    dtype, (high, low) = x.dtype, _LN2[x.dtype]
    limit = (dtype.exponent_bias + dtype.fraction_bits + 4) / LOG2_E
    x = minimum(limit, maximum(-limit, x))
    shifted = multiply_add(x, LOG2_E, rounder(dtype))
    whole = shifted - rounder(dtype)
    rest = multiply_add(whole, -low, multiply_add(whole, -high, x))
    fit = _EXP2[6 if dtype is DType.float32 else 11]
    result = polynomial(rest, [term * LOG2_E**power for power, term in enumerate((1, *fit))])
    # The power comes in two halves, since alone it may overflow where the result does not.
    exponent = shifted.view(dtype.signed) - constant(rounder(dtype), dtype).view(dtype.signed)
    for half in (exponent >> 1, exponent - (exponent >> 1)):
        result = result * (half + dtype.exponent_bias << dtype.fraction_bits).view(dtype)
    return result


def log(x: Expr) -> Expr:
    dtype, bits = x.dtype, x.dtype.fraction_bits
    subnormal = x < 2.0 ** (1 - dtype.exponent_bias)
    result = log_of_normal(where(subnormal, x * 2.0**bits, x), where(subnormal, -bits, x * 0))
    return where(x > 0, where(x == math.inf, x, result), where(x == 0, x - math.inf, math.nan))


def log_of_normal(x: Expr, extra_exponent: Operand = 0) -> Expr:
    """The logarithm of a positive, normal number; of `x * 2**extra_exponent` if that is given."""
    dtype, bits, (high, low) = x.dtype, x.dtype.fraction_bits, _LN2[x.dtype]
    # Split x into 2**exponent * (1 + f), with 1 + f between the square roots of 1/2 and 2.
    one, root, magic = (constant(v, dtype).view(dtype.unsigned) for v in (1, 0.5**0.5, 2**bits))
    moved = x.view(dtype.unsigned) + (one - root)
    exponent = (moved >> bits | magic).view(dtype) - (
        2**bits + dtype.exponent_bias - extra_exponent
    )
    f = ((moved & (1 << bits) - 1) + root).view(dtype) - 1
    # log(1 + f) = 2 atanh(s), arranged so that the leading term is the exact f.
    s = f / (f + 2)
    terms = 4 if dtype is DType.float32 else 10
    series = polynomial(s * s, [2 / (2 * term + 3) for term in range(terms)])
    small = multiply_add(s, multiply_add(s * s, series, -f), exponent * low)
    return multiply_add(exponent, high, small + f)


def sine(x: Expr, quarter_turns: int) -> Expr:
    """Of a float32 of any size, plus some quarter turns. Whole turns come off with no rounding."""
    wide = x.astype(DType.float64)
    pieces = [wide * (bits * 2.0 ** (-29 - 28 * at)) for at, bits in enumerate(_TWO_OVER_PI)]
    halves = constant(quarter_turns / 2, DType.float64)  # Of a turn.
    for piece in pieces[:5]:
        halves += multiply_add(apply("rint", piece * 0.5), -2, piece)
    whole = apply("rint", halves + pieces[5])
    rest = halves - whole + pieces[5] + pieces[6]
    angle = (rest * math.pi).astype(x.dtype)
    series = [(-1) ** term / math.factorial(2 * term + 1) for term in range(1, 7)]
    result = multiply_add(angle * angle * polynomial(angle * angle, series), angle, angle)
    result = where(apply("rint", whole * 0.5) != whole * 0.5, -result, result)
    return result if quarter_turns else where(x == 0, x, result)


def hypot(x: Expr, y: Expr) -> Expr:
    """A power of two brings the larger side to where its square is an ordinary number."""
    larger, reach = maximum(abs(x), abs(y)), 2.0 ** (x.dtype.exponent_bias // 3)
    one, step = constant(1, x.dtype), reach**2 * 2.0**10
    scale = where(larger > reach, one / step, where(larger < 1 / reach, one * step, one))
    root = apply("sqrt", multiply_add(x * scale, x * scale, y * scale * (y * scale)))
    back = where(larger > reach, one * step, where(larger < 1 / reach, one / step, one))
    return where((abs(x) == math.inf) | (abs(y) == math.inf), math.inf, root * back)
