"""The arrays that a jitted function sees. Their operators and methods are in `vocabulary`."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from lanewise.frontends.numpy import layouts
from lanewise.frontends.numpy.interruptions import (
    NotPure,
    RefusalError,
    UntraceableError,
    called_operator,
    refusal,
)
from lanewise.frontends.numpy.trace import Buffer, Trace, active
from lanewise.frontends.numpy.views import Picked, Strided, ViewStep
from lanewise.graph.types import Element
from lanewise.ir.dtypes import DType
from lanewise.ops.primitives.movement import IndexMap
from lanewise.runtime.arrays import Deferred, as_kind, is_cupy, readable
from lanewise.runtime.devices import CPU, Array
from lanewise.runtime.gpu.backend import DeviceArray
from lanewise.runtime.torch_tensors import is_tensor, pin

Integers: TypeAlias = tuple[int, ...]

_ELEMENTS = {*DType, "complex64", "complex128"}
_PLAIN_ARRAYS = (np.ndarray, np.memmap)


class TracedArray(Deferred):
    """A buffer, or a view of one. After its call has returned, it passes everything to real memory.

    Its own attributes begin with an underscore, since any other name may be NumPy's.
    """

    __slots__ = (
        "_buffer",
        "_dtype",
        "_is_writable",
        "_kind",
        "_real",
        "_shape",
        "_steps",
        "_strides",
    )
    __array_priority__ = 1000

    def __init__(
        self, buffer: Buffer, shape: Integers, dtype: Element, strides: Integers, kind: type
    ) -> None:
        """`kind` is the class that the array would have undecorated."""
        self._buffer, self._shape, self._dtype, self._strides = buffer, shape, dtype, strides
        self._kind, self._is_writable = kind, True
        self._steps: tuple[ViewStep, ...] = ()
        self._real: Any = None

    @property
    def __class__(self) -> type:
        """This makes `isinstance` answer as it would undecorated.

        torch's C++ would believe it too, so a tensor pretends only where no torch code can run.
        """
        is_risky = is_tensor_kind(self._kind) and not self._buffer.trace.is_sealed
        return TracedArray if is_risky else self._kind

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def _size(self) -> int:
        return math.prod(self._shape)

    @property
    def _is_scalar(self) -> bool:
        return issubclass(self._kind, np.generic)

    @property
    def _layout(self) -> tuple[Integers, Integers]:
        return self._shape, self._strides

    if TYPE_CHECKING:  # `vocabulary.protocols` adds these, with all of NumPy's operators.

        def __getitem__(self, key: Any) -> Any: ...
        def __iter__(self) -> Iterator[Any]: ...
        def __mod__(self, other: Any) -> Any: ...
        def __truediv__(self, other: Any) -> Any: ...

    def _view(
        self, step: ViewStep, shape: Integers, strides: Integers, dtype: Element | None = None
    ) -> TracedArray:
        if self._is_scalar:  # NumPy's scalars share nothing.
            return copied(self, kind=np.ndarray)._view(step, shape, strides, dtype)
        kind = np.ndarray if self._kind is np.memmap else self._kind
        view = TracedArray(self._buffer, shape, dtype or self._dtype, strides, kind)
        view._steps, view._is_writable = (*self._steps, step), self._is_writable
        return view

    def _strided(self, shape: Sequence[int], index: IndexMap) -> TracedArray:
        starts: Any = index.starts
        strides: Any = index.strides(self._strides)
        return self._view(Strided(tuple(shape), starts, index.moves), tuple(shape), strides)

    def _exposed_base(self) -> tuple[Any, Sequence[ViewStep]]:
        """As much of this view as real memory can be, and the steps that remain."""
        array, steps = self._buffer.array, self._steps
        if isinstance(array, DeviceArray):
            return array, steps
        count = next((n for n, step in enumerate(steps) if type(step) is Picked), len(steps))
        for step in steps[:count]:
            array = step.apply(array)
        return array, steps[count:]

    def _read(self) -> int:
        """The slot of its present value."""
        buffer, steps = self._buffer, self._steps
        trace = buffer.trace
        if buffer.is_outside and not trace.is_sealed:
            base, steps = self._exposed_base()
            slot = trace.read_exposed(base)
        else:
            slot = trace.read(buffer) if buffer.slot is None else buffer.slot
        for step in steps:
            slot = step.read(trace.tape, slot)
        return slot

    def _write(self, value: int) -> None:
        """Replaces its elements by a value of the same type."""
        buffer, trace = self._buffer, self._buffer.trace
        if not self._is_writable:
            raise ValueError("assignment destination is read-only")
        base, steps = self._exposed_base() if trace.is_exposed(buffer) else (None, self._steps)
        if not steps and buffer.array is not None:  # A scatter over all of it can work in place.
            steps = [Strided(self._shape, *IndexMap.identity(self.ndim))]
        parents = [trace.read(buffer) if base is None else trace.in_place(base)] if steps else []
        for step in steps[:-1]:
            parents.append(step.read(trace.tape, parents[-1]))
        for step, parent in zip(reversed(steps), reversed(parents), strict=True):
            value = step.write(trace.tape, parent, value)
        if base is None:
            buffer.slot = value
        else:
            trace.write_exposed(buffer, base, value)

    def _memory(self) -> Any:
        """Its elements, as a NumPy array or a `DeviceArray`. Whatever is pending runs first."""
        trace = self._buffer.trace
        if trace.device != CPU and self._steps:  # A device has no views.
            return _within(trace, copied, self)._memory()
        if self._buffer.is_pending:
            trace.flush()
        array = self._buffer.array
        for step in self._steps:
            array = step.apply(array)
        if not self._is_writable and isinstance(array, np.ndarray) and array.flags.writeable:
            array = array.view()
            array.flags.writeable = False
        return array

    def _escape(self) -> Any:
        """The real array that it stands for, which code outside the trace may then change."""
        buffer = self._buffer
        if self._real is None:
            is_whole = not self._steps and buffer.original is not None
            memory = self._memory()
            if self._steps:
                pin(buffer.original)
            self._real = buffer.original if is_whole else as_kind(self._kind, memory)
        buffer.is_outside = True
        return self._real

    def apply(self, operator: Any, sources: Mapping[str, Any], out: Any = None) -> list[Any] | None:
        if active.get() is None:
            return None
        results: list[Any] = _within(active.get(), _operator_handler[0], operator, sources, out)
        return results

    def evaluate(self) -> Any:
        trace = self._buffer.trace
        if trace.is_open:
            trace.note_break(f"{called_operator()} needs the values of its arrays")
        return self._memory()

    def wrap(self, array: Any) -> Any:
        trace = active.get()
        kind = np.ndarray if self._is_scalar else self._kind
        if trace is None or not is_traceable(array):
            return as_kind(kind, array)
        wrapped = from_memory(trace, array, is_outside=False)
        wrapped._kind = kind
        return wrapped


# `vocabulary.operators` sets it.
_operator_handler: list[Callable[..., list[Any]]] = []
handles_operators = _operator_handler.append


def is_tensor_kind(kind: type) -> bool:
    return issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_traceable(value: Any) -> bool:
    """Whether it is an array with NumPy's or torch's own meaning, and elements that kernels have."""
    kind = type(value)
    if kind in _PLAIN_ARRAYS or kind is DeviceArray or is_cupy(value):
        return value.dtype.name in _ELEMENTS
    if is_tensor(value):
        torch = sys.modules["torch"]
        is_plain = kind in (torch.Tensor, torch.nn.Parameter) and value.layout is torch.strided
        return is_plain and str(value.dtype).removeprefix("torch.") in _ELEMENTS
    return kind is Array


def from_memory(trace: Trace, value: Any, *, is_outside: bool) -> TracedArray:
    """For a real array that `is_traceable`."""
    memory = value if type(value) is np.ndarray else readable(value, "an argument")
    is_writable = not isinstance(memory, np.ndarray) or memory.flags.writeable
    is_odd = not memory.dtype.isnative or any(step % memory.itemsize for step in memory.strides)
    is_lazy = is_tensor(value) and (value.is_conj() or value.is_neg())
    if is_odd:
        memory = memory.astype(memory.dtype.newbyteorder("="))
    if is_odd or is_lazy:  # Kernels read a copy, so a change to it would be lost.
        trace.is_replayable = is_writable = False
    strides = tuple([stride // memory.itemsize for stride in memory.strides])
    buffer = trace.holding(memory, value if is_outside else None, is_outside=is_outside)
    kind = np.ndarray if type(value) is DeviceArray else type(value)
    array = TracedArray(buffer, memory.shape, memory.dtype, strides, kind)
    array._is_writable = is_writable
    return array


def current() -> Trace:
    trace = active.get()
    assert trace is not None
    return trace


def lift(value: Any, dtype: Any = None) -> TracedArray:
    """Anything that NumPy would make an array of, as a traced one. `dtype` is for Python's values."""
    trace = current()
    if type(value) is TracedArray:
        if value._buffer.trace is trace:
            return value
        value = value._escape()
    if is_traceable(value):
        if not trace.is_sealed:
            return from_memory(trace, value, is_outside=True)
        return known(value)  # The function made it from constants.
    if isinstance(value, list | tuple) and _holds_traced(value):
        return _sequence_handler[0]([lift(item, dtype) for item in value])
    if not isinstance(value, int | float | complex | np.generic | list | tuple | range):
        raise UntraceableError(f"a {type(value).__name__} has its own meaning")
    array = np.array(value, dtype)
    if array.dtype.name not in _ELEMENTS:
        raise UntraceableError(f"kernels have no {array.dtype}")
    if array.ndim:
        return known(array)
    buffer = trace.computed(trace.tape.number(array[()], array.dtype), None)
    return TracedArray(buffer, (), array.dtype, (), array.dtype.type)


