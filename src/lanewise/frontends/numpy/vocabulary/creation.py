"""NumPy's functions that make arrays."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from lanewise.frontends.numpy import layouts
from lanewise.frontends.numpy.arrays import TracedArray, constant_of, copied, emit, known, lift
from lanewise.frontends.numpy.interruptions import UntraceableError
from lanewise.frontends.numpy.vocabulary import shapes
from lanewise.frontends.numpy.vocabulary.elementwise import apply_ufunc, assign, astype
from lanewise.frontends.numpy.vocabulary.indexing import setitem
from lanewise.frontends.numpy.vocabulary.registry import dtype_named, handles, integers
from lanewise.graph.nodes import Value
from lanewise.graph.types import INT64, Element
from lanewise.ir.sizes import Shape
from lanewise.ops.composites.shapes import full as filled
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.sources import iota


def _filled(value: int, dtype: Element, shape: Shape) -> Value:
    return filled(shape, value, dtype)


def _new(value: int, shape: Any, dtype: Any, order: tuple[int, ...] | None) -> TracedArray:
    sizes = integers(shape)
    if min(sizes, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    return emit(
        _filled, [], (value, dtype_named(float if dtype is None else dtype)), (sizes,), order
    )


def _plain(value: int, shape: Any, dtype: Any = None, order: str = "C") -> TracedArray:
    if order not in ("C", "F"):
        raise UntraceableError(f"the order {order!r}")
    return _new(
        value, shape, dtype, layouts.column_major(len(integers(shape))) if order == "F" else None
    )


def _like(
    value: int, a: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
) -> TracedArray:
    a = lift(a)
    sizes = a._shape if shape is None else integers(shape)
    kept = layouts.named_order(order, *a._layout) if len(sizes) == a.ndim else None
    result = _new(value, sizes, a._dtype if dtype is None else dtype, kept)
    result._kind = np.ndarray if a._is_scalar or a._kind is np.memmap else a._kind
    return result


for _name, _value in (("zeros", 0), ("empty", 0), ("ones", 1)):
    handles(_name, creates=True)(functools.partial(_plain, _value))
    handles(f"{_name}_like", creates=True)(functools.partial(_like, _value))


@handles("full", creates=True)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> TracedArray:
    value = lift(fill_value)
    return assign(
        _plain(0, shape, value._dtype if dtype is None else dtype, order), _unsafe(fill_value)
    )


@handles("full_like", creates=True)
def full_like(a: Any, fill_value: Any, *options: Any, **named: Any) -> TracedArray:
    return assign(_like(0, a, *options, **named), _unsafe(fill_value))


def _unsafe(value: Any) -> Any:
    """A Python integer must fit the array, but anything else is cast."""
    return value if type(value) is int else lift(value)


def _counting(dtype: Element, step: int, extent: Shape) -> Value:
    start, count = extent
    return cast(iota([count], 0, start, step), dtype)


@handles("arange", creates=True)
def arange(*ends: Any, dtype: Any = None, **named: Any) -> TracedArray:
    ends = constant_of(ends)
    if named or not all(type(end) is int and abs(end) < 2**53 for end in ends) or 0 in ends[2:]:
        return known(np.arange(*ends, dtype=dtype, **{k: constant_of(v) for k, v in named.items()}))
    numbers, element = range(*ends), INT64 if dtype is None else dtype_named(dtype)
    if element.itemsize < 4 or element.kind == "u":  # NumPy checks that these fit.
        return known(np.arange(*ends, dtype=element))
    return emit(_counting, [], (element, numbers.step), ((numbers.start, len(numbers)),))


def _diagonal_test(function: np.ufunc, rows: Any, columns: Any, k: Any, dtype: Any) -> TracedArray:
    height = operator.index(rows)
    width = height if columns is None else operator.index(columns)
    if min(height, width) < 0:
        raise ValueError("negative dimensions are not allowed")
    distances = apply_ufunc(
        np.subtract, (arange(width), shapes.reshape(arange(height), (height, 1)))
    )
    return astype(apply_ufunc(function, (distances, operator.index(k))), dtype)


@handles("eye", creates=True)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> TracedArray:  # noqa: N803
    return _diagonal_test(np.equal, N, M, k, dtype)


@handles("identity", creates=True)
def identity(n: Any, dtype: Any = float) -> TracedArray:
    return eye(n, dtype=dtype)


@handles("tri", creates=True)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> TracedArray:  # noqa: N803
    return _diagonal_test(np.less_equal, N, M, k, dtype)


@handles("diag")
def diag(v: Any, k: int = 0) -> TracedArray:
    v = lift(v)
    if v.ndim != 1:
        return shapes.diagonal(v, k) if v.ndim == 2 else np.diag(shapes.stand_in(v))
    size = v._shape[0] + abs(k)
    flat = _plain(0, size * size, v._dtype)
    start = k if k >= 0 else -k * size
    setitem(flat, slice(start, start + v._shape[0] * (size + 1), size + 1), v)
    return shapes.reshape(flat, (size, size))


@handles("linspace", creates=True)
def linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, **options: Any) -> Any:
    if TracedArray not in (type(start), type(stop)):
        result = np.linspace(start, stop, num, endpoint, **options)
        return (known(result[0]), result[1]) if options.get("retstep") else known(result)
    if options or operator.index(num) < 2:
        raise UntraceableError("it has options")
    dtype = np.result_type(*(x._dtype if type(x) is TracedArray else x for x in (start, stop)), 1.0)
    first, last = astype(start, dtype), astype(stop, dtype)
    rank = max(first.ndim, last.ndim)
    counts: Any = shapes.reshape(arange(num, dtype=dtype), (num, *[1] * rank))
    result = counts * (apply_ufunc(np.subtract, (last, first)) / (num - bool(endpoint))) + first
    if endpoint:
        result[-1] = last
    return result


@handles("array", creates=True)
def array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: int = 0
) -> TracedArray:
    x = lift(object, dtype and dtype_named(dtype))
    if x._kind is not np.ndarray and not x._is_scalar and x._buffer.trace.device.kind == "cpu":
        x = shapes.permuted(x, range(x.ndim))  # A tensor's memory, as NumPy's array.
        x._kind = np.ndarray
    is_fresh = type(object) is not TracedArray or x._is_scalar
    x = copied(x, layouts.kept_order(*x._layout), np.ndarray) if is_fresh else x
    result = astype(x, x._dtype if dtype is None else dtype, order or "K", copy=bool(copy))
    if copy is False and (is_fresh or result is not x):
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    if result.ndim < ndmin:
        return shapes.reshape(result, (*[1] * (ndmin - result.ndim), *result._shape))
    return result


@handles("asarray", "asanyarray", creates=True)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> TracedArray:
    return array(a, dtype, copy=copy, order=order)


@handles("ascontiguousarray", creates=True)
def ascontiguousarray(a: Any, dtype: Any = None) -> TracedArray:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@handles("asfortranarray", creates=True)
def asfortranarray(a: Any, dtype: Any = None) -> TracedArray:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@handles("meshgrid")
def meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Any, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = list(range(len(xi)))
    if indexing == "xy" and len(xi) > 1:
        axes[:2] = 1, 0
    shapes_ = ([-1 if axis == own_axis else 1 for axis in range(len(xi))] for own_axis in axes)
    grids = tuple(map(shapes.reshape, xi, shapes_))
    grids = grids if sparse else shapes.broadcast_arrays(*grids)
    return tuple(map(copied, grids)) if copy else grids
