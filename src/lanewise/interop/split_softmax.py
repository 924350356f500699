"""The steps of a softmax whose lanes are split over chunks.

A *summary* of some elements is their maximum, which has the greatest weight, and the logarithm of
their total weight when the maximum's is 1. Both are float64.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.interop.fused import fused, traced_operator
from lanewise.ir.dtypes import as_dtype
from lanewise.ops.quantization import Convert
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import SoftmaxOperator
from lanewise.ops.softmax.recipe import OUTPUT_QUANTIZATION


def _facing(x: Any, rate: float) -> Any:
    """So that the largest has the greatest weight. An infinity keeps its meaning."""
    x = x.astype(np.float64)
    return x if rate >= 0 else np.where(np.isinf(x), x, -x)


def _gaps(facing: Any, maximum: Any, rate: float) -> Any:
    """In halves, whose difference cannot overflow."""
    return np.where(facing == -np.inf, facing, (facing * 0.5 - maximum * 0.5) * abs(rate) * 2)


def _lost(x: Any, rate: float) -> Any:
    """What a gap lacks because a 64-bit integer was rounded to float64."""
    if np.result_type(x).kind not in "iu" or x.itemsize < 8:
        return 0
    return ((x >> 11 << 11).astype(np.float64) - x.astype(np.float64) + (x & 2047)) * rate


@functools.lru_cache(64)
def summarizer(operator: SoftmaxOperator) -> Callable[..., Any]:
    """Of a chunk's elements, or of several summaries side by side."""
    axes, rate = operator.axes, operator.rate
    logsumexp = traced_operator(SoftmaxOperator(Kind.logsumexp, axes))

    def summarize(x: Any, totals: Any = None) -> Any:
        facing = _facing(x, rate) if totals is None else x
        maximum = np.max(facing, axes, keepdims=True)
        gaps = _gaps(facing, maximum, rate) + (_lost(x, rate) if totals is None else totals)
        return maximum, logsumexp(gaps)

    return fused(summarize)


@functools.lru_cache(64)
def finisher(operator: SoftmaxOperator, dtype: np.dtype[Any]) -> Callable[..., Any]:
    """The operator's result, from a chunk and its lanes' summaries. Log-sum-exp takes no chunk."""
    kind, rate = operator.kind, operator.rate
    is_softmax, quantize = kind is Kind.softmax, None
    if dtype.kind in "iu":
        integer = as_dtype(dtype)
        quantize = traced_operator(Convert(OUTPUT_QUANTIZATION[kind, integer], integer))

    def finish_logsumexp(maximum: Any, total: Any) -> Any:
        return (np.where(np.isinf(maximum), maximum, maximum + total).astype(dtype),)

    def finish(x: Any, maximum: Any, total: Any) -> Any:
        logarithm = _gaps(_facing(x, rate), maximum, rate) + _lost(x, rate) - total
        result = np.exp(logarithm) if is_softmax else logarithm
        return (result.astype(dtype) if quantize is None else quantize(result),)

    return fused(finish_logsumexp) if kind is Kind.logsumexp else fused(finish)
