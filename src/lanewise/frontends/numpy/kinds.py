"""Which arrays can be traced. An array's *kind* is its class."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from lanewise.ir.dtypes import DType
from lanewise.runtime.arrays import is_array, is_cupy, readable
from lanewise.runtime.devices import Array
from lanewise.runtime.gpu.backend import DeviceArray
from lanewise.runtime.torch_tensors import is_tensor

DTYPES = frozenset([*(dtype.numpy for dtype in DType), np.dtype("c8"), np.dtype("c16")])
_DTYPE_NAMES = frozenset(dtype.name for dtype in DTYPES)


def is_tensor_kind(kind: type) -> bool:
    if kind is np.ndarray:
        return False
    return issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_traceable(value: Any) -> bool:
    """Whether it has NumPy's or torch's own meaning, and kernels can reach its very elements."""
    kind = type(value)
    if kind is np.ndarray or kind is np.memmap:
        if value.dtype not in DTYPES:
            return False
        return value.flags.forc or not any(stride % value.itemsize for stride in value.strides)
    if kind is DeviceArray or is_cupy(value):
        return value.dtype in DTYPES
    if is_tensor(value):
        return _is_plain_tensor(value)
    return kind is Array


def _is_plain_tensor(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout is torch.strided
        and str(tensor.dtype).removeprefix("torch.") in _DTYPE_NAMES
        and not (tensor.is_conj() or tensor.is_neg())
    )


def with_operators(value: Any) -> Any:
    """A DLPack array that has no arithmetic of its own is given NumPy's, on the same memory."""
    is_bare = is_array(value) and not hasattr(type(value), "__add__") and not is_traceable(value)
    return readable(value, "an argument") if is_bare else value


def is_foreign(value: Any) -> bool:
    """Whether it is an array that gives operators a meaning of its own, as pandas's do."""
    kind = type(value)
    is_array = hasattr(kind, "__array__") or hasattr(kind, "__array_function__")
    if not is_array or kind is np.ndarray or issubclass(kind, np.generic):
        return False
    return not is_traceable(value)
