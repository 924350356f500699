"""Softmax as plain computes, which users can schedule."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lanewise import te
from lanewise.ir.dtypes import DType
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import SoftmaxOperator
from lanewise.ops.stages import as_stages
from lanewise.te.broadcasting import reduce, resolve_axes


def expression(kind: Kind, x: te.Tensor, axis: int = -1) -> te.Tensor:
    """Stages that users can schedule, under their classic names."""
    (along,) = resolve_axes(axis, x.ndim)
    if not x.dtype.is_float:
        raise TypeError(f"the dtype of {x.name!r} is {x.dtype}, but must be floating")
    wide = DType.float32 if x.dtype.is_half else x.dtype

    def row(indices: tuple[Any, ...]) -> tuple[Any, ...]:
        return indices[:along] + indices[along + 1 :]

    def gap(*indices: Any) -> Any:
        return x(*indices).astype(wide) - largest(*row(indices))

    def stage(function: Callable[..., te.ScalarValue], name: str, **options: Any) -> te.Tensor:
        tensor: te.Tensor = te.compute(x.shape, function, f"T_softmax_{name}", **options)
        return tensor

    largest = reduce(
        lambda value, axes: te.max(value, axis=axes), x, along, False, "T_softmax_maxelem"
    )
    weights = stage(lambda *indices: te.exp(gap(*indices)), "exp")
    total = reduce(
        lambda value, axes: te.sum(value, axis=axes), weights, along, False, "T_softmax_expsum"
    )

    def result(*indices: Any) -> Any:
        if kind is Kind.softmax:
            return (weights(*indices) / total(*row(indices))).astype(x.dtype)
        return (gap(*indices) - te.log(total(*row(indices)))).astype(x.dtype)

    return stage(
        result,
        "norm",
        tag=f"{kind}_output",
        attrs={"axis": axis, "operator": (SoftmaxOperator(kind, (along,)), x)},
    )


def use_tuned_kernels(schedule: te.Schedule) -> te.Schedule:
    """Compute each `expression` in a schedule with the tuned kernel."""
    for stage in schedule.stages:
        if "operator" in stage.op.attrs:
            operator, x = stage.op.attrs["operator"]
            schedule.redefine(stage, as_stages(operator, [x], operator.kind)[0].op)
    return schedule


def row_by_row(schedule: te.Schedule) -> te.Schedule:
    """Schedule each `expression` so that it holds a row's weights, and not the whole array's."""
    for stage in schedule.stages:
        if "operator" not in stage.op.attrs:
            continue
        (operator, x), rows = stage.op.attrs["operator"], list(stage.op.axis)
        along = rows.pop(operator.axes[0])
        stage.reorder(*rows, along)
        inner, waiting = set[te.Tensor](), list(stage.op.input_tensors)
        while waiting:
            if (tensor := waiting.pop()).op is not x.op:
                inner.add(tensor)
                waiting += tensor.op.input_tensors
        for tensor in inner if rows else ():
            schedule[tensor].compute_at(stage, rows[-1])
    return schedule
