"""Brings a handler's arguments onto the tape, and its results off it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.frontends.numpy.arrays import TracedArray, copied, from_memory, from_slot, kind_of
from lanewise.frontends.numpy.interruptions import UntraceableError
from lanewise.frontends.numpy.kinds import DTYPES, is_foreign, is_traceable
from lanewise.frontends.numpy.layouts import Order
from lanewise.frontends.numpy.tape import Sizes
from lanewise.frontends.numpy.trace import BaseMemory, active, current

_PYTHON_VALUES = (int, float, complex, np.generic, list, tuple, range)


def lift(value: Any, dtype: Any = None) -> TracedArray:
    """Whatever NumPy would make an array of, as a traced one. `dtype` is for Python's values."""
    if type(value) is TracedArray:
        if value._buffer.trace is active.get():
            return value
        value = value._escape()  # An earlier call stored it.
    trace = current()
    if is_traceable(value):
        # A sealed function can only have made a real array from constants.
        return known(value) if trace.is_sealed else from_memory(trace, value, is_outside=True)
    if isinstance(value, list | tuple) and _holds_arrays(value):
        from lanewise.frontends.numpy.vocabulary.joining import stack

        return copied(stack([lift(item, dtype) for item in value]))
    if not isinstance(value, _PYTHON_VALUES):
        raise UntraceableError(f"kernels cannot read this {type(value).__name__}")
    array = np.array(value, dtype)
    if array.dtype not in DTYPES:
        raise UntraceableError(f"kernels have no {array.dtype}")
    if array.ndim:
        return known(array)
    buffer = BaseMemory(trace, trace.tape.number(array[()], array.dtype), None)
    return TracedArray(buffer, (), array.dtype, (), array.dtype.type)


def known(array: Any) -> TracedArray:
    """A copy of an array that depends on none of the caller's."""
    if not is_traceable(array):
        raise UntraceableError(f"kernels have no {array.dtype}")
    lifted = from_memory(current(), np.array(array, order="K"), is_outside=False)
    lifted._buffer.is_variable = False
    return lifted


def _holds_arrays(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return not set(map(type, value)) <= {int, float} and any(map(_holds_arrays, value))
    return type(value) is TracedArray or isinstance(value, np.ndarray) or is_foreign(value)


def is_variable(x: TracedArray) -> bool:
    """Whether it depends on the caller's arrays."""
    return x._read() in x._buffer.trace.tape.variable


def constant_of(value: Any) -> Any:
    """An option that must be known now, as NumPy's value. It may be an array made of constants."""
    if type(value) is list:
        return list(map(constant_of, value))
    if isinstance(value, tuple):
        return tuple(map(constant_of, value))
    if type(value) is not TracedArray:
        return value
    trace, slot = current(), lift(value)._read()
    if slot in trace.tape.variable:
        raise UntraceableError("an option depends on the data")
    array = trace.evaluate_constant(slot)
    return array[()] if value._is_scalar else array


def emit(
    build: Callable[..., Any],
    operands: Sequence[TracedArray],
    options: tuple[Any, ...] = (),
    sizes: Sizes = (),
    order: Order = None,
    *,
    unboxes: bool = False,
) -> TracedArray:
    """Records a step with one result. With `unboxes`, one with no axes is a scalar."""
    trace = current()
    (slot,) = trace.tape.record(build, [operand._read() for operand in operands], options, sizes)
    return from_slot(trace, slot, order, kind_of(operands), unboxes=unboxes)
