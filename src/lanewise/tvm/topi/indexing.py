"""The operators of `tvm.topi` that read at indices, or make them. No read can leave its tensor."""

from __future__ import annotations

import math
from typing import Any

from lanewise import te
from lanewise.graph.nodes import Value
from lanewise.graph.types import INT64
from lanewise.interop.te.computes import Naming
from lanewise.interop.te.derivations import derive
from lanewise.ir.errors import ArgumentError
from lanewise.ops.composites import shapes
from lanewise.ops.composites.indexing import take_along_axis
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import iota, size_value
from lanewise.te.values import as_value
from lanewise.tvm.topi.arguments import axis_of, one_of, require_rank


def take(
    a: te.Tensor,
    indices: te.Tensor,
    axis: int | None = None,
    batch_dims: int = 0,
    mode: str = "clip",
) -> te.Tensor:
    """With no axis, the tensor is flattened."""
    wraps = one_of(mode, "mode", ("clip", "wrap", "fast")) == "wrap"
    along = 0 if axis is None else axis_of(axis, a.ndim)
    if batch_dims:
        raise ArgumentError(f"batch_dims is {batch_dims}, but must be 0: use gather")

    def definition(x: Value, chosen: Value) -> Value:
        x, chosen = reshape(x, [x.size]) if axis is None else x, cast(chosen, INT64)
        if wraps:
            return shapes.take(x, chosen % size_value(x.shape[along]), along)
        return shapes.take(x, elementwise("maximum", chosen, 0), along)

    return derive(definition, [a, indices], Naming("T_take"))


def gather(data: te.Tensor, axis: int, indices: te.Tensor) -> te.Tensor:
    along = axis_of(axis, data.ndim)
    require_rank(indices, data.ndim)

    def definition(x: Value, chosen: Value) -> Value:
        return take_along_axis(x, cast(chosen, INT64), along, checks=False)

    return derive(definition, [data, indices], Naming("T_gather"))


def gather_nd(a: te.Tensor, indices: te.Tensor) -> te.Tensor:
    """`indices[i]` picks along axis `i`."""
    count = int(indices.shape[axis_of(0, indices.ndim)])
    if not 1 <= count <= a.ndim:
        raise ArgumentError(f"{indices} picks along {count} axes, but {a} has {a.ndim}")

    def definition(x: Value, chosen: Value) -> Value:
        row = size_value(0)
        for axis in range(count):
            row = row * size_value(x.shape[axis]) + cast(shapes.element_at(chosen, 0, axis), INT64)
        return shapes.take(reshape(x, (math.prod(x.shape[:count]), *x.shape[count:])), row, 0)

    return derive(definition, [a, indices], Naming("T_gather_nd"))


def sequence_mask(
    data: te.Tensor, valid_length: te.Tensor, mask_value: float = 0, axis: int = 0
) -> te.Tensor:
    """The first two axes are time and batch. `axis` says which is time."""
    axis_of(1, data.ndim)
    time = axis_of(axis, 2)

    def definition(x: Value, lengths: Value) -> Value:
        units = (1,) * x.ndim
        limits = reshape(cast(lengths, INT64), shapes.with_size(units, 1 - time, x.shape[1 - time]))
        steps = iota(shapes.with_size(units, time, x.shape[time]), time)
        return where(steps < limits, x, mask_value)

    return derive(definition, [data, valid_length], Naming("T_sequence_mask"))


def one_hot(
    indices: te.Tensor, on_value: Any, off_value: Any, depth: int, axis: int, dtype: str
) -> Any:
    along = axis_of(axis, indices.ndim + 1)
    on, off = (_scalar(value, dtype) for value in (on_value, off_value))

    def element(*index: te.Axis) -> te.ScalarValue:
        return te.if_then_else(
            indices(*index[:along], *index[along + 1 :]) == index[along], on, off
        )

    sizes = (*indices.shape[:along], depth, *indices.shape[along:])
    return te.compute(sizes, element, "T_one_hot", "injective")


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: str = "float32") -> Any:
    """The three numbers are constants."""
    if stop is None:
        start, stop = 0, start
    if float(step) == 0:
        raise ArgumentError("step must not be 0")
    count = max(math.ceil((float(stop) - float(start)) / float(step)), 0)
    first, stride = _scalar(start, dtype), _scalar(step, dtype)
    return te.compute([count], lambda i: first + i.astype(dtype) * stride, "T_arange", "injective")


def shape(array: te.Tensor, dtype: str = "int32") -> Any:
    def element(i: te.Axis) -> te.ScalarValue:
        result = te.const(0, dtype)
        for axis, size in enumerate(array.shape):
            result = te.if_then_else(i == axis, size.astype(dtype), result)
        return result

    return te.compute([array.ndim], element, "T_shape", "injective")


def ndarray_size(array: te.Tensor, dtype: str = "int32") -> Any:
    count = te.const(1, dtype)
    for size in array.shape:
        count *= size.astype(dtype)
    return te.compute([], lambda: count, "T_size", "injective")


def _scalar(value: Any, dtype: str) -> te.ScalarValue:
    """A Python number keeps all its digits."""
    return (
        te.const(value, dtype) if isinstance(value, int | float) else as_value(value).astype(dtype)
    )
