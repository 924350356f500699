"""Reads and writes at subscripts, and NumPy's functions that take indices."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.frontends.numpy import layouts
from lanewise.frontends.numpy.arrays import TracedArray, from_slot
from lanewise.frontends.numpy.interruptions import UntraceableError
from lanewise.frontends.numpy.kinds import is_tensor_kind
from lanewise.frontends.numpy.lifting import emit, lift
from lanewise.frontends.numpy.trace import current
from lanewise.frontends.numpy.vocabulary import shapes
from lanewise.frontends.numpy.vocabulary.assignment import assign, astype, deliver, lift_for, select
from lanewise.frontends.numpy.vocabulary.elementwise import clip
from lanewise.frontends.numpy.vocabulary.registry import handles
from lanewise.frontends.numpy.vocabulary.subscripts import Selection, selected
from lanewise.graph.nodes import Value
from lanewise.graph.types import BOOL, INT64
from lanewise.ops.composites import indexing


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
    selection = selected(lift(x), key)
    view, indices, axes, position, is_element = selection
    if is_element and not is_tensor_kind(view._kind):
        return from_slot(current(), view._read(), None, view._kind, unboxes=True)
    if not indices:
        return view
    order = _gathered_order(selection)
    return emit(_read, [view, *indices], (axes, position), (), order, unboxes=True)


def _gathered_order(selection: Selection) -> layouts.Order:
    """In memory NumPy puts the indices' axes outermost, wherever they go in the result."""
    view, indices, axes, position, _ = selection
    rank = len(_check_broadcast(indices))
    if is_tensor_kind(view._kind):
        return None
    outer: Sequence[int] = range(rank)
    if all(size == 1 for axis, size in enumerate(view._shape) if axis not in axes):
        outer = layouts.shared_order(rank, *(index._layout for index in indices)) or outer
    view_order = layouts.kept_order(*view._layout) or tuple(range(view.ndim))
    inner = layouts.without_axes(view_order, axes) or ()
    return (
        *(position + axis for axis in outer),
        *(axis if axis < position else axis + rank for axis in inner),
    )


def setitem(x: TracedArray, key: Any, value: Any) -> None:
    x = lift(x)
    if x._is_scalar:
        raise TypeError("a scalar does not support item assignment")
    is_mask = isinstance(key, np.ndarray) or type(key) is TracedArray
    if is_mask and lift(key)._dtype == BOOL and not lift_for(x, value).ndim:
        _fill_where(x, lift(key), value)
    else:
        update_at(x, key, value, None)


def _fill_where(x: TracedArray, mask: TracedArray, value: Any) -> None:
    if mask._shape != x._shape[: mask.ndim]:
        raise IndexError(f"a boolean index of shape {mask._shape} does not match {x._shape}")
    spread = shapes.reshape(mask, (*mask._shape, *[1] * (x.ndim - mask.ndim)))
    assign(x, select(spread, _as_elements(value, x), x))


def _as_elements(value: Any, x: TracedArray) -> TracedArray:
    return astype(lift_for(x, value), x._dtype, copy=False)


def update_at(x: TracedArray, key: Any, value: Any, combine: str | None) -> None:
    """`x[key] = value`, or with the name of a ufunc, its `at`."""
    view, indices, axes, position, is_element = selected(x, key)
    if not indices:
        if combine is not None or (is_element and np.ndim(value)):
            raise UntraceableError("NumPy has its own rule for this assignment")
        assign(view, value)
        return
    patch = _as_elements(value, x)
    rank = view.ndim - len(axes) + len(_check_broadcast(indices))
    while patch.ndim > rank and patch._shape[0] == 1:
        patch = getitem(patch, (0, ...))
    slots = tuple(operand._read() for operand in (view, patch, *indices))
    view._write(current().tape.record(_write, slots, (axes, position, combine))[0])


@handles("take", method="take")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    a, axis = shapes.along_or_flat(a, axis)
    is_empty_list = type(indices) is list and not indices
    chosen = astype(indices, INT64, casting="unsafe" if is_empty_list else "same_kind", copy=False)
    if mode == "wrap":
        chosen = chosen % a._shape[axis]
    elif mode == "clip":
        chosen = clip(chosen, 0, a._shape[axis] - 1)
    elif mode != "raise":
        raise UntraceableError(f"the mode is {mode!r}")
    return deliver(emit(_read, [a, chosen], ((axis,), axis), unboxes=True), out)


def _along_axis(arr: Any, indices: Any, axis: Any) -> tuple[TracedArray, TracedArray, int]:
    x, axis = shapes.along_or_flat(arr, axis)
    chosen = lift(indices)
    if chosen.ndim != x.ndim or chosen._dtype.kind not in "iu":
        raise UntraceableError("the indices do not fit the array")
    return x, chosen, axis


def _take_along(x: Value, indices: Value, axis: int) -> Value:
    return indexing.take_along_axis(*indexing.aligned(x, indices, axis), axis)


def _put_along(x: Value, patch: Value, indices: Value, axis: int) -> Value:
    return indexing.put_along_axis(x, patch, indexing.aligned(x, indices, axis)[1], axis)


@handles("take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> TracedArray:
    x, chosen, number = _along_axis(arr, indices, axis)
    order = layouts.shared_order(x.ndim, chosen._layout)
    return emit(_take_along, [x, chosen], (number,), (), order)


@handles("put_along_axis")
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None or type(arr) is not TracedArray:
        raise UntraceableError("the array is flattened, or is not traced")
    x, chosen, number = _along_axis(arr, indices, operator.index(axis))
    slots = tuple(operand._read() for operand in (x, _as_elements(values, x), chosen))
    x._write(current().tape.record(_put_along, slots, (number,))[0])
