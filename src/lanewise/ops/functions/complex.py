"""NumPy's ufuncs on one complex element, which is a pair of reals. A real result has one part."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from lanewise import kernel as k
from lanewise.ir.expressions import Expr, apply
from lanewise.ops.arithmetic import Parts
from lanewise.ops.functions import complex_arithmetic as arithmetic
from lanewise.ops.functions import complex_exponential as exponential
from lanewise.ops.functions import complex_trigonometric as trigonometric
from lanewise.ops.functions.complex_arithmetic import choose, is_nan, is_zero


def _precedes(z: Parts, w: Parts, compare: Callable[[Expr, Expr], Expr]) -> Expr:
    """Real parts decide, and `compare` breaks a tie. A NaN in any part makes it false."""
    by_real_part = (z[0] < w[0]) & (z[1] == z[1]) & (w[1] == w[1])
    return by_real_part | ((z[0] == w[0]) & compare(z[1], w[1]))


def _logical(name: str) -> Callable[..., Parts]:
    return lambda *operands: [apply(name, *(~is_zero(z) for z in operands))]


# Each of these, and each one's inverse, is a function of `complex_trigonometric`.
_CIRCULAR = ("sin", "cos", "tan", "sinh", "cosh", "tanh")

COMPLEX: dict[str, Callable[..., Parts]] = {
    "add": lambda z, w: (z[0] + w[0], z[1] + w[1]),
    "subtract": lambda z, w: (z[0] - w[0], z[1] - w[1]),
    "multiply": arithmetic.multiply,
    "divide": arithmetic.divide,
    "reciprocal": arithmetic.reciprocal,
    "square": lambda z: arithmetic.multiply(z, z),
    "sqrt": arithmetic.sqrt,
    "negative": lambda z: (-z[0], -z[1]),
    "positive": lambda z: z,
    "conjugate": lambda z: (z[0], -z[1]),
    "absolute": lambda z: [apply("hypot", *z)],
    "sign": arithmetic.sign,
    "rint": lambda z: (k.rint(z[0]), k.rint(z[1])),
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "log": exponential.log,
    "log2": lambda z: [part * math.log2(math.e) for part in exponential.log(z)],
    "log10": lambda z: [part * math.log10(math.e) for part in exponential.log(z)],
    "log1p": exponential.log1p,
    "power": exponential.power,
    "float_power": exponential.power,
    **{name: getattr(trigonometric, name) for name in _CIRCULAR},
    **{f"arc{name}": getattr(trigonometric, f"arc{name}") for name in _CIRCULAR},
    "equal": lambda z, w: [(z[0] == w[0]) & (z[1] == w[1])],
    "not_equal": lambda z, w: [(z[0] != w[0]) | (z[1] != w[1])],
    "less": lambda z, w: [_precedes(z, w, operator.lt)],
    "less_equal": lambda z, w: [_precedes(z, w, operator.le)],
    "greater": lambda z, w: [_precedes(w, z, operator.lt)],
    "greater_equal": lambda z, w: [_precedes(w, z, operator.le)],
    "maximum": lambda z, w: choose(is_nan(z) | _precedes(w, z, operator.le), z, w),
    "minimum": lambda z, w: choose(is_nan(z) | _precedes(z, w, operator.le), z, w),
    "fmax": lambda z, w: choose(is_nan(w) | _precedes(w, z, operator.le), z, w),
    "fmin": lambda z, w: choose(is_nan(w) | _precedes(z, w, operator.le), z, w),
    **{f"logical_{name}": _logical(name) for name in ("and", "or", "xor", "not")},
    "isnan": lambda z: [is_nan(z)],
    "isinf": lambda z: [arithmetic.is_infinite(z)],
    "isfinite": lambda z: [arithmetic.is_finite(z)],
}
