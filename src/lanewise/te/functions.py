"""The functions of scalar expressions."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from lanewise.ir.dtypes import DType, as_dtype
from lanewise.ir.errors import ArgumentTypeError
from lanewise.ir.expressions import Expr, apply, where
from lanewise.kernel import derived
from lanewise.te.reads import guarded
from lanewise.te.values import ScalarValue, as_value, const, operate, unified


def condition_of(value: Any) -> Expr:
    return as_value(value).node.astype(DType.bool)


def if_then_else(condition: Any, if_true: Any, if_false: Any) -> ScalarValue:
    """Choose a value. The side that is not chosen reads no memory, so it may be out of bounds."""
    test, (first, second) = condition_of(condition), unified(if_true, if_false)
    node = where(test, guarded(first.node, test), guarded(second.node, ~test))
    if first.position is None or second.position is None:
        return ScalarValue(node)
    return ScalarValue(
        node, where(test, guarded(first.position, test), guarded(second.position, ~test))
    )


def all_of(*conditions: Any) -> ScalarValue:
    """Like `and`: a condition reads memory only if those before it hold."""
    tests = map(condition_of, conditions or [True])
    return ScalarValue(functools.reduce(lambda so_far, test: so_far & guarded(test, so_far), tests))


def any_of(*conditions: Any) -> ScalarValue:
    """Like `or`: a condition reads memory only if those before it fail."""
    tests = map(condition_of, conditions or [False])
    return ScalarValue(
        functools.reduce(lambda so_far, test: so_far | guarded(test, ~so_far), tests)
    )


def min_value(dtype: Any) -> ScalarValue:
    """The most negative finite value."""
    return const(as_dtype(dtype).lowest, dtype)


def max_value(dtype: Any) -> ScalarValue:
    """The largest finite value."""
    return const(as_dtype(dtype).highest, dtype)


def _extreme(name: str) -> Callable[[Any, Any], ScalarValue]:
    def function(first: Any, second: Any) -> ScalarValue:
        a, b = unified(first, second)
        if a.dtype is DType.bool:
            return a | b if name == "maximum" else a & b
        if not a.dtype.is_float:
            return operate(name, a, b)
        return ScalarValue(derived.extreme(name, a.node, b.node))

    return function


minimum, maximum = _extreme("minimum"), _extreme("maximum")


def _operation(name: str) -> Callable[..., ScalarValue]:
    return lambda *operands: operate(name, *operands)


def _real(function: Callable[[Expr], Expr]) -> Callable[[Any], ScalarValue]:
    """Extends a function of float32 and float64 to every type.

    Integers are taken as float32. The 16-bit floats are computed in float32, and rounded once.
    """

    def real(x: Any) -> ScalarValue:
        node = as_value(x).node
        floating = node if node.dtype.is_float else node.astype(DType.float32)
        return ScalarValue(derived.widened(function)(floating))

    return real


def _rounding(function: Callable[[Expr], Expr]) -> Callable[[Any], ScalarValue]:
    """As `_real`, except that an integer is already whole and stays as it is."""
    return lambda x: _real(function)(x) if as_value(x).dtype.is_float else as_value(x)


def truncdiv(first: Any, second: Any) -> ScalarValue:
    """Integer division toward zero, as in C."""
    a, b = unified(first, second)
    if not a.dtype.is_integer:
        raise ArgumentTypeError(f"truncdiv takes integers, not {a.dtype}")
    return if_then_else(all_of(a % b != 0, (a < 0) ^ (b < 0)), a // b + const(1, a.dtype), a // b)


def truncmod(first: Any, second: Any) -> ScalarValue:
    """The remainder with the dividend's sign. As with `%`, an integer divisor of 0 gives 0."""
    a, b = unified(first, second)
    if a.dtype.is_float:
        return operate("fmod", a, b)
    return if_then_else(b != 0, a - truncdiv(a, b) * b, const(0, a.dtype))


def div(first: Any, second: Any) -> ScalarValue:
    a, b = unified(first, second)
    return a / b if a.dtype.is_float else truncdiv(a, b)


def isnan(x: Any) -> ScalarValue:
    return operate("not_equal", x, x)


def isinf(x: Any) -> ScalarValue:
    value = as_value(x)
    return abs(value).equal(math.inf) if value.dtype.is_float else const(False)


def isfinite(x: Any) -> ScalarValue:
    return ~(isnan(x) | isinf(x))


def _primitive(name: str) -> Callable[[Any], ScalarValue]:
    return _real(functools.partial(apply, name))


exp, log, sqrt, cbrt = map(_primitive, ("exp", "log", "sqrt", "cbrt"))
erf, erfc = map(_primitive, ("erf", "erfc"))
sin, cos, tan = map(_primitive, ("sin", "cos", "tan"))
asin, acos, atan = map(_primitive, ("asin", "acos", "atan"))
asinh, acosh, atanh = map(_primitive, ("asinh", "acosh", "atanh"))
exp2, exp10, expm1 = map(_real, (derived.exp2, derived.exp10, derived.expm1))
log2, log10, log1p = map(_real, (derived.log2, derived.log10, derived.log1p))
sinh, cosh, tanh = map(_real, (derived.sinh, derived.cosh, derived.tanh))
rsqrt, sigmoid = map(_real, (derived.rsqrt, derived.sigmoid))
floor, ceil, trunc, nearbyint = (
    _rounding(functools.partial(apply, name)) for name in ("floor", "ceil", "trunc", "rint")
)
round_away = _rounding(derived.round_away)
absolute, popcount, power = map(_operation, ("abs", "popcount", "pow"))
floordiv, floormod, fmod = map(_operation, ("floor_divide", "modulo", "fmod"))
atan2, hypot = map(_operation, ("atan2", "hypot"))
