"""NumPy's products and norms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.frontends.numpy import layouts
from lanewise.frontends.numpy.arrays import TracedArray
from lanewise.frontends.numpy.interruptions import UntraceableError
from lanewise.frontends.numpy.lifting import emit, lift
from lanewise.frontends.numpy.vocabulary import shapes
from lanewise.frontends.numpy.vocabulary.assignment import astype, deliver
from lanewise.frontends.numpy.vocabulary.elementwise import conjugate
from lanewise.frontends.numpy.vocabulary.reductions import maximum, minimum, sum_
from lanewise.frontends.numpy.vocabulary.registry import dtype_named, handles, one_axis, some_axes
from lanewise.frontends.numpy.vocabulary.ufuncs import apply_ufunc
from lanewise.graph.nodes import Value
from lanewise.graph.types import FLOAT64, Element
from lanewise.ops.composites import linear_algebra as nodes
from lanewise.ops.primitives.elementwise import cast


def _common(*operands: TracedArray) -> Element:
    dtypes = {operand._dtype for operand in operands}
    return dtypes.pop() if len(dtypes) == 1 else dtype_named(np.result_type(*dtypes))


def _matmul(left: Value, right: Value, dtype: Element) -> Value:
    return nodes.matmul(cast(left, dtype), cast(right, dtype))


@handles("linalg.matmul")
def matmul(x1: Any, x2: Any, /, out: Any = None) -> Any:
    left, right = lift(x1), lift(x2)
    options = (_common(left, right),)
    order = _product_order(left, right)
    return deliver(emit(_matmul, [left, right], options, (), order, unboxes=True), out)


def _product_order(left: TracedArray, right: TracedArray) -> layouts.Order:
    """The stacks keep their order in memory, and each matrix is row-major."""
    rank = max(left.ndim, right.ndim) - 2
    if rank < 2:
        return None
    outer = layouts.shared_order(
        rank, *((side._shape[:-2], side._strides[:-2]) for side in (left, right))
    )
    matrix_rank = (left.ndim > 1) + (right.ndim > 1)
    return outer and (*outer, *range(rank, rank + matrix_rank))


def _contract(*operands_and_options: Any) -> Value:
    *operands, labels, result, dtype = operands_and_options
    return nodes.contract([cast(operand, dtype) for operand in operands], labels, result)


@handles("tensordot", "linalg.tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2, *, unboxes: bool = False) -> TracedArray:
    a, b = lift(a), lift(b)
    first, second = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    left, right = some_axes(first, a.ndim), some_axes(second, b.ndim)
    if [a._shape[axis] for axis in left] != [b._shape[axis] for axis in right]:
        raise ValueError(f"the shapes {a._shape} and {b._shape} do not match for a sum of products")
    paired = dict(zip(right, left, strict=True))
    labels = tuple(range(a.ndim)), tuple(paired.get(axis, a.ndim + axis) for axis in range(b.ndim))
    result = tuple(label for label in (*labels[0], *labels[1]) if label not in left)
    return emit(_contract, [a, b], (labels, result, _common(a, b)), unboxes=unboxes)


@handles("dot", method="dot")
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = lift(a), lift(b)
    if not (a.ndim and b.ndim):
        return deliver(apply_ufunc(np.multiply, (a, b)), out, "no")
    return deliver(tensordot(a, b, (-1, max(b.ndim - 2, 0)), unboxes=True), out, "no")


@handles("inner")
def inner(a: Any, b: Any, /) -> Any:
    return tensordot(a, b, (-1, -1), unboxes=True) if lift(a).ndim and lift(b).ndim else dot(a, b)


@handles("vdot")
def vdot(a: Any, b: Any, /) -> Any:
    return dot(conjugate(shapes.ravel(a)), shapes.ravel(b))


@handles("outer")
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return deliver(apply_ufunc(np.multiply, (shapes.reshape(a, (-1, 1)), shapes.ravel(b))), out)


@handles("linalg.outer")
def outer_of_vectors(x1: Any, x2: Any, /) -> Any:
    if lift(x1).ndim != 1 or lift(x2).ndim != 1:
        raise UntraceableError("the arrays are not vectors")
    return outer(x1, x2)


@handles("linalg.vecdot")
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1, out: Any = None) -> Any:
    left, right = (shapes.moveaxis(side, one_axis(axis, lift(side).ndim), -1) for side in (x1, x2))
    if left._shape[-1] != right._shape[-1]:
        raise ValueError(f"the shapes {left._shape} and {right._shape} do not match for vecdot")
    products = apply_ufunc(np.multiply, (conjugate(left), right))
    return deliver(sum_(products, -1, _common(left, right)), out)


@handles("einsum")
def einsum(equation: Any, /, *operands: Any, out: Any = None, optimize: Any = False) -> Any:
    if not isinstance(equation, str):
        raise UntraceableError("its labels are not a string")
    arrays = list(map(lift, operands))
    labels, result = nodes.einsum_labels(equation, [array.ndim for array in arrays])
    if len(arrays) == 1 and {*result} == {*labels[0]} and result and out is None:
        return _rearranged(arrays[0], labels[0], result)
    options = tuple(map(tuple, labels)), tuple(result), _common(*arrays)
    return deliver(emit(_contract, arrays, options, unboxes=True), out, "safe")


def _rearranged(x: TracedArray, labels: nodes.Labels, result: nodes.Labels) -> TracedArray:
    """An equation that sums nothing gives a view."""
    if len({*zip(labels, x._shape, strict=True)}) != len(result):
        raise ValueError("a repeated label has axes of different sizes")
    shape = [x._shape[labels.index(name)] for name in result]
    return x._strided(shape, nodes.diagonal_map(labels, result))


def _vector_norm(x: TracedArray, order: Any, axes: Any, keepdims: bool) -> Any:
    magnitudes: Any = apply_ufunc(np.absolute, [x])
    if order == math.inf:
        return maximum(magnitudes, axes, keepdims=keepdims, initial=0)
    if order == -math.inf:
        return minimum(magnitudes, axes, keepdims=keepdims)
    if order == 0:
        return sum_(astype(magnitudes != 0, magnitudes._dtype), axes, keepdims=keepdims)
    if order == 1:
        return sum_(magnitudes, axes, keepdims=keepdims)
    if order == 2:
        squares = apply_ufunc(np.square, [magnitudes])
        return apply_ufunc(np.sqrt, [sum_(squares, axes, keepdims=keepdims)])
    return sum_(magnitudes ** float(order), axes, keepdims=keepdims) ** (1 / float(order))


def _inexact(x: Any) -> TracedArray:
    return astype(x, FLOAT64) if lift(x)._dtype.kind in "biu" else lift(x)


@handles("linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = _inexact(x)
    axes = some_axes(axis, x.ndim)
    is_default = ord is None and (axis is None or len(axes) in (1, 2))
    if is_default or (ord == "fro" and len(axes) == 2):
        return _vector_norm(x, 2, axes, keepdims)
    if len(axes) == 1 and not isinstance(ord, str):
        return _vector_norm(x, ord, axes, keepdims)
    if len(axes) != 2 or ord not in (1, -1, math.inf, -math.inf):
        raise UntraceableError(f"the norm {ord!r} over {len(axes)} axes")
    sums = _vector_norm(x, 1, axes[0] if abs(ord) == 1 else axes[1], True)
    return (maximum if ord > 0 else minimum)(sums, axes, None, keepdims)


@handles("linalg.vector_norm")
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    return _vector_norm(_inexact(x), ord, axis, keepdims)


@handles("linalg.matrix_norm")
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)
