"""Operators that pick elements by indices or conditions, as several formats define them."""

from __future__ import annotations

import math

from lanewise.frontends.models.operands import axis_of, known_sizes
from lanewise.graph.nodes import Value, require_at_least, require_equal
from lanewise.graph.types import BOOL, INT64
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import is_at_least
from lanewise.ops.composites.indexing import (
    read_at,
    take_along_axis,
    true_positions,
)
from lanewise.ops.composites.shapes import (
    element_at,
    full,
    move_axis,
    slice_axis,
    stack,
    with_size,
)
from lanewise.ops.primitives.control import check
from lanewise.ops.primitives.elementwise import cast, where
from lanewise.ops.primitives.movement import broadcast_to, reshape
from lanewise.ops.primitives.sources import iota, size_value


def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = axis_of(axis, x.ndim)
    length = x.shape[axis]
    known = known_sizes(indices) if indices.size == 1 else None
    if known and isinstance(known[0], int) and not is_at_least(abs(known[0]), length):
        position = known[0] + (length if known[0] < 0 else 0)
        # A call that breaks this gets a plan for its own sizes, which raises `IndexError`.
        require_at_least(length, max(known[0] + 1, -known[0]), "an index is out of bounds")
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        return reshape(slice_axis(x, axis, position, 1), shape)
    return read_at(x, [indices], [axis], axis)


def coordinates_in(x: Value, indices: Value, batch_axes: int) -> list[Value]:
    """An array of indices for each leading axis of `x`."""
    if not 0 <= batch_axes < indices.ndim or not 0 < int(indices.shape[-1]) <= x.ndim - batch_axes:
        raise ArgumentError(f"indices of shape {indices.shape} do not fit the shape {x.shape}")
    outer, last = indices.shape[:-1], indices.ndim - 1
    for axis in range(batch_axes):
        require_equal(outer[axis], x.shape[axis], "its data and indices have different batches")
    given = [element_at(indices, last, position) for position in range(indices.shape[-1])]
    return [*(iota(outer, axis) for axis in range(batch_axes)), *given]


def gather_points(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    coordinates = coordinates_in(x, indices, batch_dims)
    return read_at(x, coordinates, range(len(coordinates)), 0)


def reversed_prefixes(x: Value, lengths: Value, batch_axis: int, time_axis: int) -> Value:
    """Reverses as many of each example's first steps as its length says."""
    is_inside = (lengths >= 0) & (lengths <= size_value(x.shape[time_axis]))
    check(is_inside, ValueError, "a length is outside the time axis")
    counts = move_axis(reshape(lengths, (x.shape[batch_axis], *[1] * (x.ndim - 1))), 0, batch_axis)
    times = iota(with_size((1,) * x.ndim, time_axis, x.shape[time_axis]), time_axis)
    sources = broadcast_to(where(times < counts, counts - 1 - times, times), x.shape)
    return take_along_axis(x, sources, time_axis, checks=False)


def nonzero(x: Value) -> Value:
    flat = true_positions(reshape(cast(x, BOOL), [x.size]))
    if not x.ndim:
        return full((0, flat.size), 0, INT64)
    steps = (math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim))
    pairs = zip(steps, x.shape, strict=True)
    return stack([flat // size_value(step) % size_value(size) for step, size in pairs], 0)
