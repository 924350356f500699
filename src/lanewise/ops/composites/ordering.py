"""Sorting, and what is found by sorting."""

from __future__ import annotations

import numpy as np

from lanewise.graph.definitions import composite, implements, options_as_operator
from lanewise.graph.nodes import Value, require_at_least
from lanewise.graph.types import INT64, is_floating
from lanewise.ir.sizes import Size
from lanewise.ops.composites.indexing import take_along_axis
from lanewise.ops.composites.shapes import move_axis, slice_axis, squeeze, unsqueeze
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.ordering.operator import Order
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.movement import broadcast_to, reshape
from lanewise.ops.primitives.sources import iota


@composite
def order(x: Value, *others: Value, options: Order) -> tuple[Value, ...]:
    """Every sort, argsort and top-k. `Order` says what it takes and gives.

    By definition, an element's place is the number of elements that come before it.
    """
    given, axis = dict(zip(options.sources[1:], others, strict=True)), options.axis
    rows, length, last = move_axis(x, axis, -1), x.shape[axis], x.ndim
    kept = length if options.kept is None else options.kept
    require_at_least(
        length, kept, f"k is {kept}, but must be from 0 to {length}, the axis's length"
    )
    this, other = unsqueeze(rows, last), unsqueeze(rows, last - 1)
    position, other_position = iota([length, 1], 0), iota([length], 0)
    lower, higher = (this, other) if options.descending else (other, this)
    is_earlier = other_position < position
    comes_before = _is_below(lower, higher) | (~_is_below(higher, lower) & is_earlier)
    if "counts" in given:
        counts = unsqueeze(cast(given["counts"], INT64), last - 1, last)
        are_valid = (position < counts) & (other_position < counts)
        comes_before = where(are_valid, comes_before, is_earlier)
    places = reduce(cast(comes_before, INT64), "sum", [last])
    is_there = elementwise("equal", places, iota([kept], 0))
    sources = squeeze(reduce(where(is_there, position, 0), "sum", [last - 1]), [last - 1])
    indices = move_axis(sources, -1, axis)
    results = {
        "sorted": take_along_axis(x, indices, axis, checks=False),
        "indices": cast(indices, options.index_dtype.numpy),
    }
    if "payload" in given:
        spread = broadcast_to(
            unsqueeze(indices, last), (*indices.shape, given["payload"].shape[-1])
        )
        results["carried"] = take_along_axis(given["payload"], spread, axis, checks=False)
    return tuple(results[role] for role in options.outputs)


def _is_below(first: Value, second: Value) -> Value:
    """Every NaN is above every number."""
    if not is_floating(first.dtype):
        return first < second
    return (first < second) | (elementwise("isnan", second) & ~elementwise("isnan", first))


implements(order)(options_as_operator)


def sort(x: Value, axis: int) -> Value:
    return order(x, options=Order(axis, descending=False))[0]


def order_statistic(x: Value, axis: int, position: Size, among: tuple[Size, Size]) -> Value:
    """The element at a position in sorted order, or NaN if the lane has one. It keeps the axis.

    Statistics that are `among` the same first and last position share one selection.
    """
    (selected,) = order(x, options=Order(axis, descending=False, needed=among))
    chosen = slice_axis(selected, axis, position, 1)
    if not is_floating(x.dtype):
        return chosen
    largest = reduce(x, "max", [axis])
    return where(elementwise("isnan", largest), largest, chosen)


def search_sorted(haystack: Value, needles: Value, *, takes_right: bool) -> Value:
    """How many of a sorted vector are below each needle, or with `takes_right` at most it.

    It is a binary search with no branches, whose steps are unrolled for the vector's length.
    """
    length, flat = int(haystack.shape[0]), reshape(needles, [needles.size])
    found = iota(flat.shape, 0, step=0)
    for bit in reversed(range(length.bit_length())):
        candidate = found + (1 << bit)
        element = take_along_axis(haystack, candidate - 1, 0, checks=False)
        is_before = ~_is_below(flat, element) if takes_right else _is_below(element, flat)
        found = where(is_before & (candidate <= length), candidate, found)
    return reshape(cast(found, np.intp), needles.shape)
