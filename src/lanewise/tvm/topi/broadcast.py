"""The elementwise operators of `tvm.topi`. They take tensors, which broadcast, and scalars."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from lanewise import te
from lanewise.interop.te.derivations import Derivation, record_derivation
from lanewise.ops.primitives import elementwise as primitives
from lanewise.te.broadcasting import elementwise
from lanewise.tvm.topi.spelling import named


def _operator(name: str, function: Callable[..., Any], fused_as: str = "") -> Callable[..., Any]:
    """`fused_as` is the graph's name for it on floats, by which it joins a tuned kernel."""

    def apply(*operands: Any) -> Any:
        result = elementwise(function, *operands, name=f"T_{name}")
        is_uniform = all(
            isinstance(operand, te.Tensor) and operand.dtype is result.dtype for operand in operands
        )
        if fused_as and is_uniform and result.dtype.is_float:
            in_graph = partial(primitives.elementwise, fused_as)
            record_derivation(result, Derivation(in_graph, operands))
        return result

    return named(name, apply)


add = _operator("add", operator.add, fused_as="add")
subtract = _operator("subtract", operator.sub, fused_as="subtract")
multiply = _operator("multiply", operator.mul, fused_as="multiply")
divide = _operator("divide", te.div, fused_as="divide")
maximum = _operator("maximum", te.max, fused_as="maximum")
minimum = _operator("minimum", te.min, fused_as="minimum")
negative = _operator("negative", operator.neg, fused_as="negative")
floor_divide = _operator("floor_divide", te.floordiv)
mod = _operator("mod", te.truncmod)
floor_mod = _operator("floor_mod", te.floormod)
power = _operator("power", te.power)
left_shift = _operator("left_shift", operator.lshift)
right_shift = _operator("right_shift", operator.rshift)
bitwise_and = _operator("bitwise_and", operator.and_)
bitwise_or = _operator("bitwise_or", operator.or_)
bitwise_xor = _operator("bitwise_xor", operator.xor)
bitwise_not = _operator("bitwise_not", operator.invert)
logical_and = _operator("logical_and", te.all)
logical_or = _operator("logical_or", te.any)
equal = _operator("equal", operator.eq)
not_equal = _operator("not_equal", operator.ne)
less = _operator("less", operator.lt)
less_equal = _operator("less_equal", operator.le)
greater = _operator("greater", operator.gt)
greater_equal = _operator("greater_equal", operator.ge)
where = _operator("where", te.if_then_else)
exp = _operator("exp", te.exp, fused_as="exp")
tanh = _operator("tanh", te.tanh, fused_as="tanh")
sigmoid = _operator("sigmoid", te.sigmoid, fused_as="expit")
erf = _operator("erf", te.erf, fused_as="erf")
sqrt = _operator("sqrt", te.sqrt, fused_as="sqrt")
fast_exp = _operator("fast_exp", te.exp)
fast_tanh = _operator("fast_tanh", te.tanh)
fast_erf = _operator("fast_erf", te.erf)
log = _operator("log", te.log)
log2 = _operator("log2", te.log2)
log10 = _operator("log10", te.log10)
rsqrt = _operator("rsqrt", te.rsqrt)
sin = _operator("sin", te.sin)
cos = _operator("cos", te.cos)
tan = _operator("tan", te.tan)
asin = _operator("asin", te.asin)
acos = _operator("acos", te.acos)
atan = _operator("atan", te.atan)
sinh = _operator("sinh", te.sinh)
cosh = _operator("cosh", te.cosh)
asinh = _operator("asinh", te.asinh)
acosh = _operator("acosh", te.acosh)
atanh = _operator("atanh", te.atanh)
floor = _operator("floor", te.floor)
ceil = _operator("ceil", te.ceil)
trunc = _operator("trunc", te.trunc)
round = _operator("round", te.round)
abs = _operator("abs", te.abs)
isnan = _operator("isnan", te.isnan)
isinf = _operator("isinf", te.isinf)
isfinite = _operator("isfinite", te.isfinite)
logical_xor = _operator("logical_xor", lambda x, y: te.all(x) ^ te.all(y))
logical_not = _operator("logical_not", lambda x: ~te.all(x))
identity = _operator("identity", lambda x: x)
sign = _operator("sign", lambda x: (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype))


def cast(x: Any, dtype: str) -> Any:
    return elementwise(lambda value: value.astype(dtype), x, name="T_cast")


def clip(x: te.Tensor, a_min: Any, a_max: Any) -> Any:
    low, high = (
        bound.astype(x.dtype) if isinstance(bound, te.ScalarValue) else te.const(bound, x.dtype)
        for bound in (a_min, a_max)
    )
    return elementwise(lambda value: te.max(te.min(value, high), low), x, name="T_clip")


def broadcast_to(data: te.Tensor, shape: Any) -> Any:
    return elementwise(lambda value: value, data, name="T_broadcast_to", shape=shape)


def full(shape: Any, dtype: str, fill_value: Any) -> Any:
    return elementwise(lambda: te.const(fill_value, dtype), name="T_full", shape=shape)


def full_like(x: te.Tensor, fill_value: Any) -> Any:
    return full(x.shape, x.dtype, fill_value)


def elemwise_sum(xs: list[te.Tensor]) -> Any:
    return elementwise(
        lambda *values: te.sum(*values) if values[1:] else values[0], *xs, name="T_elemwise_sum"
    )
