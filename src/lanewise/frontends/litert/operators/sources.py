"""Operators that make a tensor from sizes or a few numbers."""

from __future__ import annotations

from lanewise.frontends.litert.operators.elementwise import require_one_dtype, result_dtype
from lanewise.frontends.litert.registry import translates
from lanewise.frontends.litert.scope import OperatorCall
from lanewise.frontends.models.arithmetic import progression
from lanewise.frontends.models.known import KnownTensor
from lanewise.frontends.models.operands import axis_of, require_rank, scalar, sizes
from lanewise.graph.nodes import Value
from lanewise.graph.types import INT32, INT64
from lanewise.ops.composites.shapes import full, unsqueeze
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.movement import broadcast_shape, broadcast_to
from lanewise.ops.primitives.sources import iota


@translates("RANGE")
def range_(start: Value, limit: Value, delta: Value) -> Value:
    require_one_dtype(start, limit, delta)
    return progression(start, limit, delta)


@translates("SHAPE")
def shape_of(x: Value, *, call: OperatorCall) -> KnownTensor:
    return KnownTensor.of_sizes(x.shape, [x.ndim], result_dtype(call))


@translates("RANK")
def rank_of(x: Value) -> KnownTensor:
    return KnownTensor.of_sizes([x.ndim], (), INT32)


@translates("BROADCAST_ARGS")
def broadcast_shapes(first: Value, second: Value) -> KnownTensor:
    shapes = [tuple(sizes(shape, "shape")) for shape in (first, second)]
    common = broadcast_shape(*shapes)
    for shape in shapes:  # This checks that each does broadcast.
        broadcast_to(full(shape, 0, INT32), common)
    return KnownTensor.of_sizes(common, [len(common)], first.dtype)


@translates("FILL")
def fill(shape: Value, value: Value) -> Value:
    require_rank(shape, 1, "shape")
    return broadcast_to(scalar(value, "value"), sizes(shape, "shape"))


@translates("ZEROS_LIKE")
def zeros_like(x: Value) -> Value:
    return full(x.shape, 0, x.dtype)


@translates("ONE_HOT")
def one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int = 0) -> Value:
    require_one_dtype(on, off)
    (count,) = sizes(depth, "depth")
    axis = axis_of(axis, indices.ndim + 1)
    classes = iota([count, *[1] * (indices.ndim - axis)], 0)
    is_hot = elementwise("equal", unsqueeze(cast(indices, INT64), axis), classes)
    return where(is_hot, scalar(on, "on value"), scalar(off, "off value"))
