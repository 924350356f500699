"""Softmax and its relatives."""

from __future__ import annotations

from typing import Any

from lanewise.api.arguments import Axes, checked_quantization, plain_axes, resolve_axes
from lanewise.api.dispatch import recorded, run
from lanewise.api.hints import Plain, Same
from lanewise.ir.dtypes import DType, as_dtype
from lanewise.ops.numbers import real_number
from lanewise.ops.quantization import Quantization
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import SoftmaxOperator
from lanewise.runtime.arrays import Deferred, is_lazy, unboxed
from lanewise.runtime.devices import Array
from lanewise.runtime.shortcuts import repeatable
from lanewise.runtime.torch_tensors import is_recorded

_SOFTMAX, _LOG_SOFTMAX = Kind.softmax, Kind.log_softmax
_UNIT = 1.0  # This very object is the default. A jitted function that passes any other may vary it.


@repeatable
def softmax(
    x: Same | Plain,
    axis: Axes = -1,
    *,
    beta: float = _UNIT,
    quantization: Quantization | None = None,
    dtype: Any = None,
    out: Any = None,
) -> Same:
    """`exp(beta * x)`, scaled so that it sums to 1 along `axis`.

    Args:
        x: An array, a tensor or a list. `-inf` masks an element, at every beta.
        axis: One axis, several that are normalised together, or None for all.
        beta: Any finite number; the inverse of a temperature.
        quantization: What an integer `x` stands for. The result is then quantized too.
        dtype: The result's. By default that of `x`, and float64 for plain integers.
        out: Where to write. It may be strided, and may be or overlap `x`.
    """
    if is_recorded(x):
        options = {"beta": beta, "quantization": quantization, "dtype": dtype, "out": out}
        return recorded(softmax, "softmax", x, axis, **options)
    return run(_make, _options(_SOFTMAX, x, axis, beta, quantization, dtype), x, out)


@repeatable
def log_softmax(
    x: Same | Plain,
    axis: Axes = -1,
    *,
    beta: float = _UNIT,
    quantization: Quantization | None = None,
    dtype: Any = None,
    out: Any = None,
) -> Same:
    """The logarithm of `softmax`, with the same arguments. Tiny probabilities stay exact."""
    if is_recorded(x):
        options = {"beta": beta, "quantization": quantization, "dtype": dtype, "out": out}
        return recorded(log_softmax, "log_softmax", x, axis, **options)
    return run(_make, _options(_LOG_SOFTMAX, x, axis, beta, quantization, dtype), x, out)


@repeatable
def logsumexp(x: Same | Plain, axis: Axes = -1, *, keepdims: bool = False) -> Same:
    """`log(sum(exp(x)))` along `axis`, with no overflow. An empty sum gives `-inf`."""
    if is_recorded(x):
        return recorded(logsumexp, "logsumexp", x, axis, keepdims=keepdims)
    axis = plain_axes(axis)
    result = run(_make, (Kind.logsumexp, axis, 1.0, None, None, False), x)
    if not keepdims:
        axes = resolve_axes(axis, len(result.shape))
        if type(result) is Array:
            result = Array(result.data.squeeze(axes))
        elif is_lazy(result):  # Dask cannot reshape an array whose sizes it does not know.
            result = result.squeeze(tuple(axes))
        else:
            result = result.reshape([n for axis, n in enumerate(result.shape) if axis not in axes])
    return unboxed(result)


def _options(
    kind: Kind, x: Any, axis: Any, beta: Any, quantization: Any, dtype: Any
) -> tuple[Any, ...]:
    return (
        kind,
        axis if type(axis) is int else plain_axes(axis),
        beta if type(beta) is float else real_number(beta, "beta"),
        None if quantization is None else checked_quantization(quantization),
        None if dtype is None else as_dtype(dtype),
        (beta is not _UNIT or quantization is not None) and isinstance(x, Deferred),
    )


def _make(
    rank: int,
    kind: Kind,
    axis: Any,
    beta: float,
    quantization: Quantization | None,
    dtype: DType | None,
    any_beta: bool,
) -> SoftmaxOperator:
    return SoftmaxOperator(
        kind, resolve_axes(axis, rank), real_number(beta, "beta"), quantization, dtype, any_beta
    )
