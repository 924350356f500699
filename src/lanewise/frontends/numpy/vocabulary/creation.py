"""NumPy's functions that make arrays."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from lanewise.frontends.numpy import layouts
from lanewise.frontends.numpy.arrays import TracedArray, copied, kind_of
from lanewise.frontends.numpy.interruptions import UntraceableError
from lanewise.frontends.numpy.lifting import constant_of, emit, known, lift
from lanewise.frontends.numpy.trace import current
from lanewise.frontends.numpy.vocabulary import shapes
from lanewise.frontends.numpy.vocabulary.assignment import assign, astype
from lanewise.frontends.numpy.vocabulary.indexing import setitem
from lanewise.frontends.numpy.vocabulary.registry import (
    check_device,
    dtype_named,
    handles,
    integers,
)
from lanewise.frontends.numpy.vocabulary.ufuncs import WEAK, apply_ufunc
from lanewise.graph.nodes import Value
from lanewise.graph.types import INT64, Element
from lanewise.ir.sizes import Shape
from lanewise.ops.composites.shapes import full as filled
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.sources import iota


def _filled(value: int, dtype: Element, shape: Shape) -> Value:
    return filled(shape, value, dtype)


def _new(value: int, shape: tuple[int, ...], dtype: Any, order: layouts.Order) -> TracedArray:
    if min(shape, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    element = dtype_named(float if dtype is None else dtype)
    return emit(_filled, [], (value, element), (shape,), order)


def _plain(
    value: int, shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None
) -> TracedArray:
    check_device(device)
    if order not in ("C", "F"):
        raise UntraceableError(f"the order is {order!r}")
    sizes = integers(shape)
    return _new(value, sizes, dtype, layouts.column_major(len(sizes)) if order == "F" else None)


def _like(
    value: int,
    a: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> TracedArray:
    check_device(device)
    a = lift(a)
    sizes = a._shape if shape is None else integers(shape)
    if len(sizes) != a.ndim and order not in ("C", "K"):
        raise UntraceableError("it has another rank and another order")
    kept = layouts.named_order(order, *a._layout) if len(sizes) == a.ndim else None
    result = _new(value, sizes, a._dtype if dtype is None else dtype, kept)
    result._kind = kind_of([a])
    return result


for _name, _value in (("zeros", 0), ("empty", 0), ("ones", 1)):
    handles(_name, creates=True)(functools.partial(_plain, _value))
    handles(f"{_name}_like", creates=True)(functools.partial(_like, _value))


@handles("full", creates=True)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, *options: Any, **named: Any
) -> TracedArray:
    dtype = lift(fill_value)._dtype if dtype is None else dtype
    return assign(_plain(0, shape, dtype, *options, **named), _unsafe(fill_value))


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
def arange(*ends: Any, dtype: Any = None, device: Any = None, **named: Any) -> TracedArray:
    check_device(device)
    ends = constant_of(ends)
    named = {name: constant_of(value) for name, value in named.items()}
    element = INT64 if dtype is None else dtype_named(dtype)
    # NumPy has its own rules for the length of the others, and for ends that do not fit.
    is_simple = all(type(end) is int and abs(end) < 2**31 for end in ends) and 0 not in ends[2:]
    if named or not is_simple or element.itemsize < 4 or element.kind == "u":
        return known(np.arange(*ends, dtype=dtype, **named))
    numbers = range(*ends)
    return emit(_counting, [], (element, numbers.step), ((numbers.start, len(numbers)),))


def _diagonal_test(function: np.ufunc, rows: Any, columns: Any, k: Any, dtype: Any) -> TracedArray:
    height = operator.index(rows)
    width = height if columns is None else operator.index(columns)
    if min(height, width) < 0:
        raise ValueError("negative dimensions are not allowed")
    row_numbers = shapes.reshape(arange(height), (height, 1))
    distances = apply_ufunc(np.subtract, (arange(width), row_numbers))
    return astype(apply_ufunc(function, (distances, operator.index(k))), dtype)


@handles("eye", creates=True)
def eye(
    N: Any,  # noqa: N803 (These are NumPy's names.)
    M: Any = None,  # noqa: N803
    k: Any = 0,
    dtype: Any = float,
    *,
    device: Any = None,
) -> TracedArray:
    check_device(device)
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
    if v.ndim == 2:
        return shapes.diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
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
    check_device(options.pop("device", None))
    wanted = options.pop("dtype", None)
    if options or operator.index(num) < 2 or (wanted and np.dtype(wanted).kind in "biu"):
        raise UntraceableError("it has options, or too few elements")
    ends = [end if type(end) in WEAK else lift(end)._dtype for end in (start, stop)]
    dtype = np.result_type(*ends, 1.0)
    first, last = astype(start, dtype), astype(stop, dtype)
    rank = max(first.ndim, last.ndim)
    counts: Any = shapes.reshape(arange(num, dtype=dtype), (num, *[1] * rank))
    result = counts * (apply_ufunc(np.subtract, (last, first)) / (num - bool(endpoint))) + first
    if endpoint:
        result[-1] = last
    return result if wanted is None else astype(result, wanted)


@handles("array", creates=True)
def array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: int = 0
) -> TracedArray:
    if type(object) is np.ndarray and not copy and current().is_sealed:
        raise UntraceableError("a copy would not follow the array that is not traced")
    x = lift(object, None if dtype is None else dtype_named(dtype))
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
def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, device: Any = None
) -> TracedArray:
    check_device(device)
    return array(a, dtype, copy=copy, order=order)


@handles("from_dlpack", creates=True)
def from_dlpack(x: Any, /, *, device: Any = None, copy: Any = None) -> TracedArray:
    if type(x) is not TracedArray or x._is_scalar:
        raise UntraceableError("it is not given a traced array")
    return asarray(x[...], copy=copy, device=device)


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
    grid_shapes = ([-1 if other == axis else 1 for other in range(len(xi))] for axis in axes)
    grids = tuple(map(shapes.reshape, xi, grid_shapes))
    grids = grids if sparse else shapes.broadcast_arrays(*grids)
    return tuple(map(copied, grids)) if copy else grids
