"""NumPy's statistics, running totals, and searching and sorting."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.frontends.numpy import layouts
from lanewise.frontends.numpy.arrays import TracedArray, constant_of, copied, emit, lift
from lanewise.frontends.numpy.interruptions import UntraceableError
from lanewise.frontends.numpy.vocabulary import shapes
from lanewise.frontends.numpy.vocabulary.creation import full_like
from lanewise.frontends.numpy.vocabulary.elementwise import (
    apply_ufunc,
    assign,
    astype,
    deliver,
    select,
)
from lanewise.frontends.numpy.vocabulary.joining import concatenate, stack
from lanewise.frontends.numpy.vocabulary.registry import (
    dtype_from,
    dtype_named,
    handles,
    integers,
    one_axis,
    some_axes,
)
from lanewise.graph.nodes import Value
from lanewise.graph.types import BOOL, FLOAT64, Element
from lanewise.ir.sizes import Shape
from lanewise.ops.composites import ordering, statistics
from lanewise.ops.composites.shapes import squeeze
from lanewise.ops.ordering.operator import Order
from lanewise.ops.primitives.elementwise import cast, elementwise
from lanewise.ops.primitives.reductions import COMBINED_BY

Axes = tuple[int, ...]


def _reduced_axes(axis: Any, rank: int) -> Axes:
    """As in NumPy, a scalar passes for one element along axis 0."""
    return () if not rank and axis in (0, -1) else tuple(sorted(some_axes(axis, rank)))


def _finish(*operands_and_options: Any) -> Value:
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
    return emit(_finish, operands, (build, options, axes, bool(keepdims)), (), order, unboxes=True)


def _fold(x: Value, axes: Axes, kind: str, dtype: Element) -> Value:
    return statistics.reduce(cast(x, dtype), kind, axes)


def _accumulate(
    function: Any, kind: str, a: Any, axis: Any = None, dtype: Any = None, out: Any = None,
    keepdims: Any = False, initial: Any = None, where: Any = True,
) -> Any:  # fmt: skip
    x = lift(a)
    axes = _reduced_axes(axis, x.ndim)
    dtype = (
        lift(out)._dtype
        if dtype is None and out is not None and kind in ("sum", "product")
        else dtype
    )
    element = dtype_from(function, x._dtype) if dtype is None else dtype_named(dtype)
    if function in (np.any, np.all):
        element, initial = BOOL, None
    identity = {np.any: False, np.all: True, np.sum: 0, np.prod: 1}.get(function, initial)
    if identity is None and (where is not True or any(not x._shape[axis] for axis in axes)):
        raise ValueError(f"zero-size array to reduction operation {kind} which has no identity")
    if where is not True:
        x = select(
            shapes.broadcast_to(where, x._shape), astype(x, element), lift(identity, element)
        )
    result = _reduction(_fold, [x], (kind, element), axes, keepdims)
    if initial is not None:
        result = apply_ufunc(getattr(np, COMBINED_BY[kind]), (result, lift(initial, element)))
    return deliver(result, out, "unsafe")


def _extreme(
    function: Any, kind: str, a: Any, axis: Any = None, out: Any = None, *rest: Any, **named: Any
) -> Any:
    return _accumulate(function, kind, a, axis, None, out, *rest, **named)


sum_ = handles("sum", method="sum")(functools.partial(_accumulate, np.sum, "sum"))
product = handles("prod", method="prod")(functools.partial(_accumulate, np.prod, "product"))
maximum = handles("max", "amax", method="max")(functools.partial(_extreme, np.max, "max"))
minimum = handles("min", "amin", method="min")(functools.partial(_extreme, np.min, "min"))
any_ = handles("any", method="any")(functools.partial(_extreme, np.any, "max"))
all_ = handles("all", method="all")(functools.partial(_extreme, np.all, "min"))


def _mean(x: Value, axes: Axes, dtype: Element) -> Value:
    return cast(
        statistics.mean(cast(x, dtype) if x.dtype.itemsize != 2 or dtype != x.dtype else x, axes),
        dtype,
    )


def _floating(function: Any, x: TracedArray, dtype: Any) -> Element:
    element = dtype_from(function, x._dtype) if dtype is None else dtype_named(dtype)
    if element.kind in "biu":
        raise UntraceableError("it is computed in integers")
    return element


@handles("mean", method="mean")
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> Any:
    x = lift(a)
    element = _floating(np.mean, x, dtype)
    return deliver(
        _reduction(_mean, [x], (element,), _reduced_axes(axis, x.ndim), keepdims), out, "unsafe"
    )


def _variance(x: Value, correction: Value, axes: Axes, dtype: Element, takes_root: bool) -> Value:
    variance = statistics.variance(x if x.dtype.kind == "c" else cast(x, dtype), axes, correction)
    return cast(elementwise("sqrt", variance) if takes_root else variance, dtype)


def _spread(
    takes_root: bool, a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: Any = 0,
    keepdims: Any = False, *, correction: Any = None,
) -> Any:  # fmt: skip
    x, lost = lift(a), lift(ddof if correction is None else correction, FLOAT64)
    options = _floating(np.var, x, dtype), takes_root
    return deliver(
        _reduction(_variance, [x, lost], options, _reduced_axes(axis, x.ndim), keepdims),
        out,
        "unsafe",
    )


handles("var", method="var")(functools.partial(_spread, False))
handles("std", method="std")(functools.partial(_spread, True))


@handles("ptp")
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    ends = [end(a, axis, None, keepdims) for end in (maximum, minimum)]
    return deliver(apply_ufunc(np.subtract, ends), out)


@handles("count_nonzero")
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return sum_(astype(a, BOOL), axis, np.intp, None, keepdims)


@handles("trace", method="trace")
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return sum_(shapes.diagonal(a, offset, axis1, axis2), -1, dtype)


def _arg_extreme(x: Value, axes: Axes, kind: str) -> Value:
    return statistics.arg_extreme(x, kind, axes[0])


def _search(kind: str, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    x = lift(a)
    if x._dtype.kind == "c":
        raise UntraceableError("the numbers are complex")
    if axis is None or not x.ndim:
        found = _reduction(_arg_extreme, [shapes.ravel(x)], (kind,), (0,), False)
        return deliver(shapes.reshape(found, (1,) * x.ndim) if keepdims else found, out)
    options = (_arg_extreme, (kind,), (one_axis(axis, x.ndim),), bool(keepdims))
    return deliver(emit(_finish, [x], options, unboxes=True), out)


handles("argmax", method="argmax")(functools.partial(_search, "max"))
handles("argmin", method="argmin")(functools.partial(_search, "min"))


def _scan(x: Value, kind: str, axis: int, dtype: Element) -> Value:
    return statistics.scan(cast(x, dtype), kind, axis)


def running(kind: str, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    x = shapes.ravel(a) if axis is None or not lift(a).ndim else lift(a)
    function = getattr(np, COMBINED_BY[kind]).accumulate
    element = dtype_from(function, x._dtype) if dtype is None else dtype_named(dtype)
    options, order = (
        (kind, one_axis(axis or 0, x.ndim), element),
        layouts.shared_order(x.ndim, x._layout),
    )
    return deliver(emit(_scan, [x], options, (), order), out, "unsafe")


def _cumulative(
    kind: str,
    x: Any,
    /,
    *,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
) -> Any:
    if axis is None and lift(x).ndim > 1:
        raise ValueError(
            "For arrays which have more than one dimension ``axis`` argument is required."
        )
    totals = running(kind, x, axis, dtype)
    if include_initial:
        axis = one_axis(axis or 0, totals.ndim)
        one = (*totals._shape[:axis], 1, *totals._shape[axis + 1 :])
        totals = concatenate([full_like(totals, int(kind == "product"), shape=one), totals], axis)
    return deliver(totals, out, "unsafe")


for _kind, _name in (("sum", "sum"), ("product", "prod")):
    handles(f"cum{_name}", method=f"cum{_name}")(functools.partial(running, _kind))
    handles(f"cumulative_{_name}")(functools.partial(_cumulative, _kind))


def _order(x: Value, options: Order) -> Value:
    return ordering.order(x, options=options)[0]


def _ordered(
    role: str, a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> TracedArray:
    x = shapes.ravel(a) if axis is None else lift(a)
    np.sort(np.empty(0), kind=kind, stable=stable)
    if order is not None or x._dtype.kind == "c" or not x.ndim:
        raise UntraceableError("it has fields, complex numbers or no axes")
    is_stable = bool(stable) or kind in ("stable", "mergesort")
    options = Order(one_axis(axis or 0, x.ndim), False, outputs=(role,), stable=is_stable)
    return emit(
        _order, [x], (options,), (), layouts.kept_order(*x._layout) if role == "sorted" else None
    )


def _partitioned(
    role: str, a: Any, kth: Any, axis: Any = -1, kind: str = "introselect", order: Any = None
) -> TracedArray:
    """NumPy leaves the order on each side open, and a sort is one such order."""
    length = lift(a)._size if axis is None else lift(a)._shape[one_axis(axis, lift(a).ndim)]
    if not all(-length <= position < length for position in integers(kth)):
        raise UntraceableError("kth is out of bounds")
    return _ordered(role, a, axis, None, order)


sort = handles("sort")(functools.partial(_ordered, "sorted"))
handles("argsort", method="argsort")(functools.partial(_ordered, "indices"))
partition = handles("partition")(functools.partial(_partitioned, "sorted"))
handles("argpartition", method="argpartition")(functools.partial(_partitioned, "indices"))


@handles(method="sort")
def sort_in_place(a: TracedArray, axis: int = -1, *options: Any, **named: Any) -> None:
    assign(a, sort(a, operator.index(axis), *options, **named))


@handles(method="partition")
def partition_in_place(a: TracedArray, kth: Any, axis: int = -1) -> None:
    assign(a, partition(a, kth, operator.index(axis)))


def _search_sorted(haystack: Value, needles: Value, dtype: Element, takes_right: bool) -> Value:
    return ordering.search_sorted(
        cast(haystack, dtype), cast(needles, dtype), takes_right=takes_right
    )


@handles("searchsorted", method="searchsorted")
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> TracedArray:
    haystack, needles = lift(a) if sorter is None else lift(a)[sorter], lift(v)
    dtype = dtype_named(np.result_type(haystack._dtype, needles._dtype))
    if haystack.ndim != 1 or side not in ("left", "right") or dtype.kind == "c":
        raise UntraceableError("it searches something other than a vector, or complex numbers")
    return emit(_search_sorted, [haystack, needles], (dtype, side == "right"), unboxes=True)


def _statistic(x: Value, position: Shape) -> Value:
    return squeeze(ordering.order_statistic(x, x.ndim - 1, position[0]), [x.ndim - 1])


def _lanes(a: Any, axis: Any) -> tuple[TracedArray, tuple[int, ...]]:
    """With the axes made one, at the end. Also gives the shape that keeps them."""
    x = lift(a)
    axes = some_axes(axis, x.ndim)
    others = [number for number in range(x.ndim) if number not in axes]
    count = math.prod(x._shape[number] for number in axes)
    if not count or x._dtype.kind in "cb":
        raise UntraceableError("it is empty, complex or boolean")
    rows = shapes.reshape(
        shapes.permuted(x, [*others, *axes]), (*(x._shape[n] for n in others), count)
    )
    return rows, tuple(1 if number in axes else size for number, size in enumerate(x._shape))


def _ranked(rows: TracedArray, position: int) -> Any:
    return emit(_statistic, [rows], (), ((position,),), unboxes=True)


@handles("median")
def median(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
    rows, kept = _lanes(a, axis)
    count = rows._shape[-1]
    result = mean(stack([_ranked(rows, n) for n in sorted({(count - 1) // 2, count // 2})]), 0)
    return deliver(copied(shapes.reshape(result, kept)) if keepdims and kept else result, out)


def _quantile(
    function: Any,
    a: Any,
    q: Any,
    axis: Any = None,
    out: Any = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    (rows, kept), given = _lanes(a, axis), constant_of(q)
    if method not in ("linear", "lower", "higher", "nearest", "midpoint"):
        raise UntraceableError(f"the method {method!r}")
    dtype = function(np.ones(2, rows._dtype), given, method=method).dtype
    # NumPy itself says where each quantile lies, as the quantile of 0, 1, 2 and so on.
    places = np.asarray(function(np.arange(rows._shape[-1], dtype=float), given, method=method))
    results = []
    for place in places.ravel().tolist():
        below, fraction = math.floor(place), place % 1
        low = result = _ranked(rows, below)
        if method in ("linear", "midpoint"):
            high = _ranked(rows, min(below + 1, rows._shape[-1] - 1))
            gap = astype(high - low, dtype)
            result = low + gap * fraction if fraction < 0.5 else high - gap * (1 - fraction)
        results.append(astype(result, dtype))
    shape = (*places.shape, *(kept if keepdims else rows._shape[:-1]))
    return deliver(copied(shapes.reshape(stack(results), shape)) if shape else results[0], out)


handles("quantile")(functools.partial(_quantile, np.quantile))
handles("percentile")(functools.partial(_quantile, np.percentile))
