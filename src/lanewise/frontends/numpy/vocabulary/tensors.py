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
from lanewise.frontends.numpy.arrays import TracedArray, copied, is_tensor_kind
from lanewise.frontends.numpy.interruptions import UntraceableError
from lanewise.frontends.numpy.vocabulary import linear_algebra, reductions, shapes
from lanewise.frontends.numpy.vocabulary.elementwise import apply_ufunc, astype, clip, copy
from lanewise.frontends.numpy.vocabulary.registry import dtype_named
from lanewise.graph.types import BOOL, FLOAT32, Element, is_floating, working_dtype
from lanewise.runtime.torch_tensors import is_tensor

# On integers, torch raises where NumPy does not, or has other edge cases.
_FLOATS_ONLY = (np.floor_divide, np.remainder, np.power, np.left_shift, np.right_shift, np.matmul)


def torch_dtype(dtype: Element) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


@functools.lru_cache(1024, typed=True)
def _promoted(default: Any, *operands: Any) -> Element:
    """Each operand is a Python number, or a dtype and whether its tensor has axes."""
    torch = sys.modules["torch"]
    samples = [
        torch.empty([0] * x[1], dtype=torch_dtype(x[0])) if isinstance(x, tuple) else x(1)
        for x in operands
    ]
    return dtype_named(torch.result_type(*samples))


def operate(function: np.ufunc, operands: Sequence[Any]) -> Any:
    """One of Python's binary operators, with torch's promotion."""
    from lanewise.frontends.numpy.arrays import lift

    if not all(map(_is_torchs, operands)):
        raise UntraceableError("a tensor meets another kind of array")
    values = [x if type(x) in (bool, int, float, complex) else lift(x) for x in operands]
    default = sys.modules["torch"].get_default_dtype()
    kinds = [(x._dtype, x.ndim > 0) if type(x) is TracedArray else type(x) for x in values]
    dtype = _promoted(default, *kinds)
    if function is np.divide and dtype.kind in "biu":
        dtype = dtype_named(default)
    has_bool = any(getattr(x, "_dtype", None) == BOOL or type(x) is bool for x in values)
    if (function in _FLOATS_ONLY and dtype.kind in "biu") or (function is np.subtract and has_bool):
        raise UntraceableError("torch has its own rule for these integers")
    if function is np.matmul:
        if kinds[0][0] != kinds[1][0]:
            raise UntraceableError("the dtypes differ")
        return linear_algebra.matmul(*values)
    # torch does not round a Python number to 16 bits before it computes.
    is_arithmetic = function in (np.add, np.subtract, np.multiply, np.divide, np.power)
    wide = working_dtype(dtype) if is_arithmetic or dtype.kind == "V" else dtype
    typed = [
        astype(astype(x, dtype, copy=False), wide, copy=False) if type(x) is TracedArray else x
        for x in values
    ]
    try:
        result = apply_ufunc(function, typed)
    except OverflowError:
        raise UntraceableError("torch wraps an integer that does not fit") from None
    return astype(result, dtype) if result._dtype == wide != dtype else result


def _is_torchs(value: Any) -> bool:
    if type(value) is TracedArray:
        return is_tensor_kind(value._kind)
    return type(value) in (bool, int, float, complex) or is_tensor(value)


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


METHODS: dict[str, Callable[..., Any]] = {
    "sum": _reduction(reductions.sum_),
    "mean": _reduction(reductions.mean),
    "amax": _reduction(reductions.maximum),
    "amin": _reduction(reductions.minimum),
    "max": lambda x: reductions.maximum(x),
    "min": lambda x: reductions.minimum(x),
    **{
        name: _function(getattr(np, name))
        for name in ("abs", "exp", "log", "sqrt", "tanh", "sin", "cos")
    },
    **dict.fromkeys(
        ("clamp", "clip"),
        lambda x, min=None, max=None: astype(clip(_floating(x), min, max), x._dtype),
    ),
    "reshape": lambda x, *shape: shapes.reshape_method(x, *shape),
    "view": _view,
    "transpose": lambda x, dim0, dim1: shapes.swapaxes(x, dim0, dim1),
    "swapaxes": lambda x, axis0, axis1: shapes.swapaxes(x, axis0, axis1),
    "permute": lambda x, *dims: shapes.transpose(x, dims[0] if len(dims) == 1 else dims),
    "unsqueeze": lambda x, dim: shapes.expand_dims(x, dim),
    "contiguous": _contiguous,
    "clone": lambda x: copy(x),
    "float": lambda x: astype(x, FLOAT32, copy=False),
    "double": lambda x: astype(x, np.float64, copy=False),
    "to": lambda x, dtype: (
        astype(x, dtype, copy=False) if type(dtype).__name__ == "dtype" else np.dtype(x)
    ),
    "size": _size,
    "dim": lambda x: x.ndim,
    "numel": lambda x: x._size,
}
