"""Gives traced arrays Python's operators, NumPy's protocols, and their attributes and methods."""

from __future__ import annotations

import copy
import functools
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lanewise.frontends.numpy import arrays, layouts
from lanewise.frontends.numpy.arrays import TracedArray, current, dispatch, is_tensor_kind, lift
from lanewise.frontends.numpy.interruptions import NotPure, UntraceableError
from lanewise.frontends.numpy.trace import active
from lanewise.frontends.numpy.vocabulary import (
    elementwise,
    indexing,
    linear_algebra,
    reductions,
    shapes,
    tensors,
)
from lanewise.frontends.numpy.vocabulary.registry import FUNCTIONS, METHODS
from lanewise.runtime.torch_tensors import is_tensor

_BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "matmul": np.matmul,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
_COMPARISONS = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
_UNARY = {"neg": np.negative, "pos": np.positive, "invert": np.invert, "abs": np.absolute}
_REDUCTIONS = {
    np.add: reductions.sum_,
    np.multiply: reductions.product,
    np.maximum: reductions.maximum,
    np.minimum: reductions.minimum,
    np.logical_or: reductions.any_,
    np.logical_and: reductions.all_,
}
_SCANS = {np.add: "sum", np.multiply: "product", np.maximum: "max", np.minimum: "min"}


def _is_tensor(value: Any) -> bool:
    return is_tensor_kind(value._kind) if type(value) is TracedArray else is_tensor(value)


def _binary_handler(function: np.ufunc) -> Callable[[Any, Any], Any]:
    def handler(left: Any, right: Any) -> Any:
        if "torch" in sys.modules and (_is_tensor(left) or _is_tensor(right)):
            return tensors.operate(function, (left, right))
        if function is np.matmul:
            return linear_algebra.matmul(left, right)
        if function is np.power:
            return elementwise.power_operator(left, right)
        if (
            function is np.multiply
            and (type(left) in (list, tuple) or type(right) in (list, tuple))
            and all(type(x) is not TracedArray or x._is_scalar for x in (left, right))
        ):
            raise UntraceableError("a scalar repeats a list")
        return elementwise.apply_ufunc(function, (left, right))

    return handler


def _in_place_handler(function: np.ufunc) -> Callable[[Any, Any], Any]:
    compute = _binary_handler(function)

    def handler(target: TracedArray, other: Any) -> Any:
        if target._is_scalar:  # NumPy's scalars never change.
            return compute(target, other)
        elementwise.deliver(compute(target, other), target)
        return target

    return handler


def _forwarder(
    name: str, handler: Any, function: Callable[..., Any], is_reflected: bool = False
) -> Any:
    def method(*operands: Any) -> Any:
        return dispatch(handler, function, name, operands[::-1] if is_reflected else operands, {})

    return method


def _ufunc_handler(function: np.ufunc, method: str) -> Callable[..., Any] | None:
    if method == "__call__":
        products = {np.matmul: linear_algebra.matmul, np.vecdot: linear_algebra.vecdot}
        return products.get(function) or functools.partial(elementwise.call_ufunc, function)
    if method == "reduce" and function in _REDUCTIONS:
        return lambda a, axis=0, **options: _REDUCTIONS[function](a, axis, **options)
    if method == "accumulate" and function in _SCANS:
        return lambda a, axis=0, **options: reductions.running(
            _SCANS[function], a, operator.index(axis), **options
        )
    if method == "outer":
        return functools.partial(_outer, function)
    return functools.partial(_at, function) if method == "at" else None


def _outer(function: np.ufunc, a: Any, b: Any) -> TracedArray:
    left, right = lift(a), lift(b)
    return elementwise.apply_ufunc(
        function, (shapes.reshape(left, (*left._shape, *[1] * right.ndim)), right)
    )


def _at(function: np.ufunc, a: Any, indices: Any, b: Any = 0) -> None:
    is_exact = (
        function in (*_SCANS, np.subtract)
        and type(a) is TracedArray
        and np.result_type(a._dtype, b if type(b) in (int, float) else lift(b)._dtype) == a._dtype
    )
    if not is_exact:
        if current().is_sealed:  # Some NumPys let it change even a read-only array.
            raise NotPure("it changes an array through ufunc.at")
        raise UntraceableError("the array is not traced, or is of a narrower dtype")
    indexing.update_at(a, indices, b, function.__name__)


