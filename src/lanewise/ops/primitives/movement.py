"""Operations that only move elements: strided reads, indexed reads, and their mirror, the scatter.

Nothing here checks that an index map stays inside its array. The composites that make one do.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise.graph.definitions import primitive
from lanewise.graph.nodes import Value, require_equal
from lanewise.graph.types import INT64, TensorType
from lanewise.ir.errors import ProgramError
from lanewise.ir.sizes import Shape, Size


class Move(NamedTuple):
    """A step along an axis of the underlying array."""

    axis: int
    distance: Size = 1


Moves: TypeAlias = tuple[Move, ...]


class IndexMap(NamedTuple):
    """An affine map from the indices of a view to those of the array under it.

    A broadcast axis has no moves, a diagonal has two, and sliding windows move two axes along one.
    """

    starts: Shape  # For each axis of the array.
    moves: tuple[Moves, ...]  # For each axis of the view.

    @classmethod
    def identity(cls, rank: int) -> IndexMap:
        return cls((0,) * rank, tuple((Move(axis),) for axis in range(rank)))

    def after(self, inner: IndexMap) -> IndexMap:
        """This map, for a view whose array is itself a view with the map `inner`."""
        starts = list(inner.starts)
        for start, moves in zip(self.starts, inner.moves, strict=True):
            for axis, distance in moves:
                starts[axis] += start * distance
        composed = tuple(
            tuple(
                Move(axis, outer.distance * distance)
                for outer in moves
                for axis, distance in inner.moves[outer.axis]
            )
            for moves in self.moves
        )
        return IndexMap(tuple(starts), composed)

    def canonical(self, shape: Shape) -> IndexMap:
        """An axis of size 1 never moves."""
        moves = (() if size == 1 else moves for size, moves in zip(shape, self.moves, strict=True))
        return IndexMap(self.starts, tuple(moves))

    def is_identity(self, shape: Shape, array_shape: Shape) -> bool:
        identity = IndexMap.identity(len(shape)).canonical(shape)
        return shape == array_shape and self.canonical(shape) == identity

    def origin(self, strides: Shape) -> Size:
        """Where the view starts, in an array with these strides."""
        return sum(start * stride for start, stride in zip(self.starts, strides, strict=True))

    def strides(self, strides: Shape) -> Shape:
        return tuple(
            [sum([distance * strides[axis] for axis, distance in moves]) for moves in self.moves]
        )

    def __repr__(self) -> str:
        terms: list[list[str]] = [[str(start)] if start else [] for start in self.starts]
        for number, moves in enumerate(self.moves):
            for axis, distance in moves:
                terms[axis].append(f"i{number}" if distance == 1 else f"{distance}*i{number}")
        return f"[{', '.join(' + '.join(parts) or '0' for parts in terms)}]"


def _indices(index: Any, shape: tuple[int, ...]) -> list[Any]:
    """For NumPy: an array of indices for each axis of the underlying array."""
    indices: list[Any] = [np.full(shape, start) for start in index.starts]
    for position, moves in zip(np.indices(shape, sparse=True), index.moves, strict=True):
        for axis, distance in moves:
            indices[axis] += position * distance
    return indices


def _view(x: Any, *, shape: tuple[int, ...], index: Any, is_written: bool = False) -> Any:
    if not math.prod(shape):
        return np.empty(shape, x.dtype)
    corner = x[(*(slice(start, None) for start in index.starts), ...)]
    return np.lib.stride_tricks.as_strided(
        corner.view(f"V{x.itemsize}"), shape, index.strides(x.strides), writeable=is_written
    ).view(x.dtype)


@primitive(_view)
def VIEW(x: TensorType, *, shape: Shape, index: IndexMap) -> TensorType:
    """Any slice, transpose, broadcast, diagonal or sliding window."""
    if len(index.starts) != len(x.shape) or len(index.moves) != len(shape):
        raise ProgramError(f"{index} does not map the shape {shape} to {x}")
    return TensorType(shape, x.dtype)


@primitive(lambda x, *, shape: x.reshape(shape))
def RESHAPE(x: TensorType, *, shape: Shape) -> TensorType:
    """The same elements in row-major order."""
    require_equal(x.size, math.prod(shape), f"the shape {x.shape} cannot become {shape}")
    return TensorType(shape, x.dtype)


def _inside(index: Any, size: int) -> Any:
    return np.clip(np.where(index < 0, index + size, index), 0, size - 1)


def _gather(x: Any, *indices: Any) -> Any:
    if not x.size:  # Every index is then out of bounds, which a check reports.
        return np.zeros(indices[0].shape, x.dtype)
    leading = [_inside(index, size) for index, size in zip(indices, x.shape, strict=False)]
    return x[(*leading, *np.indices(indices[0].shape, sparse=True))]


@primitive(_gather)
def GATHER(x: TensorType, *indices: TensorType) -> TensorType:
    """`result[r] = x[i[r], j[r], ..., r]`: each array of indices picks along one leading axis.

    A negative index counts from the end. One outside the axis is clamped, so no read is unsafe.
    """
    shape = x.shape[len(indices) :]
    if any(index != TensorType(shape, INT64) for index in indices):
        raise ProgramError(f"the indices {indices} do not fit {x}")
    return TensorType(shape, x.dtype)


def _scatter(
    base: Any, patch: Any, *indices: Any, index: IndexMap, axes: Sequence[int], combine: str | None
) -> Any:
    result = base.copy()
    if not base.size:
        return result
    if not indices and combine is None and base.ndim:
        _view(result, shape=patch.shape, index=index, is_written=True)[...] = patch
        return result
    places = _indices(index, patch.shape)
    for axis, chosen in zip(axes, indices, strict=True):
        places[axis] += _inside(chosen, base.shape[axis])
    if not places:
        result[...] = patch if combine is None else getattr(np, combine)(base, patch)
    elif combine is None:
        result[tuple(places)] = patch
    else:
        getattr(np, combine).at(result, tuple(places), patch)
    return result


@primitive(_scatter)
def SCATTER(
    base: TensorType,
    patch: TensorType,
    *indices: TensorType,
    index: IndexMap,
    axes: tuple[int, ...],
    combine: str | None,
) -> TensorType:
    """`base`, with `patch` written where `index` says. That pads, concatenates and assigns.

    Each array of `indices` adds to the position along one of `axes`, and is read as a gather's is.
    Where positions repeat, the last in row-major order wins, unless `combine` names an elementwise
    function of the old element and the new.
    """
    fits = all(chosen == TensorType(patch.shape, INT64) for chosen in indices)
    if not fits or patch.dtype != base.dtype or len(index.moves) != len(patch.shape):
        raise ProgramError(f"cannot scatter {patch} into {base} at {index} and {indices}")
    return base


def view(x: Value, shape: Sequence[Size], index: IndexMap) -> Value:
    """Views of views become one, so that equal views are the same value."""
    sizes = tuple(shape)
    if inner := x.comes_from(VIEW):
        x, index = inner.operands[0], index.after(inner.attributes["index"])
    if index.is_identity(sizes, x.shape):
        return x
    return VIEW(x, shape=sizes, index=index.canonical(sizes))[0]


def reshape(x: Value, shape: Sequence[Size]) -> Value:
    sizes = tuple(shape)
    if inner := x.comes_from(RESHAPE):
        x = inner.operands[0]
    moving = [axis for axis, size in enumerate(x.shape) if size != 1]
    if [x.shape[axis] for axis in moving] != [size for size in sizes if size != 1]:
        return RESHAPE(x, shape=sizes)[0]
    axes = iter(moving)
    moves = tuple(() if size == 1 else (Move(next(axes)),) for size in sizes)
    return view(x, sizes, IndexMap((0,) * x.ndim, moves))


def scatter(
    base: Value,
    patch: Value,
    index: IndexMap,
    indices: Sequence[Value] = (),
    axes: Sequence[int] = (),
    combine: str | None = None,
) -> Value:
    index = index.canonical(patch.shape)
    if patch.size == 0:
        return base
    if not indices and combine is None:
        old = view(base, patch.shape, index)
        if patch is old:
            return base
        # Writing part of a view, and then that view back, need touch only the part.
        inner = patch.comes_from(SCATTER)
        if inner and inner.operands[0] is old and len(inner.operands) == 2:
            composed = inner.attributes["index"].after(index)
            return scatter(base, inner.operands[1], composed, combine=inner.attributes["combine"])
    return SCATTER(base, patch, *indices, index=index, axes=tuple(axes), combine=combine)[0]


def broadcast_to(x: Value, shape: Sequence[Size]) -> Value:
    """An open size is assumed to match, and not to be a 1 that stretches."""
    sizes, added = tuple(shape), len(shape) - x.ndim
    if x.shape == sizes:
        return x
    message = f"the shape {x.shape} cannot be broadcast to {sizes}"
    require_equal(min(added, 0), 0, message)  # No axis can be dropped.
    moves: list[Moves] = [()] * added
    for axis, size in enumerate(x.shape):
        if size != 1:
            require_equal(size, sizes[added + axis], message)
        moves.append(() if size == 1 else (Move(axis),))
    return view(x, sizes, IndexMap((0,) * x.ndim, tuple(moves)))


def broadcast_shape(*shapes: Shape) -> Shape:
    """The shape that they broadcast to. `broadcast_to` checks that each does."""
    result: list[Size] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if size != 1 and (result[axis] == 1 or isinstance(size, int)):
                result[axis] = size
    return tuple(result)
