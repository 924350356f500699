"""NumPy's running totals."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from lanewise.frontends.numpy import layouts
from lanewise.frontends.numpy.lifting import emit, lift
from lanewise.frontends.numpy.vocabulary import shapes
from lanewise.frontends.numpy.vocabulary.assignment import accumulator_for, deliver
from lanewise.frontends.numpy.vocabulary.creation import full_like
from lanewise.frontends.numpy.vocabulary.joining import concatenate
from lanewise.frontends.numpy.vocabulary.registry import dtype_from, dtype_named, handles
from lanewise.graph.nodes import Value
from lanewise.graph.types import Element
from lanewise.ops.composites import statistics
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.reductions import COMBINED_BY


def _scanned(x: Value, kind: str, axis: int, dtype: Element) -> Value:
    return statistics.scan(cast(x, dtype), kind, axis)


def scan(kind: str, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    x, axis = shapes.along_or_flat(a, axis)
    if dtype is None and out is not None:
        dtype = accumulator_for(x, out)
    accumulate = getattr(np, COMBINED_BY[kind]).accumulate
    element = dtype_from(accumulate, x._dtype) if dtype is None else dtype_named(dtype)
    order = layouts.shared_order(x.ndim, x._layout)
    return deliver(emit(_scanned, [x], (kind, axis, element), (), order), out, "unsafe")


def _cumulative(
    kind: str,
    x: Any,
    /,
    *,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
) -> Any:
    if axis is None and lift(x).ndim > 1:
        raise ValueError("axis is None, but an array of several dimensions needs one")
    if not include_initial:
        return scan(kind, x, axis, dtype, out)
    totals, axis = shapes.along_or_flat(scan(kind, x, axis, dtype), axis)
    shape = (*totals._shape[:axis], 1, *totals._shape[axis + 1 :])
    initial = full_like(totals, 1 if kind == "product" else 0, shape=shape)
    return deliver(concatenate([initial, totals], axis), out, "unsafe")


handles("cumsum", method="cumsum")(functools.partial(scan, "sum"))
handles("cumprod", method="cumprod")(functools.partial(scan, "product"))
handles("cumulative_sum")(functools.partial(_cumulative, "sum"))
handles("cumulative_prod")(functools.partial(_cumulative, "product"))
