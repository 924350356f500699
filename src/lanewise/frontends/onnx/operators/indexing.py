"""Gathers and scatters, and the operators that pick elements by a condition."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from lanewise.frontends.models.indexing import (
    coordinates_in,
    gather,
    gather_points,
    nonzero,
    reversed_prefixes,
)
from lanewise.frontends.models.operands import axis_of, require_shape
from lanewise.frontends.onnx.registry import choice, translates
from lanewise.graph.nodes import Value, require_at_least, require_equal
from lanewise.graph.types import BOOL, FLOAT64, is_floating
from lanewise.ir.errors import ArgumentError
from lanewise.ops.composites.indexing import (
    put_along_axis,
    take_along_axis,
    true_positions,
    write_at,
)
from lanewise.ops.composites.shapes import (
    full,
    take,
    with_size,
)
from lanewise.ops.primitives.control import check
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.movement import reshape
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
    high = scatter(old // 2**32, new // 2**32, "add")
    low = scatter(old % 2**32, new % 2**32, "add")
    return cast(high // counts * 2**32 + (high % counts * 2**32 + low) // counts, x.dtype)


translates("Gather")(gather)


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


translates("GatherND")(gather_points)


@translates("ScatterND")
def scatter_points(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    coordinates = coordinates_in(x, indices, 0)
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
    return reversed_prefixes(x, lengths, batch_axis, time_axis)


translates("NonZero")(nonzero)


@translates("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    require_equal(condition.ndim, 1, "its condition must be a vector")
    x, axis = (reshape(x, [x.size]), 0) if axis is None else (x, axis_of(axis, x.ndim))
    positions = true_positions(condition)
    check(positions < size_value(x.shape[axis]), IndexError, "its condition is too long")
    return take(x, positions, axis)
