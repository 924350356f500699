"""Repeats a call natively, without the Python that checked its arguments and chose its kernels.

A call's *key* holds its arrays' dtypes and layouts, and its other values. When a key comes again,
the call is recorded: the arrays that it allocated, the kernels that it ran, and which arrays it
returned. That list of steps is the key's *shortcut*.

A recording knows arrays by their addresses. If Python copied or computed anything, a kernel takes
or the call returns an unknown address, and the call gets no shortcut. Code that lets the elements
of an array steer it, or that has another effect, must call `decline`.
"""

from __future__ import annotations

import functools
import operator
import struct
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from enum import Enum
from types import FunctionType
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from lanewise.runtime import support
from lanewise.runtime.entry import MOST_SLOTS, REPEAT, Known
from lanewise.runtime.launch_caches import launch_caches
from lanewise.runtime.native_tensors import is_native, plain_types
from lanewise.runtime.torch_tensors import is_tensor, tensor_maker, tensor_memory

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

_MOST_SHORTCUTS = 1024  # For one function.
_recording: ContextVar[_Recording] = ContextVar("recording")
_modules = sys.modules
_only_element = operator.itemgetter(())

plain_types += int, str, Enum, np.dtype, type, FunctionType, functools.partial, np.integer


def repeatable(function: Function) -> Function:
    """Gives shortcuts to a function whose steps depend only on the keys of its calls."""
    shortcuts = Shortcuts()

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if "torch" in _modules and _modules["torch"].compiler.is_dynamo_compiling():
            return function(*arguments, **keywords)
        if (result := shortcuts.repeat(arguments, keywords)) is not None:
            return result
        return shortcuts.learn(lambda: function(*arguments, **keywords), arguments, keywords)

    return cast(Function, call)


class Shortcuts:
    """Those of one function. A call's values are arrays and plain values, in tuples and dicts."""

    __slots__ = ("__weakref__", "_misses", "_table", "repeat")

    def __init__(self) -> None:
        # It takes a call's values, and gives its result. None means that nothing was changed.
        self.repeat: Callable[..., Any] = _no_shortcut
        self._table: dict[object, tuple[bytes, object]] = {}  # Code, and what it points to.
        self._misses: dict[int, int] = {}  # By the hash of a key, which keeps nothing alive.
        launch_caches.add(self)

    def clear(self) -> None:
        self._table.clear()
        self._misses.clear()

    def learn(self, run: Callable[[], Result], *values: Any) -> Result:
        """Runs a call that `repeat` missed, and records it if it has been seen before."""
        if (found := _key_finder()(*values)) is None:
            return run()
        key, *arrays = found
        if not self._is_worth_recording(key):
            return run()
        token = _recording.set(recording := _Recording(arrays))
        try:
            result = run()
        finally:
            _recording.reset(token)
        if (steps := recording.steps_to(result)) is not None:
            if len(self._table) >= _MOST_SHORTCUTS:
                self._table.clear()
            # The key holds the addresses of the dtypes, so they must stay alive.
            self._table[key] = _encoded(steps), (steps, [array.dtype for array in arrays])
            if self.repeat is _no_shortcut:
                self.repeat = _native(self._table)
        return result

    def _is_worth_recording(self, key: object) -> bool:
        """A call that was declined gets ever rarer new chances, since the cause may pass."""
        if len(self._misses) >= 4 * _MOST_SHORTCUTS:
            self._misses.clear()
        misses = self._misses.get(digest := hash(key), 0)
        self._misses[digest] = misses + 1
        return misses.bit_count() == 1


def note_kernel(kernel: Callable[..., int], given: Sequence[Any], new: Sequence[Any]) -> None:
    """The call runs `kernel(*given, *new)`, which gives a status. It has just allocated `new`."""
    if (recording := _recording.get(None)) is not None:
        recording.add_kernel(kernel, given, new)


def note_constants(*arrays: Any) -> None:
    """Every call with this key would use these arrays, or equal ones."""
    if (recording := _recording.get(None)) is not None:
        recording.constants += arrays


def substituted(function: Callable[[Any], Result], array: Any) -> Result:
    """`function(array)`. If the call has no other array and returns this, that is its shortcut."""
    result = function(array)
    if (recording := _recording.get(None)) is not None:
        recording.substitute = _Substitute(function, array, result)
    return result


def decline() -> None:
    """The call that is being recorded, if there is one, gets no shortcut."""
    if (recording := _recording.get(None)) is not None:
        recording.is_declined = True


def scalar_of(array: Any) -> Any:
    """The element of an array with no axes. It has no address, so a recording must be told."""
    scalar = array[()]
    if (recording := _recording.get(None)) is not None:
        recording.scalars.append((scalar, array))
    return scalar


class _Slot(int):
    """An operand that differs between calls: first a call's arrays, and then the steps' results."""


class _Step(NamedTuple):
    function: Callable[..., Any] | None  # The last step has none, and its operand is the result.
    operands: Sequence[Any]
    is_kernel: bool = False  # If its status is not 0, Python must run the call to say why.


class _Substitute(NamedTuple):
    function: Callable[[Any], Any]
    array: Any
    result: Any


class _UnrepeatableError(Exception):
    pass


