"""Operators that make a tensor from attributes, sizes or a few numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.frontends.models.arithmetic import progression
from lanewise.frontends.models.known import KnownTensor
from lanewise.frontends.models.operands import axis_of, known_sizes, scalar, sizes
from lanewise.frontends.models.source import ModelError, UnsupportedError
from lanewise.frontends.onnx.registry import translates
from lanewise.frontends.onnx.tensors import element_type
from lanewise.graph.nodes import Value, require_equal
from lanewise.graph.types import INT64, is_floating
from lanewise.ops.composites.shapes import element_at, full, unsqueeze
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import iota, size_value


@translates("Constant")
def constant(**given: Any) -> KnownTensor:
    if len(given) != 1:
        raise ModelError("it must have exactly one value")
    ((name, value),) = given.items()
    if "string" in name:
        raise UnsupportedError("strings are not supported")
    if "float" in name:
        return KnownTensor(np.asarray(value, np.float32))
    return KnownTensor(np.asarray(value, np.int64 if "int" in name else None))


@translates("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: NDArray[Any] | None = None) -> Value:
    fill = np.float32(0) if value is None else value.reshape(())
    return full(sizes(shape, "shape"), fill, fill.dtype)


@translates("Shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> KnownTensor:
    chosen = x.shape[start:end]
    return KnownTensor.of_sizes(chosen, [len(chosen)], INT64)


@translates("Size")
def size_of(x: Value) -> KnownTensor:
    return KnownTensor.of_sizes([x.size], (), INT64)


@translates("EyeLike")
def eye_like(x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    require_equal(x.ndim, 2, "its input must be a matrix")
    is_on_diagonal = elementwise("equal", iota(x.shape, 1) - iota(x.shape, 0), k)
    return cast(is_on_diagonal, x.dtype if dtype is None else element_type(dtype))


@translates("Range")
def range_(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    return progression(start, limit, delta)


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
