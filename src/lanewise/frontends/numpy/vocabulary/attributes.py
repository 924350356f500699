"""Gives traced arrays their attributes and named methods."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.frontends.numpy import breaks, counted
from lanewise.frontends.numpy.arrays import TracedArray
from lanewise.frontends.numpy.dispatch import dispatch
from lanewise.frontends.numpy.interruptions import NotPure
from lanewise.frontends.numpy.kinds import is_tensor_kind
from lanewise.frontends.numpy.vocabulary import elementwise, shapes, tensors
from lanewise.frontends.numpy.vocabulary.assignment import assign
from lanewise.frontends.numpy.vocabulary.registry import METHODS, add_member
from lanewise.runtime.devices import CPU

# These change a file or the array's own description, or tell which memory it has.
_IMPURE = ("flags", "setflags", "resize", "tofile", "dump", "base", "ctypes", "data")
_CONVERSIONS: dict[str, Callable[..., Any]] = {"item": breaks.item, "tolist": breaks.tolist}


@add_member("__getattr__")
def _attribute(self: TracedArray, name: str) -> Any:
    """Python calls this for the names that the class does not define."""
    if name in ("_shape", "_steps") and self._counted is not None:
        counted.settle(self)
        return getattr(self, name)
    trace = self._buffer.trace
    is_torchs = is_tensor_kind(self._kind) and hasattr(self._kind, name)
    owner = self._kind if is_torchs or self._is_scalar else np.ndarray
    if name.startswith("_") or not hasattr(owner, name):
        raise AttributeError(f"{self._kind.__name__!r} object has no attribute {name!r}")
    if name in _IMPURE and trace.is_sealed:
        raise NotPure(f"it uses an array's .{name}")
    if name == "device" and not is_torchs and trace.device == CPU:
        return "cpu"
    if not callable(getattr(owner, name)):
        return dispatch(None, operator.attrgetter(name), f".{name}", (self,), {})
    handler = (tensors.METHODS if is_torchs else METHODS).get(name)
    function = _CONVERSIONS.get(name) or functools.partial(_call_method, name)

    def method(*arguments: Any, **keywords: Any) -> Any:
        result = dispatch(handler, function, f".{name}()", (self, *arguments), keywords)
        if handler is None and not trace.is_sealed:
            _check_unchanged(self, name)
        return result

    return method


def _call_method(name: str, array: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return getattr(array, name)(*arguments, **keywords)


def _check_unchanged(array: TracedArray, method: str) -> None:
    """A method such as torch's `t_` changes which elements the real array has."""
    real = array._real
    if not is_tensor_kind(array._kind) and not isinstance(real, np.ndarray):
        return
    moves_tensor = method in ("t_", "transpose_", "swapaxes_", "swapdims_", "as_strided_", "set_")
    if moves_tensor or (real is not None and tuple(real.shape) != array._shape):
        raise TypeError(f"a jitted function cannot change an array's shape with .{method}()")


def _shape(self: TracedArray) -> Any:
    return sys.modules["torch"].Size(self._shape) if is_tensor_kind(self._kind) else self._shape


def _size(self: TracedArray) -> Any:
    return _attribute(self, "size") if is_tensor_kind(self._kind) else self._size


def _dtype(self: TracedArray) -> Any:
    return tensors.torch_dtype(self._dtype) if is_tensor_kind(self._kind) else self._dtype


def _add_view(name: str, view_of: Callable[..., Any], *, is_settable: bool = False) -> None:
    def read(self: TracedArray) -> Any:
        return dispatch(view_of, operator.attrgetter(name), f".{name}", (self,), {})

    def write_traced(array: TracedArray, value: Any) -> None:
        assign(view_of(array), value)

    def write_real(array: Any, value: Any) -> None:
        setattr(array, name, value)

    def write(self: TracedArray, value: Any) -> None:
        dispatch(write_traced, write_real, f"setting .{name}", (self, value), {})

    add_member(name)(property(read, write if is_settable else None))


add_member("shape")(property(_shape))
add_member("size")(property(_size))
add_member("dtype")(property(_dtype))
add_member("itemsize")(property(lambda self: self._dtype.itemsize))
add_member("nbytes")(property(lambda self: self._size * self._dtype.itemsize))
_add_view("T", shapes.transpose)
_add_view("mT", shapes.matrix_transpose)
_add_view("real", elementwise.real, is_settable=True)
_add_view("imag", elementwise.imag, is_settable=True)
