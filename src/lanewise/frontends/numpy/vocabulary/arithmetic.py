"""Gives traced arrays Python's arithmetic operators and comparisons."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.frontends.numpy.arrays import TracedArray
from lanewise.frontends.numpy.interruptions import UntraceableError
from lanewise.frontends.numpy.vocabulary import linear_algebra, tensors
from lanewise.frontends.numpy.vocabulary.assignment import astype, call_ufunc, deliver
from lanewise.frontends.numpy.vocabulary.registry import add_special_method, dtype_from
from lanewise.frontends.numpy.vocabulary.ufuncs import WEAK, apply_ufunc
from lanewise.graph.types import BOOL

_BINARY: dict[str, np.ufunc] = {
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
_COMPARISONS: dict[str, np.ufunc] = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
_UNARY: dict[str, np.ufunc] = {
    "neg": np.negative,
    "pos": np.positive,
    "invert": np.invert,
    "abs": np.absolute,
}


def _is_plain(value: Any) -> bool:
    return value._kind is np.ndarray if type(value) is TracedArray else type(value) in WEAK


def _binary(function: np.ufunc, left: Any, right: Any) -> Any:
    if not (_is_plain(left) and _is_plain(right)):
        if tensors.is_tensor_operand(left) or tensors.is_tensor_operand(right):
            return tensors.operate(function, (left, right))
        if function is np.multiply and _repeats_sequence(left, right):
            raise UntraceableError("a scalar repeats a list")
    if function is np.matmul:
        return linear_algebra.matmul(left, right)
    if function is np.power and _is_boolean_array(left) and type(right) in (int, float):
        # `x ** 2` is `np.square(x)`, whose dtype is not that of `np.power`.
        left = astype(left, dtype_from(operator.pow, BOOL, right))
    return apply_ufunc(function, (left, right))


def _repeats_sequence(*operands: Any) -> bool:
    has_sequence = any(type(operand) in (list, tuple) for operand in operands)
    return has_sequence and all(
        operand._is_scalar for operand in operands if type(operand) is TracedArray
    )


def _is_boolean_array(value: Any) -> bool:
    return type(value) is TracedArray and value._dtype == BOOL and not value._is_scalar


def _in_place(function: np.ufunc, target: TracedArray, other: Any) -> Any:
    if tensors.is_tensor_operand(other) and not tensors.is_tensor_operand(target):
        raise UntraceableError("a tensor meets another kind of array")
    result = _binary(function, target, other)
    return result if target._is_scalar else deliver(result, target)  # Scalars never change.


def _divmod(left: Any, right: Any) -> Any:
    return _binary(np.floor_divide, left, right), _binary(np.remainder, left, right)


def _add_with_reflection(name: str, handler: Any, function: Callable[..., Any], title: str) -> None:
    add_special_method(f"__{name}__", handler, function, title)
    add_special_method(f"__r{name}__", handler, function, title, is_reflected=True)


def _add_operators() -> None:
    for name, ufunc in _BINARY.items():
        function = getattr(operator, f"__{name}__")
        title = ufunc.__name__
        _add_with_reflection(name, functools.partial(_binary, ufunc), function, title)
        update = getattr(operator, f"__i{name}__")
        add_special_method(f"__i{name}__", functools.partial(_in_place, ufunc), update, title)
    for handler, table in ((_binary, _COMPARISONS), (call_ufunc, _UNARY)):
        for name, ufunc in table.items():
            function = getattr(operator, name)
            title = ufunc.__name__
            add_special_method(f"__{name}__", functools.partial(handler, ufunc), function, title)
    _add_with_reflection("divmod", _divmod, divmod, "divmod")


_add_operators()
