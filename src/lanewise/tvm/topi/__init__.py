"""`tvm.topi`."""

from __future__ import annotations

import operator as _operator
from collections.abc import Callable
from functools import partial
from typing import Any

from lanewise import te
from lanewise.te.broadcasting import elementwise, position_of_extreme, reduction
from lanewise.tvm.aliasing import missing
from lanewise.tvm.topi import cuda, generic, hls, nn, testing, utils, x86  # noqa: F401
from lanewise.tvm.topi.fourier import dft  # noqa: F401
from lanewise.tvm.topi.sorting import argsort, sort, topk  # noqa: F401


def _each(function: Any) -> Callable[..., Any]:
    return partial(elementwise, function, name=f"T_{function.__name__.strip('_<>')}")


add, subtract, multiply, negative = map(
    _each, (_operator.add, _operator.sub, _operator.mul, _operator.neg)
)
divide, floor_divide, mod, floor_mod, power = map(
    _each, (te.div, te.floordiv, te.truncmod, te.floormod, te.power)
)
maximum, minimum = map(_each, (te.max, te.min))
left_shift, right_shift = map(_each, (_operator.lshift, _operator.rshift))
bitwise_and, bitwise_or, bitwise_xor, bitwise_not = map(
    _each, (_operator.and_, _operator.or_, _operator.xor, _operator.invert)
)
logical_and, logical_or, logical_xor = map(
    _each, (te.all, te.any, lambda a, b: te.all(a) ^ te.all(b))
)
logical_not = _each(lambda x: ~te.all(x))
equal, not_equal, less, less_equal = map(
    _each, (_operator.eq, _operator.ne, _operator.lt, _operator.le)
)
greater, greater_equal, where = map(_each, (_operator.gt, _operator.ge, te.if_then_else))

exp, log, log2, log10, sqrt, rsqrt, erf = map(
    _each, (te.exp, te.log, te.log2, te.log10, te.sqrt, te.rsqrt, te.erf)
)
sin, cos, tan, asin, acos, atan = map(_each, (te.sin, te.cos, te.tan, te.asin, te.acos, te.atan))
sinh, cosh, tanh, asinh, acosh, atanh = map(
    _each, (te.sinh, te.cosh, te.tanh, te.asinh, te.acosh, te.atanh)
)
floor, ceil, trunc, round, abs, sigmoid = map(
    _each, (te.floor, te.ceil, te.trunc, te.round, te.abs, te.sigmoid)
)
isnan, isinf, isfinite = map(_each, (te.isnan, te.isinf, te.isfinite))
fast_exp, fast_tanh, fast_erf = exp, tanh, erf
identity = _each(lambda x: x)
sign = _each(lambda x: (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype))

sum, max, min = map(reduction, (te.sum, te.max, te.min))
prod = reduction(te.comm_reducer(_operator.mul, partial(te.const, 1), "prod"))
all = reduction(te.comm_reducer(te.all, partial(te.const, True), "all"))
any = reduction(te.comm_reducer(te.any, partial(te.const, False), "any"))
argmax, argmin = position_of_extreme(largest=True), position_of_extreme(largest=False)


def cast(x: Any, dtype: str) -> Any:
    return elementwise(lambda value: value.astype(dtype), x, name="T_cast")


def clip(x: te.Tensor, a_min: Any, a_max: Any) -> Any:
    low, high = (
        each.astype(x.dtype) if isinstance(each, te.Value) else te.const(each, x.dtype)
        for each in (a_min, a_max)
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


__getattr__ = missing(__name__)
