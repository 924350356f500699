"""The circular functions and their inverses, for float32 and float64."""

from __future__ import annotations

import math

from lanewise.ir.expressions import Expr, constant, maximum, minimum, multiply_add, where
from lanewise.ir.functions import sqrt
from lanewise.kernel import fits
from lanewise.kernel.angles import ReducedAngle, pi
from lanewise.kernel.elementary import polynomial, signed_like
from lanewise.kernel.exact import float_parts


def _odd_series(x: Expr, square: Expr, fit: fits.Fit) -> Expr:
    """`x + x**3 P(x**2)`, where `fit` has the coefficients of P."""
    return multiply_add(x * square, polynomial(square, fit[x.dtype]), x)


def _sine_and_cosine(rest: Expr) -> tuple[Expr, Expr]:
    square = rest * rest
    return _odd_series(rest, square, fits.SIN), polynomial(square, (1, *fits.COS[rest.dtype]))


def _flipped(value: Expr, word: Expr) -> Expr:
    """Negated where the top bit of `word` is set."""
    sign_bit = 1 << (word.dtype.bits - 1)
    return (value.view(word.dtype) ^ (word & sign_bit)).view(value.dtype)


def sin(x: Expr, angle: ReducedAngle) -> Expr:
    """`angle` is `reduce_angle(x)`, which `sin`, `cos` and `tan` of one `x` can share."""
    sine, cosine = _sine_and_cosine(angle.rest)
    sign = (angle.quadrant << (x.dtype.bits - 2)) ^ x.view(x.dtype.unsigned)
    return _flipped(where(angle.quadrant & 1 == 0, sine, cosine), sign)


def cos(x: Expr, angle: ReducedAngle) -> Expr:
    sine, cosine = _sine_and_cosine(angle.rest)
    sign = (angle.quadrant + 1) << (x.dtype.bits - 2)
    return _flipped(where(angle.quadrant & 1 == 0, cosine, sine), sign)


def tan(x: Expr, angle: ReducedAngle) -> Expr:
    sine, cosine = _sine_and_cosine(angle.rest)
    is_even = angle.quadrant & 1 == 0
    sign = (angle.quadrant << (x.dtype.bits - 1)) ^ x.view(x.dtype.unsigned)
    return _flipped(where(is_even, sine, cosine) / where(is_even, cosine, sine), sign)


def _from_quarter_turns(count: int, angle: Expr) -> Expr:
    """`count` times π/2, less `angle`."""
    high, low = float_parts(count * pi() / 2, angle.dtype, 2)
    return high - (angle - low)


def _folded_asin(x: Expr) -> tuple[Expr, Expr]:
    """Gives whether |x| <= 1/2, and an angle: asin |x| if so, and half of acos |x| if not."""
    is_small = abs(x) <= 0.5
    square = where(is_small, x * x, multiply_add(abs(x), -0.5, 0.5))
    return is_small, _odd_series(where(is_small, abs(x), sqrt(square)), square, fits.ASIN)


def asin(x: Expr) -> Expr:
    is_small, angle = _folded_asin(x)
    return signed_like(x, where(is_small, angle, _from_quarter_turns(1, angle + angle)))


def acos(x: Expr) -> Expr:
    is_small, angle = _folded_asin(x)
    near_end = where(x < 0, _from_quarter_turns(2, angle + angle), angle + angle)
    return where(is_small, _from_quarter_turns(1, signed_like(x, angle)), near_end)


def _octant_angle(height: Expr, width: Expr) -> Expr:
    """The inverse tangent of the lesser side over the greater."""
    # Each side is second in one of the two, so a NaN in either reaches the slope.
    slope = minimum(width, height) / maximum(height, width)
    return where(height == width, math.pi / 4, _odd_series(slope, slope * slope, fits.ATAN))


def atan(x: Expr) -> Expr:
    angle = _octant_angle(abs(x), constant(1, x.dtype))
    return signed_like(x, where(abs(x) > 1, _from_quarter_turns(1, angle), angle))


def atan2(y: Expr, x: Expr) -> Expr:
    height, width, x_bits = abs(y), abs(x), x.view(x.dtype.unsigned)
    angle = where(height + width == 0, 0, _octant_angle(height, width))
    steep = _from_quarter_turns(1, _flipped(angle, x_bits))
    flat = where(x.view(x.dtype.signed) < 0, _from_quarter_turns(2, angle), angle)
    return signed_like(y, where(height > width, steep, flat))