def _array_ufunc(
    self: TracedArray, function: np.ufunc, method: str, *inputs: Any, **keywords: Any
) -> Any:
    name = f"numpy.{function.__name__}" + ("" if method == "__call__" else f".{method}")
    return dispatch(
        _ufunc_handler(function, method), getattr(function, method), name, inputs, keywords
    )


def _array_function(
    self: TracedArray, function: Any, types: Any, arguments: Any, keywords: Any
) -> Any:
    name = f"{function.__module__}.{function.__name__}"
    return dispatch(FUNCTIONS.get(function), function, name, arguments, keywords)


def _torch_function(
    cls: type, function: Any, types: Any, arguments: Any = (), keywords: Any = None
) -> Any:
    name = f"torch's {getattr(function, '__name__', function)}"
    return dispatch(None, function, name, arguments, keywords or {})


def _as_array(self: TracedArray, dtype: Any = None, copy: bool | None = None) -> Any:
    trace = self._buffer.trace
    if trace.is_open and trace.is_sealed:  # What asks for it cannot keep or change it.
        return np.array(
            dispatch(None, arrays.snapshot, "a conversion to NumPy", (self,), {}).array, dtype
        )
    if trace.is_open:
        trace.note_break("a conversion to NumPy needs the values of its array")
    return np.array(self._escape(), dtype, copy=copy)


def _call_method(name: str, array: Any, *arguments: Any, **keywords: Any) -> Any:
    return getattr(array, name)(*arguments, **keywords)


def _attribute(self: TracedArray, name: str) -> Any:
    """Called for the names that the class does not define."""
    is_torchs = is_tensor_kind(self._kind) and hasattr(self._kind, name)
    owner = self._kind if is_torchs or self._is_scalar else np.ndarray
    if name.startswith("_") or not hasattr(owner, name):
        raise AttributeError(f"{self._kind.__name__!r} object has no attribute {name!r}")
    if not callable(getattr(owner, name)):
        return dispatch(None, operator.attrgetter(name), f".{name}", (self,), {})
    handler = (tensors.METHODS if is_torchs else METHODS).get(name)
    function = {"item": arrays.item, "tolist": arrays.tolist}.get(name) or functools.partial(
        _call_method, name
    )
    return lambda *arguments, **keywords: dispatch(
        handler, function, f".{name}()", (self, *arguments), keywords
    )


def _view_property(name: str, handler: Callable[..., Any], writer: Any = None) -> property:
    def read(self: TracedArray) -> Any:
        return dispatch(handler, operator.attrgetter(name), f".{name}", (self,), {})

    def write(self: TracedArray, value: Any) -> None:
        dispatch(
            writer, lambda x, new: setattr(x, name, new), f"setting .{name}", (self, value), {}
        )

    return property(read, write if writer else None)


def _length(self: TracedArray) -> int:
    if not self._shape:
        raise TypeError("len() of unsized object")
    return self._shape[0]


def _iterate(self: TracedArray) -> Iterator[Any]:
    return (self[position] for position in range(_length(self)))


def _index(self: TracedArray) -> Any:
    if (
        self._shape or self._dtype.kind not in "iu"
    ):  # NumPy asks this of every array in a subscript.
        raise TypeError("only integer scalar arrays can be converted to a scalar index")
    return dispatch(None, int, "a Python integer", (self,), {})


def _hash(self: TracedArray) -> Any:
    if is_tensor_kind(self._kind):
        return id(self)
    if not self._is_scalar:
        raise TypeError(f"unhashable type: {self._kind.__name__!r}")
    return dispatch(None, hash, "a hash", (self,), {})


def _reduce_for_pickle(self: TracedArray, protocol: int) -> Any:
    if self._buffer.trace.is_open:
        self._buffer.trace.note_break("pickling needs the values of its array")
    return self._escape().__reduce_ex__(protocol)


