"""NumPy's functions that give views."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.frontends.numpy import layouts
from lanewise.frontends.numpy.arrays import TracedArray, copied
from lanewise.frontends.numpy.interruptions import UntraceableError
from lanewise.frontends.numpy.lifting import constant_of, lift
from lanewise.frontends.numpy.views import Reshaped
from lanewise.frontends.numpy.vocabulary.registry import (
    handles,
    integers,
    one_axis,
    some_axes,
)
from lanewise.ops.composites.shapes import along
from lanewise.ops.formulas import reshaped_strides
from lanewise.ops.primitives.movement import IndexMap, Move, Moves


def stand_in(x: TracedArray) -> Any:
    """An array of its shape and dtype that takes no memory, for NumPy to answer questions on."""
    return np.ndarray(x._shape, x._dtype, bytes(16), 0, (0,) * x.ndim)


def _on_stand_ins(function: Any, *arguments: Any, **keywords: Any) -> Any:
    return function(
        *(stand_in(value) if type(value) is TracedArray else value for value in arguments),
        **keywords,
    )


for _name in ("shape", "ndim", "size", "result_type", "can_cast", "iscomplexobj", "isrealobj"):
    handles(_name)(functools.partial(_on_stand_ins, getattr(np, _name)))


def permuted(x: TracedArray, order: Sequence[int]) -> TracedArray:
    """It may leave out axes of size 1."""
    return x._strided([x._shape[axis] for axis in order], _permutation(x.ndim, *order))


@functools.lru_cache(4096)
def _permutation(rank: int, *order: int) -> IndexMap:
    return IndexMap((0,) * rank, tuple((Move(axis),) for axis in order))


def sliced(x: TracedArray, axis: int, part: slice) -> TracedArray:
    picked = range(x._shape[axis])[part]
    shape = (*x._shape[:axis], len(picked), *x._shape[axis + 1 :])
    return x._strided(shape, along(x.ndim, axis, picked.start if picked else 0, picked.step))


@handles("transpose", "permute_dims")
def transpose(a: Any, axes: Any = None) -> TracedArray:
    a = lift(a)
    order = range(a.ndim)[::-1] if axes is None else some_axes(axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError("axes don't match array")
    return a if a._is_scalar else permuted(a, order)


@handles(method="transpose")
def transpose_method(a: TracedArray, *axes: Any) -> TracedArray:
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


@handles("swapaxes", method="swapaxes")
def swapaxes(a: Any, axis1: int, axis2: int) -> TracedArray:
    a = lift(a)
    first, second = one_axis(axis1, a.ndim), one_axis(axis2, a.ndim)
    order = list(range(a.ndim))
    order[first], order[second] = second, first
    return permuted(a, order)


@handles("matrix_transpose", "linalg.matrix_transpose")
def matrix_transpose(x: Any) -> TracedArray:
    return swapaxes(x, -1, -2)


@handles("moveaxis")
def moveaxis(a: Any, source: Any, destination: Any) -> TracedArray:
    a = lift(a)
    # Each axis has its own number for a size, so the new shape is the new order.
    numbered = np.broadcast_to(0, range(a.ndim))
    return permuted(a, np.moveaxis(numbered, source, destination).shape)


@functools.lru_cache(4096)
def _reshape_layout(layout: Any, wanted: tuple[int, ...]) -> tuple[tuple[int, ...], Any]:
    """The new shape, and its strides if it can be a view."""
    old, strides = layout
    size, known = math.prod(old), -math.prod(wanted)
    missing = size // known if wanted.count(-1) == 1 and known > 0 else -1
    shape = tuple(missing if length == -1 else length for length in wanted)
    if min(shape, default=0) < 0 or math.prod(shape) != size:
        raise ValueError(f"cannot reshape array of size {size} into shape {wanted}")
    if layouts.is_contiguous(old, strides):
        return shape, layouts.dense_strides(shape, None)
    return shape, reshaped_strides(old, strides, shape)


@handles("reshape")
def reshape(a: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> TracedArray:
    a = lift(a)
    if order != "C" and layouts.named_order(order, *a._layout):
        if order == "K":
            raise UntraceableError("a reshape has no order K")
        return transpose(reshape(transpose(a), integers(shape)[::-1], copy=copy))
    sizes, strides = _reshape_layout(a._layout, integers(shape))
    if strides is None and copy is False:
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    if strides is None or copy:
        a = copied(a)
        strides = layouts.dense_strides(sizes, None)
    return a if a._is_scalar and not sizes else a._view(Reshaped(sizes), sizes, strides)


@handles(method="reshape")
def reshape_method(a: TracedArray, *shape: Any, **options: Any) -> TracedArray:
    return reshape(a, shape[0] if len(shape) == 1 else shape, **options)


@handles("ravel", method="ravel")
def ravel(a: Any, order: str = "C", *, always_copies: bool = False) -> TracedArray:
    """It is a view only of an array that has no gaps in that order."""
    a = lift(a)
    if order == "K" and 0 in a._strides:
        raise UntraceableError("the order of a broadcast array is NumPy's to choose")
    arranged = permuted(a, layouts.named_order(order, *a._layout) or range(a.ndim))
    return reshape(arranged, -1, copy=always_copies or not layouts.is_contiguous(*arranged._layout))


def along_or_flat(a: Any, axis: Any) -> tuple[TracedArray, int]:
    """Many of NumPy's functions flatten the array when `axis` is None, or when it has no axes."""
    x = lift(a)
    if axis is None or not x.ndim:
        x = ravel(x)
    return x, one_axis(0 if axis is None else axis, x.ndim)


