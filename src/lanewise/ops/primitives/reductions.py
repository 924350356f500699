"""Primitives that combine elements along axes: reductions, scans and the matrix product."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.graph.definitions import primitive
from lanewise.graph.types import TensorType, part_dtype
from lanewise.ir.errors import ProgramError
from lanewise.ops.reduction import ReductionRule

# The elementwise function that each kind of reduction or scan repeats.
COMBINED_BY = {"sum": "add", "product": "multiply", "max": "maximum", "min": "minimum"}


def _check_dtype(x: TensorType) -> None:
    if x.dtype.kind not in "fiu" or part_dtype(x.dtype).is_half:
        raise ProgramError(f"{x} must first be cast to the type that it is combined in")


def _reduce(x: Any, *, kind: str, axes: tuple[int, ...]) -> Any:
    combiner = ReductionRule(kind, part_dtype(x.dtype))
    function = getattr(np, COMBINED_BY[kind])
    identity = combiner.identity(1).detail
    return function.reduce(x, axes, combiner.total.numpy, keepdims=True, initial=identity)


@primitive(_reduce)
def REDUCE(x: TensorType, *, kind: str, axes: tuple[int, ...]) -> TensorType:
    """The result keeps the axes, with a size of 1. A maximum or minimum passes on a NaN."""
    _check_dtype(x)
    return x._replace(shape=tuple(1 if axis in axes else n for axis, n in enumerate(x.shape)))


@primitive(lambda x, *, kind, axis: getattr(np, COMBINED_BY[kind]).accumulate(x, axis, x.dtype))
def SCAN(x: TensorType, *, kind: str, axis: int) -> TensorType:
    """Each element is combined with those before it along the axis, in order."""
    _check_dtype(x)
    return x


@primitive(np.matmul)
def MATMUL(left: TensorType, right: TensorType) -> TensorType:
    """Of two stacks of matrices, whose leading axes are the same."""
    _check_dtype(left)
    *batch, rows, depth = left.shape
    if right != TensorType((*batch, depth, right.shape[-1]), left.dtype):
        raise ProgramError(f"cannot multiply {left} by {right}")
    return TensorType((*batch, rows, right.shape[-1]), left.dtype)
