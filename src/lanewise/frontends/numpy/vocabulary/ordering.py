"""NumPy's sorts and searches, and the statistics that are found by selecting."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from lanewise.frontends.numpy import layouts
from lanewise.frontends.numpy.arrays import TracedArray, copied
from lanewise.frontends.numpy.interruptions import UntraceableError
from lanewise.frontends.numpy.lifting import constant_of, emit, lift
from lanewise.frontends.numpy.vocabulary import shapes
from lanewise.frontends.numpy.vocabulary.assignment import assign, astype, deliver
from lanewise.frontends.numpy.vocabulary.joining import stack
from lanewise.frontends.numpy.vocabulary.reductions import mean
from lanewise.frontends.numpy.vocabulary.registry import dtype_named, handles, integers, some_axes
from lanewise.frontends.numpy.vocabulary.ufuncs import apply_ufunc
from lanewise.graph.nodes import Value
from lanewise.graph.types import BOOL, Element
from lanewise.ir.sizes import Shape
from lanewise.ops.composites import ordering
from lanewise.ops.composites.shapes import squeeze
from lanewise.ops.ordering.operator import Order
from lanewise.ops.primitives.elementwise import cast


def _ordered(x: Value, options: Order, needed: Shape) -> Value:
    if needed:
        options = options._replace(needed=(needed[0], needed[1]))
    return ordering.order(x, options=options)[0]


def _sort(
    role: str, a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> TracedArray:
    np.sort(np.empty(0), kind=kind, stable=stable)  # This raises for options that are wrong.
    return _arranged(role, a, axis, order, bool(stable) or kind in ("stable", "mergesort"), ())


def _arranged(
    role: str, a: Any, axis: Any, order: Any, is_stable: bool, needed: tuple[int, ...]
) -> TracedArray:
    if order is not None or lift(a)._dtype.kind == "c":
        raise UntraceableError("kernels do not order fields or complex numbers")
    if role == "sorted" and axis is not None and not lift(a).ndim:
        raise UntraceableError("it has no axes")
    x, axis = shapes.along_or_flat(a, axis)
    options = Order(axis, descending=False, outputs=(role,), stable=is_stable)
    layout = layouts.kept_order(*x._layout) if role == "sorted" else None
    return emit(_ordered, [x], (options,), (needed,), layout)


def _partition(
    role: str, a: Any, kth: Any, axis: Any = -1, kind: str = "introselect", order: Any = None
) -> TracedArray:
    """NumPy leaves the order on each side open."""
    x, number = shapes.along_or_flat(a, axis)
    length = x._shape[number]
    if kind != "introselect" or not all(-length <= place < length for place in integers(kth)):
        raise UntraceableError("kth is out of bounds, or kind is unknown")
    places = [place % length for place in integers(kth)]
    return _arranged(role, a, axis, order, False, (min(places), max(places)) if places else ())


sort = handles("sort")(functools.partial(_sort, "sorted"))
partition = handles("partition")(functools.partial(_partition, "sorted"))
handles("argsort", method="argsort")(functools.partial(_sort, "indices"))
handles("argpartition", method="argpartition")(functools.partial(_partition, "indices"))


@handles(method="sort")
def sort_in_place(a: TracedArray, axis: int = -1, *options: Any, **named: Any) -> None:
    assign(a, sort(a, operator.index(axis), *options, **named))


@handles(method="partition")
def partition_in_place(a: TracedArray, kth: Any, axis: int = -1) -> None:
    assign(a, partition(a, kth, operator.index(axis)))


def _search_sorted(haystack: Value, needles: Value, dtype: Element, takes_right: bool) -> Value:
    haystack, needles = cast(haystack, dtype), cast(needles, dtype)
    return ordering.search_sorted(haystack, needles, takes_right=takes_right)


@handles("searchsorted", method="searchsorted")
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> TracedArray:
    haystack = lift(a) if sorter is None else lift(a)[sorter]
    needles = lift(v)
    dtype = dtype_named(np.result_type(haystack._dtype, needles._dtype))
    if haystack.ndim != 1 or side not in ("left", "right") or dtype.kind == "c":
        raise UntraceableError("it searches something other than a vector, or complex numbers")
    return emit(_search_sorted, [haystack, needles], (dtype, side == "right"), unboxes=True)


def _as_rows(a: Any, axis: Any) -> tuple[TracedArray, tuple[int, ...]]:
    """With the axes made one, at the end. Also gives the shape that keeps them."""
    x = lift(a)
    axes = some_axes(axis, x.ndim)
    others = [number for number in range(x.ndim) if number not in axes]
    length = math.prod(x._shape[number] for number in axes)
    if x._dtype.kind == "c":
        raise UntraceableError("kernels do not order complex numbers")
    if not length:
        raise UntraceableError("NumPy warns that it is empty")
    shape = (*(x._shape[number] for number in others), length)
    kept_shape = tuple(1 if number in axes else size for number, size in enumerate(x._shape))
    return shapes.reshape(shapes.permuted(x, [*others, *axes]), shape), kept_shape


def _order_statistic(x: Value, positions: Shape) -> Value:
    position, first, last = positions
    chosen = ordering.order_statistic(x, x.ndim - 1, position, (first, last))
    return squeeze(chosen, [x.ndim - 1])


class _Ranks(NamedTuple):
    """The order statistics of some rows, from one position to another."""

    rows: TracedArray
    first: int
    last: int

    def take(self, position: int) -> Any:
        positions = position, self.first, self.last
        return emit(_order_statistic, [self.rows], (), (positions,), unboxes=True)


@handles("median")
def median(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
    rows, kept_shape = _as_rows(astype(a, np.uint8) if lift(a)._dtype == BOOL else a, axis)
    length = rows._shape[-1]
    ranks = _Ranks(rows, (length - 1) // 2, length // 2)
    middle = [ranks.take(position) for position in range(ranks.first, ranks.last + 1)]
    result = mean(stack(middle), 0)
    if keepdims and kept_shape:
        result = copied(shapes.reshape(result, kept_shape))
    return deliver(result, out)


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
    if method not in ("linear", "lower", "higher", "nearest", "midpoint"):
        raise UntraceableError(f"kernels have no method {method!r}")
    if lift(a)._dtype == BOOL:
        raise UntraceableError("NumPy has its own rule for booleans")
    rows, kept_shape = _as_rows(a, axis)
    levels, length = constant_of(q), rows._shape[-1]
    if not np.size(levels):
        raise UntraceableError("q is empty")
    dtype = function(np.ones(2, rows._dtype), levels, method=method).dtype
    # NumPy itself says where each quantile lies, as the quantile of 0, 1, 2 and so on.
    places = np.asarray(function(np.arange(length, dtype=float), levels, method=method))
    # NumPy does not interpolate for the integers 0 and 1, and that matters beside an infinity.
    is_exact = (
        function is np.quantile and method == "linear" and np.asarray(levels).dtype.kind != "f"
    )
    interpolates = method in ("linear", "midpoint") and not is_exact
    ranks = _Ranks(rows, int(places.min()), min(int(places.max()) + 1, length - 1))
    results = []
    for place in places.ravel().tolist():
        result = _interpolated(ranks, place, dtype) if interpolates else ranks.take(int(place))
        results.append(astype(result, dtype))
    shape = (*places.shape, *(kept_shape if keepdims else rows._shape[:-1]))
    return deliver(copied(shapes.reshape(stack(results), shape)) if shape else results[0], out)


def _interpolated(ranks: _Ranks, place: float, dtype: Element) -> Any:
    """As NumPy does it, from the nearer neighbour."""
    below, fraction = int(place), place % 1
    low, high = ranks.take(below), ranks.take(min(below + 1, ranks.last))
    gap: Any = astype(apply_ufunc(np.subtract, (high, low)), dtype)
    return low + gap * fraction if fraction < 0.5 else high - gap * (1 - fraction)


handles("quantile")(functools.partial(_quantile, np.quantile))
handles("percentile")(functools.partial(_quantile, np.percentile))