def _shape(self: TracedArray) -> Any:
    return sys.modules["torch"].Size(self._shape) if is_tensor_kind(self._kind) else self._shape


def _size(self: TracedArray) -> Any:
    return _attribute(self, "size") if is_tensor_kind(self._kind) else self._size


def _dtype(self: TracedArray) -> Any:
    return tensors.torch_dtype(self._dtype) if is_tensor_kind(self._kind) else self._dtype


def _flags(self: TracedArray) -> Any:
    if (trace := active.get()) and trace.is_sealed:
        raise NotPure("an array's flags can be changed")
    return dispatch(None, operator.attrgetter("flags"), ".flags", (self,), {})


def _copy(x: TracedArray, memo: Any = None) -> TracedArray:
    return x if x._is_scalar else arrays.copied(x, layouts.kept_order(*x._layout))


_MEMBERS: dict[str, Any] = {
    "__array_ufunc__": _array_ufunc,
    "__array_function__": _array_function,
    "__torch_function__": classmethod(_torch_function),
    "__array__": _as_array,
    "__array_namespace__": lambda self, api_version=None: np,
    "__getattr__": _attribute,
    "__getitem__": _forwarder("indexing", indexing.getitem, operator.getitem),
    "__setitem__": _forwarder("an assignment", indexing.setitem, operator.setitem),
    "__contains__": _forwarder("`in`", None, operator.contains),
    "__divmod__": _forwarder(
        "divmod", functools.partial(elementwise.call_ufunc, np.divmod), divmod
    ),
    "__rdivmod__": _forwarder(
        "divmod", functools.partial(elementwise.call_ufunc, np.divmod), divmod, True
    ),
    "__bool__": _forwarder("a branch", None, bool),
    "__int__": _forwarder("a Python number", None, int),
    "__float__": _forwarder("a Python number", None, float),
    "__complex__": _forwarder("a Python number", None, complex),
    "__round__": _forwarder("round", None, round),
    "__str__": _forwarder("text", None, str),
    "__repr__": _forwarder("text", None, repr),
    "__format__": _forwarder("text", None, format),
    "__copy__": _forwarder("a copy", _copy, copy.copy),
    "__deepcopy__": _forwarder("a copy", _copy, copy.deepcopy),
    "__reduce_ex__": _reduce_for_pickle,
    "__index__": _index,
    "__len__": _length,
    "__iter__": _iterate,
    "shape": property(_shape),
    "size": property(_size),
    "dtype": property(_dtype),
    "flags": property(_flags),
    "itemsize": property(lambda self: self._dtype.itemsize),
    "nbytes": property(lambda self: self._size * self._dtype.itemsize),
    "T": _view_property("T", shapes.transpose),
    "mT": _view_property("mT", shapes.matrix_transpose),
    "real": _view_property(
        "real", elementwise.real, lambda x, new: elementwise.assign(elementwise.real(x), new)
    ),
    "imag": _view_property(
        "imag", elementwise.imag, lambda x, new: elementwise.assign(elementwise.imag(x), new)
    ),
}
for _name, _ufunc in {**_BINARY, **_COMPARISONS}.items():
    _function, _handler = getattr(operator, f"__{_name}__"), _binary_handler(_ufunc)
    _MEMBERS[f"__{_name}__"] = _forwarder(_ufunc.__name__, _handler, _function)
    if _name in _BINARY:
        _MEMBERS[f"__r{_name}__"] = _forwarder(_ufunc.__name__, _handler, _function, True)
        _update = getattr(operator, f"__i{_name}__")
        _MEMBERS[f"__i{_name}__"] = _forwarder(_ufunc.__name__, _in_place_handler(_ufunc), _update)
for _name, _ufunc in _UNARY.items():
    _unary = functools.partial(elementwise.call_ufunc, _ufunc)
    _MEMBERS[f"__{_name}__"] = _forwarder(_ufunc.__name__, _unary, getattr(operator, _name))
for _name, _member in {**_MEMBERS, "__hash__": _hash}.items():
    setattr(TracedArray, _name, _member)
