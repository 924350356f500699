"""Finds the distinct rows of a matrix."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.graph.nodes import Value
from lanewise.graph.types import BOOL, INT64, is_floating
from lanewise.ops.composites.activations import clip
from lanewise.ops.composites.indexing import put_along_axis, true_positions
from lanewise.ops.composites.ordering import order
from lanewise.ops.composites.shapes import concatenate, element_at, full, slice_axis, squeeze, take
from lanewise.ops.composites.statistics import reduce, scan
from lanewise.ops.ordering.operator import Order
from lanewise.ops.primitives.control import while_loop
from lanewise.ops.primitives.elementwise import cast, elementwise
from lanewise.ops.primitives.sources import iota, size_value


class Distinct(NamedTuple):
    firsts: Value  # Where each distinct row first occurs.
    inverse: Value  # Which of them each row is.
    counts: Value


def distinct_rows(rows: Value, *, is_sorted: bool) -> Distinct:
    """In ascending order, or else in that of their first occurrences. All NaNs are one value."""
    count = rows.shape[0]
    rows = cast(rows, "uint8") if rows.dtype == BOOL else rows
    ranking, places = _lexical_order(rows), iota([count], 0)
    this = take(rows, ranking, 0)
    previous = take(rows, take(ranking, clip(places - 1, 0, None), 0), 0)
    differs = elementwise("not_equal", this, previous)
    if is_floating(rows.dtype):
        differs &= ~(elementwise("isnan", this) & elementwise("isnan", previous))
    starts_run = squeeze(reduce(differs, "max", [1]), [1]) | (places < 1)
    starts = true_positions(starts_run)
    ends = slice_axis(concatenate([starts, iota([1], 0, count)], 0), 0, 1, starts.shape[0])
    runs = scan(cast(starts_run, INT64), "sum", 0) - 1
    found = Distinct(take(ranking, starts, 0), _placed(runs, ranking), ends - starts)
    if is_sorted:
        return found
    by_first = _ascending(found.firsts)
    renumbered = take(_placed(iota(by_first.shape, 0), by_first), found.inverse, 0)
    return Distinct(take(found.firsts, by_first, 0), renumbered, take(found.counts, by_first, 0))


def _placed(numbers: Value, permutation: Value) -> Value:
    return put_along_axis(full(numbers.shape, 0, INT64), numbers, permutation, 0)


def _ascending(keys: Value) -> Value:
    if keys.size == 0:
        return iota([0], 0)
    return order(keys, options=Order(0, False, outputs=("indices",)))[0]


def _lexical_order(rows: Value) -> Value:
    """The sort is stable, so sorting by each column from the last sorts the rows."""
    count, width = rows.shape
    if width == 1:
        return _ascending(element_at(rows, 1, 0))

    def by_column(column: Value, ranking: Value, matrix: Value) -> list[Value]:
        keys = take(take(matrix, column, 1), ranking, 0)
        return [column > 0, column - 1, take(ranking, _ascending(keys), 0)]

    carried = [size_value(width - 1), iota([count], 0)]
    return while_loop(size_value(width) > 0, by_column, carried, rows)[1]
