"""A *break* computes the arrays that a function needs, and runs that function on real ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import EllipsisType, NoneType
from typing import Any, NamedTuple

import numpy as np

from lanewise.frontends.numpy.arrays import TracedArray, from_memory, read_only, real_array
from lanewise.frontends.numpy.containers import leaves, map_nested
from lanewise.frontends.numpy.interruptions import NotPure, refusal
from lanewise.frontends.numpy.kinds import is_tensor_kind, is_traceable
from lanewise.frontends.numpy.lifting import is_variable
from lanewise.frontends.numpy.trace import Trace, active
from lanewise.runtime.arrays import as_kind
from lanewise.runtime.devices import CPU
from lanewise.runtime.gpu.backend import DeviceArray


class Snapshot:
    """A copy of an array, in a box that keeps it from being traced again."""

    def __init__(self, value: Any) -> None:
        self.array = np.array(value)


def item(value: Any, *index: Any) -> Any:
    return value.item(*index)


def tolist(value: Any) -> Any:
    return value.tolist()


# These only read, and give Python's values. A device's array is copied to the host for them.
_CONVERSIONS = (bool, int, float, complex, item, tolist, Snapshot, str, repr, format, hash)
# These hold nothing that could change, and nothing that could run the user's code.
PLAIN_VALUES = (
    NoneType, EllipsisType, int, float, complex, str, bytes, range, type, np.generic, np.dtype,
)  # fmt: skip


class _Call(NamedTuple):
    function: Callable[..., Any]
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]

    def leaves(self) -> list[Any]:
        return leaves((self.arguments, self.keywords))

    def run(self, convert: Callable[[Any], Any]) -> Any:
        arguments, keywords = map_nested(convert, (self.arguments, self.keywords))
        token = active.set(None)
        try:
            return self.function(*arguments, **keywords)
        finally:
            active.reset(token)


def run_break(
    trace: Trace,
    reason: str,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
) -> Any:
    call = _Call(function, arguments, keywords)
    traced = [leaf for leaf in call.leaves() if type(leaf) is TracedArray]
    if trace.is_sealed:
        _check_sealed(call, traced)
        if not any(map(is_variable, traced)):  # The result is the same at every call.
            return _run_sealed(trace, call, traced, is_constant=True)
    trace.note_break(reason)
    if trace.device != CPU and function not in _CONVERSIONS:
        raise refusal(f"on {trace.device}, {reason}")
    if trace.is_sealed:
        return _run_sealed(trace, call, traced, is_constant=False)
    return _run_unsealed(trace, call, traced)


def _read_if_traced(value: Any) -> Any:
    return _for_reading(value, value._memory()) if type(value) is TracedArray else value


def _run_unsealed(trace: Trace, call: _Call, traced: Sequence[TracedArray]) -> Any:
    if call.function in _CONVERSIONS:
        return call.run(_read_if_traced)
    result = call.run(real_array)
    stand_ins = {id(array._real): array for array in traced}

    def adopted(value: Any) -> Any:
        if id(value) in stand_ins:
            return stand_ins[id(value)]
        if type(value) is np.ndarray and is_traceable(value):  # It may be a view of any array.
            return from_memory(trace, value, is_outside=True)
        return value

    return map_nested(adopted, result)


def _check_sealed(call: _Call, traced: Sequence[TracedArray]) -> None:
    """A sealed break must leave the world as it was, so that the call can still start again."""
    if call.function not in _CONVERSIONS and any(is_tensor_kind(array._kind) for array in traced):
        raise NotPure("torch may change a tensor that it is given")
    for leaf in call.leaves():
        if not issubclass(type(leaf), (*PLAIN_VALUES, np.ndarray, TracedArray)):
            raise NotPure("it gives NumPy an object that may have effects")


def _run_sealed(
    trace: Trace, call: _Call, traced: Sequence[TracedArray], *, is_constant: bool
) -> Any:
    given: dict[int, Any] = {}
    for operand in traced:
        memory = trace.evaluate_constant(operand._read()) if is_constant else operand._memory()
        given[id(operand)] = _for_reading(operand, memory)
    result = call.run(lambda leaf: given.get(id(leaf), leaf))
    sources = [leaf for leaf in (*given.values(), *call.leaves()) if type(leaf) is np.ndarray]

    def adopted(value: Any) -> Any:
        if type(value) is not np.ndarray:
            if not isinstance(value, (*PLAIN_VALUES, Snapshot)):
                raise NotPure(f"NumPy gave a {type(value).__name__}")
            return value
        if any(np.may_share_memory(value, source) for source in sources):
            raise NotPure("NumPy made a view that cannot be traced")
        if not is_traceable(value):
            return value
        array = from_memory(trace, value, is_outside=False)
        array._buffer.is_variable = not is_constant
        return array

    return map_nested(adopted, result)


def _for_reading(x: TracedArray, memory: Any) -> Any:
    """Its elements on the host, in a form through which they cannot be changed."""
    if isinstance(memory, DeviceArray):
        return memory.numpy()
    if is_tensor_kind(x._kind):
        return as_kind(x._kind, memory.copy())
    return memory[()] if x._is_scalar else read_only(memory)
