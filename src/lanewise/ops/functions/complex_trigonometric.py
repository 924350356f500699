"""Circular and hyperbolic functions of one complex element, and their inverses.

Branch cuts and special values are C's: the sign of a zero chooses the side of a cut.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from lanewise import kernel as k
from lanewise.ir.expressions import Expr, apply
from lanewise.kernel import derived
from lanewise.kernel.derived import signed_like
from lanewise.ops.arithmetic import Parts
from lanewise.ops.functions.complex_arithmetic import (
    choose,
    is_infinite,
    larger_part,
    reciprocal,
    sqrt,
)
from lanewise.ops.functions.complex_exponential import from_polar, log_of_size, squared_size_plus

_ONE_SIDED = 20  # From here up, exp(-x) is lost beside exp(x), even in float64.


def _rotated(function: Callable[[Parts], Parts]) -> Callable[[Parts], Parts]:
    """`function(i z) / i`, which turns a hyperbolic function into a circular one, and back."""

    def rotated(z: Parts) -> Parts:
        re, im = function((-z[1], z[0]))
        return im, -re

    return rotated


def _times_sign(value: Expr, sign: Expr) -> Expr:
    return value * signed_like(sign, k.constant(1, sign.dtype))


def _hyperbolic(z: Parts, along_cosine: Expr, along_sine: Expr) -> Parts:
    """`along_cosine * cos(y)` and `along_sine * sin(y)`. Each factor is sinh or cosh of |x|."""
    x, y = z
    near = along_cosine * apply("cos", y), along_sine * apply("sin", y)
    far = from_polar(abs(x), y, lambda exponent: k.exp(exponent) * 0.5)
    re, im = choose(abs(x) > _ONE_SIDED, far, near)
    # A factor of zero gives zero, even where the other is a NaN.
    has_no_angle = ~(abs(y) < math.inf)
    re = k.where(has_no_angle & (along_cosine == 0), 0, re)
    im = k.where(has_no_angle & (along_sine == 0), 0, im)
    return re, k.where(y == 0, y, im)


def sinh(z: Parts) -> Parts:
    re, im = _hyperbolic(z, derived.sinh(abs(z[0])), derived.cosh(z[0]))
    return _times_sign(re, z[0]), im


def cosh(z: Parts) -> Parts:
    re, im = _hyperbolic(z, derived.cosh(z[0]), derived.sinh(abs(z[0])))
    return re, _times_sign(im, z[0])


def tanh(z: Parts) -> Parts:
    """The denominator is a sum of squares, so it does not cancel near a pole."""
    x, y = z
    sine, cosine, growth = apply("sin", y), apply("cos", y), derived.sinh(x)
    denominator = k.multiply_add(growth, growth, cosine * cosine)
    near = growth * derived.cosh(x) / denominator, sine * cosine / denominator
    decay, has_angle = k.exp(-abs(x)), abs(y) < math.inf
    far_im = k.where(has_angle, 4 * sine * cosine * decay * decay, 0)
    is_far = (abs(x) > _ONE_SIDED) & (has_angle | (abs(x) == math.inf))
    re, im = choose(is_far, (signed_like(x, k.constant(1, x.dtype)), far_im), near)
    return k.where(x == 0, x, re), k.where(y == 0, y, im)


def cos(z: Parts) -> Parts:
    return cosh((-z[1], z[0]))


def _is_far(z: Parts) -> Expr:
    """Whether `z` is so large that adding 1 does not change it."""
    return (larger_part(z) > 2.0 ** (z[0].dtype.fraction_bits + 2)) | is_infinite(z)


def _roots(z: Parts) -> tuple[Parts, Parts]:
    """The square roots of 1 - z and 1 + z, each reflected into the first quadrant.

    Kahan's formulas for the inverse sine and cosine use these, and then no term cancels.
    """
    return sqrt((1 - z[0], abs(z[1]))), sqrt((1 + z[0], abs(z[1])))


def _inverse_height(z: Parts) -> Expr:
    """The magnitude of the imaginary part of both the inverse sine and the inverse cosine."""
    below, above = _roots(z)
    near = apply("asinh", k.multiply_add(below[0], above[1], below[1] * above[0]))
    return k.where(_is_far(z), log_of_size(z) + math.log(2), near)


def arcsin(z: Parts) -> Parts:
    below, above = _roots(z)
    cosine = k.multiply_add(below[0], above[0], below[1] * above[1])
    re = apply("atan2", z[0], k.where(_is_far(z), abs(z[1]), cosine))
    return k.where(z[0] == 0, z[0], re), signed_like(z[1], abs(_inverse_height(z)))


def arccos(z: Parts) -> Parts:
    below, above = _roots(z)
    is_far = _is_far(z)
    angle = apply("atan2", *choose(is_far, (abs(z[1]), z[0]), (below[0], above[0])))
    re = k.where(z[0] == 0, math.pi / 2, k.where(is_far, angle, angle * 2))
    return re, signed_like(-z[1], abs(_inverse_height(z)))


def arccosh(z: Parts) -> Parts:
    re, im = arccos(z)
    return abs(im), signed_like(z[1], abs(re))


def arctanh(z: Parts) -> Parts:
    x, y = abs(z[0]), abs(z[1])
    re = derived.log1p(4 * x / k.multiply_add(1 - x, 1 - x, y * y)) * 0.25
    # Beside the pole at 1, the square of y may underflow.
    is_beside_pole = (x == 1) & (y < 2.0**-x.dtype.fraction_bits)
    re = k.where(is_beside_pole, (math.log(2) - k.log(y)) * 0.5, re)
    im = apply("atan2", 2 * y, 0 - squared_size_plus(z, k.constant(-1, x.dtype))) * 0.5
    re = k.where(_is_far(z), reciprocal((x, y))[0], re)
    re = k.where(is_infinite(z) | (x == 0), 0, re)
    is_right_angle = _is_far(z) & (y == y) & ((x == x) | (y == math.inf))
    im = k.where(is_right_angle, math.pi / 2, im)
    return signed_like(z[0], abs(re)), signed_like(z[1], abs(im))


sin, tan, arcsinh, arctan = map(_rotated, (sinh, tanh, arcsin, arctanh))
