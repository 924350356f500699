"""Ufuncs, with NumPy's rules for dtypes, and the other functions that work element by element."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.frontends.numpy import layouts
from lanewise.frontends.numpy.arrays import (
    TracedArray,
    copied,
    current,
    emit,
    from_slot,
    kind_of,
    lift,
)
from lanewise.frontends.numpy.interruptions import UntraceableError, is_literal
from lanewise.frontends.numpy.views import Part
from lanewise.frontends.numpy.vocabulary.registry import dtype_from, dtype_named, handles
from lanewise.graph.nodes import Value
from lanewise.graph.types import BOOL, FLOAT64, Element, is_floating
from lanewise.ir.sizes import Shape
from lanewise.ops.composites.shapes import full
from lanewise.ops.primitives import elementwise as nodes
from lanewise.ops.primitives.control import check
from lanewise.ops.primitives.movement import broadcast_to

_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_WEAK = (int, float, complex)  # Python's numbers take their dtype from the arrays beside them.
_FIXED_EXPONENTS = (0.5, *range(-2, 9))  # These become multiplications or a root.


def _apply(*operands_and_options: Any) -> Value:
    *operands, name, dtypes = operands_and_options
    typed = list(map(nodes.cast, operands, dtypes))
    if name == "power" and dtypes[0].kind == "i":
        check(typed[1] >= 0, ValueError, "Integers to negative integer powers are not allowed.")
    result = nodes.elementwise(name, *typed)
    if name == "power" and is_floating(dtypes[0]) and not typed[1].shape:
        # NumPy takes the root for a scalar half, which differs from a power at -inf.
        is_half = nodes.elementwise("equal", typed[1], 0.5)
        result = nodes.where(is_half, nodes.elementwise("sqrt", typed[0]), result)
    return nodes.cast(result, dtypes[-1])


def _fixed_power(x: Value, exponent: float, dtype: Element) -> Value:
    x = nodes.cast(x, dtype)
    if exponent in (0, 1):
        return x if exponent else full(x.shape, 1, dtype)
    if exponent == 0.5:
        return nodes.elementwise("sqrt", x)
    if exponent < 0:
        return _fixed_power(nodes.elementwise("reciprocal", x), -exponent, dtype)
    even = _fixed_power(nodes.elementwise("square", x), exponent // 2, dtype)
    return even * x if exponent % 2 else even


@functools.lru_cache(4096, typed=True)  # A dtype equals the Python type of its name.
def _loop(function: np.ufunc, dtype: Any, *kinds: Any) -> tuple[str, tuple[Element, ...]]:
    """The function's name, and the dtypes that NumPy would compute in."""
    name, special = function.__name__, sys.modules.get("scipy.special")
    if function is not getattr(np, name, None) and function is not getattr(special, name, None):
        raise UntraceableError("it is not one of NumPy's own")
    chosen = {} if dtype is None else {"signature": (*[None] * len(kinds), dtype)}
    dtypes = tuple(map(dtype_named, function.resolve_dtypes((*kinds, None), **chosen)))
    if not nodes.has_function(name, dtypes[0].kind == "c"):
        raise UntraceableError(f"kernels have no {name} of {dtypes[0]}")
    return name, dtypes


def apply_ufunc(function: np.ufunc, inputs: Sequence[Any], dtype: Any = None) -> TracedArray:
    trace = current()
    operands: list[Any] = [x if type(x) in _WEAK else lift(x) for x in inputs]
    kinds = [type(x) if type(x) in _WEAK else x._dtype for x in operands]
    name, dtypes = _loop(function, dtype and dtype_named(dtype), *kinds)
    if function is np.power and _is_fixed_power(dtypes[0], *operands):
        base, order = operands[0], layouts.shared_order(operands[0].ndim, operands[0]._layout)
        return emit(_fixed_power, [base], (operands[1], dtypes[0]), (), order, unboxes=True)
    if function in _COMPARISONS and dtypes[0].kind in "iu" and int in map(type, operands):
        operands = [_comparable(x, dtypes[0]) if type(x) is int else x for x in operands]
        name, dtypes = _loop(function, None, *(x._dtype for x in operands))
    arrays = [x for x in operands if type(x) is TracedArray]
    slots = [
        x._read() if type(x) is TracedArray else trace.tape.number(_in_range(x, element), element)
        for x, element in zip(operands, dtypes, strict=False)
    ]
    (slot,) = trace.tape.record(_apply, tuple(slots), (name, dtypes))
    order = layouts.shared_order(len(trace.tape.types[slot].shape), *[x._layout for x in arrays])
    return from_slot(trace, slot, order, kind_of(arrays), unboxes=True)


def _in_range(number: Any, dtype: Element) -> Any:
    return np.array(number, dtype)[()] if type(number) is int else number


def _comparable(number: int, dtype: Element) -> TracedArray:
    """Any integer compares with any array."""
    if np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
        return lift(number, dtype)
    return lift(math.inf if number > 0 else -math.inf)