class _Recording:
    """It keeps each array that it is shown, so that no other can take that address."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.is_declined = False
        self.constants: list[Any] = []
        self.scalars: list[tuple[Any, Any]] = []
        self.substitute: _Substitute | None = None
        self._arguments = arguments
        self._allocated: list[Any] = []
        self._kernels: list[_Step] = []

    def add_kernel(
        self, kernel: Callable[..., int], given: Sequence[Any], new: Sequence[Any]
    ) -> None:
        self._allocated += new
        self._kernels.append(_Step(kernel, [*given, *new], is_kernel=True))

    def steps_to(self, result: Any) -> list[_Step] | None:
        if self.is_declined:
            return None
        if self.substitute is not None:
            function, array, its_result = self.substitute
            if its_result is not result or list(map(id, self._arguments)) != [id(array)]:
                return None
            return [_Step(function, [_Slot(0)]), _Step(None, [_Slot(1)])]
        try:
            return self._kernel_steps(result)
        except _UnrepeatableError:
            return None

    def _kernel_steps(self, result: Any) -> list[_Step]:
        """Allocate, run the kernels, and then convert and pack what is returned."""
        arrays, steps = [*self._arguments, *self._allocated], list[_Step]()
        operands: dict[int, Any] = {_address(array): array for array in self.constants}
        known = len(operands) + len(arrays)
        operands |= {_address(array): _Slot(number) for number, array in enumerate(arrays)}
        if not self._kernels or len(operands) < known:
            raise _UnrepeatableError

        def add(step: _Step) -> _Slot:
            steps.append(step)
            return _Slot(len(self._arguments) + len(steps) - 1)

        def operand(array: Any) -> Any:
            if (address := _address(array)) not in operands:
                raise _UnrepeatableError
            return operands[address]

        is_packed = type(result) in (tuple, list)
        returned = [self._returned(item) for item in (result if is_packed else [result])]
        parts = []
        for array in self._allocated:
            views = [item.array for item in returned if np.may_share_memory(item.array, array)]
            if len(views) == 1 and _is_whole(views[0], array):
                add(_allocation(views[0]))  # That saves making a view.
            else:
                slot = add(_Step(np.empty, [array.nbytes, np.dtype(np.uint8)]))
                parts += [(view, _view_in(slot, view, array)) for view in views]
        for kernel in self._kernels:
            add(kernel._replace(operands=list(map(operand, kernel.operands))))
        made = {id(view): add(step) for view, step in parts}
        slots = []
        for array, convert, is_argument in returned:
            is_new = any(np.may_share_memory(array, other) for other in self._allocated)
            if not (is_argument or (is_new and array.flags.writeable)):
                raise _UnrepeatableError
            slot = made[id(array)] if id(array) in made else operand(array)
            slots.append(add(_Step(convert, [slot])) if convert else slot)
        if is_packed:
            slots = [add(_Step(_tuple_of if type(result) is tuple else _list_of, slots))]
        add(_Step(None, slots))
        if max(len(self._arguments) + len(steps), *(len(s.operands) for s in steps)) > MOST_SLOTS:
            raise _UnrepeatableError
        return steps

    def _returned(self, value: Any) -> _Returned:
        if type(value) is np.ndarray:
            return _Returned(value, None, any(value is array for array in self._arguments))
        if is_native(value) and not value.requires_grad:
            memory = tensor_memory(value, "a result")
            return _Returned(memory, tensor_maker(memory.dtype))
        arrays = [array for scalar, array in self.scalars if scalar is value]
        if len(arrays) != 1:
            raise _UnrepeatableError
        return _Returned(arrays[0], _only_element)


class _Returned(NamedTuple):
    array: Any
    convert: Callable[[Any], Any] | None  # To a tensor or a scalar.
    is_argument: bool = False


def _address(array: Any) -> int:
    """An empty array has none that is its own."""
    if type(array) is np.ndarray and array.size:
        return int(array.ctypes.data)
    if is_tensor(array) and is_native(array) and array.numel():
        return int(array.data_ptr())
    raise _UnrepeatableError


def _is_whole(view: Any, array: Any) -> bool:
    is_dense = view.transpose(np.argsort(view.strides)[::-1]).flags.c_contiguous
    return bool(is_dense and view.nbytes == array.nbytes)


def _view_in(slot: _Slot, view: Any, array: Any) -> _Step:
    offset = _address(view) - _address(array)
    return _Step(np.ndarray, [view.shape, view.dtype, slot, offset, view.strides])


def _allocation(form: Any) -> _Step:
    if form.strides == np.empty_like(form, order="C").strides:
        return _Step(np.empty, [form.shape, form.dtype])
    return _Step(np.ndarray, [form.shape, form.dtype, None, 0, form.strides])


def _tuple_of(*items: Any) -> tuple[Any, ...]:
    return items


def _list_of(*items: Any) -> list[Any]:
    return list(items)


def _encoded(steps: Sequence[_Step]) -> bytes:
    """Each step's `StepField`s and operands. A constant is its address, which no slot can be."""
    words = []
    for function, operands, is_kernel in steps:
        words += [id(function) if function else 0, is_kernel, len(operands)]
        words += [operand if type(operand) is _Slot else id(operand) for operand in operands]
    return struct.pack(f"{len(words)}q", *words)


def _no_shortcut(*values: Any) -> None:
    return None


def _native(table: dict[object, Any] | None) -> Callable[..., Any]:
    known = {
        Known.table: table,
        Known.recording: _recording,
        Known.plain_types: plain_types,
        Known.none: None,
        Known.ndarray: np.ndarray,
        Known.tuple: tuple,
        Known.dict: dict,
        Known.float: float,
    }
    words = [id(known[field]) for field in Known]
    words[Known.table] = 0 if table is None else id(table)
    return support.method(struct.pack(f"{len(words)}q", *words), known, REPEAT)


@functools.cache
def _key_finder() -> Callable[..., Any]:
    """Gives a call's key and then its arrays, or None if it has none or a recording is active."""
    return _native(None)