@handles(method="flatten")
def flatten(a: TracedArray, order: str = "C") -> TracedArray:
    return ravel(a, order, always_copies=True)


@handles("squeeze", method="squeeze")
def squeeze(a: Any, axis: Any = None) -> TracedArray:
    a = lift(a)
    shape = stand_in(a).squeeze(axis).shape
    return a if shape == a._shape else reshape(a, shape)


@handles("expand_dims")
def expand_dims(a: Any, axis: Any) -> TracedArray:
    return reshape(a, np.expand_dims(stand_in(lift(a)), axis).shape)


def _at_least(function: Any, *arrays: Any) -> Any:
    lifted = [(array, function(stand_in(array)).shape) for array in map(lift, arrays)]
    results = tuple(
        array if shape == array._shape else reshape(array, shape) for array, shape in lifted
    )
    return results[0] if len(results) == 1 else results


atleast_1d = handles("atleast_1d")(functools.partial(_at_least, np.atleast_1d))
atleast_2d = handles("atleast_2d")(functools.partial(_at_least, np.atleast_2d))
atleast_3d = handles("atleast_3d")(functools.partial(_at_least, np.atleast_3d))


@handles("broadcast_to")
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> TracedArray:
    x = lift(array)
    sizes = np.broadcast_to(stand_in(x), integers(shape)).shape
    moves: list[Moves] = [() if size == 1 else (Move(axis),) for axis, size in enumerate(x._shape)]
    view = x._strided(sizes, IndexMap((0,) * x.ndim, (*[()] * (len(sizes) - x.ndim), *moves)))
    view._is_writable = False
    return view


@handles("broadcast_arrays")
def broadcast_arrays(*arrays: Any, subok: bool = False) -> tuple[TracedArray, ...]:
    lifted = list(map(lift, arrays))
    shape = np.broadcast_shapes(*(array._shape for array in lifted))
    boxed = [copied(array, kind=np.ndarray) if array._is_scalar else array for array in lifted]
    return tuple(array if array._shape == shape else broadcast_to(array, shape) for array in boxed)


@handles("flip")
def flip(m: Any, axis: Any = None) -> TracedArray:
    x = lift(m)
    if not x.ndim:
        return x[()]
    for number in some_axes(axis, x.ndim):
        x = sliced(x, number, slice(None, None, -1))
    return x


handles("flipud")(lambda m: flip(m, 0))
handles("fliplr")(lambda m: flip(m, 1))


@handles("diagonal", method="diagonal")
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> TracedArray:
    a = lift(a)
    shape = stand_in(a).diagonal(offset, axis1, axis2).shape
    first, second = one_axis(axis1, a.ndim), one_axis(axis2, a.ndim)
    starts = [0] * a.ndim
    if shape[-1]:
        starts[second if offset >= 0 else first] = abs(offset)
    moves = [(Move(axis),) for axis in range(a.ndim) if axis not in (first, second)]
    view = a._strided(shape, IndexMap(tuple(starts), (*moves, (Move(first), Move(second)))))
    view._is_writable = False
    return view


@handles("lib.stride_tricks.sliding_window_view")
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> TracedArray:
    x, sizes = lift(x), integers(window_shape)
    shape = np.lib.stride_tricks.sliding_window_view(stand_in(x), sizes, axis).shape
    axes = range(x.ndim) if axis is None else integers(axis)
    moves = tuple((Move(one_axis(number, x.ndim)),) for number in (*range(x.ndim), *axes))
    view = x._strided(shape, IndexMap((0,) * x.ndim, moves))
    view._is_writable = False
    return view


@handles("array_split")
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[TracedArray]:
    x, cuts = lift(ary), constant_of(indices_or_sections)
    axis = one_axis(axis, x.ndim)
    if not np.ndim(cuts):
        if operator.index(cuts) <= 0:
            raise ValueError("number sections must be larger than 0.")
        size, longer = divmod(x._shape[axis], cuts)
        cuts = [number * size + min(number, longer) for number in range(1, cuts)]
    ends = zip([0, *cuts], [*cuts, x._shape[axis]], strict=True)
    return [sliced(x, axis, slice(start, stop)) for start, stop in ends]


@handles("split")
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[TracedArray]:
    cuts = constant_of(indices_or_sections)
    if not np.ndim(cuts) and lift(ary)._shape[axis] % cuts:
        raise ValueError("array split does not result in an equal division")
    return array_split(ary, cuts, axis)


@handles("unstack")
def unstack(x: Any, /, *, axis: int = 0) -> tuple[TracedArray, ...]:
    return tuple(moveaxis(x, axis, 0))
