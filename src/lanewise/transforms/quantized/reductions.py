"""Pools, sums and softmax of dequantized tensors. Integers add up the same in any order."""

from __future__ import annotations

import math

import numpy as np

from lanewise.codegen.targets import Target
from lanewise.graph.nodes import Value
from lanewise.graph.types import FLOAT64, INT32, INT64
from lanewise.ir.sizes import Size
from lanewise.ops.composites.convolution import pool
from lanewise.ops.composites.quantized import dequantize_linear
from lanewise.ops.composites.shapes import take
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.lookup import ENTRIES
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.sources import constant, known_number
from lanewise.ops.products.channelwise import Channelwise
from lanewise.ops.products.integer.dots import preferred_bytes
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import SoftmaxOperator
from lanewise.transforms.quantized.tensors import BYTES, Quantized, as_bytes, scaled

_EXPONENTIAL_BITS = 32  # Of the largest of a softmax's exponentials, as an integer.


def _with_positive_scale(x: Value) -> Quantized | None:
    source = Quantized.behind(x)
    if source is None or source.scale is None or source.q.dtype.itemsize > 2:
        return None
    is_positive = 0 < (known_number(source.scale) or 0) < math.inf
    return source if source.is_per_tensor and is_positive else None


def _summable(source: Quantized, count: Size) -> Value:
    """The steps, in a type that so many of them cannot overflow."""
    fits = isinstance(count, int) and count << (8 * source.q.dtype.itemsize) <= 1 << 31
    return cast(source.steps, INT32 if fits else INT64)


def pooled(x: Value, *, options: Channelwise, target: Target) -> Value | None:
    if x.dtype in BYTES and options.kind == "max":
        kept = as_bytes(x, preferred_bytes(target).numpy)
        return as_bytes(pool(kept, options=options), x.dtype)
    source = _with_positive_scale(x)
    if source is None or source.scale is None:
        return None
    if options.kind == "max":
        return dequantize_linear(pool(source.q, options=options), source.scale, source.zero_point)
    count = math.prod(axis.taps for axis in options.axes)
    return scaled(pool(_summable(source, count), options=options), source.scale)


def reduced(x: Value, *, kind: str, axes: tuple[int, ...], target: Target) -> Value | None:
    source = _with_positive_scale(x) if kind == "sum" else None
    if source is None:
        return None
    count = math.prod(x.shape[axis] for axis in axes)
    return scaled(reduce(_summable(source, count), kind, axes), source.scale)


def exact_softmax(x: Value, *, options: SoftmaxOperator, target: Target) -> Value | None:
    """A byte is at most 255 steps below the maximum, so its exponential comes from a table."""
    source = _with_positive_scale(x)
    if source is None or source.q.dtype not in BYTES or options.kind is not Kind.softmax:
        return None
    rate = options.rate * ((source.scale and known_number(source.scale)) or 0)
    if not 0 < rate < math.inf:
        return None
    table = np.rint(np.exp(-rate * np.arange(ENTRIES)) * 2**_EXPONENTIAL_BITS).astype(INT64)
    steps = cast(source.q, INT32)
    exponentials = take(constant(table), cast(reduce(steps, "max", options.axes) - steps, INT64), 0)
    total = reduce(exponentials, "sum", options.axes)
    return cast(cast(exponentials, FLOAT64) / cast(total, FLOAT64), x.dtype)
