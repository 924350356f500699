"""Where torch gives an operator or a method another meaning than NumPy's, a tensor follows torch.

A method of torch's that is not here runs in torch, on real tensors.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.frontends.numpy import layouts
from lanewise.frontends.numpy.arrays import TracedArray, copied
from lanewise.frontends.numpy.interruptions import UntraceableError
from lanewise.frontends.numpy.kinds import is_tensor_kind
from lanewise.frontends.numpy.lifting import lift
from lanewise.frontends.numpy.vocabulary import linear_algebra, reductions, shapes
from lanewise.frontends.numpy.vocabulary.assignment import astype, copy
from lanewise.frontends.numpy.vocabulary.elementwise import clip
from lanewise.frontends.numpy.vocabulary.registry import dtype_named
from lanewise.frontends.numpy.vocabulary.ufuncs import apply_ufunc
from lanewise.graph.types import BOOL, FLOAT32, Element, is_floating, working_dtype
from lanewise.runtime.torch_tensors import is_tensor

_NUMBERS = (bool, int, float, complex)
_ARITHMETIC = (np.add, np.subtract, np.multiply, np.divide, np.power)
# On integers, torch raises where NumPy does not, or has other edge cases.
_FLOATS_ONLY = (np.floor_divide, np.remainder, np.power, np.left_shift, np.right_shift, np.matmul)


def torch_dtype(dtype: Element) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


def is_tensor_operand(value: Any) -> bool:
    return is_tensor_kind(value._kind) if type(value) is TracedArray else is_tensor(value)


@functools.lru_cache(1024, typed=True)
def _promoted(default_dtype: Any, *operands: Any) -> Element:
    """Each operand is the class of a Python number, or a tensor's dtype and rank."""
    torch, samples = sys.modules["torch"], []
    for operand in operands:
        if isinstance(operand, tuple):
            dtype, rank = operand
            samples.append(torch.empty([0] * rank, dtype=torch_dtype(dtype)))
        else:
            samples.append(operand(1))
    return dtype_named(torch.result_type(*samples))


def operate(function: np.ufunc, operands: Sequence[Any]) -> Any:
    """One of Python's binary operators, with torch's promotion."""
    if not all(type(value) in _NUMBERS or is_tensor_operand(value) for value in operands):
        raise UntraceableError("a tensor meets another kind of array")
    values: list[Any] = [value if type(value) in _NUMBERS else lift(value) for value in operands]
    default_dtype = sys.modules["torch"].get_default_dtype()
    kinds: list[Any] = [
        type(value) if type(value) in _NUMBERS else (value._dtype, value.ndim) for value in values
    ]
    dtype = _promoted(default_dtype, *kinds)
    if function is np.divide and dtype.kind in "biu":
        dtype = dtype_named(default_dtype)
    if _has_own_rule(function, values, dtype):
        raise UntraceableError("torch has its own rule for these operands")
    if function is np.matmul:
        return linear_algebra.matmul(*values)
    # torch does not round a Python number to 16 bits before it computes.
    wide = working_dtype(dtype) if function in _ARITHMETIC else dtype
    typed = [
        value if type(value) in _NUMBERS else _converted(value, dtype, wide) for value in values
    ]
    if dtype.kind == "V":  # NumPy has no loops for bfloat16 with a Python number.
        typed = [astype(lift(value, wide), FLOAT32, copy=False) for value in typed]
    result = apply_ufunc(function, typed)
    return result if result._dtype == BOOL else astype(result, dtype, copy=False)


def _converted(x: TracedArray, *dtypes: Element) -> TracedArray:
    for dtype in dtypes:
        x = astype(x, dtype, copy=False)
    return x


