"""Works out what a subscript selects: a view, and the integer arrays that then index it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanewise.frontends.numpy.arrays import TracedArray, copied
from lanewise.frontends.numpy.interruptions import UntraceableError
from lanewise.frontends.numpy.kinds import is_tensor_kind
from lanewise.frontends.numpy.lifting import constant_of, is_variable, known, lift
from lanewise.frontends.numpy.views import Picked
from lanewise.graph.types import BOOL, INT64
from lanewise.ops.primitives.movement import IndexMap, Move, Moves


class Selection(NamedTuple):
    view: TracedArray
    indices: list[TracedArray]
    axes: tuple[int, ...]  # Those of the view that the indices take.
    position: int  # Where the indices' axes go among the others.
    is_element: bool  # Integers took every axis, so NumPy gives a scalar.


class _Index(NamedTuple):
    """A traced integer or array of integers, for one axis."""

    array: TracedArray
    mask_size: int | None = None  # If it came from a mask, the axis must have this size.


def _items(key: Any, is_torchs: bool) -> list[Any]:
    """Each item is None, an ellipsis, a slice, an int or an `_Index`."""
    items: list[Any] = []
    for item in key if isinstance(key, tuple) else (key,):
        if item is None or item is ... or type(item) is int:
            items.append(item)
        elif type(item) is slice:
            ends = item.start, item.stop, item.step
            items.append(slice(*constant_of(ends)) if TracedArray in map(type, ends) else item)
        elif issubclass(type(item), np.integer):
            items.append(int(item))
        else:
            items += _indices(item, is_torchs)
    return items


def _indices(item: Any, is_torchs: bool) -> list[_Index]:
    array = lift(item, INT64 if isinstance(item, list) and not item else None)
    if is_torchs and (array._dtype == np.uint8 or (type(item) is list and array.ndim > 1)):
        raise UntraceableError("torch takes bytes for a mask, and nested lists for a tuple")
    if array._dtype.kind in "iu":
        # An index with no axes is a plain integer to torch, and so gives a view.
        is_integer = is_torchs and not array.ndim
        return [_Index(copied(array, kind=array._dtype.type) if is_integer else array)]
    if array._dtype != BOOL or not array.ndim:
        raise UntraceableError("an index is not an array of integers")
    if type(item) is not np.ndarray and is_variable(array):
        raise UntraceableError("the size of what a mask selects depends on the data")
    columns = np.nonzero(constant_of(item))
    return [_Index(known(column), size) for column, size in zip(columns, array._shape, strict=True)]


def selected(x: TracedArray, key: Any) -> Selection:
    is_torchs = is_tensor_kind(x._kind)
    items = _items(key, is_torchs)
    skipped = x.ndim - sum(item is not None and item is not ... for item in items)
    ellipses = [place for place, item in enumerate(items) if item is ...]
    if skipped < 0 or len(ellipses) > 1:
        raise IndexError(f"too many indices for an array of {x.ndim} dimensions")
    # Beside an array, NumPy takes an integer for an array too. They go first unless all adjoin.
    advanced = [place for place, item in enumerate(items) if type(item) in (int, _Index)]
    adjoin = bool(advanced) and advanced[-1] - advanced[0] < len(advanced)
    place = ellipses[0] if ellipses else len(items)
    items[place : place + 1] = [slice(None)] * skipped

    view, indices, position = _strided_view(x, items)
    has_arrays = not all(index._is_scalar for index in indices.values())
    if has_arrays and not is_torchs:
        position = position if adjoin else 0
        return Selection(view, list(indices.values()), tuple(indices), position, is_element=False)
    view, indices = _without_integers(view, indices)
    if has_arrays:  # torch applies the integers first, and then asks whether the arrays adjoin.
        adjoin = max(indices) - min(indices) < len(indices)
        position = min(indices) if adjoin else 0
        return Selection(view, list(indices.values()), tuple(indices), position, is_element=False)
    return Selection(view, [], (), 0, is_element=not view.ndim and not ellipses)


def _strided_view(
    x: TracedArray, items: list[Any]
) -> tuple[TracedArray, dict[int, TracedArray], int]:
    """The view that leaves indexed axes whole, the index for each, and where the first was."""
    starts: list[int] = []
    shape: list[int] = []
    moves: list[Moves] = []
    indices: dict[int, TracedArray] = {}
    positions: list[int] = []
    for item in items:
        axis = len(starts)
        if item is None:
            shape.append(1)
            moves.append(())
            continue
        size = x._shape[axis]
        if type(item) is int:
            if not -size <= item < size:
                raise IndexError(f"index {item} is out of bounds for axis {axis} with size {size}")
            positions.append(len(shape))
            starts.append(item % size)
            continue
        if type(item) is _Index:
            if item.mask_size not in (None, size):
                raise IndexError(f"a mask of size {item.mask_size} does not match axis {axis}")
            positions.append(len(shape))
            indices[len(shape)] = item.array
        picked = range(size)[item] if type(item) is slice else range(size)
        starts.append(picked.start if picked else 0)
        shape.append(len(picked))
        moves.append((Move(axis, picked.step),))
    view = x._strided(shape, IndexMap(tuple(starts), tuple(moves)))
    return view, indices, min(positions, default=0)


def _without_integers(
    view: TracedArray, indices: dict[int, TracedArray]
) -> tuple[TracedArray, dict[int, TracedArray]]:
    """Applies each traced integer, and gives the arrays that remain by their new axes."""
    picked = [axis for axis, index in indices.items() if index._is_scalar]
    for axis in reversed(picked):
        shape, strides = ((*row[:axis], *row[axis + 1 :]) for row in view._layout)
        view = view._view(Picked(axis, indices[axis]), shape, strides)
    if picked:  # An index that is out of bounds raises here, even if nothing reads the view.
        view._read()
    remaining = {
        axis - sum(other < axis for other in picked): index
        for axis, index in indices.items()
        if axis not in picked
    }
    return view, remaining
