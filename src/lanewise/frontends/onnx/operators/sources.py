"""Operators that make a tensor from attributes, sizes or a few numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.frontends.models.known import Known
from lanewise.frontends.models.operands import axis_of, known_sizes, scalar, sizes
from lanewise.frontends.models.source import ModelError, UnsupportedError
from lanewise.frontends.onnx.registry import translates
from lanewise.frontends.onnx.tensors import element_type
from lanewise.graph.nodes import Value, require_equal
from lanewise.graph.types import FLOAT64, INT64, is_floating, working_dtype
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import Size, ceiling_divide, larger
from lanewise.ops.composites.shapes import element_at, full, unsqueeze
from lanewise.ops.primitives.control import check
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import iota, size_value


@translates("Constant")
def constant(**given: Any) -> Known:
    if len(given) != 1:
        raise ModelError("it must have exactly one value")
    ((name, value),) = given.items()
    if "string" in name:
        raise UnsupportedError("strings are not supported")
    dtype = np.float32 if "float" in name else np.int64 if "int" in name else None
    return Known(np.asarray(value, dtype))


@translates("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: NDArray[Any] | None = None) -> Value:
    fill = np.float32(0) if value is None else value.reshape(())
    return full(sizes(shape, "shape"), fill, fill.dtype)


@translates("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Known:
    chosen = x.shape[start:end]
    return Known.of_sizes(chosen, [len(chosen)], INT64)


@translates("Size")
def size_of(x: Value) -> Known:
    return Known.of_sizes([x.size], (), INT64)


@translates("EyeLike")
def eye_like(x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    require_equal(x.ndim, 2, "its input must be a matrix")
    is_on_diagonal = elementwise("equal", iota(x.shape, 1) - iota(x.shape, 0), k)
    return cast(is_on_diagonal, x.dtype if dtype is None else element_type(dtype))


@translates("Range")
def range_(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    known = [known_sizes(scalar(x, "bound", keeps_shape=True)) for x in (start, limit, delta)]
    if known[2] == [0]:
        raise ArgumentError("its delta must not be 0")
    wide = working_dtype(start.dtype) if is_floating(start.dtype) else INT64
    first, stop, step = (cast(reshape(x, ()), wide) for x in (start, limit, delta))
    numbers: list[Any] = [entry and entry[0] for entry in known]
    count: Size
    if None not in numbers and wide == INT64 and isinstance(numbers[2], int):
        sign = 1 if numbers[2] > 0 else -1
        count = larger(ceiling_divide((numbers[1] - numbers[0]) * sign, abs(numbers[2])), 0)
        return cast(iota([count], 0, numbers[0], numbers[2]), start.dtype)
    if None not in numbers and wide != INT64:
        count = max(int(np.ceil((numbers[1] - numbers[0]) / numbers[2])), 0)
    else:
        check(elementwise("not_equal", step, 0), ValueError, "its delta must not be 0")
        if wide == INT64:
            needed = -((first - stop) // step)
        else:
            span = cast(stop, FLOAT64) - cast(first, FLOAT64)
            needed = cast(elementwise("ceil", span / cast(step, FLOAT64)), INT64)
        (count,) = sizes(elementwise("maximum", needed, 0), "length")
    return cast(first + cast(iota([count], 0), wide) * step, start.dtype)


@translates("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    require_equal(values.size, 2, "its values must be two")
    known = known_sizes(scalar(depth, "depth", keeps_shape=True))
    given: Any = known and [int(known[0]) if is_floating(depth.dtype) else known[0]]
    (count,) = sizes(given or cast(depth, INT64), "depth")
    axis = axis_of(axis, indices.ndim + 1)
    chosen = unsqueeze(cast(indices, INT64), axis)
    chosen = where(chosen < 0, chosen + size_value(count), chosen)
    is_hot = elementwise("equal", chosen, iota([count, *[1] * (indices.ndim - axis)], 0))
    off, on = (element_at(reshape(values, [2]), 0, position) for position in range(2))
    return where(is_hot, on, off)
