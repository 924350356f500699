"""NumPy's functions that work element by element, and are not ufuncs."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from lanewise.frontends.numpy import layouts
from lanewise.frontends.numpy.arrays import TracedArray, copied
from lanewise.frontends.numpy.interruptions import UntraceableError
from lanewise.frontends.numpy.lifting import emit, lift
from lanewise.frontends.numpy.views import Part
from lanewise.frontends.numpy.vocabulary.assignment import astype, copy, deliver, select
from lanewise.frontends.numpy.vocabulary.registry import dtype_from, handles
from lanewise.frontends.numpy.vocabulary.ufuncs import apply_ufunc
from lanewise.graph.nodes import Value
from lanewise.graph.types import FLOAT64, is_floating
from lanewise.ops.primitives.elementwise import elementwise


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
    low = a_min if min is None else min
    high = a_max if max is None else max
    if a._dtype.kind in "iu":  # A Python integer beyond the dtype limits nothing.
        ends = np.iinfo(a._dtype)
        low = None if type(low) is int and low <= ends.min else low
        high = None if type(high) is int and high >= ends.max else high
    if low is not None:
        result = apply_ufunc(np.maximum, (result, low))
    if high is not None:
        result = apply_ufunc(np.minimum, (result, high))
    return deliver(apply_ufunc(np.positive, [a]) if result is a else result, out)


@handles("round", "around", method="round")
def round_(a: Any, decimals: int = 0, out: Any = None) -> Any:
    a, decimals = lift(a), operator.index(decimals)
    dtype = dtype_from(np.round, a._dtype, decimals)
    if a._dtype.kind in "iu" and decimals >= 0:
        return deliver(copy(a) if _rounding_copies() and not a._is_scalar else a, out)
    if a._dtype.kind == "c":
        parts = [round_(part, decimals) for part in (real(a), imag(a))]
        order = layouts.kept_order(*a._layout)
        return deliver(emit(_complex, parts, (), (), order, unboxes=True), out)
    x = astype(a, FLOAT64 if a._dtype.kind in "iu" else dtype, copy=False)
    if decimals:
        scale = 10.0 ** abs(decimals)
        there, back = (np.multiply, np.divide) if decimals > 0 else (np.divide, np.multiply)
        whole = apply_ufunc(np.rint, [apply_ufunc(there, (x, scale))])
        rounded = apply_ufunc(back, (whole, scale))
    else:
        rounded = apply_ufunc(np.rint, [x])
    return deliver(astype(rounded, dtype, copy=False), out)


@functools.cache
def _rounding_copies() -> bool:
    """Before NumPy 2.4, rounding integers gave the array itself."""
    whole = np.ones(1, int)
    return np.round(whole) is not whole


def _complex(real_part: Value, imaginary_part: Value) -> Value:
    return elementwise("complex", real_part, imaginary_part)


def _part(z: TracedArray, name: str) -> TracedArray:
    strides = tuple(2 * stride for stride in z._strides)
    dtype = np.finfo(z._dtype).dtype
    part = z._view(Part(name), z._shape, strides, dtype)
    return copied(part, kind=dtype.type) if z._is_scalar else part


@handles("real")
def real(val: Any) -> TracedArray:
    x = lift(val)
    return _part(x, "real") if x._dtype.kind == "c" else x


@handles("imag")
def imag(val: Any) -> TracedArray:
    x = lift(val)
    if x._dtype.kind == "c":
        return _part(x, "imag")
    order = layouts.named_order("A", *x._layout)
    zeros = emit(_imaginary, [x], (), (), order, unboxes=x._is_scalar)
    zeros._is_writable = False
    return zeros


def _imaginary(x: Value) -> Value:
    return elementwise("imag", x)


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
    result = x
    if is_floating(x._dtype):
        limits = np.finfo(x._dtype)
        replacements = (
            (apply_ufunc(np.isnan, [x]), nan),
            (apply_ufunc(np.equal, (x, math.inf)), limits.max if posinf is None else posinf),
            (apply_ufunc(np.equal, (x, -math.inf)), limits.min if neginf is None else neginf),
        )
        for is_special, number in replacements:
            result = select(is_special, astype(number, x._dtype), result)
    return copied(result, layouts.kept_order(*x._layout), None if x.ndim else x._dtype.type)