# `vocabulary.joining` sets it: a list that holds traced arrays is their stack.
_sequence_handler: list[Callable[..., TracedArray]] = []
handles_sequences = _sequence_handler.append


def known(array: Any) -> TracedArray:
    """A copy of an array that depends on none of the caller's."""
    lifted = from_memory(current(), np.array(array, order="K"), is_outside=False)
    lifted._buffer.is_variable = False
    return lifted


def _holds_traced(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return not set(map(type, value)) <= {int, float} and any(map(_holds_traced, value))
    return type(value) is TracedArray or isinstance(value, np.ndarray)


def constant_of(value: Any) -> Any:
    """An option that must be known now, as NumPy's value. It may be an array made of constants."""
    if isinstance(value, list | tuple):
        return type(value)(map(constant_of, value))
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
    sizes: tuple[Integers, ...] = (),
    order: Integers | None = None,
    *,
    unboxes: bool = False,
) -> TracedArray:
    """Records a step with one result. With `unboxes`, one with no axes is a scalar."""
    trace = current()
    (slot,) = trace.tape.record(build, tuple([x._read() for x in operands]), options, sizes)
    return from_slot(trace, slot, order, kind_of(operands), unboxes)


def kind_of(operands: Sequence[TracedArray]) -> type:
    """A result is a tensor or a device's array if any operand is."""
    for operand in operands:
        kind = operand._kind
        if kind is not np.ndarray and kind is not np.memmap and not issubclass(kind, np.generic):
            return sys.modules["torch"].Tensor if is_tensor_kind(kind) else kind
    return np.ndarray


