"""Whole-tensor arithmetic and reductions, with NumPy's rules for shapes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.ir.dtypes import DType
from lanewise.ir.errors import ProgramError
from lanewise.ir.expressions import Expr, is_constant
from lanewise.te.axes import reduce_axis
from lanewise.te.computes import compute
from lanewise.te.functions import all_of, any_of, if_then_else, isnan
from lanewise.te.reducers import Reducer, highest, lowest
from lanewise.te.tensors import Tensor, sizes_of
from lanewise.te.values import ScalarValue, as_value, const, from_position


def elementwise(function: Callable[..., Any], *operands: Any, name: str, shape: Any = None) -> Any:
    """`function` of each element. With no tensor among the operands, it is just called."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    if not tensors and shape is None:
        return function(*map(as_value, operands))
    wanted = [] if shape is None else [sizes_of(shape, name)]
    sizes = _broadcast([*wanted, *(tensor.sizes for tensor in tensors)])
    if wanted and (len(sizes) != len(wanted[0]) or any(map(operator.is_not, sizes, wanted[0]))):
        raise ProgramError(f"{tensors[0]} cannot be broadcast to {wanted[0]}")

    def element(operand: Any, indices: Sequence[ScalarValue]) -> Any:
        if not isinstance(operand, Tensor):
            return operand
        dimensions = zip(operand.sizes, indices[len(indices) - operand.ndim :], strict=True)
        return operand(*(0 if is_constant(size, 1) else index for size, index in dimensions))

    return compute(
        list(map(from_position, sizes)),
        lambda *indices: function(*(element(operand, indices) for operand in operands)),
        name,
        "elemwise" if len(tensors) < 2 else "broadcast",
    )


Tensor.elementwise = staticmethod(elementwise)


def _broadcast(shapes: list[tuple[Expr, ...]]) -> list[Expr]:
    sizes = []
    for back in range(max(map(len, shapes)), 0, -1):
        column = [shape[-back] for shape in shapes if len(shape) >= back]
        distinct = list(dict.fromkeys(size for size in column if not is_constant(size, 1)))
        if len(distinct) > 1:
            raise ProgramError(
                f"the shapes {' and '.join(map(str, shapes))} cannot be broadcast together"
            )
        sizes.append((distinct or column)[0])
    return sizes


def resolve_axes(axis: Any, rank: int) -> list[int]:
    """NumPy's `axis` argument, which may be None, one axis or several, as sorted dimensions."""
    if axis is None:
        return list(range(rank))
    given = axis if isinstance(axis, tuple | list) else [axis]
    return sorted(np.lib.array_utils.normalize_axis_tuple(list(map(operator.index, given)), rank))


def reduce(
    body: Callable[[ScalarValue, list[Any]], Any],
    tensor: Tensor,
    axis: Any,
    keepdims: bool,
    name: str,
) -> Any:
    """`body(element, axes)` gives the reduction of an element over those axes."""
    dimensions = range(tensor.ndim)
    axes = {
        dimension: reduce_axis((0, tensor.shape[dimension]), f"k{dimension}")
        for dimension in resolve_axes(axis, tensor.ndim)
    }
    kept = [dimension for dimension in dimensions if keepdims or dimension not in axes]

    def element(*indices: ScalarValue) -> Any:
        places = dict(zip(kept, indices, strict=True)) | axes
        return body(tensor(*(places[dimension] for dimension in dimensions)), list(axes.values()))

    shape = [1 if dimension in axes else tensor.shape[dimension] for dimension in kept]
    return compute(shape, element, name, "comm_reduce")


def reduction(reducer: Reducer) -> Callable[..., Any]:
    def function(data: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
        return reduce(
            lambda value, axes: reducer(value, axis=axes), data, axis, keepdims, f"{data.name}_red"
        )

    return function


def position_of_extreme(largest: bool) -> Callable[..., Any]:
    """Argmax or argmin, as int32. As in NumPy, a NaN is the extreme, and ties go to the first."""

    def function(
        data: Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False
    ) -> Any:
        def combine(
            a: tuple[ScalarValue, ScalarValue], b: tuple[ScalarValue, ScalarValue]
        ) -> tuple[ScalarValue, ScalarValue]:
            (index, value), (other_index, other) = a, b
            beats = value > other if largest else value < other
            better = any_of(beats, all_of(isnan(value), ~isnan(other)))
            tied = any_of(value.equal(other), all_of(isnan(value), isnan(other)))
            wins_tie = index > other_index if select_last_index else index < other_index
            wins = any_of(better, all_of(tied, wins_tie))
            return if_then_else(wins, index, other_index), if_then_else(wins, value, other)

        def identity(index: DType, value: DType) -> tuple[ScalarValue, ScalarValue]:
            losing_index = const(-1 if select_last_index else index.highest, index)
            return losing_index, lowest(value) if largest else highest(value)

        def body(value: ScalarValue, axes: list[Any]) -> Any:
            flat = const(0)
            for reduced_axis in axes:
                flat = flat * reduced_axis.domain.extent + reduced_axis
            return Reducer(combine, identity)((flat, value), axis=axes)

        indices, _ = reduce(body, data, axis, keepdims, f"{data.name}_red_temp")
        return elementwise(lambda index: index, indices, name=f"{data.name}_red")

    return function
