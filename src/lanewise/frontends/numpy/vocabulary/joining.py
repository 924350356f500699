"""NumPy's functions that copy elements into a new arrangement."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.frontends.numpy import layouts
from lanewise.frontends.numpy.arrays import TracedArray, copied
from lanewise.frontends.numpy.interruptions import UntraceableError
from lanewise.frontends.numpy.lifting import constant_of, emit, lift
from lanewise.frontends.numpy.vocabulary import shapes
from lanewise.frontends.numpy.vocabulary.assignment import astype, deliver
from lanewise.frontends.numpy.vocabulary.indexing import take
from lanewise.frontends.numpy.vocabulary.registry import (
    dtype_named,
    handles,
    integers,
    one_axis,
)
from lanewise.frontends.numpy.vocabulary.ufuncs import apply_ufunc
from lanewise.graph.nodes import Value
from lanewise.graph.types import BOOL, INT64
from lanewise.ir.sizes import Shape
from lanewise.ops.composites import shapes as nodes
from lanewise.ops.primitives.elementwise import cast


def _concatenate(*parts_and_options: Any) -> Value:
    *parts, axis, dtype = parts_and_options
    return nodes.concatenate([cast(part, dtype) for part in parts], axis)


@handles("concatenate")
def concatenate(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Any:
    if axis is None and any(type(part) in (int, float, complex) for part in arrays):
        raise UntraceableError("NumPy has its own rule for the dtypes of these numbers")
    parts = [shapes.ravel(part) if axis is None else lift(part) for part in arrays]
    if not parts or len({part.ndim for part in parts}) > 1 or not parts[0].ndim:
        raise UntraceableError("the arrays do not have one rank")
    element = dtype_named(
        np.result_type(*(part._dtype for part in parts)) if dtype is None else dtype
    )
    if not all(np.can_cast(part._dtype, element, "same_kind") for part in parts):
        raise TypeError(f"the arrays cannot all be cast to {element}")
    order = layouts.joined_order(*(part._layout for part in parts))
    options = one_axis(axis or 0, parts[0].ndim), element
    return deliver(emit(_concatenate, parts, options, (), order), out)


@handles("stack")
def stack(arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None) -> Any:
    parts = list(map(lift, arrays))
    if len({part._shape for part in parts}) != 1:
        raise ValueError("all input arrays must have the same shape")
    key = (*[slice(None)] * one_axis(axis, parts[0].ndim + 1), None)
    return concatenate([part[key] for part in parts], axis, out, dtype=dtype)


@handles("hstack")
def hstack(tup: Any, *, dtype: Any = None) -> Any:
    parts = [shapes.atleast_1d(part) for part in tup]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1, dtype=dtype)


@handles("vstack")
def vstack(tup: Any, *, dtype: Any = None) -> Any:
    return concatenate([shapes.atleast_2d(part) for part in tup], 0, dtype=dtype)


@handles("dstack")
def dstack(tup: Any) -> Any:
    return concatenate([shapes.atleast_3d(part) for part in tup], 2)


@handles("column_stack")
def column_stack(tup: Any) -> Any:
    columns = [part if part.ndim > 1 else shapes.reshape(part, (-1, 1)) for part in map(lift, tup)]
    return concatenate(columns, 1)


@handles("append")
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate([lift(arr), lift(values)], axis)


def _roll(x: Value, axis: int, distance: Shape) -> Value:
    return nodes.roll(x, axis, distance[0])


@handles("roll")
def roll(a: Any, shift: Any, axis: Any = None) -> TracedArray:
    a = lift(a)
    if axis is None:
        return shapes.reshape(roll(shapes.ravel(a), shift, 0), a._shape)
    order = layouts.kept_order(*a._layout)
    result = copied(a, order)
    for distance, number in np.broadcast(integers(shift), integers(axis)):
        along = one_axis(number, a.ndim)
        wrapped = int(distance) % max(a._shape[along], 1)
        result = emit(_roll, [result], (along,), ((wrapped,),), order)
    return result


def _centred(sign: int, x: Any, axes: Any = None) -> TracedArray:
    x = lift(x)
    numbers = range(x.ndim) if axes is None else integers(axes)
    return roll(x, [sign * (x._shape[number] // 2) for number in numbers], list(numbers))


handles("fft.fftshift")(functools.partial(_centred, 1))
handles("fft.ifftshift")(functools.partial(_centred, -1))


def _repeat(x: Value, axis: int, is_tiled: bool, count: Shape) -> Value:
    return nodes.repeat(x, axis, count[0], is_tiled=is_tiled)


@handles("repeat", method="repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = shapes.along_or_flat(a, axis)
    counts = integers(repeats)
    if len(counts) == 1 and counts[0] >= 0:
        return emit(_repeat, [a], (axis, False), (counts,))
    return take(a, np.arange(a._shape[axis]).repeat(counts).tolist(), axis)


@handles("tile")
def tile(A: Any, reps: Any) -> TracedArray:  # noqa: N803 (It is NumPy's name.)
    x, counts = lift(A), integers(reps)
    if min(counts, default=0) < 0:
        raise ValueError("negative dimensions are not allowed")
    x = shapes.reshape(x, (*[1] * (len(counts) - x.ndim), *x._shape))
    x = copied(x, layouts.kept_order(*x._layout))
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = x if count == 1 else emit(_repeat, [x], (axis, True), ((count,),))
    return x


def _pad(x: Value, fill: Value, before: Shape, after: Shape) -> Value:
    return nodes.pad(x, before, after, cast(fill, x.dtype))


def _pad_from_itself(x: Value, axis: int, mode: str, widths: Shape) -> Value:
    return nodes.pad_from_itself(x, axis, widths[0], widths[1], mode)


@handles("pad")
def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> TracedArray:
    x = lift(array)
    widths = np.asarray(constant_of(pad_width))
    if widths.dtype.kind != "i" or widths.min(initial=0) < 0:
        raise UntraceableError("the widths are not whole numbers")
    if not x.ndim:
        return copied(x)
    pairs: list[Sequence[int]] = np.broadcast_to(widths, (x.ndim, 2)).tolist()
    order = layouts.named_order("A", *x._layout)
    fill = options.get("constant_values", 0)
    if mode == "constant" and options.keys() <= {"constant_values"} and not np.ndim(fill):
        return emit(_pad, [x, lift(fill)], (), tuple(zip(*pairs, strict=True)), order)
    if mode == "constant" and options.keys() == {"constant_values"}:
        fills = np.broadcast_to(constant_of(fill), (x.ndim, 2))
        for axis, side in np.ndindex(x.ndim, 2):
            widths = np.zeros((2, x.ndim), int)
            widths[side, axis] = pairs[axis][side]
            sizes = tuple(map(tuple, widths.tolist()))
            x = emit(_pad, [x, lift(fills[axis, side])], (), sizes, order)
        return x
    if mode not in ("edge", "reflect", "symmetric", "wrap") or options:
        raise UntraceableError(f"the mode {mode!r} with the options {[*options]}")
    for axis, pair in enumerate(pairs):
        x = emit(_pad_from_itself, [x], (axis, mode), (tuple(pair),), order)
    return x


_ABSENT: Any = object()


@handles("diff")
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = _ABSENT, append: Any = _ABSENT) -> Any:
    if operator.index(n) <= 0:
        raise UntraceableError("the order is not positive")
    x = lift(a)
    axis = one_axis(axis, x.ndim)
    edge = (*x._shape[:axis], 1, *x._shape[axis + 1 :])
    parts = [lift(part) for part in (prepend, x, append) if part is not _ABSENT]
    if len(parts) > 1:
        spread = [part if part.ndim else shapes.broadcast_to(part, edge) for part in parts]
        x = concatenate(spread, axis)
    for _ in range(n):
        sides = [shapes.sliced(x, axis, part) for part in (slice(1, None), slice(-1))]
        x = apply_ufunc(np.not_equal if x._dtype == BOOL else np.subtract, sides)
    return x


def _triangle(x: Value, diagonal: Value, is_upper: bool) -> Value:
    return nodes.triangle(x, diagonal, is_upper=is_upper)


def _triangular(is_upper: bool, m: Any, k: Any = 0) -> TracedArray:
    x = lift(m)
    x = x if x.ndim > 1 else shapes.broadcast_to(x, x._shape * 2)
    if not x.ndim:
        raise UntraceableError("it is not a matrix")
    mask = x._shape[-2:], layouts.dense_strides(x._shape[-2:], None)
    order = layouts.shared_order(x.ndim, mask, x._layout)
    return emit(_triangle, [x, astype(k, INT64, casting="same_kind")], (is_upper,), (), order)


handles("triu")(functools.partial(_triangular, True))
handles("tril")(functools.partial(_triangular, False))
