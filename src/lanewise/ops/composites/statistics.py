"""Reductions and scans on any dtype. Each reduction keeps its axes, with a size of 1."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from lanewise.graph.definitions import composite, implements, options_as_operator
from lanewise.graph.nodes import Value, require_at_least
from lanewise.graph.types import BOOL, FLOAT32, FLOAT64, INT64, is_floating, working_dtype
from lanewise.ir.errors import ArgumentTypeError
from lanewise.ir.sizes import estimate, is_fixed
from lanewise.ops.composites.shapes import concatenate, full, slice_axis, with_size
from lanewise.ops.extremes import FirstExtreme
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.reductions import REDUCE, SCAN
from lanewise.ops.primitives.sources import iota, size_value

_OF_BOOLEANS = {"sum": "max", "product": "min"}
_SHORTEST_SCANNED = 64  # A row from this length on has a kernel for its argmax.


def _combined(x: Value, kind: str, combine: Callable[[Value, str], Value]) -> Value:
    """Brings any dtype to one that the primitives take, and back."""
    if x.dtype == BOOL:
        return cast(combine(cast(x, np.uint8), _OF_BOOLEANS.get(kind, kind)), BOOL)
    if x.dtype.kind != "c":
        return cast(combine(cast(x, working_dtype(x.dtype)), kind), x.dtype)
    if kind != "sum":
        raise ArgumentTypeError(f"the {kind} of complex numbers is not defined")
    parts = (combine(elementwise(part, x), kind) for part in ("real", "imag"))
    return elementwise("complex", *parts)


def reduce(x: Value, kind: str, axes: Sequence[int]) -> Value:
    """`kind` is sum, product, max or min. An empty axis gives its identity."""
    moving = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
    if not moving:
        return x
    if x.dtype.kind == "c" and kind == "product":
        return functools.reduce(_complex_product, moving, x)
    if x.dtype == BOOL and kind in ("product", "min"):  # The identity of bytes would be 255.
        return ~reduce(~x, "max", moving)
    return _combined(x, kind, lambda wide, how: REDUCE(wide, kind=how, axes=moving)[0])


def scan(x: Value, kind: str, axis: int) -> Value:
    if x.shape[axis] == 1:
        return x
    if x.dtype.kind == "c" and kind == "product":
        return _running_complex_product(x, axis)
    return _combined(x, kind, lambda wide, how: SCAN(wide, kind=how, axis=axis)[0])


def _running_complex_product(x: Value, axis: int) -> Value:
    """The primitives are real, so each step multiplies by the elements twice as far back."""
    length, distance = int(x.shape[axis]), 1
    while distance < length:
        earlier, later = (slice_axis(x, axis, start, length - distance) for start in (0, distance))
        x = concatenate([slice_axis(x, axis, 0, distance), earlier * later], axis)
        distance *= 2
    return x


def _complex_product(x: Value, axis: int) -> Value:
    if x.shape[axis] == 0:
        return full(with_size(x.shape, axis, 1), 1, x.dtype)
    return slice_axis(_running_complex_product(x, axis), axis, x.shape[axis] - 1, 1)


def count_along(x: Value, axes: Sequence[int]) -> Value:
    return size_value(math.prod(x.shape[axis] for axis in axes))


def mean(x: Value, axes: Sequence[int]) -> Value:
    """Of floats or complex numbers."""
    wide = cast(x, working_dtype(x.dtype))
    return cast(_divided(reduce(wide, "sum", axes), count_along(x, axes)), x.dtype)


def _divided(total: Value, count: Value) -> Value:
    if total.dtype.kind != "c":
        return total / cast(count, total.dtype)
    parts = (_divided(elementwise(part, total), count) for part in ("real", "imag"))
    return elementwise("complex", *parts)


def squared_magnitude(x: Value) -> Value:
    if x.dtype.kind != "c":
        return x * x
    return squared_magnitude(elementwise("real", x)) + squared_magnitude(elementwise("imag", x))


def variance(x: Value, axes: Sequence[int], correction: Value) -> Value:
    """In two passes, since the mean of squares less the squared mean would cancel."""
    wide = cast(x, working_dtype(x.dtype))
    total = reduce(squared_magnitude(wide - mean(wide, axes)), "sum", axes)
    freedom = cast(count_along(x, axes), total.dtype) - cast(correction, total.dtype)
    return total / elementwise("maximum", freedom, 0)


def arg_extreme(x: Value, kind: str, axis: int, *, takes_last: bool = False) -> Value:
    """Where the max or min is along an axis. A NaN counts as both."""
    require_at_least(x.shape[axis], 1, f"an empty axis has no {kind}")
    is_long = estimate(x.shape[axis]) >= _SHORTEST_SCANNED and axis == x.ndim - 1
    if is_long and x.dtype in (FLOAT32, FLOAT64) and not takes_last:
        return first_extreme(x, options=FirstExtreme(kind))
    return _position_of_extreme(x, kind, axis, takes_last)


@composite
def first_extreme(x: Value, *, options: FirstExtreme) -> Value:
    return _position_of_extreme(x, options.kind, x.ndim - 1, takes_last=False)


implements(first_extreme, "cpu")(options_as_operator)


def _position_of_extreme(x: Value, kind: str, axis: int, takes_last: bool) -> Value:
    is_extreme = elementwise("equal", x, reduce(x, kind, [axis]))
    if is_floating(x.dtype):
        is_extreme = is_extreme | elementwise("isnan", x)
    shape = [size if other == axis else 1 for other, size in enumerate(x.shape)]
    # Narrow positions fill half as many vectors.
    is_short = is_fixed([x.shape[axis]]) and x.shape[axis] < 2**31 and x.dtype.itemsize <= 4
    positions = cast(iota(shape, axis), np.int32 if is_short else INT64)
    if takes_last:
        return cast(reduce(where(is_extreme, positions, -1), "max", [axis]), INT64)
    nowhere = np.iinfo(positions.dtype).max
    return cast(reduce(where(is_extreme, positions, nowhere), "min", [axis]), INT64)
