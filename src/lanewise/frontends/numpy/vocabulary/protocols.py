"""Gives traced arrays the protocols of NumPy, of torch and of Python's built-in functions."""

from __future__ import annotations

import copy
import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lanewise.frontends.numpy import layouts
from lanewise.frontends.numpy.arrays import TracedArray, copied
from lanewise.frontends.numpy.breaks import Snapshot
from lanewise.frontends.numpy.dispatch import dispatch
from lanewise.frontends.numpy.interruptions import NotPure, UntraceableError
from lanewise.frontends.numpy.kinds import is_tensor_kind
from lanewise.frontends.numpy.lifting import lift
from lanewise.frontends.numpy.trace import active, current
from lanewise.frontends.numpy.vocabulary import indexing, linear_algebra, reductions, scans, shapes
from lanewise.frontends.numpy.vocabulary.assignment import call_ufunc
from lanewise.frontends.numpy.vocabulary.registry import FUNCTIONS, add_member, add_special_method
from lanewise.frontends.numpy.vocabulary.ufuncs import apply_ufunc

_PRODUCTS: dict[np.ufunc, Callable[..., Any]] = {
    np.matmul: linear_algebra.matmul,
    np.vecdot: linear_algebra.vecdot,
}
_REDUCTIONS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: reductions.sum_,
    np.multiply: reductions.product,
    np.maximum: reductions.maximum,
    np.minimum: reductions.minimum,
    np.logical_or: reductions.any_,
    np.logical_and: reductions.all_,
}
_SCANS: dict[np.ufunc, str] = {
    np.add: "sum",
    np.multiply: "product",
    np.maximum: "max",
    np.minimum: "min",
}


def _ufunc_handler(function: np.ufunc, method: str) -> Callable[..., Any] | None:
    if method == "__call__":
        return _PRODUCTS.get(function) or functools.partial(call_ufunc, function)
    handlers = {"reduce": _reduce, "accumulate": _accumulate, "outer": _outer, "at": _update_at}
    handler: Any = handlers.get(method)
    return handler and functools.partial(handler, function)


def _reduce(function: np.ufunc, a: Any, axis: Any = 0, **options: Any) -> Any:
    if function not in _REDUCTIONS:
        raise UntraceableError("kernels have no such reduction")
    return _REDUCTIONS[function](a, axis, **options)


def _accumulate(function: np.ufunc, a: Any, axis: Any = 0, **options: Any) -> Any:
    if function not in _SCANS:
        raise UntraceableError("kernels have no such scan")
    return scans.scan(_SCANS[function], a, operator.index(axis), **options)


def _outer(function: np.ufunc, a: Any, b: Any) -> TracedArray:
    left, right = lift(a), lift(b)
    return apply_ufunc(function, (shapes.reshape(left, (*left._shape, *[1] * right.ndim)), right))


def _update_at(function: np.ufunc, a: Any, indices: Any, b: Any = 0) -> None:
    try:
        if function not in (*_SCANS, np.subtract) or type(a) is not TracedArray:
            raise UntraceableError("the array is not traced, or kernels have no such update")
        if np.result_type(a._dtype, b if type(b) in (int, float) else lift(b)._dtype) != a._dtype:
            raise UntraceableError("the array is of a narrower dtype")
        indexing.update_at(a, indices, b, function.__name__)
    except (UntraceableError, TypeError):
        if current().is_sealed:  # Some NumPys let it change even a read-only array.
            raise NotPure("it changes an array through ufunc.at") from None
        raise


@add_member("__array_ufunc__")
def _array_ufunc(
    self: TracedArray, function: np.ufunc, method: str, *inputs: Any, **keywords: Any
) -> Any:
    name = f"numpy.{function.__name__}" + ("" if method == "__call__" else f".{method}")
    handler = _ufunc_handler(function, method)
    return dispatch(handler, getattr(function, method), name, inputs, keywords)


