"""Expressions that move data between lanes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.expressions import Expr, from_lanes, intern, splat

_DOT_TYPES = ((DType.uint8, DType.int8), (DType.int8, DType.int8), (DType.int16, DType.int16))


def iota(lanes: int, dtype: DType = INDEX) -> Expr:
    """0, 1, 2 and so on."""
    return from_lanes(np.arange(lanes).astype(dtype.numpy))


def shuffle(sources: Sequence[Expr], picks: Iterable[int]) -> Expr:
    """The lanes at `picks`, counted through the sources laid end to end."""
    if len({source.dtype for source in sources}) != 1:
        raise TypeError("the sources of a shuffle must have one dtype")
    lanes = [(source, lane) for source in sources for lane in range(source.lanes)]
    picks = list(picks)
    if not picks or not all(0 <= pick < len(lanes) for pick in picks):
        raise ValueError(f"a shuffle of {len(lanes)} lanes cannot pick {picks}")
    chosen = [lanes[pick] for pick in picks]
    # Two shuffles become one if that still reads at most two vectors, as instructions do.
    deeper = [_origin(source, lane) for source, lane in chosen]
    if len({source for source, _ in deeper}) <= 2:
        chosen = deeper
    offsets: dict[Expr, int] = {}
    for source, _ in chosen:
        if source not in offsets:
            offsets[source] = sum(known.lanes for known in offsets)
    first, order = chosen[0][0], tuple(offsets[source] + lane for source, lane in chosen)
    if len(offsets) == 1:
        if first.op == "constant":
            return intern("constant", first.dtype, len(order), (), first.detail)
        if first.lanes == 1:
            return splat(first, len(order))
        if order == tuple(range(first.lanes)):
            return first
    return intern("shuffle", first.dtype, len(order), tuple(offsets), order)


def _origin(source: Expr, lane: int) -> tuple[Expr, int]:
    """The vector and the lane that a lane of a splat or a shuffle was taken from."""
    if source.op == "splat":
        return source.operands[0], 0
    if source.op == "shuffle":
        lane = source.detail[lane]
        for source in source.operands:  # noqa: B020
            if lane < source.lanes:
                break
            lane -= source.lanes
    return source, lane


def concatenate(parts: Sequence[Expr]) -> Expr:
    return shuffle(parts, range(sum(part.lanes for part in parts)))


def split(value: Expr, lanes: int) -> list[Expr]:
    """Cut a vector into pieces of `lanes`."""
    return [shuffle([value], range(start, start + lanes)) for start in range(0, value.lanes, lanes)]


def lane(value: Expr, position: int) -> Expr:
    return shuffle([value], [position])


def lookup(table: Expr, indices: Expr) -> Expr:
    """`table[index]` for each lane of `indices`, which wrap at the table's size."""
    if table.lanes < 2 or table.lanes & (table.lanes - 1):
        raise ValueError(f"a table has {table.lanes} lanes, but needs a power of two")
    if indices.dtype.kind != "uint" or table.lanes > indices.dtype.highest + 1:
        raise TypeError(f"indices must be unsigned and reach {table.lanes}, not {indices.dtype}")
    return intern("lookup", table.dtype, indices.lanes, (table, indices))


def mask_bits(mask: Expr) -> Expr:
    """A mask as an integer, with lane 0 in its lowest bit."""
    if mask.dtype is not DType.bool or mask.lanes > 64:
        raise TypeError(f"mask_bits needs a mask of at most 64 lanes, not {mask.type}")
    return intern("mask_bits", INDEX, 1, (mask,))


def partition(value: Expr, mask: Expr) -> Expr:
    """The lanes where `mask` holds, in order, and then the others, in reverse order."""
    if mask.dtype is not DType.bool or mask.lanes != value.lanes or value.lanes < 2:
        raise TypeError(f"cannot partition {value.type} by {mask.type}")
    return intern("partition", value.dtype, value.lanes, (value, mask))


def byte_sums(value: Expr) -> Expr:
    """The sum of each run of eight bytes, as uint64."""
    if value.dtype is not DType.uint8 or value.lanes % 8:
        raise TypeError(f"byte_sums needs uint8 in runs of eight, not {value.type}")
    return intern("byte_sums", DType.uint64, value.lanes // 8, (value,))


def dot_add(total: Expr, first: Expr, second: Expr, *, pairs_fit: bool = False) -> Expr:
    """Adds to each int32 the products of the four bytes, or the two int16s, that lie in its place.

    The products are exact, and the sum wraps. Of bytes, the second operand's are signed. With
    `pairs_fit` you promise that the first two products add up within an int16, as do the last two.
    """
    types, bits = (first.dtype, second.dtype), total.lanes * total.dtype.bits
    is_filled = first.lanes * first.dtype.bits == bits == second.lanes * second.dtype.bits
    if total.dtype is not DType.int32 or types not in _DOT_TYPES or not is_filled:
        raise TypeError(
            f"cannot add the products of {first.type} and {second.type} to {total.type}"
        )
    return intern("dot_add", total.dtype, total.lanes, (total, first, second), pairs_fit)
