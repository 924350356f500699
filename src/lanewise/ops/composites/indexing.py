"""Reads and writes at indices that are data. An index outside its axis raises `IndexError`."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.graph.nodes import Value, require_at_least
from lanewise.graph.types import INT64
from lanewise.ir.sizes import Shape, Size, is_fixed
from lanewise.ops.composites.shapes import full, slice_axis, with_size
from lanewise.ops.composites.statistics import reduce, scan
from lanewise.ops.primitives.control import check, size_from
from lanewise.ops.primitives.elementwise import cast, where
from lanewise.ops.primitives.movement import (
    GATHER,
    IndexMap,
    Move,
    Moves,
    broadcast_shape,
    broadcast_to,
    reshape,
    scatter,
    view,
)
from lanewise.ops.primitives.sources import iota, size_value


def checked_indices(indices: Value, size: Size, axis: int) -> Value:
    """As int64, from `-size` to `size - 1`."""
    wide = cast(indices, INT64)
    is_inside = (wide >= size_value(-size)) & (wide < size_value(size))
    extent = f" with size {size}" if is_fixed([size]) else ""  # A symbol would mean little.
    check(is_inside, IndexError, f"an index is out of bounds for axis {axis}{extent}")
    return wide


def _placed(
    x: Value, indices: Sequence[Value], axes: Sequence[int], position: int
) -> tuple[Shape, tuple[Moves, ...], list[Value]]:
    """The shape of `x[indices]`, its moves along the other axes of `x`, and indices of that shape.

    The axes of the indices, which broadcast together, come at `position` among the other axes.
    """
    others = [axis for axis in range(x.ndim) if axis not in axes]
    common = broadcast_shape(*(index.shape for index in indices))
    shape = [x.shape[axis] for axis in others]
    moves: list[Moves] = [(Move(axis),) for axis in others]
    shape[position:position], moves[position:position] = common, [()] * len(common)
    trailing = [1] * (len(others) - position)
    spread = []
    for index, axis in zip(indices, axes, strict=True):
        safe = checked_indices(broadcast_to(index, common), x.shape[axis], axis)
        spread.append(broadcast_to(reshape(safe, (*common, *trailing)), shape))
    return tuple(shape), tuple(moves), spread


def read_at(x: Value, indices: Sequence[Value], axes: Sequence[int], position: int) -> Value:
    """NumPy's indexing by one integer array for each of the axes."""
    shape, moves, spread = _placed(x, indices, axes, position)
    index = IndexMap((0,) * x.ndim, (*((Move(axis),) for axis in axes), *moves))
    return GATHER(view(x, (*(x.shape[axis] for axis in axes), *shape), index), *spread)[0]


def rows_at(table: Value, indices: Value) -> Value:
    """As in an embedding, where an index must not be negative."""
    check(indices >= 0, IndexError, "an index is negative, but an embedding's must be at least 0")
    return read_at(table, [indices], [0], 0)


def write_at(
    x: Value,
    patch: Value,
    indices: Sequence[Value],
    axes: Sequence[int],
    position: int,
    combine: str | None = None,
) -> Value:
    """`x`, after assigning a patch that broadcasts to what `read_at` would give."""
    shape, moves, spread = _placed(x, indices, axes, position)
    index = IndexMap((0,) * x.ndim, moves)
    return scatter(x, broadcast_to(patch, shape), index, spread, axes, combine)


def _moves_beside(x: Value, shape: Shape, axis: int) -> tuple[Moves, ...]:
    """For indices of the rank of `x`, which run alongside its other axes."""
    message = f"indices of shape {shape} do not fit the shape {x.shape}"
    for other in set(range(x.ndim)) - {axis}:
        require_at_least(x.shape[other], shape[other], message)
    return tuple(() if other == axis else (Move(other),) for other in range(x.ndim))


def aligned(x: Value, indices: Value, axis: int) -> tuple[Value, Value]:
    """Both, broadcast together along every axis but one."""
    common = broadcast_shape(with_size(x.shape, axis, 1), with_size(indices.shape, axis, 1))
    first, second = (
        broadcast_to(array, with_size(common, axis, array.shape[axis])) for array in (x, indices)
    )
    return first, second


def take_along_axis(x: Value, indices: Value, axis: int, *, checks: bool = True) -> Value:
    index = IndexMap((0,) * x.ndim, ((Move(axis),), *_moves_beside(x, indices.shape, axis)))
    safe = checked_indices(indices, x.shape[axis], axis) if checks else indices
    return GATHER(view(x, (x.shape[axis], *indices.shape), index), safe)[0]


def put_along_axis(
    x: Value, patch: Value, indices: Value, axis: int, combine: str | None = None
) -> Value:
    index = IndexMap((0,) * x.ndim, _moves_beside(x, indices.shape, axis))
    safe = checked_indices(indices, x.shape[axis], axis)
    return scatter(x, broadcast_to(patch, indices.shape), index, [safe], [axis], combine)


def true_positions(mask: Value) -> Value:
    """Of a vector of bools. How many there are becomes an open size."""
    length = mask.shape[0]
    ones = cast(mask, INT64)
    count = size_from(reshape(reduce(ones, "sum", [0]), ()), most=length)
    # Each false element writes to a spare place at the end.
    places = where(mask, scan(ones, "sum", 0) - 1, size_value(count))
    index = IndexMap((0,), ((),))
    positions = scatter(full([count + 1], 0, INT64), iota([length], 0), index, [places], [0])
    return slice_axis(positions, 0, 0, count)
