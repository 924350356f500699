"""NumPy's elementwise functions, reductions and matrix product, on terms."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise import kernel as k
from lanewise.fusion import shapes
from lanewise.fusion.complexes import COMPLEX
from lanewise.fusion.refusals import unsupported
from lanewise.fusion.terms import Shape, Term, results_of
from lanewise.fusion.ufuncs import REAL, convert
from lanewise.ir.dtypes import DType, as_dtype
from lanewise.ir.traversal import postorder
from lanewise.ops.arithmetic import Parts
from lanewise.ops.product import Product
from lanewise.ops.reduction import Reduce

NumpyType = np.dtype[Any]

# A term beyond these is stored, which bounds the size of a kernel.
_MOST_NODES, _MOST_WINDOWS = 300, 24
_COSTLY = ("exp", "log", "sqrt", "divide", "hypot", "pow", "sin", "cos", "tan", "floor_divide")


def elementwise(name: str, function: Callable[..., Parts], *operands: Term) -> Term:
    shape = np.broadcast_shapes(*(each.shape for each in operands))
    alike = [shapes.broadcast(_bounded(each, shape), shape) for each in operands]
    names = [*(each for operand in alike for each in operand.names), name]
    return Term(shape, function(*(each.parts for each in alike)), filter(None, names))


def _bounded(term: Term, shape: Shape) -> Term:
    """It is stored first if it is large, or if broadcasting would repeat costly work."""
    nodes = list(postorder(term.parts))
    repeats = term.size < np.prod(shape) and any(each.strides for each in term.windows)
    is_large = len(nodes) > _MOST_NODES or len(term.windows) > _MOST_WINDOWS
    return term.stored if is_large or (repeats and any(n.op in _COSTLY for n in nodes)) else term


def astype(term: Term, dtype: NumpyType) -> Term:
    if term.dtype == dtype:
        return term
    real = as_dtype(np.finfo(dtype).dtype if dtype.kind == "c" else dtype)
    parts = [convert(part, real) for part in term.parts]
    if dtype.kind == "c":
        parts = [*parts, k.constant(0, real)][:2]
    elif len(parts) > 1 and real is not DType.bool:
        raise unsupported(f"a cast from {term.dtype} to {dtype}", "take .real or abs()")
    elif len(parts) > 1:
        parts = [parts[0] | parts[1]]
    return Term(term.shape, parts, term.names or ["astype"])


def part(term: Term, number: int) -> Term:
    parts = [*term.parts, k.constant(0, term.parts[0].dtype)]
    return Term(term.shape, [parts[number]], term.names)


def _joined(re: Term, im: Term) -> Term:
    return elementwise("", lambda first, second: (*first, *second), re, im)


def ufunc(name: str, dtypes: tuple[NumpyType, ...], *operands: Term) -> Term:
    """`dtypes` are those of NumPy's loop."""
    typed = list(map(astype, operands, dtypes))
    is_complex = dtypes[0].kind == "c"
    if name not in (COMPLEX if is_complex else REAL):
        raise unsupported(f"numpy.{name}" + " of complex numbers" * is_complex)
    if is_complex:
        return elementwise(name, COMPLEX[name], *typed)
    if name == "power" and dtypes[0].kind == "f" and not typed[1].shape:
        # NumPy takes the root for a scalar half, which differs from a power at -inf.
        return elementwise(
            name,
            lambda x, y: [k.where(y[0] == 0.5, k.sqrt(x[0]), REAL[name](x[0], y[0]))],
            *typed,
        )
    return elementwise(name, lambda *each: [REAL[name](*(own for (own,) in each))], *typed)


def call(function: np.ufunc, *operands: Term) -> Term:
    dtypes = function.resolve_dtypes((*(each.dtype for each in operands), None))
    return ufunc(function.__name__, dtypes, *operands)


