"""Slicing, transposing, joining and padding. Axes count from 0."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.graph.nodes import Value, require_at_least, require_equal
from lanewise.ir.sizes import Shape, Size, is_at_least
from lanewise.ops.primitives.elementwise import elementwise, where
from lanewise.ops.primitives.movement import (
    GATHER,
    IndexMap,
    Move,
    broadcast_to,
    reshape,
    scatter,
    view,
)
from lanewise.ops.primitives.sources import iota, literal, size_value, undefined


def with_size(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def full(shape: Sequence[Size], value: Any, dtype: Any) -> Value:
    return broadcast_to(literal(value, dtype), shape)


def transpose(x: Value, order: Sequence[int]) -> Value:
    moves = tuple((Move(axis),) for axis in order)
    return view(x, [x.shape[axis] for axis in order], IndexMap((0,) * x.ndim, moves))


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(x.ndim) if axis != source % x.ndim]
    order.insert(destination % x.ndim, source % x.ndim)
    return transpose(x, order)


def swap_last_axes(x: Value) -> Value:
    return move_axis(x, -1, -2)


def squeeze(x: Value, axes: Sequence[int]) -> Value:
    """Keeps the first element along each of the axes, and drops them."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    return transpose(x, kept)


def unsqueeze(x: Value, *axes: int) -> Value:
    """The result has a size of 1 along the axes."""
    sizes = iter(x.shape)
    return reshape(x, [1 if axis in axes else next(sizes) for axis in range(x.ndim + len(axes))])


def along(rank: int, axis: int, start: Size, step: Size = 1) -> IndexMap:
    """The map of a slice along one axis."""
    starts, moves = IndexMap.identity(rank)
    stepped = (*moves[:axis], (Move(axis, step),), *moves[axis + 1 :])
    return IndexMap(with_size(starts, axis, start), stepped)


def slice_axis(x: Value, axis: int, start: Size, count: Size, step: Size = 1) -> Value:
    """The caller keeps the slice inside the axis."""
    return view(x, with_size(x.shape, axis, count), along(x.ndim, axis, start, step))


def element_at(x: Value, axis: int, position: Size) -> Value:
    return squeeze(slice_axis(x, axis, position, 1), [axis])


def flip(x: Value, axis: int) -> Value:
    return slice_axis(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    first, filled = parts[0], [part for part in parts if part.shape[axis] != 0]
    for part in parts:
        message = f"the shapes {first.shape} and {part.shape} cannot be joined along axis {axis}"
        require_equal(part.ndim, first.ndim, message)
        for other in set(range(first.ndim)) - {axis}:
            require_equal(part.shape[other], first.shape[other], message)
    if len(filled) < 2:
        return filled[0] if filled else first
    total = sum(part.shape[axis] for part in parts)
    result, start = undefined(with_size(first.shape, axis, total), first.dtype), 0
    for part in filled:
        result = scatter(result, part, along(first.ndim, axis, start))
        start += part.shape[axis]  # type: ignore[assignment]
    return result


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concatenate([unsqueeze(part, axis) for part in parts], axis)


def roll(x: Value, axis: int, distance: Size) -> Value:
    """The distance is from 0 to the size of the axis."""
    kept = x.shape[axis] - distance
    return concatenate([slice_axis(x, axis, kept, distance), slice_axis(x, axis, 0, kept)], axis)


def repeat(x: Value, axis: int, count: Size, *, is_tiled: bool = False) -> Value:
    """Each element so many times, or with `is_tiled` the whole axis so many times."""
    new = axis if is_tiled else axis + 1
    widened = unsqueeze(x, new)
    copies = broadcast_to(widened, with_size(widened.shape, new, count))
    return reshape(copies, with_size(x.shape, axis, x.shape[axis] * count))


def pad(x: Value, before: Sequence[Size], after: Sequence[Size], fill: Value) -> Value:
    """With a scalar. No width is negative."""
    shape = tuple(low + size + high for low, size, high in zip(before, x.shape, after, strict=True))
    if shape == x.shape:
        return x
    index = IndexMap.identity(x.ndim)._replace(starts=tuple(before))
    return scatter(broadcast_to(fill, shape), x, index)


def pad_from_itself(x: Value, axis: int, before: Size, after: Size, mode: str) -> Value:
    """`mode` is edge, reflect, symmetric or wrap, as in NumPy."""
    size = x.shape[axis]
    if before == 0 and after == 0:
        return x
    require_at_least(size, 1, f"an empty axis cannot be padded in the mode {mode!r}")
    skipped = 1 if mode == "reflect" else 0
    if mode == "edge" or size == 1:
        low = slice_axis(x, axis, 0, before, 0)
        high = slice_axis(x, axis, size - 1, after, 0)
    elif not (is_at_least(size - skipped, before) and is_at_least(size - skipped, after)):
        return _pad_by_indices(x, axis, before, after, mode)
    elif mode == "wrap":
        low = slice_axis(x, axis, size - before, before)
        high = slice_axis(x, axis, 0, after)
    else:
        low = slice_axis(x, axis, before - 1 + skipped, before, -1)
        high = slice_axis(x, axis, size - 1 - skipped, after, -1)
    return concatenate([low, x, high], axis)


def _pad_by_indices(x: Value, axis: int, before: Size, after: Size, mode: str) -> Value:
    """For padding that may be wider than the array, and so goes through it several times."""
    size = x.shape[axis]
    period = {"wrap": size, "symmetric": 2 * size, "reflect": 2 * size - 2}[mode]
    place = iota([before + size + after], 0, -before) % size_value(period)
    mirrored = size_value(period - 1 if mode == "symmetric" else period) - place
    return take(x, elementwise("minimum", place, mirrored) if mode != "wrap" else place, axis)


def take(x: Value, indices: Value, axis: int) -> Value:
    """The axis gives way to those of the int64 indices, which are not checked."""
    outer, inner = x.shape[:axis], x.shape[axis + 1 :]
    shape = (*outer, *indices.shape, *inner)
    moves = [(Move(axis),), *[(Move(other),) for other in range(x.ndim) if other != axis]]
    moves[1 + axis : 1 + axis] = [()] * indices.ndim  # type: ignore[list-item]
    source = view(x, (x.shape[axis], *shape), IndexMap((0,) * x.ndim, tuple(moves)))
    spread = reshape(indices, (*indices.shape, *[1] * len(inner)))
    return GATHER(source, broadcast_to(spread, shape))[0]


def triangle(x: Value, diagonal: Value, *, is_upper: bool) -> Value:
    """Each matrix, with zeros below or above one of its diagonals."""
    shape = x.shape[-2:]
    distance = iota(shape, 1) - iota(shape, 0)
    return where(distance >= diagonal if is_upper else distance <= diagonal, x, 0)
