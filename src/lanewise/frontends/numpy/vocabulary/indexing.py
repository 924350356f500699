"""Subscripts, and NumPy's functions that read or write at indices."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.frontends.numpy import layouts
from lanewise.frontends.numpy.arrays import (
    TracedArray,
    constant_of,
    current,
    emit,
    from_slot,
    is_tensor_kind,
    known,
    lift,
)
from lanewise.frontends.numpy.interruptions import UntraceableError
from lanewise.frontends.numpy.views import Picked
from lanewise.frontends.numpy.vocabulary import shapes
from lanewise.frontends.numpy.vocabulary.elementwise import assign, astype, deliver, select
from lanewise.frontends.numpy.vocabulary.registry import handles, one_axis
from lanewise.graph.nodes import Value
from lanewise.graph.types import BOOL, INT64
from lanewise.ops.composites import indexing
from lanewise.ops.primitives.movement import IndexMap, Move, Moves


class _Selection(NamedTuple):
    """A view, and the integer arrays that then index some of its axes."""

    view: TracedArray
    indices: list[TracedArray]
    axes: tuple[int, ...]
    position: int  # Where the indices' axes go among the others.
    is_element: bool  # Integers took every axis, so NumPy gives a scalar.


def _items(key: Any) -> list[Any]:
    """A subscript's items. Each is None, an ellipsis, a slice, an int or a traced integer array."""
    items: list[Any] = []
    for item in key if type(key) is tuple else (key,):
        if item is None or item is ... or type(item) is int:
            items.append(item)
        elif type(item) is slice:
            ends = item.start, item.stop, item.step
            items.append(slice(*constant_of(ends)) if TracedArray in map(type, ends) else item)
        elif issubclass(type(item), np.integer):
            items.append(int(item))
        else:
            items += _index_arrays(item)
    return items


def _index_arrays(item: Any) -> list[Any]:
    array = lift(item, INT64 if isinstance(item, list) and not item else None)
    if array._dtype.kind in "iu":
        return [array]
    if array._dtype != BOOL or not array.ndim:
        raise UntraceableError("an index is not an array of integers")
    if type(item) is TracedArray and array._read() in current().tape.variable:
        raise UntraceableError("the size of what a mask selects depends on the data")
    positions = np.nonzero(constant_of(item))
    return [
        _Masked(known(column), size) for column, size in zip(positions, array._shape, strict=True)
    ]


class _Masked(NamedTuple):
    """The indices that a constant mask selects along an axis, which must have this size."""

    indices: TracedArray
    size: int


def _selected(x: TracedArray, key: Any) -> _Selection:
    items = _items(key)
    is_array = [
        type(item) is _Masked or (type(item) is TracedArray and not item._is_scalar)
        for item in items
    ]
    is_advanced = any(is_array)
    skipped = x.ndim - sum(item is not None and item is not ... for item in items)
    ellipses = [place for place, item in enumerate(items) if item is ...]
    if skipped < 0 or len(ellipses) > 1:
        raise IndexError(f"too many indices for an array of {x.ndim} dimensions")
    # Beside an array, an integer is an array too. They go first unless they are all neighbours.
    advanced = [n for n, item in enumerate(items) if type(item) in (int, TracedArray, _Masked)]
    are_together = bool(advanced) and advanced[-1] - advanced[0] < len(advanced)
    place = ellipses[0] if ellipses else len(items)
    items[place : place + 1] = [slice(None)] * skipped

    starts, shape, moves = list[int](), list[int](), list[Moves]()
    indices: dict[int, TracedArray] = {}
    position = None
    for item in items:
        axis = len(starts)
        if item is None:
            shape.append(1)
            moves.append(())
            continue
        size = x._shape[axis]
        if type(item) is slice:
            picked = range(size)[item]
            starts.append(picked.start if picked else 0)
            shape.append(len(picked))
            moves.append((Move(axis, picked.step),))
            continue
        position = len(shape) if position is None else position
        if type(item) is int:
            if not -size <= item < size:
                raise IndexError(f"index {item} is out of bounds for axis {axis} with size {size}")
            starts.append(item % size)
            continue
        if type(item) is _Masked and item.size != size:
            raise IndexError(f"a boolean index of size {item.size} does not match axis {axis}")
        indices[len(shape)] = item.indices if type(item) is _Masked else item
        starts.append(0)
        shape.append(size)
        moves.append((Move(axis),))
    view = x._strided(shape, IndexMap(tuple(starts), tuple(moves)))
    if is_advanced:
        first = position if are_together and position is not None else 0
        return _Selection(view, list(indices.values()), tuple(indices), first, False)
    for axis, index in reversed(indices.items()):
        remaining = [[n for number, n in enumerate(row) if number != axis] for row in view._layout]
        view = view._view(Picked(axis, index), *map(tuple, remaining))
    if indices:  # An index that is out of bounds raises here, even if nothing reads the view.
        view._read()
    return _Selection(view, [], (), 0, not view.ndim and not ellipses)


def _read(x: Value, *rest: Any) -> Value:
    *indices, axes, position = rest
    return indexing.read_at(x, indices, axes, position)