def from_slot(
    trace: Trace, slot: int, order: Integers | None, kind: type, unboxes: bool = False
) -> TracedArray:
    shape: Any
    shape, dtype = trace.tape.types[slot]
    if unboxes and not shape and (kind is np.ndarray or (kind is Array and trace.device != CPU)):
        kind = dtype.type
    strides = layouts.dense_strides(shape, order)
    return TracedArray(trace.computed(slot, order), shape, dtype, strides, kind)


def copied(x: TracedArray, order: Integers | None = None, kind: type | None = None) -> TracedArray:
    return from_slot(current(), x._read(), order, kind or kind_of([x]))


def _within(trace: Any, handler: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Runs one traced operation, and then its kernels if they cannot wait."""
    token = active.set(trace) if active.get() is not trace else None
    trace.depth += 1
    try:
        result = handler(*arguments, **keywords)
    finally:
        trace.depth -= 1
        if token:
            active.reset(token)
    is_urgent = trace.must_run or (trace.tape.can_fail and not (trace.is_sealed or trace.is_export))
    if is_urgent and not trace.depth:
        try:
            trace.flush()
        except (IndexError, ValueError):
            del result  # Were it still in use, the next flush would fail on it again.
            raise
    return result


def dispatch(
    handler: Callable[..., Any] | None,
    function: Callable[..., Any],
    name: str,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
) -> Any:
    """Traces a call with its handler if it can. If not, `function` runs on real arrays."""
    trace, reason = active.get(), f"{name} needs the values of its arrays"
    if trace is None:
        return function(*_real(arguments), **_real(keywords))
    if handler is not None:
        try:
            return _within(trace, handler, *arguments, **keywords)
        except RefusalError:
            raise
        except (UntraceableError, TypeError) as error:
            if trace.depth:
                raise
            if trace.device != CPU and isinstance(error, TypeError):
                raise
            reason = f"{name} cannot be traced here: {error}"
    elif trace.depth:
        raise UntraceableError(reason)
    return _break(trace, reason, function, arguments, keywords)


def _break(
    trace: Trace,
    reason: str,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
) -> Any:
    traced = list[TracedArray]()
    map_nested(lambda x: traced.append(x) if type(x) is TracedArray else x, (arguments, keywords))
    is_constant = trace.is_sealed and not any(x._read() in trace.tape.variable for x in traced)
    if not is_constant:
        trace.note_break(reason)
    if not trace.is_sealed:
        if trace.device != CPU and function not in _CONVERSIONS:
            raise refusal(f"on {trace.device}, {reason}")
        real = _on_host(arguments) if function in _CONVERSIONS else _real(arguments)
        result = _outside(function, real, _real(keywords))
        originals = {id(x._real): x for x in traced if x._real is not None}
        return map_nested(lambda x: _adopted(trace, x, originals), result)
    if function not in _CONVERSIONS and any(is_tensor_kind(x._kind) for x in traced):
        raise NotPure("torch may change a tensor that it is given")
    if trace.device != CPU and not is_constant and function not in _CONVERSIONS:
        raise refusal(f"on {trace.device}, {reason}")
    copies = {id(x): _read_only(x, is_constant) for x in traced}
    given = map_nested(lambda x: copies.get(id(x), x), (arguments, keywords))
    result = _outside(function, *given)
    return map_nested(lambda x: _sealed(trace, x, list(copies.values()), is_constant), result)


def _outside(function: Callable[..., Any], arguments: Any, keywords: Any) -> Any:
    token = active.set(None)
    try:
        return function(*arguments, **keywords)
    finally:
        active.reset(token)


def item(value: Any, *index: Any) -> Any:
    return value.item(*index)


def snapshot(value: Any) -> Any:
    """A copy, in a box that keeps it from being traced again."""
    return SimpleNamespace(array=np.array(value))


def tolist(value: Any) -> Any:
    return value.tolist()


# These only read, and give Python's values. A device's array is copied to the host for them.
_CONVERSIONS = (bool, int, float, complex, item, tolist, snapshot, str, repr, format, hash)


def _on_host(arguments: Sequence[Any]) -> list[Any]:
    return [_read_only(x, False) if type(x) is TracedArray else x for x in arguments]


def _read_only(x: TracedArray, is_constant: bool) -> Any:
    memory = x._buffer.trace.evaluate_constant(x._read()) if is_constant else x._memory()
    if isinstance(memory, DeviceArray):
        return memory.numpy()
    if is_tensor_kind(x._kind):
        return as_kind(x._kind, memory.copy())
    view = memory.view()
    view.flags.writeable = False
    return view[()] if x._is_scalar else view


def _sealed(trace: Trace, value: Any, sources: Sequence[Any], is_constant: bool) -> Any:
    """A result of a break, as part of a sealed function."""
    if isinstance(value, np.ndarray):
        if any(isinstance(x, np.ndarray) and np.may_share_memory(value, x) for x in sources):
            raise NotPure("NumPy made a view that cannot be traced")
        if is_traceable(value):
            array = from_memory(trace, value, is_outside=False)
            array._buffer.is_variable = not is_constant
            return array
    if not isinstance(value, _VALUES):
        raise NotPure(f"NumPy gave a {type(value).__name__}")
    return value


_VALUES = (
    type(None),
    int,
    float,
    complex,
    str,
    bytes,
    np.generic,
    np.dtype,
    np.ndarray,
    SimpleNamespace,
)


def _adopted(trace: Trace, value: Any, originals: Mapping[int, TracedArray]) -> Any:
    """A result of a break in any other function. It may be, or be a view of, any real array."""
    if id(value) in originals:
        return originals[id(value)]
    return (
        from_memory(trace, value, is_outside=True)
        if type(value) is np.ndarray and is_traceable(value)
        else value
    )


def _real(values: Any) -> Any:
    return map_nested(lambda x: x._escape() if type(x) is TracedArray else x, values)


def map_nested(function: Callable[[Any], Any], value: Any) -> Any:
    """Over whatever tuples, lists, dicts and slices hold. One that holds nothing new is kept."""
    kind = type(value)
    if kind is slice:
        return slice(*map_nested(function, (value.start, value.stop, value.step)))
    if kind not in (tuple, list, dict) and not (issubclass(kind, tuple) and hasattr(kind, "_make")):
        return function(value)
    old = list(value.values() if kind is dict else value)
    new = [map_nested(function, entry) for entry in old]
    if all(before is after for before, after in zip(old, new, strict=True)):
        return value
    return dict(zip(value, new, strict=True)) if kind is dict else getattr(kind, "_make", kind)(new)
