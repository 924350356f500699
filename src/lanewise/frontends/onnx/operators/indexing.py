"""Gathers and scatters, and the operators that pick elements by a condition."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from lanewise.frontends.models.operands import axis_of, known_sizes, require_shape
from lanewise.frontends.onnx.registry import choice, translates
from lanewise.graph.nodes import Value, require_at_least, require_equal
from lanewise.graph.types import BOOL, FLOAT64, INT64, is_floating
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import is_at_least
from lanewise.ops.composites.indexing import (
    put_along_axis,
    read_at,
    take_along_axis,
    true_positions,
    write_at,
)
from lanewise.ops.composites.shapes import (
    element_at,
    full,
    move_axis,
    slice_axis,
    stack,
    take,
    with_size,
)
from lanewise.ops.primitives.control import check
from lanewise.ops.primitives.elementwise import cast, where
from lanewise.ops.primitives.movement import broadcast_to, reshape
from lanewise.ops.primitives.sources import iota, size_value

_COMBINED_BY = {"none": None, "add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


# Takes the data, the updates, and the function that combines them.
Scatter = Callable[[Value, Value, str | None], Value]


def _scattered(scatter: Scatter, x: Value, updates: Value, reduction: str) -> Value:
    if choice("reduction", reduction, " ".join([*_COMBINED_BY, "mean"])) != "mean":
        return scatter(x, updates, _COMBINED_BY[reduction])
    if x.dtype == BOOL:
        raise ArgumentError("bools have no mean")
    wide = FLOAT64 if is_floating(x.dtype) else np.dtype(f"{x.dtype.kind}8")
    old, new = cast(x, wide), cast(updates, wide)
    counts = scatter(full(x.shape, 1, wide), full(updates.shape, 1, wide), "add")
    if wide == FLOAT64:
        return cast(scatter(old, new, "add") / counts, x.dtype)
    # The halves of the integers are summed apart, so that nothing overflows.
    high, low = scatter(old // 2**32, new // 2**32, "add"), scatter(old % 2**32, new % 2**32, "add")
    return cast(high // counts * 2**32 + (high % counts * 2**32 + low) // counts, x.dtype)


@translates("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = axis_of(axis, x.ndim)
    length, known = x.shape[axis], known_sizes(indices) if indices.size == 1 else None
    if known and isinstance(known[0], int) and not is_at_least(abs(known[0]), length):
        position = known[0] + (length if known[0] < 0 else 0)
        # A call that breaks this gets a plan for its own sizes, which raises `IndexError`.
        require_at_least(length, max(known[0] + 1, -known[0]), "an index is out of bounds")
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        return reshape(slice_axis(x, axis, position, 1), shape)
    return read_at(x, [indices], [axis], axis)


@translates("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    require_equal(indices.ndim, x.ndim, "its data and indices must have the same rank")
    return take_along_axis(x, indices, axis_of(axis, x.ndim))


@translates("Scatter", "ScatterElements")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    require_equal(indices.ndim, x.ndim, "its data and indices must have the same rank")
    require_shape(updates, indices.shape, "updates")

    def scatter(base: Value, patch: Value, combine: str | None) -> Value:
        return put_along_axis(base, patch, indices, axis_of(axis, x.ndim), combine)

    return _scattered(scatter, x, updates, reduction)


def _coordinates(x: Value, indices: Value, batch_axes: int) -> list[Value]:
    """An array of indices for each leading axis of `x`."""
    if not 0 <= batch_axes < indices.ndim or not 0 < int(indices.shape[-1]) <= x.ndim - batch_axes:
        raise ArgumentError(f"indices of shape {indices.shape} do not fit the shape {x.shape}")
    outer, last = indices.shape[:-1], indices.ndim - 1
    for axis in range(batch_axes):
        require_equal(outer[axis], x.shape[axis], "its data and indices have different batches")
    given = [element_at(indices, last, position) for position in range(indices.shape[-1])]
    return [*(iota(outer, axis) for axis in range(batch_axes)), *given]


@translates("GatherND")
def gather_points(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    coordinates = _coordinates(x, indices, batch_dims)
    return read_at(x, coordinates, range(len(coordinates)), 0)


@translates("ScatterND")
def scatter_points(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    coordinates = _coordinates(x, indices, 0)
    require_shape(updates, (*indices.shape[:-1], *x.shape[len(coordinates) :]), "updates")

    def scatter(base: Value, patch: Value, combine: str | None) -> Value:
        return write_at(base, patch, coordinates, range(len(coordinates)), 0, combine)

    return _scattered(scatter, x, updates, reduction)


@translates("TensorScatter")
def scatter_into_cache(
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    axis = axis_of(axis, cache.ndim)
    require_at_least(axis, 1, "its axis must not be the batch's")
    require_shape(update, with_size(cache.shape, axis, update.shape[axis]), "updates")
    places = iota(update.shape, axis)
    if starts is not None:
        check(starts >= 0, IndexError, "a write index is negative")
        places += reshape(starts, (cache.shape[0], *[1] * (cache.ndim - 1)))
    if choice("mode", mode, "linear circular") == "circular":
        places %= size_value(cache.shape[axis])
    return put_along_axis(cache, update, places, axis)


@translates("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    if {batch_axis, time_axis} != {0, 1} or x.ndim < 2:
        raise ArgumentError("its batch and time axes must be the first two")
    is_inside = (lengths >= 0) & (lengths <= size_value(x.shape[time_axis]))
    check(is_inside, ValueError, "a length is outside the time axis")
    counts = move_axis(reshape(lengths, (x.shape[batch_axis], *[1] * (x.ndim - 1))), 0, batch_axis)
    times = iota(with_size((1,) * x.ndim, time_axis, x.shape[time_axis]), time_axis)
    sources = broadcast_to(where(times < counts, counts - 1 - times, times), x.shape)
    return take_along_axis(x, sources, time_axis, checks=False)


@translates("NonZero")
def nonzero(x: Value) -> Value:
    flat = true_positions(reshape(cast(x, BOOL), [x.size]))
    if not x.ndim:
        return full((0, flat.size), 0, INT64)
    steps = (math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim))
    pairs = zip(steps, x.shape, strict=True)
    return stack([flat // size_value(step) % size_value(size) for step, size in pairs], 0)


@translates("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    require_equal(condition.ndim, 1, "its condition must be a vector")
    x, axis = (reshape(x, [x.size]), 0) if axis is None else (x, axis_of(axis, x.ndim))
    positions = true_positions(condition)
    check(positions < size_value(x.shape[axis]), IndexError, "its condition is too long")
    return take(x, positions, axis)