def fixed_power(term: Term, exponent: float) -> Term:
    """For a whole exponent, by squaring, or for a half."""
    if exponent in (0, 1):
        return term if exponent else filled(term.shape, 1, term.dtype)
    if exponent == 0.5:
        return call(np.sqrt, term)
    if exponent < 0:
        return fixed_power(call(np.reciprocal, term), -exponent)
    even = fixed_power(call(np.square, term), exponent // 2)
    return call(np.multiply, even, term) if exponent % 2 else even


def filled(shape: Shape, value: int, dtype: NumpyType) -> Term:
    return astype(Term(shape, [k.constant(value)]), dtype)


def where(dtype: NumpyType, condition: Term, first: Term, second: Term) -> Term:
    def choose(test: Parts, *sides: Parts) -> Parts:
        return [k.where(test[0], *pair) for pair in zip(*sides, strict=True)]

    typed = astype(condition, np.dtype(bool)), astype(first, dtype), astype(second, dtype)
    return elementwise("where", choose, *typed)


def _working(dtype: NumpyType) -> NumpyType:
    """What the kernels add and compare in."""
    element = as_dtype(dtype)
    return (
        DType.float32 if element.is_half else DType.int32 if dtype.kind == "b" else element
    ).numpy


def reduce(term: Term, kind: str, axes: Shape, dtype: NumpyType) -> Term:
    """In `dtype`, keeping the axes."""
    term = astype(term, dtype)
    if not term.size:
        return filled(tuple(1 if at in axes else n for at, n in enumerate(term.shape)), 0, dtype)
    if dtype.kind == "c":
        if kind != "sum":
            raise unsupported(f"{kind} of complex numbers")
        re, im = (reduce(part(term, at), kind, axes, np.finfo(dtype).dtype) for at in range(2))
        return _joined(re, im)
    operator = Reduce("max" if dtype.kind == "b" and kind == "sum" else kind, axes)
    return astype(results_of(kind, operator, [astype(term, _working(dtype))])[0], dtype)


def matmul(left: Term, right: Term) -> Term:
    dtype = np.matmul.resolve_dtypes((left.dtype, right.dtype, None))[-1]
    if not (left.shape and right.shape) or left.shape[-1] != right.shape[-2:][0]:
        raise ValueError(f"the shapes {left.shape} and {right.shape} do not match for matmul")
    if dtype.kind == "c":
        (a, b), (c, d) = (
            [part(astype(each, dtype), at) for at in (0, 1)] for each in (left, right)
        )
        re = call(np.subtract, matmul(a, c), matmul(b, d))
        return _joined(re, call(np.add, matmul(a, d), matmul(b, c)))
    first, second = (astype(astype(each, dtype), _working(dtype)) for each in (left, right))
    every = (None, None, None)
    rows, columns = (every if len(each.shape) > 1 else 0 for each in (left, right))
    product = _product(
        first if rows else shapes.index(first, (None,)),
        second if columns else shapes.index(second, (every, None)),
    )
    return astype(shapes.index(product, (..., rows, columns)), dtype)


def _product(left: Term, right: Term) -> Term:
    """Of two stacks of matrices."""
    rows, columns, every = left.shape[-2], right.shape[-1], (None, None, None)
    is_thin = min(rows, columns) == 1 or not left.size or not right.size
    # Vectors lie along the second matrix's rows. If those have gaps, the first may do better.
    if not is_thin and rows < columns and right.geometry.strides[-1] != 1 and rows >= 8:
        return _flipped(_product(_flipped(right), _flipped(left)))
    if not is_thin:  # Each element of the first is read many times.
        left = left.stored
    sources = shapes.index(left, (..., None)), shapes.index(right, (..., None, every, every))
    shape = np.broadcast_shapes(*(each.shape for each in sources))
    if is_thin:
        total = reduce(call(np.multiply, *sources), "sum", (len(shape) - 2,), left.dtype)
    else:
        (total,) = results_of(
            "matmul", Product(), [shapes.broadcast(each, shape) for each in sources]
        )
    return shapes.index(total, (..., 0, every))


def _flipped(term: Term) -> Term:
    return shapes.transpose(term, [*range(len(term.shape) - 2), -1, -2])
