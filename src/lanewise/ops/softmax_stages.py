"""Softmax as plain computes, which users can schedule."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from lanewise import te
from lanewise.ir.dtypes import DType
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import SoftmaxOperator
from lanewise.ops.stages import as_stages
from lanewise.te.broadcasting import reduce, resolve_axes


def expression(kind: Kind, x: te.Tensor, axis: int = -1) -> te.Tensor:
    """Softmax or log-softmax as four stages, named as TVM names them."""
    (reduced_axis,) = resolve_axes(axis, x.ndim)
    if not x.dtype.is_float:
        raise TypeError(
            f"{kind} needs a floating tensor, but {x.name!r} is {x.dtype}: cast it first"
        )
    wide = DType.float32 if x.dtype.is_half else x.dtype

    def row(indices: tuple[Any, ...]) -> tuple[Any, ...]:
        return indices[:reduced_axis] + indices[reduced_axis + 1 :]

    def difference(*indices: Any) -> Any:
        return x(*indices).astype(wide) - maximum(*row(indices))

    def stage(function: Callable[..., te.ScalarValue], name: str, **options: Any) -> te.Tensor:
        tensor: te.Tensor = te.compute(x.shape, function, f"T_softmax_{name}", **options)
        return tensor

    maximum = reduce(
        lambda value, axes: te.max(value, axis=axes), x, reduced_axis, False, "T_softmax_maxelem"
    )
    exponentials = stage(lambda *indices: te.exp(difference(*indices)), "exp")
    total = reduce(
        lambda value, axes: te.sum(value, axis=axes),
        exponentials,
        reduced_axis,
        False,
        "T_softmax_expsum",
    )

    def result(*indices: Any) -> Any:
        if kind is Kind.softmax:
            return (exponentials(*indices) / total(*row(indices))).astype(x.dtype)
        return (difference(*indices) - te.log(total(*row(indices)))).astype(x.dtype)

    return stage(
        result,
        "norm",
        tag=f"{kind}_output",
        attrs={"axis": axis, "operator": (SoftmaxOperator(kind, (reduced_axis,)), x)},
    )


def use_tuned_kernels(schedule: te.Schedule) -> te.Schedule:
    """Compute each `expression` in a schedule with the tuned kernel."""
    for stage in schedule.stages:
        if "operator" in stage.op.attrs:
            operator, x = stage.op.attrs["operator"]
            schedule.redefine(stage, as_stages(operator, [x], operator.kind)[0].op)
    return schedule


def row_by_row(schedule: te.Schedule) -> te.Schedule:
    """Schedule each `expression` so that it holds one row's intermediate values at a time."""
    for stage in schedule.stages:
        if "operator" not in stage.op.attrs:
            continue
        operator, x = stage.op.attrs["operator"]
        rows = list(stage.op.axis)
        reduced_axis = rows.pop(operator.axes[0])
        stage.reorder(*rows, reduced_axis)
        if rows:
            for tensor in _intermediates(stage.op.input_tensors, x):
                schedule[tensor].compute_at(stage, rows[-1])
    return schedule


def _intermediates(tensors: Iterable[te.Tensor], source: te.Tensor) -> set[te.Tensor]:
    """The tensors and all that they are computed from, as far back as `source`."""
    found, waiting = set(), list(tensors)
    while waiting:
        tensor = waiting.pop()
        if tensor.op is not source.op:
            found.add(tensor)
            waiting += tensor.op.input_tensors
    return found
