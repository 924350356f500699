"""Reductions, scans, softmax, ordering and the Fourier transform."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.frontends.litert.operators.elementwise import result_dtype
from lanewise.frontends.litert.registry import translates
from lanewise.frontends.litert.scope import OperatorCall
from lanewise.frontends.models.arithmetic import divide, running
from lanewise.frontends.models.operands import axis_of, fixed_integer, fixed_integers, sizes
from lanewise.frontends.models.source import ModelError
from lanewise.graph.nodes import Value, require_at_least
from lanewise.graph.types import FLOAT32, INT64, is_floating
from lanewise.ops.composites.activations import clip
from lanewise.ops.composites.fourier import transform
from lanewise.ops.composites.ordering import order
from lanewise.ops.composites.shapes import squeeze
from lanewise.ops.composites.softmax import softmax
from lanewise.ops.composites.statistics import arg_extreme, count_along, mean, reduce
from lanewise.ops.fourier.operator import Transform
from lanewise.ops.fourier.plan import MOST_POINTS
from lanewise.ops.ordering.operator import Order
from lanewise.ops.primitives.elementwise import cast, elementwise
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import SoftmaxOperator

_LEAST_NORM = 1e-6


def _reduction(kind: str) -> Callable[..., Value]:
    def translate(x: Value, given: Value, *, call: OperatorCall, keep_dims: bool = False) -> Value:
        listed = fixed_integers(given, "axes") if x.ndim else []
        axes = sorted({axis_of(axis, x.ndim) for axis in listed})
        result = call.finished(_mean(x, axes) if kind == "mean" else reduce(x, kind, axes))
        return result if keep_dims else squeeze(result, axes)

    return translate


def _mean(x: Value, axes: list[int]) -> Value:
    if is_floating(x.dtype):
        return mean(x, axes)
    return cast(divide(reduce(cast(x, INT64), "sum", axes), count_along(x, axes)), x.dtype)


translates("MEAN", on_reals=True)(_reduction("mean"))
translates("SUM", on_reals=True)(_reduction("sum"))
translates("REDUCE_PROD", on_reals=True)(_reduction("product"))
translates("REDUCE_MAX", "REDUCE_ANY")(_reduction("max"))
translates("REDUCE_MIN", "REDUCE_ALL")(_reduction("min"))


@translates("ARG_MAX", "ARG_MIN")
def extreme_position(x: Value, given_axis: Value, *, call: OperatorCall) -> Value:
    axis = axis_of(fixed_integer(given_axis, "axis"), x.ndim)
    kind = "max" if call.operator.title == "ARG_MAX" else "min"
    return cast(squeeze(arg_extreme(x, kind, axis), [axis]), result_dtype(call))


@translates("CUMSUM")
def running_sum(
    x: Value, given_axis: Value, *, exclusive: bool = False, reverse: bool = False
) -> Value:
    axis = axis_of(fixed_integer(given_axis, "axis"), x.ndim)
    return running(x, "sum", axis, is_exclusive=exclusive, is_reversed=reverse)


def _last_axis(x: Value) -> int:
    if not is_floating(x.dtype):
        raise ModelError(f"its input is of {x.dtype}, but must be floating or quantized")
    return axis_of(-1, x.ndim)


@translates("SOFTMAX", on_reals=True)
def softmax_(x: Value, *, beta: float = 0.0) -> Value:
    if not abs(beta) < float("inf"):
        raise ModelError(f"its beta is {beta}")
    options = SoftmaxOperator(Kind.softmax, (_last_axis(x),), beta)
    return softmax(x, options=options) if x.size != 0 else x


@translates("LOG_SOFTMAX", on_reals=True)
def log_softmax(x: Value) -> Value:
    options = SoftmaxOperator(Kind.log_softmax, (_last_axis(x),))
    return softmax(x, options=options) if x.size != 0 else x


@translates("L2_NORMALIZATION", on_reals=True)
def l2_normalize(x: Value) -> Value:
    norms = elementwise("sqrt", reduce(x * x, "sum", [_last_axis(x)]))
    return x / clip(norms, _LEAST_NORM, None)


@translates("TOPK_V2")
def top_k(x: Value, k: Value, *, call: OperatorCall) -> tuple[Value, Value]:
    axis = axis_of(-1, x.ndim)
    (count,) = sizes(k, "k")
    require_at_least(x.shape[axis], count, f"its k is more than the axis's {x.shape[axis]}")
    options = Order(axis, descending=True, outputs=("sorted", "indices"), kept=count)
    largest, indices = order(x, options=options)
    return largest, cast(indices, result_dtype(call, 1))


@translates("RFFT2D")
def real_transform(x: Value, given: Value) -> Value:
    """Over the last two axes, which are first cut or padded to the given lengths."""
    rows, columns = fixed_integers(given, "lengths")
    if (
        x.ndim < 2
        or x.dtype != FLOAT32
        or not 1 <= min(rows, columns) <= rows * columns <= MOST_POINTS
    ):
        raise ModelError(f"it cannot transform {x.type} at the lengths {rows} and {columns}")
    require_at_least(x.shape[-2] * x.shape[-1], 1, "its input is empty")
    (spectrum,) = transform(x, options=Transform("from_real", x.ndim - 1, columns))
    if rows == 1 and x.shape[-2] == 1:  # This is how converters spell a transform along one axis.
        return spectrum
    return transform(spectrum, options=Transform("complex", x.ndim - 2, rows))[0]