def _has_own_rule(function: np.ufunc, values: Sequence[Any], dtype: Element) -> bool:
    dtypes = [value._dtype for value in values if type(value) is TracedArray]
    if function is np.subtract and (BOOL in dtypes or bool in map(type, values)):
        return True
    if function is np.matmul and len(set(dtypes)) > 1:
        return True
    if dtype.kind in "iu":  # It wraps a Python integer that does not fit.
        ends = np.iinfo(dtype)
        if any(type(value) is int and not ends.min <= value <= ends.max for value in values):
            return True
    return function in _FLOATS_ONLY and dtype.kind in "biu"


def _floating(x: TracedArray) -> TracedArray:
    if not is_floating(x._dtype):
        raise UntraceableError("torch has its own rule for this dtype")
    return x


def _reduction(handler: Callable[..., Any]) -> Callable[..., Any]:
    def method(
        x: TracedArray,
        dim: Any = None,
        keepdim: bool = False,
        *,
        axis: Any = None,
        keepdims: bool = False,
    ) -> Any:
        axes = axis if dim is None else dim
        if isinstance(axes, list | tuple) and not axes:
            raise UntraceableError("torch takes no axes to mean all")
        return handler(_floating(x), axes, keepdims=keepdim or keepdims)

    return method


def _function(ufunc: np.ufunc) -> Callable[..., Any]:
    def method(x: TracedArray) -> TracedArray:
        wide = astype(_floating(x), working_dtype(x._dtype), copy=False)
        return astype(apply_ufunc(ufunc, [wide]), x._dtype, copy=False)

    return method


def _view(x: TracedArray, *shape: Any) -> TracedArray:
    try:
        return shapes.reshape_method(x, *shape, copy=False)
    except ValueError as error:
        raise UntraceableError(error) from None


def _contiguous(x: TracedArray) -> TracedArray:
    return x if layouts.is_contiguous(*x._layout) else copied(x)


def _size(x: TracedArray, dim: int | None = None) -> Any:
    return sys.modules["torch"].Size(x._shape) if dim is None else x._shape[dim]


def _clamp(x: TracedArray, min: Any = None, max: Any = None) -> TracedArray:
    limits = [limit for limit in (min, max) if limit is not None]
    if not limits or not set(map(type, limits)) <= {int, float}:
        raise UntraceableError("the limits are not numbers")
    return astype(clip(_floating(x), min, max), x._dtype)


def _to(x: TracedArray, dtype: Any) -> TracedArray:
    if not isinstance(dtype, sys.modules["torch"].dtype):
        raise UntraceableError("it is not given a dtype")
    return astype(x, dtype, copy=False)


_FUNCTIONS = ("abs", "exp", "log", "sqrt", "tanh", "sin", "cos")
# The parameters have torch's names, and any other parameter makes the call a break.
METHODS: dict[str, Callable[..., Any]] = {
    **{name: _function(getattr(np, name)) for name in _FUNCTIONS},
    "sum": _reduction(reductions.sum_),
    "mean": _reduction(reductions.mean),
    "amax": _reduction(reductions.maximum),
    "amin": _reduction(reductions.minimum),
    "max": lambda x: reductions.maximum(x),
    "min": lambda x: reductions.minimum(x),
    "clamp": _clamp,
    "clip": _clamp,
    "reshape": lambda x, *shape: shapes.reshape_method(x, *shape),
    "view": _view,
    "transpose": lambda x, dim0, dim1: shapes.swapaxes(x, dim0, dim1),
    "swapaxes": lambda x, axis0, axis1: shapes.swapaxes(x, axis0, axis1),
    "permute": lambda x, *dims: shapes.transpose_method(x, *dims),
    "unsqueeze": lambda x, dim: shapes.expand_dims(x, dim),
    "contiguous": _contiguous,
    "clone": lambda x: copy(x),
    "float": lambda x: astype(x, FLOAT32, copy=False),
    "double": lambda x: astype(x, np.float64, copy=False),
    "to": _to,
    "size": _size,
    "dim": lambda x: x.ndim,
    "numel": lambda x: x._size,
}
