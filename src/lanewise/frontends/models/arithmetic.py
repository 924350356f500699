"""Division, ranges and running sums, as several formats define them."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.frontends.models.operands import known_sizes, scalar, sizes
from lanewise.graph.nodes import Value
from lanewise.graph.types import FLOAT64, INT64, is_floating, working_dtype
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import Size, ceiling_divide, larger, smaller
from lanewise.ops.composites.shapes import (
    concatenate,
    flip,
    full,
    slice_axis,
    with_size,
)
from lanewise.ops.composites.statistics import scan
from lanewise.ops.primitives.control import check
from lanewise.ops.primitives.elementwise import cast, elementwise
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import iota


def divide(x: Value, y: Value) -> Value:
    """Integers round toward zero."""
    return x / y if is_floating(x.dtype) else (x - elementwise("fmod", x, y)) // y


def _known_number(bound: Value) -> Any:
    """A number or an open size, or None if it depends on data."""
    known = known_sizes(scalar(bound, "bound", keeps_shape=True))
    return known[0] if known else None


def progression(start: Value, limit: Value, delta: Value) -> Value:
    """As NumPy's `arange`."""
    known_start, known_limit, known_delta = map(_known_number, (start, limit, delta))
    if known_delta == 0:
        raise ArgumentError("its delta must not be 0")
    wide = working_dtype(start.dtype) if is_floating(start.dtype) else INT64
    first, stop, step = (cast(reshape(bound, ()), wide) for bound in (start, limit, delta))
    are_known = None not in (known_start, known_limit, known_delta)
    count: Size
    if are_known and wide == INT64 and isinstance(known_delta, int):
        sign = 1 if known_delta > 0 else -1
        count = larger(ceiling_divide((known_limit - known_start) * sign, abs(known_delta)), 0)
        return cast(iota([count], 0, known_start, known_delta), start.dtype)
    if are_known and wide != INT64:
        count = max(int(np.ceil((known_limit - known_start) / known_delta)), 0)
    else:
        check(elementwise("not_equal", step, 0), ValueError, "its delta must not be 0")
        if wide == INT64:
            needed = -((first - stop) // step)
        else:
            span = cast(stop, FLOAT64) - cast(first, FLOAT64)
            needed = cast(elementwise("ceil", span / cast(step, FLOAT64)), INT64)
        (count,) = sizes(elementwise("maximum", needed, 0), "length")
    return cast(first + cast(iota([count], 0), wide) * step, start.dtype)


def running(x: Value, kind: str, axis: int, *, is_exclusive: bool, is_reversed: bool) -> Value:
    """A running sum or product. An exclusive one leaves out the element that it has reached."""
    x = flip(x, axis) if is_reversed else x
    if is_exclusive:
        first = smaller(x.shape[axis], 1)
        start = full(with_size(x.shape, axis, first), 0 if kind == "sum" else 1, x.dtype)
        x = concatenate([start, slice_axis(x, axis, 0, x.shape[axis] - first)], axis)
    return flip(scan(x, kind, axis), axis) if is_reversed else scan(x, kind, axis)