def _is_fixed_power(dtype: Element, base: Any, exponent: Any) -> bool:
    """A float that is not written in the function may vary, and must not compile a kernel."""
    if type(base) is not TracedArray or type(exponent) not in (int, float):
        return False
    if dtype.kind in "iu" and exponent < 0:
        return False
    return exponent in _FIXED_EXPONENTS and (type(exponent) is int or is_literal(exponent))


def power_operator(base: Any, exponent: Any) -> TracedArray:
    """`x ** 2` is `np.square(x)`, whose dtype may not be that of `np.power`."""
    if type(base) is TracedArray and base._dtype == BOOL and type(exponent) in (int, float):
        if not base._is_scalar:
            base = astype(base, dtype_from(operator.pow, BOOL, exponent))
    return apply_ufunc(np.power, (base, exponent))


def _converted(x: Value, dtype: Element, shape: Shape) -> Value:
    return broadcast_to(nodes.cast(x, dtype), shape)


def assign(target: TracedArray, value: Any, casting: Any = "unsafe") -> TracedArray:
    """`target[...] = value`. NumPy changes a scalar only in a copy, which it drops."""
    if target._is_scalar:
        return target
    source = lift(value, target._dtype if not isinstance(value, np.generic) else None)
    if not np.can_cast(source._dtype, target._dtype, casting):
        raise TypeError(f"cannot cast {source._dtype} to {target._dtype} by the rule {casting!r}")
    if source._dtype.kind == "c" and target._dtype.kind not in "cb":
        raise UntraceableError("NumPy warns that this drops the imaginary part")
    while source.ndim > target.ndim and source._shape[0] == 1:
        source = source[0, ...]
    if source._buffer is target._buffer and _are_same_views(source, target):
        return target  # As in `x[1:] += 1`, whose result has already been written there.
    tape = current().tape
    target._write(tape.record(_converted, (source._read(),), (target._dtype,), (target._shape,))[0])
    return target


def _are_same_views(first: TracedArray, second: TracedArray) -> bool:
    def keys(x: TracedArray) -> list[Any]:
        return [
            (type(step), *(id(f) if type(f) is TracedArray else f for f in step))
            for step in x._steps
        ]

    return first._is_writable and keys(first) == keys(second)


def deliver(
    result: TracedArray, out: Any, casting: Any = "same_kind", *, stretches: bool = False
) -> Any:
    """A function's result, through its `out=` if it has one."""
    if isinstance(out, tuple):
        (out,) = out
    if out is None:
        return result
    if not isinstance(out, np.ndarray | TracedArray) or (
        type(out) is TracedArray and out._is_scalar
    ):
        raise TypeError("out must be an array")
    if current().is_sealed and type(out) is not TracedArray:
        raise UntraceableError("out is not a traced array")
    target = lift(out)
    if result._shape != target._shape and not (stretches and result.ndim <= target.ndim):
        raise ValueError(f"out has the shape {target._shape}, but the result has {result._shape}")
    assign(target, result, casting)
    return out


