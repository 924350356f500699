"""NumPy's ufuncs on one complex element, which is a pair of reals."""

from __future__ import annotations

import math
from collections.abc import Callable

from lanewise import kernel as k
from lanewise.ir.expressions import apply
from lanewise.ops.arithmetic import Parts


def _multiply(z: Parts, w: Parts) -> Parts:
    return z[0] * w[0] - z[1] * w[1], z[0] * w[1] + z[1] * w[0]


def _divide(z: Parts, w: Parts) -> Parts:
    """Smith's way, which divides by the larger part first and so does not overflow."""
    is_flat = abs(w[0]) >= abs(w[1])
    large, small = k.where(is_flat, w[0], w[1]), k.where(is_flat, w[1], w[0])
    first, second = k.where(is_flat, z[0], z[1]), k.where(is_flat, z[1], z[0])
    ratio = small / large
    scale = 1 / (large + small * ratio)
    re, im = (first + second * ratio) * scale, (second - first * ratio) * scale
    parts = re, k.where(is_flat, im, -im)
    is_zero = (w[0] == 0) & (w[1] == 0)
    return [k.where(is_zero, own / abs(w[0]), part) for own, part in zip(z, parts, strict=True)]


def _exp(z: Parts) -> Parts:
    size = k.exp(z[0])
    vanishes = z[0] == -math.inf
    re = k.where(vanishes, 0, size * apply("cos", z[1]))
    return re, k.where(vanishes | (z[1] == 0), 0, size * apply("sin", z[1]))


def _log(z: Parts) -> Parts:
    return k.log(apply("hypot", *z)), apply("atan2", z[1], z[0])


def _power(z: Parts, w: Parts) -> Parts:
    is_one, is_zero = (w[0] == 0) & (w[1] == 0), (z[0] == 0) & (z[1] == 0) & (w[0] > 0)
    re, im = _exp(_multiply(_log(z), w))
    return k.where(is_one, 1, k.where(is_zero, 0, re)), k.where(is_one | is_zero, 0, im)


def _sqrt(z: Parts) -> Parts:
    large = k.sqrt(apply("hypot", *z) * 0.5 + abs(z[0]) * 0.5)
    large = k.where(abs(z[1]) == math.inf, math.inf, large)
    small = k.where(
        large == 0, 0, k.where(abs(z[1]) == math.inf, math.inf, abs(z[1]) / large * 0.5)
    )
    im = k.where(z[0] < 0, large, small)
    return k.where(z[0] < 0, small, large), k.where(z[1].view(im.dtype.signed) < 0, -im, im)


def _is_nan(z: Parts) -> k.Expr:
    return (z[0] != z[0]) | (z[1] != z[1])


def _is_infinite(z: Parts) -> k.Expr:
    return (abs(z[0]) == math.inf) | (abs(z[1]) == math.inf)


COMPLEX: dict[str, Callable[..., Parts]] = {
    "add": lambda z, w: (z[0] + w[0], z[1] + w[1]),
    "subtract": lambda z, w: (z[0] - w[0], z[1] - w[1]),
    "multiply": _multiply,
    "divide": _divide,
    "reciprocal": lambda z: _divide([k.constant(part, z[0].dtype) for part in (1, 0)], z),
    "square": lambda z: _multiply(z, z),
    "negative": lambda z: (-z[0], -z[1]),
    "positive": lambda z: z,
    "conjugate": lambda z: (z[0], -z[1]),
    "absolute": lambda z: [apply("hypot", *z)],
    "exp": _exp,
    "log": _log,
    "power": _power,
    "sqrt": _sqrt,
    "equal": lambda z, w: [(z[0] == w[0]) & (z[1] == w[1])],
    "not_equal": lambda z, w: [(z[0] != w[0]) | (z[1] != w[1])],
    "isnan": lambda z: [_is_nan(z)],
    "isinf": lambda z: [_is_infinite(z)],
    "isfinite": lambda z: [~(_is_nan(z) | _is_infinite(z))],
}
