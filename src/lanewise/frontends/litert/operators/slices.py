"""Operators that cut their input. In a loop, where they cut depends on data."""

from __future__ import annotations

from lanewise.frontends.litert.registry import translates
from lanewise.frontends.litert.scope import OperatorCall
from lanewise.frontends.models.guesses import guess_at_least
from lanewise.frontends.models.indexing import gather
from lanewise.frontends.models.known import KnownTensor
from lanewise.frontends.models.operands import (
    axis_of,
    fixed_integer,
    fixed_integers,
    known_sizes,
    require_integers,
    require_rank,
    sizes,
)
from lanewise.frontends.models.slicing import positions_in, slice_between, split_into
from lanewise.graph.nodes import Value, require_at_least, require_equal
from lanewise.graph.types import INT64
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import Size, is_fixed
from lanewise.ops.composites.activations import clip
from lanewise.ops.composites.shapes import along, element_at, slice_axis, take, unsqueeze
from lanewise.ops.primitives.control import check
from lanewise.ops.primitives.elementwise import elementwise, where
from lanewise.ops.primitives.movement import SCATTER, VIEW, IndexMap, broadcast_to, scatter
from lanewise.ops.primitives.sources import iota, size_value


def _positions(vector: Value) -> list[Size | Value]:
    """In a loop, such a vector joins a counter to constants. The constants stay known here."""
    positions = list(positions_in(vector))
    for number, position in enumerate(positions):
        if isinstance(position, Value) and vector.ndim == 1:
            known = _joined_element(vector, number)
            positions[number] = position if known is None else known
    return positions


def _joined_element(vector: Value, number: int) -> Size | None:
    """None unless the element comes from a known part of a concatenation."""
    while (node := vector.comes_from(SCATTER)) and len(node.operands) == 2:
        vector, part = node.operands
        index = node.attributes["index"]
        start = index.starts[0]
        is_run = part.ndim == 1 and index == along(1, 0, start).canonical(part.shape)
        if not is_run or node.attributes["combine"] or not is_fixed([start, part.size]):
            return None
        if start <= number < start + part.size:
            view = part.comes_from(VIEW)
            if view and view.operands[0].size == part.size == 1:
                part = view.operands[0]  # `PACK` gives each scalar an axis.
            known = known_sizes(part)
            return known[number - start] if known else None
    return None


def _as_value(position: Size | Value) -> Value:
    if isinstance(position, Value):
        return position
    return KnownTensor.of_sizes([position], (), INT64).value()


@translates("SLICE")
def slice_(x: Value, begin: Value, size: Value) -> Value:
    """A size of -1 reaches the end of its axis."""
    starts, counts = _positions(begin), _positions(size)
    if not len(starts) == len(counts) == x.ndim:
        raise ArgumentError(f"it needs a beginning and a size for each axis of {x.shape}")
    for axis, (start, given) in enumerate(zip(starts, counts, strict=True)):
        length = x.shape[axis]
        count = _slice_length(x.shape[axis], start, given)
        message = f"the slice is outside axis {axis}, of size {length}"
        require_at_least(count, 0, message)
        if isinstance(start, Value):
            require_at_least(length, count, message)
            check((start >= 0) & (start <= size_value(length - count)), IndexError, message)
            x = x if count == length else take(x, iota([count], 0) + start, axis)
        else:
            require_at_least(start, 0, message)
            require_at_least(length, start + count, message)
            x = slice_axis(x, axis, start, count)
    return x


def _slice_length(length: Size, start: Size | Value, given: Size | Value) -> Size:
    if not isinstance(given, Value) and given != -1:
        return given
    if not isinstance(given, Value) and not isinstance(start, Value):
        return length - start
    count = _as_value(given)
    rest = size_value(length) - _as_value(start)
    return sizes(where(elementwise("equal", count, -1), rest, count), "size")[0]


@translates("STRIDED_SLICE")
def strided_slice(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Value:
    """Python's indexing. Each bit of a mask is about one entry, and `offset` makes ends lengths."""
    require_rank(begin, 1, "beginning")
    starts = _positions(begin)
    stops = _positions(end)
    steps = fixed_integers(strides, "strides")
    if not len(starts) == len(stops) == len(steps):
        raise ArgumentError("it needs as many beginnings as ends and strides")
    axis = 0
    for entry, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        bit = 1 << entry
        if ellipsis_mask & bit:
            later = [
                other for other in range(entry + 1, len(steps)) if not new_axis_mask >> other & 1
            ]
            axis = max(x.ndim - len(later), axis)
            continue
        if new_axis_mask & bit:
            x, axis = unsqueeze(x, axis), axis + 1
            continue
        if axis >= x.ndim or step == 0:
            raise ArgumentError("it has too many entries, or a stride of 0")
        if shrink_axis_mask & bit:
            x = gather(x, _as_value(0 if begin_mask & bit else start), axis=axis)
            continue
        if offset and not end_mask & bit:
            stop = _end_after(0 if begin_mask & bit else start, stop, x.shape[axis])
        first_end, last_end = (0, x.shape[axis]) if step > 0 else (-1, -x.shape[axis] - 1)
        start = first_end if begin_mask & bit else start
        stop = last_end if end_mask & bit else stop
        x = slice_between(x, axis, start, stop, step, keeps_first=False)
        axis += 1
    return x


def _end_after(start: Size | Value, count: Size | Value, length: Size) -> Size | Value:
    if isinstance(start, Value) or isinstance(count, Value):
        first = _as_value(start)
        return where(first < 0, first + size_value(length), first) + _as_value(count)
    return (start if guess_at_least(start, 0) else start + length) + count


@translates("DYNAMIC_UPDATE_SLICE")
def update_slice(x: Value, update: Value, begin: Value) -> Value:
    """The update is moved as little as it takes to lie inside."""
    require_rank(update, x.ndim, "update")
    starts = _positions(begin)
    require_equal(len(starts), x.ndim, "it needs a beginning for each axis")
    axes, indices = [], []
    for axis, (length, count) in enumerate(zip(x.shape, update.shape, strict=True)):
        require_at_least(length, count, f"an update of {update.shape} does not fit {x.shape}")
        if count != length:
            start = clip(_as_value(starts[axis]), 0, size_value(length - count))
            axes.append(axis)
            indices.append(broadcast_to(start, update.shape))
    return scatter(x, update, IndexMap.identity(x.ndim), indices, axes)


@translates("SPLIT")
def split(given_axis: Value, x: Value, *, call: OperatorCall) -> tuple[Value, ...]:
    axis = axis_of(fixed_integer(given_axis, "axis"), x.ndim)
    count = len(call.operator.outputs)
    return tuple(split_into(x, axis, [x.shape[axis] // count] * count))


@translates("SPLIT_V")
def split_by_lengths(x: Value, given: Value, given_axis: Value) -> tuple[Value, ...]:
    """One length may be -1, for what the others leave."""
    axis = axis_of(fixed_integer(given_axis, "axis"), x.ndim)
    require_integers(given, "lengths")
    lengths: list[Size] = known_sizes(given) or [*fixed_integers(given, "lengths")]
    if -1 in lengths:
        lengths[lengths.index(-1)] = x.shape[axis] - sum(lengths) - 1
    return tuple(split_into(x, axis, lengths))


@translates("UNPACK")
def unpack(x: Value, *, call: OperatorCall, axis: int = 0) -> tuple[Value, ...]:
    axis = axis_of(axis, x.ndim)
    count = len(call.operator.outputs)
    require_equal(x.shape[axis], count, f"it has {count} outputs for an axis of {x.shape[axis]}")
    return tuple(element_at(x, axis, position) for position in range(count))
