"""NumPy's sums, extremes and statistics."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise.frontends.numpy import layouts
from lanewise.frontends.numpy.arrays import TracedArray
from lanewise.frontends.numpy.interruptions import UntraceableError
from lanewise.frontends.numpy.lifting import emit, lift
from lanewise.frontends.numpy.vocabulary import shapes
from lanewise.frontends.numpy.vocabulary.assignment import accumulator_for, astype, deliver, select
from lanewise.frontends.numpy.vocabulary.registry import (
    dtype_from,
    dtype_named,
    handles,
    one_axis,
    some_axes,
)
from lanewise.frontends.numpy.vocabulary.ufuncs import apply_ufunc
from lanewise.graph.nodes import Value
from lanewise.graph.types import BOOL, FLOAT64, Element, is_floating
from lanewise.ops.composites import statistics
from lanewise.ops.composites.shapes import squeeze
from lanewise.ops.primitives.elementwise import cast, elementwise
from lanewise.ops.primitives.reductions import COMBINED_BY

Axes: TypeAlias = tuple[int, ...]


def _reduced_axes(axis: Any, rank: int) -> Axes:
    """As in NumPy, a scalar passes for one element along axis 0."""
    return () if not rank and axis in (0, -1) else tuple(sorted(some_axes(axis, rank)))


def _reduced(*operands_and_options: Any) -> Value:
    *operands, build, options, axes, keepdims = operands_and_options
    result: Value = build(*operands, axes, *options)
    return result if keepdims else squeeze(result, axes)


def _reduction(
    build: Callable[..., Value],
    operands: list[TracedArray],
    options: tuple[Any, ...],
    axes: Axes,
    keepdims: Any,
) -> TracedArray:
    """`build` takes the operands, the axes and the options, and keeps the axes."""
    x = operands[0]
    order = layouts.without_axes(layouts.shared_order(x.ndim, x._layout), () if keepdims else axes)
    return emit(_reduced, operands, (build, options, axes, bool(keepdims)), (), order, unboxes=True)


class _Fold(NamedTuple):
    function: Callable[..., Any]  # NumPy's own, which gives the dtype.
    kind: str
    identity: Any = None


def _folded(x: Value, axes: Axes, kind: str, dtype: Element) -> Value:
    typed = _from_zero(cast(x, dtype), axes) if kind == "sum" else cast(x, dtype)
    return statistics.reduce(typed, kind, axes)


def _from_zero(x: Value, axes: Axes) -> Value:
    """NumPy adds even a single term to zero, which makes a negative zero positive."""
    has_one_term = all(x.shape[axis] == 1 for axis in axes)
    return x + 0.0 if has_one_term and is_floating(x.dtype) else x


def _fold(
    fold: _Fold,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    x = lift(a)
    axes = _reduced_axes(axis, x.ndim)
    if dtype is None and out is not None and fold.kind in ("sum", "product"):
        dtype = accumulator_for(x, out)
    element = dtype_from(fold.function, x._dtype) if dtype is None else dtype_named(dtype)
    if x._dtype.kind == "c" and element != BOOL and fold.kind in ("max", "min"):
        raise UntraceableError("kernels do not order complex numbers")
    neutral = initial if fold.identity is None else fold.identity
    if neutral is None and (where is not True or not all(x._shape[axis] for axis in axes)):
        raise ValueError(f"zero-size array to reduction operation {fold.kind}, with no identity")
    if where is not True:
        x = select(shapes.broadcast_to(where, x._shape), astype(x, element), lift(neutral, element))
    result = _reduction(_folded, [x], (fold.kind, element), axes, keepdims)
    if initial is not None:
        combine = getattr(np, COMBINED_BY[fold.kind])
        result = apply_ufunc(combine, (result, astype(lift(initial, element), element)))
    return deliver(result, out, "unsafe")


def _fold_without_dtype(
    fold: _Fold, a: Any, axis: Any = None, out: Any = None, *others: Any, **named: Any
) -> Any:
    return _fold(fold, a, axis, None, out, *others, **named)


sum_ = functools.partial(_fold, _Fold(np.sum, "sum", 0))
product = functools.partial(_fold, _Fold(np.prod, "product", 1))
maximum = functools.partial(_fold_without_dtype, _Fold(np.max, "max"))
minimum = functools.partial(_fold_without_dtype, _Fold(np.min, "min"))
any_ = functools.partial(_fold_without_dtype, _Fold(np.any, "max", False))
all_ = functools.partial(_fold_without_dtype, _Fold(np.all, "min", True))
handles("sum", method="sum")(sum_)
handles("prod", method="prod")(product)
handles("max", "amax", method="max")(maximum)
handles("min", "amin", method="min")(minimum)
handles("any", method="any")(any_)
handles("all", method="all")(all_)


def _floating_dtype(function: Any, x: TracedArray, dtype: Any) -> Element:
    element = dtype_from(function, x._dtype) if dtype is None else dtype_named(dtype)
    if element.kind in "biu":
        raise UntraceableError("it is computed in integers")
    return element


def _mean(x: Value, axes: Axes, dtype: Element) -> Value:
    return statistics.mean(_from_zero(cast(x, dtype), axes), axes)


@handles("mean", method="mean")
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> Any:
    x = lift(a)
    options = (_floating_dtype(np.mean, x, dtype),)
    result = _reduction(_mean, [x], options, _reduced_axes(axis, x.ndim), keepdims)
    return deliver(result, out, "unsafe")


def _variance(x: Value, correction: Value, axes: Axes, dtype: Element, takes_root: bool) -> Value:
    variance = statistics.variance(x if x.dtype.kind == "c" else cast(x, dtype), axes, correction)
    return cast(elementwise("sqrt", variance) if takes_root else variance, dtype)


def _variance_or_deviation(
    takes_root: bool,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    correction: Any = None,
) -> Any:
    x = lift(a)
    operands = [x, lift(ddof if correction is None else correction, FLOAT64)]
    options = _floating_dtype(np.var, x, dtype), takes_root
    result = _reduction(_variance, operands, options, _reduced_axes(axis, x.ndim), keepdims)
    return deliver(result, out, "unsafe")


handles("var", method="var")(functools.partial(_variance_or_deviation, False))
handles("std", method="std")(functools.partial(_variance_or_deviation, True))


@handles("ptp")
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    ends = [extreme(a, axis, None, keepdims) for extreme in (maximum, minimum)]
    return deliver(apply_ufunc(np.subtract, ends), out)


@handles("count_nonzero")
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return sum_(astype(a, BOOL), axis, np.intp, None, keepdims)


@handles("trace", method="trace")
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return sum_(shapes.diagonal(a, offset, axis1, axis2), -1, dtype)


def _place_of_extreme(x: Value, axes: Axes, kind: str) -> Value:
    return statistics.arg_extreme(x, kind, axes[0])


def _arg_extreme(
    kind: str, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> Any:
    x = lift(a)
    if x._dtype.kind == "c":
        raise UntraceableError("kernels do not order complex numbers")
    if axis is None or not x.ndim:
        found = _reduction(_place_of_extreme, [shapes.ravel(x)], (kind,), (0,), keepdims=False)
        return deliver(shapes.reshape(found, (1,) * x.ndim) if keepdims else found, out)
    # Unlike the other reductions, this one always gives a row-major result.
    options = (_place_of_extreme, (kind,), (one_axis(axis, x.ndim),), bool(keepdims))
    return deliver(emit(_reduced, [x], options, unboxes=True), out)


handles("argmax", method="argmax")(functools.partial(_arg_extreme, "max"))
handles("argmin", method="argmin")(functools.partial(_arg_extreme, "min"))
