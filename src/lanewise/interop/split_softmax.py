"""The steps of a softmax whose lanes are split over chunks.

A *summary* of some elements is their *peak*, which has the greatest weight, and the logarithm of
their total weight when the peak's is 1. Both are float64.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.frontends.numpy.jitted import jit
from lanewise.ir.dtypes import as_dtype
from lanewise.ops.quantization import Convert
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import Softmax
from lanewise.ops.softmax.recipe import OUTPUT_QUANTIZATION


def _facing(x: Any, rate: float) -> Any:
    """So that the largest has the greatest weight. An infinity keeps its meaning."""
    x = x.astype(np.float64)
    return x if rate >= 0 else np.where(np.isinf(x), x, -x)


def _gaps(facing: Any, peak: Any, rate: float) -> Any:
    """In halves, whose difference cannot overflow."""
    return np.where(facing == -np.inf, facing, (facing * 0.5 - peak * 0.5) * abs(rate) * 2)


def _lost(x: Any, rate: float) -> Any:
    """What a gap lacks because a 64-bit integer was rounded to float64."""
    if x.dtype.kind not in "iu" or x.itemsize < 8:
        return 0
    return ((x >> 11 << 11).astype(np.float64) - x.astype(np.float64) + (x & 2047)) * rate


@functools.lru_cache(64)
def summarizer(operator: Softmax) -> Callable[..., Any]:
    """Of a chunk's elements, or of several summaries side by side."""
    axes, rate = operator.axes, operator.rate

    def summarize(x: Any, totals: Any = None) -> Any:
        facing = _facing(x, rate) if totals is None else x
        peak = facing.max(axes, keepdims=True)
        gaps = _gaps(facing, peak, rate) + (_lost(x, rate) if totals is None else totals)
        return peak, *x.apply(Softmax(Kind.logsumexp, axes), {"x": gaps})

    return jit(summarize)


@functools.lru_cache(64)
def finisher(operator: Softmax, dtype: np.dtype[Any]) -> Callable[..., Any]:
    """The operator's result, from a chunk and its lanes' summaries. Log-sum-exp takes no chunk."""
    kind, rate = operator.kind, operator.rate

    def finish_logsumexp(peak: Any, total: Any) -> Any:
        return (np.where(np.isinf(peak), peak, peak + total).astype(dtype),)

    def finish(x: Any, peak: Any, total: Any) -> Any:
        logarithm = _gaps(_facing(x, rate), peak, rate) + _lost(x, rate) - total
        result = np.exp(logarithm) if kind is Kind.softmax else logarithm
        if dtype.kind not in "iu":
            return (result.astype(dtype),)
        integer = as_dtype(dtype)
        return tuple(x.apply(Convert(OUTPUT_QUANTIZATION[kind, integer], integer), {"x": result}))

    return jit(finish_logsumexp) if kind is Kind.logsumexp else jit(finish)
