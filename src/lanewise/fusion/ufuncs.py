"""NumPy's ufuncs on one element. The operands already have the dtypes of NumPy's own loop."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr, apply
from lanewise.kernel import derived
from lanewise.te import functions
from lanewise.te.values import Value

Function = Callable[..., Expr]


def convert(x: Expr, dtype: DType) -> Expr:
    """A float goes to a narrow integer through a wider one, as it does in NumPy, and so wraps."""
    if x.dtype.is_float and dtype.is_integer and dtype.bits < 32 + (dtype.kind == "uint"):
        x = x.astype(DType.int32 if dtype.bits < 32 else DType.int64)
    return x.astype(dtype)


def _from_te(function: Callable[..., Value]) -> Function:
    return lambda *operands: function(*map(Value, operands)).node


def _by_kind(floats: Function, integers: Function, booleans: Function | None = None) -> Function:
    """The 16-bit floats are computed in float32, and rounded once."""

    def function(*operands: Expr) -> Expr:
        dtype = operands[0].dtype
        if dtype.is_half:
            return floats(*(each.astype(DType.float32) for each in operands)).astype(dtype)
        chosen = floats if dtype.is_float else integers if dtype.is_integer else booleans
        return (chosen or integers)(*operands)

    return function


def _same(x: Expr) -> Expr:
    return x


def _sign_bit(x: Expr) -> Expr:
    return x.view(x.dtype.signed) < 0


def _copy_sign(x: Expr, sign: Expr) -> Expr:
    return k.where(_sign_bit(sign), -abs(x), abs(x))


def _sign(x: Expr) -> Expr:
    return k.where(x == x, (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype), x)


def _float_power(x: Expr, y: Expr) -> Expr:
    """Single precision has room to spare in exp and log of double. Double needs the C library."""
    if x.dtype is DType.float64:
        return apply("pow", x, y)
    size = k.exp(k.log(abs(x).astype(DType.float64)) * y.astype(DType.float64)).astype(x.dtype)
    size = k.where((y == 0) | (x == 1) | ((x == -1) & (y == y)), 1, size)
    is_whole = k.rint(y) == y
    is_odd = is_whole & (k.rint(y * 0.5) != y * 0.5)
    has_none = (x < 0) & (x > -math.inf) & ~is_whole
    return k.where(has_none, math.nan, k.where(is_odd & _sign_bit(x), -size, size))


def _integer_power(x: Expr, y: Expr) -> Expr:
    """The exponent is unsigned. Past the width, only an odd base has any bits left."""
    result = k.where((y >= x.dtype.bits) & (x & 1 == 0), 0, k.constant(1, x.dtype))
    for bit in range(x.dtype.bits):
        result, x = k.where(y >> bit & 1 == 1, result * x, result), x * x
    return result


def _shift(name: str) -> Function:
    def shift(x: Expr, distance: Expr) -> Expr:
        signs = x >> x.dtype.bits - 1 if name == "shift_right" and x.dtype.kind == "int" else 0
        is_near = distance.view(x.dtype.unsigned) < x.dtype.bits
        return k.where(is_near, apply(name, x, distance), signs)

    return shift


def _comparison(compare: Function) -> Function:
    def function(x: Expr, y: Expr) -> Expr:
        if x.dtype is y.dtype:
            return compare(x, y)
        # int64 beside uint64: the signs decide, if they differ.
        negative = [each < 0 if each.dtype.kind == "int" else k.constant(False) for each in (x, y)]
        by_bits = compare(x.view(DType.uint64), y.view(DType.uint64))
        return k.where(negative[0] | negative[1], compare(negative[1], negative[0]), by_bits)

    return function


def _logical(combine: Function) -> Function:
    return lambda *operands: combine(*(each.astype(DType.bool) for each in operands))


def _ignoring_nan(choose: Function) -> Function:
    return lambda x, y: k.where(x != x, y, k.where(y != y, x, choose(x, y)))


def _log_add_exp(x: Expr, y: Expr) -> Expr:
    return k.where(x == y, x + math.log(2), k.maximum(x, y) + derived.log1p(k.exp(-abs(x - y))))


def square(x: Expr) -> Expr:
    """That of a magnitude needs no root."""
    if x.op != "hypot" or x.dtype.is_half:
        return x * x
    re, im = x.operands
    is_infinite = (abs(re) == math.inf) | (abs(im) == math.inf)
    return k.where(is_infinite, math.inf, k.multiply_add(re, re, im * im))


_maximum, _minimum = _from_te(functions.maximum), _from_te(functions.minimum)
_COMPARISONS = {
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}
_IN_TE = "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh floor ceil trunc"
_INVERSES = "sin cos tan sinh cosh tanh tan2"

REAL: dict[str, Function] = {
    **{name: _from_te(getattr(functions, name)) for name in _IN_TE.split()},
    **{f"arc{name}": _from_te(getattr(functions, f"a{name}")) for name in _INVERSES.split()},
    **{
        name: _from_te(getattr(functions, name)) for name in ("isnan", "isinf", "isfinite", "hypot")
    },
    **{name: _comparison(getattr(operator, own)) for name, own in _COMPARISONS.items()},
    **{f"bitwise_{name}": partial(apply, name) for name in ("and", "or", "xor")},
    **{f"logical_{name}": _logical(partial(apply, name)) for name in ("and", "or", "xor", "not")},
    "add": _by_kind(operator.add, operator.add, operator.or_),
    "subtract": operator.sub,
    "multiply": _by_kind(operator.mul, operator.mul, operator.and_),
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "fmod": _from_te(functions.truncmod),
    "power": _by_kind(_float_power, _integer_power),
    "float_power": _float_power,
    "negative": operator.neg,
    "positive": _same,
    "conjugate": _same,
    "absolute": _by_kind(abs, abs, _same),
    "fabs": abs,
    "sign": _sign,
    "signbit": _sign_bit,
    "copysign": _copy_sign,
    "square": square,
    "reciprocal": _by_kind(lambda x: 1 / x, lambda x: k.where(abs(x) == 1, x, 0)),
    "rint": k.rint,
    "maximum": _maximum,
    "minimum": _minimum,
    "fmax": _ignoring_nan(_maximum),
    "fmin": _ignoring_nan(_minimum),
    "logaddexp": _by_kind(_log_add_exp, _log_add_exp),
    "invert": operator.invert,
    "left_shift": _shift("shift_left"),
    "right_shift": _shift("shift_right"),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
}
