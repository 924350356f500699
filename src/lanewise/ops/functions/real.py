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

Function = Callable[..., Expr]


def convert(x: Expr, dtype: DType) -> Expr:
    """A float goes to a narrow integer through a wider one, as it does in NumPy, and so wraps."""
    is_narrow = dtype.bits < 32 or dtype is DType.uint32
    if x.dtype.is_float and dtype.is_integer and is_narrow:
        x = x.astype(DType.int32 if dtype.bits < 32 else DType.int64)
    return x.astype(dtype)


def _by_kind(floats: Function, integers: Function, booleans: Function | None = None) -> Function:
    """A function that depends on its operands' kind. Half floats are computed in float32."""

    def function(*operands: Expr) -> Expr:
        dtype = operands[0].dtype
        if dtype.is_float:
            return derived.widened(floats)(*operands)
        if booleans and dtype is DType.bool:
            return booleans(*operands)
        return integers(*operands)

    return function


def _same(x: Expr) -> Expr:
    return x


def _sign_bit(x: Expr) -> Expr:
    return x.view(x.dtype.signed) < 0


def _copy_sign(x: Expr, sign: Expr) -> Expr:
    return k.where(_sign_bit(sign), -abs(x), abs(x))


def _sign(x: Expr) -> Expr:
    return k.where(x == x, (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype), x)


def _heaviside(x: Expr, at_zero: Expr) -> Expr:
    return k.where(x == 0, at_zero, k.where(x == x, (x > 0).astype(x.dtype), x))


def _next_after(x: Expr, toward: Expr) -> Expr:
    """Neighbouring floats of one sign have neighbouring bits."""
    bits = x.view(x.dtype.signed)
    moved = k.where((x < toward) == (x > 0), bits + 1, bits - 1).view(x.dtype)
    least = ((toward.view(bits.dtype) & bits.dtype.lowest) | 1).view(x.dtype)
    moved = k.where(x == 0, least, moved)
    return k.where(x != x, x, k.where((x < toward) | (x > toward), moved, toward))


def _load_exponent(x: Expr, exponent: Expr) -> Expr:
    """`x * 2**exponent`, by three factors that are each a normal number.

    The mildest comes first, so that only the last product can round a result that is not zero.
    """
    dtype, bias, factors = x.dtype, x.dtype.exponent_bias, []
    for _ in range(3):
        step = k.minimum(bias, k.maximum(1 - bias, exponent))
        factors.append(((step.astype(dtype.signed) + bias) << dtype.fraction_bits).view(dtype))
        exponent -= step
    return x * factors[2] * factors[1] * factors[0]


def _integer_fmod(x: Expr, y: Expr) -> Expr:
    floored = x % y
    return k.where((floored != 0) & ((x < 0) != (y < 0)), floored - y, floored)


def _integer_power(x: Expr, y: Expr) -> Expr:
    """The exponent is unsigned. Past the width, only an odd base has any bits left."""
    result = k.where((y >= x.dtype.bits) & ((x & 1) == 0), 0, k.constant(1, x.dtype))
    for bit in range(x.dtype.bits):
        result = k.where(((y >> bit) & 1) == 1, result * x, result)
        x = x * x
    return result


def _shift(name: str) -> Function:
    def shift(x: Expr, distance: Expr) -> Expr:
        """A shift by the whole width or more leaves zeros, or copies of the sign."""
        is_arithmetic = name == "shift_right" and x.dtype.kind == "int"
        signs = x >> (x.dtype.bits - 1) if is_arithmetic else 0
        is_near = distance.view(x.dtype.unsigned) < x.dtype.bits
        return k.where(is_near, apply(name, x, distance), signs)

    return shift


