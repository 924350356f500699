"""Reshaping and slicing by operands, which may hold open sizes or depend on data."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.frontends.models import operands
from lanewise.frontends.models.guesses import guess_at_least
from lanewise.frontends.models.known import KnownTensor
from lanewise.frontends.models.operands import axes_of, known_sizes
from lanewise.graph.nodes import Value, require_at_least, require_equal
from lanewise.graph.types import INT64
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import Size, ceiling_divide, larger, smaller
from lanewise.ops.composites import shapes
from lanewise.ops.composites.activations import clip
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.primitives.control import check
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import size_value

ENDLESS = 2**31 - 1  # Exporters write this or more for "to the end".


def reshape_to(x: Value, shape: Value, *, copies_zeros: bool) -> Value:
    """A size of -1 is whatever is left. With `copies_zeros`, a 0 keeps the size of its axis."""
    operands.require_integers(shape, "shape")
    wanted = known_sizes(shape)
    if wanted is None:
        return reshape(x, _measured_shape(x, shape, copies_zeros=copies_zeros))
    for axis, size in enumerate(wanted):
        is_copy = axis < x.ndim and size == x.shape[axis]
        if size != -1 and not is_copy and not guess_at_least(size, 1):
            require_equal(size, 0, f"the shape {tuple(wanted)} has a negative size")
            if copies_zeros and axis >= x.ndim:
                raise ArgumentError(f"{tuple(wanted)} copies a size that {x.shape} lacks")
            wanted[axis] = x.shape[axis] if copies_zeros else 0
    if -1 in wanted:
        others = math.prod(size for size in wanted if size != -1)
        if wanted.count(-1) > 1 or others == 0:
            raise ArgumentError(f"the shape {tuple(wanted)} does not settle what -1 stands for")
        wanted[wanted.index(-1)] = x.size // others
    return reshape(x, wanted)


def _measured_shape(x: Value, shape: Value, *, copies_zeros: bool) -> list[Size]:
    """The same rules, for a shape that is data."""
    count = int(shape.size)
    wanted = reshape(shape, [count])
    if copies_zeros and count:
        present = KnownTensor.of_sizes([*x.shape, *[0] * count][:count], [count], INT64).value()
        wanted = where(elementwise("equal", wanted, 0), present, wanted)
    is_free = elementwise("equal", wanted, -1)
    others = reduce(where(is_free, 1, wanted), "product", [0])
    # In floats, a product cannot wrap around and seem to fit.
    rough = reduce(cast(wanted, float), "product", [0])
    check(abs(rough) < 2.0**56, ValueError, "the new shape is too large")
    return operands.sizes(where(is_free, size_value(x.size) // others, wanted), "shape")


def without_axes(x: Value, axes: Sequence[int]) -> Value:
    """Each must have a size of 1. If none is named, all such axes go."""
    chosen = axes_of(axes, x.ndim)
    if not chosen:
        chosen = [
            axis for axis, size in enumerate(x.shape) if size != 0 and not guess_at_least(size, 2)
        ]
    for axis in chosen:
        require_equal(x.shape[axis], 1, f"axis {axis} of the shape {x.shape} is not of size 1")
    return shapes.squeeze(x, chosen)


def permuted(x: Value, *, perm: Sequence[int] | None = None) -> Value:
    order = range(x.ndim)[::-1] if perm is None else axes_of(perm, x.ndim)
    require_equal(len(order), x.ndim, f"{perm} is no permutation of {x.ndim} axes")
    return shapes.transpose(x, order)


def tiled(x: Value, repeats: Value) -> Value:
    counts = operands.sizes(repeats, "repeats")
    require_equal(len(counts), x.ndim, "it needs a count for each axis")
    for axis, count in enumerate(counts):
        x = shapes.repeat(x, axis, count, is_tiled=True)
    return x


def split_into(x: Value, axis: int, lengths: Sequence[Size]) -> list[Value]:
    require_equal(sum(lengths), x.shape[axis], f"{lengths} do not add up to {x.shape[axis]}")
    parts: list[Value] = []
    start: Size = 0
    for length in lengths:
        require_at_least(length, 0, f"an axis of {x.shape[axis]} cannot be split into {lengths}")
        parts.append(shapes.slice_axis(x, axis, start, length))
        start += length
    return parts


def slice_between(
    x: Value, axis: int, start: Size | Value, end: Size | Value, step: int, *, keeps_first: bool
) -> Value:
    """As Python slices. With `keeps_first`, a backward slice from before the axis starts at 0."""
    length, shift = x.shape[axis], int(step < 0)
    # Going backwards, a position is from -1 to the last. The shift keeps it from being negative.
    first = _clamped(start, length, smaller(shift, length) if keeps_first else 0, shift)
    stop = _clamped(end, length, 0, shift)
    span = larger(first - stop if step < 0 else stop - first, 0)
    count = ceiling_divide(span, min(abs(step), 2**56))
    return shapes.slice_axis(x, axis, first - shift, count, step if abs(step) < 2**56 else 1)


def positions_in(given: Value | Sequence[int]) -> Sequence[Size | Value]:
    """Each element as a size, or as an int64 scalar if they depend on data."""
    operands.require_integers(given, "position")
    known = known_sizes(given)
    if known is not None or not isinstance(given, Value):
        return known or []
    flat = reshape(cast(given, INT64), [given.size])
    return [shapes.element_at(flat, 0, number) for number in range(given.size)]


def _clamped(position: Size | Value, length: Size, least: Size, shift: int) -> Size:
    if isinstance(position, Value):
        size = size_value(length)
        counted = where(position < 0, position + size, elementwise("minimum", position, size))
        (measured,) = operands.measured_sizes(clip(counted + shift, size_value(least), size))
        return smaller(measured, length)
    if isinstance(position, int) and not isinstance(length, int) and abs(position) >= ENDLESS:
        guess_at_least(ENDLESS - 1, length)
        return length if position > 0 else least
    if not guess_at_least(position, 0):
        position += length
    # A table of positions, or a mask, is cut to a length that seldom exceeds it.
    if isinstance(length, int) and not isinstance(position, int):
        return _within(position + shift, length, least)
    return smaller(larger(position + shift, least), length)


def _within(position: Size, length: int, least: Size) -> Size:
    require_at_least(position, least, f"the position {position} is before the start of its axis")
    require_at_least(length, position, f"the position {position} is past an axis of {length}")
    return position