@add_member("__array_function__")
def _array_function(
    self: TracedArray, function: Any, types: Any, arguments: Any, keywords: Any
) -> Any:
    name = f"{function.__module__}.{function.__name__}"
    return dispatch(FUNCTIONS.get(function), function, name, arguments, keywords)


@add_member("__array_namespace__")
def _array_namespace(self: TracedArray, *, api_version: Any = None) -> Any:
    trace = active.get()
    return np if trace is None else trace.numpy()


def _torch_function(
    cls: type, function: Any, types: Any, arguments: Any = (), keywords: Any = None
) -> Any:
    name = f"torch's {getattr(function, '__name__', function)}"
    return dispatch(None, function, name, arguments, keywords or {})


@add_member("__array__")
def _as_array(self: TracedArray, dtype: Any = None, copy: bool | None = None) -> Any:
    trace, name = self._buffer.trace, "a conversion to NumPy"
    if trace.is_sealed:  # What asks for it cannot keep it or change it.
        return np.array(dispatch(None, Snapshot, name, (self,), {}).array, dtype)
    if trace.is_open:
        trace.note_break(f"{name} needs the values of its array")
    return np.array(self._escape(), dtype, copy=copy)


@add_member("__reduce_ex__")
def _reduce_for_pickle(self: TracedArray, protocol: int) -> Any:
    if self._buffer.trace.is_open:
        self._buffer.trace.note_break("pickling needs the values of its array")
    return self._escape().__reduce_ex__(protocol)


@add_member("__len__")
def _length(self: TracedArray) -> int:
    if not self._shape:
        raise TypeError("len() of unsized object")
    return self._shape[0]


@add_member("__iter__")
def _iterate(self: TracedArray) -> Iterator[Any]:
    return (self[position] for position in range(_length(self)))


@add_member("__reversed__")
def _iterate_backwards(self: TracedArray) -> Iterator[Any]:
    """Python's own iterator would hold the traced array where it could not be replaced."""
    return (self[position] for position in reversed(range(_length(self))))


@add_member("__index__")
def _index(self: TracedArray) -> Any:
    # NumPy asks this of every array in a subscript, so a refusal must not be a break.
    has_one_element = self._size == 1 if is_tensor_kind(self._kind) else not self._shape
    if not has_one_element or self._dtype.kind not in "iu":
        raise TypeError("only integer scalar arrays can be converted to a scalar index")
    return dispatch(None, int, "a Python integer", (self,), {})


@add_member("__hash__")
def _hash(self: TracedArray) -> Any:
    if is_tensor_kind(self._kind):
        if self._buffer.trace.is_sealed:
            raise NotPure("it hashes a tensor, which goes by its identity")
        return id(self if self._buffer.original is None or self._steps else self._buffer.original)
    if not self._is_scalar:
        raise TypeError(f"unhashable type: {self._kind.__name__!r}")
    return dispatch(None, hash, "a hash", (self,), {})


def _copy(x: TracedArray, memo: Any = None) -> TracedArray:
    return x if x._is_scalar else copied(x, layouts.kept_order(*x._layout))


def _shallow_copy(x: TracedArray) -> TracedArray:
    if is_tensor_kind(x._kind):
        raise UntraceableError("a shallow copy of a tensor shares its memory")
    return _copy(x)


add_member("__torch_function__")(classmethod(_torch_function))
add_special_method("__getitem__", indexing.getitem, operator.getitem, "indexing")
add_special_method("__setitem__", indexing.setitem, operator.setitem, "an assignment")
add_special_method("__copy__", _shallow_copy, copy.copy, "a copy")
add_special_method("__deepcopy__", _copy, copy.deepcopy, "a copy")
add_special_method("__contains__", None, operator.contains, "`in`")
add_special_method("__bool__", None, bool, "a branch")
for _function in (int, float, complex, round, math.floor, math.ceil, math.trunc):
    add_special_method(f"__{_function.__name__}__", None, _function, "a Python number")
for _formatter in (str, repr, format, bytes):
    add_special_method(f"__{_formatter.__name__}__", None, _formatter, "text")
