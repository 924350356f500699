"""Reductions, scans, softmax and ordering."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from lanewise.frontends.models.arithmetic import divide, running
from lanewise.frontends.models.operands import axes_of, axis_of, fixed_list, fixed_number, sizes
from lanewise.frontends.onnx.operators.logarithms import log_softmax
from lanewise.frontends.onnx.operators.shapes import flatten
from lanewise.frontends.onnx.registry import translates
from lanewise.graph.nodes import Value, require_at_least, require_equal
from lanewise.graph.types import FLOAT64, is_floating, working_dtype
from lanewise.ops.composites.distinct import distinct_rows
from lanewise.ops.composites.ordering import order
from lanewise.ops.composites.shapes import (
    move_axis,
    squeeze,
    take,
)
from lanewise.ops.composites.softmax import softmax
from lanewise.ops.composites.statistics import arg_extreme, count_along, mean, reduce
from lanewise.ops.ordering.operator import Order
from lanewise.ops.primitives.elementwise import cast, elementwise
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import iota
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import SoftmaxOperator

Reduction = Callable[[Value, list[int]], Value]  # It keeps the axes.


def _floats(x: Value) -> Value:
    return x if is_floating(x.dtype) else cast(x, FLOAT64)


def _mean(x: Value, axes: list[int]) -> Value:
    if is_floating(x.dtype):
        return mean(x, axes)
    return divide(reduce(x, "sum", axes), cast(count_along(x, axes), x.dtype))


def _log_sum_exp(x: Value, axes: list[int]) -> Value:
    if x.size == 0:
        return elementwise("log", reduce(_floats(x), "sum", axes))
    return (
        softmax(_floats(x), options=SoftmaxOperator(Kind.logsumexp, tuple(sorted(axes))))
        if axes
        else x
    )


_REDUCTIONS: dict[str, Reduction] = {
    "Sum": lambda x, axes: reduce(x, "sum", axes),
    "Prod": lambda x, axes: reduce(x, "product", axes),
    "Max": lambda x, axes: reduce(x, "max", axes),
    "Min": lambda x, axes: reduce(x, "min", axes),
    "Mean": _mean,
    "L1": lambda x, axes: reduce(abs(x), "sum", axes),
    "L2": lambda x, axes: elementwise("sqrt", reduce(_floats(x) * _floats(x), "sum", axes)),
    "SumSquare": lambda x, axes: reduce(x * x, "sum", axes),
    "LogSum": lambda x, axes: elementwise("log", reduce(_floats(x), "sum", axes)),
    "LogSumExp": _log_sum_exp,
}


def _translation(reduction: Reduction) -> Callable[..., Value]:
    def translate(
        x: Value,
        given: Value | None = None,
        *,
        axes: Sequence[int] = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        chosen = axes_of(dict.fromkeys(fixed_list(given or axes, "axes")), x.ndim)
        if not chosen and not noop_with_empty_axes:
            chosen = list(range(x.ndim))
        result = cast(reduction(cast(x, working_dtype(x.dtype)), chosen), x.dtype)
        return result if keepdims else squeeze(result, chosen)

    return translate


for _name, _reduction in _REDUCTIONS.items():
    translates(f"Reduce{_name}")(_translation(_reduction))


def _arg_extreme(kind: str) -> Callable[..., Value]:
    def translate(
        x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Value:
        axis = axis_of(axis, x.ndim)
        result = arg_extreme(x, kind, axis, takes_last=bool(select_last_index))
        return result if keepdims else squeeze(result, [axis])

    return translate


translates("ArgMax")(_arg_extreme("max"))
translates("ArgMin")(_arg_extreme("min"))


def _running(kind: str) -> Callable[..., Value]:
    def translate(x: Value, given: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
        axis = axis_of(fixed_number(given, "axis"), x.ndim)
        return running(x, kind, axis, is_exclusive=bool(exclusive), is_reversed=bool(reverse))

    return translate


translates("CumSum")(_running("sum"))
translates("CumProd")(_running("product"))


def _softmax(x: Value, axis: int) -> Value:
    return softmax(x, options=SoftmaxOperator(Kind.softmax, (axis,))) if x.size != 0 else x


def _hard_max(x: Value, axis: int) -> Value:
    return cast(elementwise("equal", arg_extreme(x, "max", axis), iota(x.shape, axis)), x.dtype)


def _register_along_axis(title: str, function: Callable[[Value, int], Value]) -> None:
    @translates(title, since=13)
    def along_one_axis(x: Value, *, axis: int = -1) -> Value:
        return function(x, axis_of(axis, x.ndim))

    @translates(title)
    def along_all_from(x: Value, *, axis: int = 1) -> Value:
        axis = axis_of(axis, x.ndim)
        if math.prod(x.shape[axis + 1 :]) == 1:
            return function(x, axis)
        return reshape(function(flatten(x, axis=axis), 1), x.shape)


_register_along_axis("Softmax", _softmax)
_register_along_axis("LogSoftmax", log_softmax)
_register_along_axis("Hardmax", _hard_max)


@translates("TopK")
def top_k(
    x: Value,
    given: Value | None = None,
    *,
    k: int = 0,
    axis: int = -1,
    largest: int = 1,
    sorted: int = 1,
) -> tuple[Value, ...]:
    axis = axis_of(axis, x.ndim)
    counts = sizes(given or [k], "k")
    require_equal(len(counts), 1, "its k must be one number")
    require_at_least(x.shape[axis], counts[0], f"its k is more than the axis's {x.shape[axis]}")
    options = Order(axis, bool(largest), outputs=("sorted", "indices"), kept=counts[0])
    return order(x, options=options)


@translates("Unique")
def unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> tuple[Value, ...]:
    x, axis = (reshape(x, [x.size]), 0) if axis is None else (x, axis_of(axis, x.ndim))
    found = distinct_rows(flatten(move_axis(x, axis, 0), axis=1), is_sorted=bool(sorted))
    return take(x, found.firsts, axis), found.firsts, found.inverse, found.counts