def _comparison(compare: Function) -> Function:
    def function(x: Expr, y: Expr) -> Expr:
        if x.dtype is y.dtype:
            return compare(x, y)
        # int64 beside uint64: the signs decide, if they differ.
        negative = [side < 0 if side.dtype.kind == "int" else k.constant(False) for side in (x, y)]
        by_bits = compare(x.view(DType.uint64), y.view(DType.uint64))
        return k.where(negative[0] | negative[1], compare(negative[1], negative[0]), by_bits)

    return function


def _logical(combine: Function) -> Function:
    return lambda *operands: combine(*(operand.astype(DType.bool) for operand in operands))


def _ignoring_nan(choose: Function) -> Function:
    return lambda x, y: k.where(x != x, y, k.where(y != y, x, choose(x, y)))


def _log_add_exp(x: Expr, y: Expr) -> Expr:
    return k.where(x == y, x + math.log(2), k.maximum(x, y) + derived.log1p(k.exp(-abs(x - y))))


def _log_add_exp2(x: Expr, y: Expr) -> Expr:
    excess = derived.log1p(derived.exp2(-abs(x - y))) * math.log2(math.e)
    return k.where(x == y, x + 1, k.maximum(x, y) + excess)


def square(x: Expr) -> Expr:
    """The square of a complex number's magnitude needs no square root."""
    if x.op != "hypot" or x.dtype.is_half:
        return x * x
    re, im = x.operands
    is_infinite = (abs(re) == math.inf) | (abs(im) == math.inf)
    return k.where(is_infinite, math.inf, k.multiply_add(re, re, im * im))


_maximum = _by_kind(partial(derived.extreme, "maximum"), k.maximum, operator.or_)
_minimum = _by_kind(partial(derived.extreme, "minimum"), k.minimum, operator.and_)
_COMPARISONS = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
_OPERATIONS = ("exp", "log", "sqrt", "cbrt", "hypot", "sin", "cos", "tan", "erf", "erfc")
_INVERSES = ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")
_DERIVED = ("exp2", "expm1", "log2", "log10", "log1p", "sinh", "cosh", "tanh")
_ROUNDINGS = ("floor", "ceil", "trunc", "rint")

REAL: dict[str, Function] = {
    **{name: partial(apply, name) for name in _OPERATIONS},
    **{f"arc{name}": partial(apply, f"a{name}") for name in _INVERSES},
    **{name: derived.widened(getattr(derived, name)) for name in _DERIVED},
    **{name: _by_kind(partial(apply, name), _same) for name in _ROUNDINGS},
    **{name: _comparison(compare) for name, compare in _COMPARISONS.items()},
    **{f"bitwise_{name}": partial(apply, name) for name in ("and", "or", "xor")},
    **{f"logical_{name}": _logical(partial(apply, name)) for name in ("and", "or", "xor", "not")},
    "add": _by_kind(operator.add, operator.add, operator.or_),
    "subtract": operator.sub,
    "multiply": _by_kind(operator.mul, operator.mul, operator.and_),
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "fmod": _by_kind(partial(apply, "fmod"), _integer_fmod),
    "power": _by_kind(partial(apply, "pow"), _integer_power),
    "float_power": partial(apply, "pow"),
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
    "heaviside": _heaviside,
    "nextafter": _next_after,
    "ldexp": derived.widened(_load_exponent),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf if x.dtype.is_float else k.constant(False),
    "isfinite": lambda x: abs(x) < math.inf if x.dtype.is_float else k.constant(True),
    "maximum": _maximum,
    "minimum": _minimum,
    "fmax": _ignoring_nan(_maximum),
    "fmin": _ignoring_nan(_minimum),
    "logaddexp": derived.widened(_log_add_exp),
    "logaddexp2": derived.widened(_log_add_exp2),
    "expit": derived.widened(derived.sigmoid),
    "bitwise_count": lambda x: k.popcount(abs(x)).astype(DType.uint8),
    "invert": operator.invert,
    "left_shift": _shift("shift_left"),
    "right_shift": _shift("shift_right"),
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * (180 / math.pi)),
}
