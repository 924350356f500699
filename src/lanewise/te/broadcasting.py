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
    given = range(rank) if axis is None else axis if isinstance(axis, tuple | list) else [axis]
    return sorted(np.lib.array_utils.normalize_axis_tuple(list(map(operator.index, given)), rank))


def reduce(
    body: Callable[[ScalarValue, list[Any]], Any],
    tensor: Tensor,
    axis: Any,
    keepdims: bool,
    name: str,
) -> Any:
    """`body(element, axes)` gives the reduction of an element over those axes."""
    chosen = resolve_axes(axis, tensor.ndim)
    axes = {at: reduce_axis((0, tensor.shape[at]), f"k{at}") for at in chosen}
    kept = [at for at in range(tensor.ndim) if keepdims or at not in axes]

    def element(*indices: ScalarValue) -> Any:
        places = dict(zip(kept, indices, strict=True)) | axes
        return body(tensor(*(places[at] for at in range(tensor.ndim))), list(axes.values()))

    return compute(
        [1 if at in axes else tensor.shape[at] for at in kept], element, name, "comm_reduce"
    )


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
            better = any_of(
                a[1] > b[1] if largest else a[1] < b[1], all_of(isnan(a[1]), ~isnan(b[1]))
            )
            tied = any_of(a[1].equal(b[1]), all_of(isnan(a[1]), isnan(b[1])))
            wins = any_of(better, all_of(tied, a[0] > b[0] if select_last_index else a[0] < b[0]))
            return if_then_else(wins, a[0], b[0]), if_then_else(wins, a[1], b[1])

        def identity(index: DType, value: DType) -> tuple[ScalarValue, ScalarValue]:
            return const(-1 if select_last_index else index.highest, index), (
                lowest if largest else highest
            )(value)

        def body(value: ScalarValue, axes: list[Any]) -> Any:
            flat = const(0)
            for reduced_axis in axes:
                flat = flat * reduced_axis.domain.extent + reduced_axis
            return Reducer(combine, identity)((flat, value), axis=axes)

        indices, _ = reduce(body, data, axis, keepdims, f"{data.name}_red_temp")
        return elementwise(lambda index: index, indices, name=f"{data.name}_red")

    return function