def _write(x: Value, patch: Value, *rest: Any) -> Value:
    *indices, axes, position, combine = rest
    return indexing.write_at(x, patch, indices, axes, position, combine)


def _check_broadcast(indices: Sequence[TracedArray]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*(index._shape for index in indices))
    except ValueError:
        shown = " ".join(str(index._shape) for index in indices)
        raise IndexError(f"indexing arrays could not be broadcast together: {shown}") from None


def getitem(x: TracedArray, key: Any) -> TracedArray:
    view, indices, axes, position, is_element = _selected(lift(x), key)
    if is_element and not is_tensor_kind(view._kind):
        return from_slot(current(), view._read(), None, view._kind, unboxes=True)
    if not indices:
        return view
    # In memory NumPy puts the indices' axes outermost, wherever they go in the result.
    rank = len(_check_broadcast(indices))
    others = (
        layouts.without_axes(layouts.kept_order(*view._layout) or (*range(view.ndim),), axes) or ()
    )
    has_others = any(size != 1 for axis, size in enumerate(view._shape) if axis not in axes)
    inner = (
        None if has_others else layouts.shared_order(rank, *(index._layout for index in indices))
    )
    order = (
        *(position + axis for axis in inner or range(rank)),
        *(axis if axis < position else axis + rank for axis in others),
    )
    return emit(_read, [view, *indices], (axes, position), (), order, unboxes=True)


def setitem(x: TracedArray, key: Any, value: Any) -> None:
    x = lift(x)
    if x._is_scalar:
        raise TypeError("a scalar does not support item assignment")
    is_mask = isinstance(key, np.ndarray) or type(key) is TracedArray
    if is_mask and lift(key)._dtype == BOOL and not np.ndim(value):
        _fill_where(x, lift(key), value)
    else:
        update_at(x, key, value, None)


def _fill_where(x: TracedArray, mask: TracedArray, value: Any) -> None:
    if mask._shape != x._shape[: mask.ndim]:
        raise IndexError(f"a boolean index of shape {mask._shape} does not match {x._shape}")
    spread = shapes.reshape(mask, (*mask._shape, *[1] * (x.ndim - mask.ndim)))
    assign(x, select(spread, _as_elements(value, x), x))


def _as_elements(value: Any, x: TracedArray) -> TracedArray:
    return astype(
        lift(value, None if isinstance(value, np.generic) else x._dtype), x._dtype, copy=False
    )


def update_at(x: TracedArray, key: Any, value: Any, combine: str | None) -> None:
    """`x[key] = value`, or with the name of a ufunc, its `at`."""
    view, indices, axes, position, is_element = _selected(x, key)
    if not indices:
        if combine is not None or (is_element and np.ndim(value)):
            raise UntraceableError("NumPy has its own rule for this assignment")
        assign(view, value)
        return
    patch, rank = _as_elements(value, x), view.ndim - len(axes) + len(_check_broadcast(indices))
    while patch.ndim > rank and patch._shape[0] == 1:
        patch = getitem(patch, (0, ...))
    slots = tuple(operand._read() for operand in (view, patch, *indices))
    view._write(current().tape.record(_write, slots, (axes, position, combine))[0])


@handles("take", method="take")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    a = shapes.ravel(a) if axis is None or not lift(a).ndim else lift(a)
    axis, chosen = (
        one_axis(axis or 0, a.ndim),
        astype(indices, INT64, casting="same_kind", copy=False),
    )
    if mode != "raise":
        size = a._shape[axis]
        chosen = chosen % size if mode == "wrap" else np.clip(chosen, 0, size - 1)
    return deliver(emit(_read, [a, chosen], ((axis,), axis), unboxes=True), out)


def _along_axis(arr: Any, indices: Any, axis: Any) -> tuple[TracedArray, tuple[Any, ...]]:
    """The subscript that pairs indices along one axis with every position along the others."""
    x, chosen = shapes.ravel(arr) if axis is None else lift(arr), lift(indices)
    if chosen.ndim != x.ndim or chosen._dtype.kind not in "iu":
        raise UntraceableError("the indices do not fit the array")
    return x, (chosen, one_axis(axis or 0, x.ndim))


def _take_along(x: Value, indices: Value, axis: int) -> Value:
    return indexing.take_along_axis(*indexing.aligned(x, indices, axis), axis)


def _put_along(x: Value, patch: Value, indices: Value, axis: int) -> Value:
    return indexing.put_along_axis(x, patch, indexing.aligned(x, indices, axis)[1], axis)


@handles("take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> TracedArray:
    x, (chosen, number) = _along_axis(arr, indices, axis)
    return emit(
        _take_along, [x, chosen], (number,), (), layouts.shared_order(x.ndim, chosen._layout)
    )


@handles("put_along_axis")
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None or type(arr) is not TracedArray:
        raise UntraceableError("the array is flattened, or is not traced")
    x, (chosen, number) = _along_axis(arr, indices, operator.index(axis))
    slots = tuple(operand._read() for operand in (x, _as_elements(values, x), chosen))
    x._write(current().tape.record(_put_along, slots, (number,))[0])