def call_ufunc(
    function: np.ufunc,
    *inputs: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    if function is np.divmod and out is None and where is True:
        return tuple(apply_ufunc(part, inputs, dtype) for part in (np.floor_divide, np.remainder))
    if function.nout != 1 or casting not in ("same_kind", "unsafe"):
        raise UntraceableError("it has several results, or a strict casting")
    result = apply_ufunc(function, inputs, dtype)
    if where is not True:
        if out is None or lift(where)._dtype != BOOL:
            raise UntraceableError("where= leaves the other elements undefined")
        old = lift(out[0] if isinstance(out, tuple) else out)
        result = select(where, astype(result, old._dtype, casting=casting), old)
    return deliver(result, out, casting, stretches=True)


def _select(condition: Value, first: Value, second: Value, dtype: Element) -> Value:
    return nodes.where(condition, nodes.cast(first, dtype), nodes.cast(second, dtype))


@handles("where")
def select(condition: Any, x: Any, y: Any, /) -> TracedArray:
    sides: list[Any] = [side if type(side) in _WEAK else lift(side) for side in (x, y)]
    dtype = np.result_type(*(side if type(side) in _WEAK else side._dtype for side in sides))
    # An integer that does not fit wraps in older NumPys, and raises in newer ones.
    zero = np.zeros((), dtype)
    numbers = (np.where(True, side, zero)[()] if type(side) in _WEAK else side for side in sides)
    operands = [lift(condition), *map(lift, numbers)]
    order = layouts.shared_order(max(x.ndim for x in operands), *(x._layout for x in operands))
    return emit(_select, operands, (dtype_named(dtype),), (), order)


@handles("astype", method="astype")
def astype(
    x: Any,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> TracedArray:
    x, element = lift(x), dtype_named(dtype)
    if not np.can_cast(x._dtype, element, casting):
        raise TypeError(f"cannot cast {x._dtype} to {element} by the rule {casting!r}")
    if x._dtype.kind == "c" and element.kind not in "cb":
        raise UntraceableError("NumPy warns that this drops the imaginary part")
    wanted = layouts.named_order(order, *x._layout)
    if (
        not copy
        and x._dtype == element
        and (order == "K" or layouts.is_contiguous(*x._layout, wanted))
    ):
        return x
    return emit(nodes.cast, [x], (element,), (), wanted, unboxes=x._is_scalar)


@handles("copy")
def copy(a: Any, order: str = "K", subok: bool = False) -> TracedArray:
    a = lift(a)
    return copied(a, layouts.named_order(order, *a._layout))


@handles(method="copy")
def copy_method(a: TracedArray, order: str = "C") -> TracedArray:
    return a if a._is_scalar else copy(a, order)


@handles("copyto")
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if type(src) in _WEAK:
        src = lift(src, np.result_type(lift(dst)._dtype, src))
    source = astype(src, lift(dst)._dtype, casting=casting, copy=False)
    if type(dst) is not TracedArray:
        raise UntraceableError("it writes to an array that is not traced")
    if not (source is dst and dst._is_writable is False):  # NumPy sees that there is nothing to do.
        assign(dst, source if where is True else select(where, source, dst))


@handles(method="fill")
def fill(a: TracedArray, value: Any) -> None:
    if np.ndim(value):
        raise UntraceableError("the value is not one element")
    assign(a, value)


@handles("clip", method="clip")
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    result = a = lift(a)
    limits = {np.maximum: a_min if min is None else min, np.minimum: a_max if max is None else max}
    for function, limit in limits.items():
        if type(limit) is int and a._dtype.kind in "iu":  # One beyond the dtype limits nothing.
            ends = np.iinfo(a._dtype)
            limit = (
                None
                if (limit <= ends.min if function is np.maximum else limit >= ends.max)
                else limit
            )
        if limit is not None:
            result = apply_ufunc(function, (result, limit))
    return deliver(apply_ufunc(np.positive, [a]) if result is a else result, out)


@handles("round", "around", method="round")
def round_(a: Any, decimals: int = 0, out: Any = None) -> Any:
    a, decimals = lift(a), operator.index(decimals)
    dtype = dtype_from(np.round, a._dtype, decimals)
    if a._dtype.kind in "iu" and decimals >= 0:
        return (
            deliver(a if a._is_scalar else copy(a), out) if _rounding_copies() else deliver(a, out)
        )
    if a._dtype.kind == "c":
        parts = [round_(part, decimals) for part in (real(a), imag(a))]
        return deliver(emit(_joined, parts, unboxes=True), out)
    scale, x = (
        10.0 ** abs(decimals),
        astype(a, FLOAT64 if a._dtype.kind in "iu" else dtype, copy=False),
    )
    there, back = (np.multiply, np.divide) if decimals >= 0 else (np.divide, np.multiply)
    if decimals:
        x = apply_ufunc(back, (apply_ufunc(np.rint, [apply_ufunc(there, (x, scale))]), scale))
    return deliver(astype(x if decimals else apply_ufunc(np.rint, [x]), dtype, copy=False), out)


@functools.cache
def _rounding_copies() -> bool:
    """Before NumPy 2.4, rounding integers gave the array itself."""
    return np.round(whole := np.ones(1, int)) is not whole


def _joined(re: Value, im: Value) -> Value:
    return nodes.elementwise("complex", re, im)


def _part(val: Any, name: str) -> TracedArray:
    z = lift(val)
    strides, dtype = tuple(2 * stride for stride in z._strides), np.finfo(z._dtype).dtype
    part = z._view(Part(name), z._shape, strides, dtype)
    return copied(part, kind=dtype.type) if z._is_scalar else part


@handles("real")
def real(val: Any) -> TracedArray:
    return _part(val, "real") if lift(val)._dtype.kind == "c" else lift(val)


@handles("imag")
def imag(val: Any) -> TracedArray:
    x = lift(val)
    if x._dtype.kind == "c":
        return _part(x, "imag")
    zeros = emit(_imaginary, [x], unboxes=x._is_scalar)
    zeros._is_writable = False
    return zeros


def _imaginary(x: Value) -> Value:
    return nodes.elementwise("imag", x)


@handles(method="conj")
@handles(method="conjugate")
def conjugate(a: TracedArray) -> TracedArray:
    return apply_ufunc(np.conjugate, [a]) if a._dtype.kind == "c" else a


@handles("angle")
def angle(z: Any, deg: bool = False) -> TracedArray:
    z = lift(z)
    radians = apply_ufunc(np.arctan2, (imag(z), real(z)) if z._dtype.kind == "c" else (0, z))
    return apply_ufunc(np.multiply, (radians, 180 / math.pi)) if deg else radians


@handles("nan_to_num")
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    x = lift(x)
    if not copy or x._dtype.kind == "c":
        raise UntraceableError("it works in place, or on complex numbers")
    if not is_floating(x._dtype):
        return copied(x, layouts.kept_order(*x._layout), None if x.ndim else x._dtype.type)
    limits = np.finfo(x._dtype)
    for special, number in (
        (math.inf, limits.max if posinf is None else posinf),
        (-math.inf, limits.min if neginf is None else neginf),
    ):
        x = select(apply_ufunc(np.equal, (x, special)), lift(number, x._dtype), x)
    result = select(apply_ufunc(np.isnan, [x]), lift(nan, x._dtype), x)
    return result if result.ndim else copied(result, kind=result._dtype.type)
