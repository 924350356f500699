"""Operators that only rearrange, cut or join their input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lanewise.frontends.models import operands
from lanewise.frontends.models.guesses import guess_at_least
from lanewise.frontends.models.known import Known
from lanewise.frontends.models.operands import axes_of, axis_of, fixed_list, known_sizes, scalar
from lanewise.frontends.models.source import ModelError
from lanewise.frontends.onnx.registry import choice, translates
from lanewise.graph.nodes import Value, require_at_least, require_equal
from lanewise.graph.types import INT64
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import Size, ceiling_divide, larger, smaller
from lanewise.ops.composites import shapes
from lanewise.ops.composites.activations import clip
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.primitives.control import check
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.movement import broadcast_shape, broadcast_to, reshape
from lanewise.ops.primitives.sources import literal, size_value

_ENDLESS = 2**31 - 1  # Exporters write this or more for "to the end".


@translates("Identity")
def identity(x: Any) -> Any:
    return x


@translates("Reshape")
def reshape_to(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    wanted = known_sizes(shape)
    if wanted is None:
        return reshape(x, _measured_shape(x, shape, copies_zeros=not allowzero))
    for axis, size in enumerate(wanted):
        is_copy = axis < x.ndim and size == x.shape[axis]
        if size != -1 and not is_copy and not guess_at_least(size, 1):
            require_equal(size, 0, f"the shape {tuple(wanted)} has a negative size")
            if not allowzero and axis >= x.ndim:
                raise ArgumentError(f"{tuple(wanted)} copies a size that {x.shape} lacks")
            wanted[axis] = 0 if allowzero else x.shape[axis]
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
        present = Known.of_sizes([*x.shape, *[0] * count][:count], [count], INT64).value()
        wanted = where(elementwise("equal", wanted, 0), present, wanted)
    is_free = elementwise("equal", wanted, -1)
    others = reduce(where(is_free, 1, wanted), "product", [0])
    # In floats, a product cannot wrap around and seem to fit.
    rough = reduce(cast(wanted, float), "product", [0])
    check(abs(rough) < 2.0**56, ValueError, "the new shape is too large")
    return operands.sizes(where(is_free, size_value(x.size) // others, wanted), "shape")


@translates("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    split = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return reshape(x, (math.prod(x.shape[:split]), math.prod(x.shape[split:])))


@translates("Squeeze")
def squeeze(x: Value, given: Value | None = None, *, axes: Sequence[int] = ()) -> Value:
    chosen = axes_of(fixed_list(given or axes, "axes"), x.ndim)
    if not chosen:
        chosen = [n for n, size in enumerate(x.shape) if size != 0 and not guess_at_least(size, 2)]
    for axis in chosen:
        require_equal(x.shape[axis], 1, f"axis {axis} of the shape {x.shape} is not of size 1")
    return shapes.squeeze(x, chosen)


@translates("Unsqueeze")
def unsqueeze(x: Value, given: Value | None = None, *, axes: Sequence[int] = ()) -> Value:
    chosen = fixed_list(given or axes, "axes")
    return shapes.unsqueeze(x, *axes_of(chosen, x.ndim + len(chosen)))


@translates("Transpose")
def transpose(x: Value, *, perm: Sequence[int] | None = None) -> Value:
    order = range(x.ndim)[::-1] if perm is None else axes_of(perm, x.ndim)
    require_equal(len(order), x.ndim, f"{perm} is no permutation of {x.ndim} axes")
    return shapes.transpose(x, order)


@translates("Expand")
def expand(x: Value, shape: Value) -> Value:
    wanted = operands.sizes(shape, "shape")
    result = broadcast_shape(x.shape, tuple(wanted))
    for size, length in zip(reversed(wanted), reversed(result), strict=False):
        if size != length:  # It is either 1 or the same.
            mismatch = (size - 1) * (size - length)
            require_equal(mismatch, 0, f"the shape {x.shape} cannot expand to {tuple(wanted)}")
    return broadcast_to(x, result)


@translates("Tile")
def tile(x: Value, repeats: Value) -> Value:
    counts = operands.sizes(repeats, "repeats")
    require_equal(len(counts), x.ndim, "it needs a count for each axis")
    for axis, count in enumerate(counts):
        x = shapes.repeat(x, axis, count, is_tiled=True)
    return x


@translates("Concat")
def concatenate(*parts: Value, axis: int) -> Value:
    # Exporters start a cache as an empty tensor of any shape.
    filled = [part for part in parts if part.size != 0 or part.ndim == parts[-1].ndim]
    return shapes.concatenate(filled, axis_of(axis, filled[0].ndim))


def split_into(x: Value, axis: int, lengths: Sequence[Size]) -> list[Value]:
    require_equal(sum(lengths), x.shape[axis], f"{lengths} do not add up to {x.shape[axis]}")
    parts: list[Value] = []
    start: Size = 0
    for length in lengths:
        require_at_least(length, 0, f"an axis of {x.shape[axis]} cannot be split so")
        parts.append(shapes.slice_axis(x, axis, start, length))
        start += length
    return parts


@translates("Split")
def split(
    x: Value,
    given: Value | None = None,
    *,
    axis: int = 0,
    split: Sequence[int] = (),
    num_outputs: int | None = None,
    outputs: Sequence[bool],
) -> tuple[Value, ...]:
    axis, count = axis_of(axis, x.ndim), len(outputs)
    lengths = operands.sizes(given or split, "split")
    if not lengths:
        length = ceiling_divide(x.shape[axis], count)
        last = length if num_outputs is None else x.shape[axis] - length * (count - 1)
        lengths = [*[length] * (count - 1), last]
    if len(lengths) != count or num_outputs not in (None, count):
        raise ModelError(f"it has {count} outputs, but another number of parts")
    return tuple(split_into(x, axis, lengths))


@translates("Slice")
def slice_by_attributes(
    x: Value, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] = ()
) -> Value:
    return slice_(x, starts, ends, axes)


@translates("Slice", since=10)
def slice_(
    x: Value,
    starts: Value | Sequence[int],
    ends: Value | Sequence[int],
    axes: Value | Sequence[int] | None = None,
    steps: Value | None = None,
) -> Value:
    firsts, stops = _positions(starts), _positions(ends)
    chosen = axes_of(fixed_list(axes, "axes") or range(len(firsts)), x.ndim)
    strides = fixed_list(steps, "steps") or [1] * len(chosen)
    if 0 in strides or not len(firsts) == len(stops) == len(chosen) == len(strides):
        raise ArgumentError("it needs a start, an end and a step other than 0 for each axis")
    for axis, start, end, step in zip(chosen, firsts, stops, strides, strict=True):
        length, shift = x.shape[axis], int(step < 0)
        # Going backwards, a position is from -1 to the last. The shift keeps it natural.
        first = _clamped(start, length, smaller(shift, length), shift)
        stop = _clamped(end, length, 0, shift)
        span = larger(first - stop if step < 0 else stop - first, 0)
        count = ceiling_divide(span, min(abs(step), 2**56))
        x = shapes.slice_axis(x, axis, first - shift, count, step if abs(step) < 2**56 else 1)
    return x


def _positions(given: Value | Sequence[int]) -> Sequence[Size | Value]:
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
    if isinstance(position, int) and not isinstance(length, int) and abs(position) >= _ENDLESS:
        guess_at_least(_ENDLESS - 1, length)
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


@translates("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    require_at_least(blocksize, 1, "its blocksize must be positive")
    (batch, channels, height, width), side = x.shape, blocksize
    depth = channels // (side * side)
    blocks: Sequence[Size]
    if choice("mode", mode, "DCR CRD") == "DCR":
        blocks, order = (side, side, depth), (0, 3, 4, 1, 5, 2)
    else:
        blocks, order = (depth, side, side), (0, 1, 4, 2, 5, 3)
    moved = shapes.transpose(reshape(x, (batch, *blocks, height, width)), order)
    return reshape(moved, (batch, depth, height * side, width * side))


@translates("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    require_at_least(blocksize, 1, "its blocksize must be positive")
    (batch, channels, height, width), side = x.shape, blocksize
    blocks = reshape(x, (batch, channels, height // side, side, width // side, side))
    order = (0, 3, 5, 1, 2, 4) if choice("mode", mode, "DCR CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    shape = (batch, channels * side * side, height // side, width // side)
    return reshape(shapes.transpose(blocks, order), shape)


@translates("Trilu")
def triangle(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    require_at_least(x.ndim, 2, "its input must have at least two axes")
    diagonal = literal(0, INT64) if k is None else scalar(k, "k")
    return shapes.triangle(x, diagonal, is_upper=bool(upper))
