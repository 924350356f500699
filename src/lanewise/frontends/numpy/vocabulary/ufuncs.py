"""Ufuncs, with NumPy's rules for dtypes."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.frontends.numpy import layouts
from lanewise.frontends.numpy.arrays import TracedArray, from_slot, kind_of
from lanewise.frontends.numpy.interruptions import UntraceableError, is_literal
from lanewise.frontends.numpy.layouts import Integers, Order
from lanewise.frontends.numpy.lifting import emit, lift
from lanewise.frontends.numpy.tape import Inference, infer
from lanewise.frontends.numpy.trace import BaseMemory, current
from lanewise.frontends.numpy.vocabulary.registry import dtype_named
from lanewise.graph.nodes import Value
from lanewise.graph.types import Element, TensorType, is_floating
from lanewise.ops.composites.shapes import full
from lanewise.ops.primitives import elementwise as nodes
from lanewise.ops.primitives.control import check

WEAK = (int, float, complex)  # Python's numbers take their dtype from the arrays beside them.
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_FIXED_EXPONENTS = (0.5, *range(-2, 9))  # These become multiplications or a root.


class _Plan(NamedTuple):
    """All that follows from the types and layouts of a ufunc's operands."""

    inference: Inference
    dtypes: tuple[Element, ...]  # Those that NumPy would compute in, and then the result's.
    shape: Integers
    strides: Integers
    order: Order
    compares_integers: bool


def apply_ufunc(function: np.ufunc, inputs: Sequence[Any], dtype: Any = None) -> TracedArray:
    """It is written for speed, since most of what a function does comes through here."""
    trace = current()
    operands: list[Any] = []
    signature: list[Any] = []
    is_numpys = True
    for operand in inputs:
        if type(operand) in WEAK:
            signature.append(type(operand))
        else:
            operand = lift(operand)
            signature.append((operand._dtype, operand._shape, operand._strides))
            is_numpys = is_numpys and operand._kind is np.ndarray
        operands.append(operand)
    plan = _plan(function, None if dtype is None else dtype_named(dtype), *signature)
    if function is np.power and _is_fixed_power(plan.dtypes[0], *operands):
        base, exponent = operands
        return emit(_fixed_power, [base], (exponent, plan.dtypes[0]), (), plan.order, unboxes=True)
    if plan.compares_integers and int in signature:
        comparable = [
            _comparable(side, plan.dtypes[0]) if type(side) is int else side for side in operands
        ]
        return apply_ufunc(function, comparable)

    slots = []
    for operand, element in zip(operands, plan.dtypes, strict=False):
        if type(operand) is TracedArray:
            slots.append(operand._read())
        else:  # NumPy raises for an integer that does not fit, so it is converted now.
            number = element.type(operand) if type(operand) is int else operand
            slots.append(trace.tape.number(number, element))
    slot = trace.tape.append(plan.inference, slots).start
    if is_numpys and plan.shape:
        buffer = BaseMemory(trace, slot, plan.order)
        return TracedArray(buffer, plan.shape, plan.dtypes[-1], plan.strides, np.ndarray)
    kind = kind_of([operand for operand in operands if type(operand) is TracedArray])
    return from_slot(trace, slot, plan.order, kind, unboxes=True)


@functools.lru_cache(4096)
def _plan(function: np.ufunc, dtype: Element | None, *signature: Any) -> _Plan:
    """Each operand is the class of a Python number, or an array's dtype, shape and strides."""
    kinds = [operand[0] if type(operand) is tuple else operand for operand in signature]
    dtypes = _loop_dtypes(function, dtype, kinds)
    types, arrays = [], []
    for operand, element in zip(signature, dtypes, strict=False):
        array_dtype, shape, strides = operand if type(operand) is tuple else (element, (), ())
        types.append(TensorType(shape, array_dtype))
        arrays.append((shape, strides))
    inference = infer(_apply, (function.__name__, dtypes), (), *types)
    result_shape: Any = inference.results[0].shape
    order = layouts.shared_order(len(result_shape), *arrays)
    result_strides = layouts.dense_strides(result_shape, order)
    compares_integers = function in _COMPARISONS and dtypes[0].kind in "iu"
    return _Plan(inference, dtypes, result_shape, result_strides, order, compares_integers)


def _loop_dtypes(
    function: np.ufunc, dtype: Element | None, kinds: Sequence[Any]
) -> tuple[Element, ...]:
    name = function.__name__
    special = sys.modules.get("scipy.special")
    if function is not getattr(np, name, None) and function is not getattr(special, name, None):
        raise UntraceableError("it is not one of NumPy's own")
    chosen: Any = {} if dtype is None else {"signature": (*[None] * len(kinds), dtype)}
    dtypes = tuple(map(dtype_named, function.resolve_dtypes((*kinds, None), **chosen)))
    if not nodes.has_function(name, dtypes[0].kind == "c"):
        raise UntraceableError(f"kernels have no {name} of {dtypes[0]}")
    return dtypes


def _apply(*operands_and_options: Any) -> Value:
    *operands, name, dtypes = operands_and_options
    typed = list(map(nodes.cast, operands, dtypes))
    if name == "power" and dtypes[0].kind == "i":
        check(typed[1] >= 0, ValueError, "Integers to negative integer powers are not allowed.")
    result = nodes.elementwise(name, *typed)
    if name == "power" and is_floating(dtypes[0]) and not typed[1].shape:
        # NumPy takes the root for a scalar half, which differs from a power at -inf.
        is_half = nodes.elementwise("equal", typed[1], 0.5)
        result = nodes.where(is_half, nodes.elementwise("sqrt", typed[0]), result)
    return nodes.cast(result, dtypes[-1])


def _comparable(number: int, dtype: Element) -> TracedArray:
    """Any integer compares with any array."""
    if np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
        return lift(number, dtype)
    return lift(math.inf if number > 0 else -math.inf)


def _is_fixed_power(dtype: Element, base: Any, exponent: Any) -> bool:
    """A float that is not written in the function may vary, and must not compile a kernel."""
    if type(base) is not TracedArray or type(exponent) not in (int, float):
        return False
    if dtype.kind in "iu" and exponent < 0:
        return False
    return exponent in _FIXED_EXPONENTS and (type(exponent) is int or is_literal(exponent))


def _fixed_power(x: Value, exponent: float, dtype: Element) -> Value:
    x = nodes.cast(x, dtype)
    if exponent in (0, 1):
        return x if exponent else full(x.shape, 1, dtype)
    if exponent == 0.5:
        return nodes.elementwise("sqrt", x)
    if exponent < 0:
        return _fixed_power(nodes.elementwise("reciprocal", x), -exponent, dtype)
    even = _fixed_power(nodes.elementwise("square", x), exponent // 2, dtype)
    return even * x if exponent % 2 else even
