"""The functions that `runtime.entry` describes, written in the kernel language."""

from __future__ import annotations

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX
from lanewise.ir.expressions import Expr, as_index
from lanewise.ir.memory import address, symbol
from lanewise.ir.statements import Function
from lanewise.kernel.native import attach, call, leave
from lanewise.kernel.trace import buffer_parameter, scalar_parameter, tracing
from lanewise.runtime.entry import (
    APPROVE_STACK,
    DESCRIBE,
    ENTRY,
    EXCHANGE_FLOAT_MODE,
    MOST_ARGUMENTS,
    OVERLAP,
    RAISED,
    READ_ONLY,
    STACK_FRAME,
    STACK_FRAME_BYTES,
    STACK_KEY,
    Field,
)
from lanewise.runtime.native_tensors import MODE_PROBES, STATE_SYMBOL, TENSOR_PROBES, State, View
from lanewise.runtime.pool import start_workers

# From NumPy's C ABI: the words that follow the object's header, and a flag.
_HEADER_BYTES, _WRITEABLE = object.__basicsize__, 0x400
_TYPE, _DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(-1, 7)

_MOST_AXES, _STACK_WORDS = 64, 384
_ARGUMENT_WORDS = 3 + 2 * _MOST_AXES + TENSOR_PROBES + MODE_PROBES

# The bits of the floating-point mode's register that only record past exceptions.
_STICKY_FLAGS = {"x86_64": 0x3F, "aarch64": 0}


def functions(architecture: str) -> tuple[Function, ...]:
    return _entry(), _describe(architecture), _exchange_float_mode()


def _is_tensor(kind: Expr) -> Expr:
    state = attach(symbol(STATE_SYMBOL))
    return (kind == state[State.tensor_type.value]) | (kind == state[State.parameter_type.value])


def _fill_view(view: k.Array, tensor: Expr) -> Expr:
    """Gives whether it could. If not, Python's error is set."""
    function = attach(symbol(STATE_SYMBOL))[State.view.value]
    return call(function, tensor, address(view.buffer), returns="int32") == 0


def _entry() -> Function:
    with tracing() as trace:
        with k.when(call("PyThread_tss_get", symbol(STACK_KEY)) == 0):
            with k.when(call("PyObject_CallNoArgs", symbol(APPROVE_STACK)) == 0):
                leave(0)  # It has raised, and a null result passes its error on.
        fields = attach(call("PyBytes_AsString", scalar_parameter("record")))
        objects, count = k.Array(buffer_parameter("objects", INDEX)), scalar_parameter("count")
        tables, stack = fields[Field.tables.value], k.allocate(INDEX, MOST_ARGUMENTS, "words")
        total = tables + count + fields[Field.scalars.value]
        heap = k.Variable(0, "heap")
        with k.when(total > MOST_ARGUMENTS):
            heap.set(call("malloc", 8 * total))
            with k.when(heap.get() == 0):
                leave(call("PyErr_NoMemory"))
        pointer = k.where(heap.get() == 0, address(stack.buffer), heap.get())
        words = attach(pointer)

        def span(position: Expr) -> list[Expr]:
            return [fields[Field.spans.value + 4 * position + field] for field in range(4)]

        def finish(status: Expr | int) -> None:
            with k.when(heap.get() != 0):
                call("free", heap.get())
            with k.when(as_index(status) == RAISED):
                leave(0)
            leave(call("PyLong_FromLongLong", status))

        view = k.allocate(INDEX, len(View), "view")
        for position in k.loop(count):
            array = attach(objects[position] + _HEADER_BYTES)
            with k.when(_is_tensor(array[_TYPE])):
                with k.when(~_fill_view(view, objects[position])):
                    finish(RAISED)
                words[tables + position] = view[View.data.value] + view[View.byte_offset.value]
            with k.otherwise():
                words[tables + position] = array[_DATA]
                with k.when((span(position)[2] != 0) & (array[_FLAGS] & _WRITEABLE == 0)):
                    finish(READ_ONLY)
        for position in k.loop(count):
            start, (low, high, written, group) = words[tables + position], span(position)
            for another in k.loop(k.where(written != 0, count, 0)):
                other, (other_low, other_high, _, other_group) = (
                    words[tables + another],
                    span(another),
                )
                meets = k.maximum(start + low, other + other_low) < k.minimum(
                    start + high, other + other_high
                )
                in_place = (start == other) & (group == other_group) & (group != 0)
                with k.when(meets & ~in_place & (another != position)):
                    finish(OVERLAP)
        frame = address(k.allocate("uint8", STACK_FRAME_BYTES + 64, "frame").buffer) + 63 & -64
        for position in k.loop(tables):
            table = fields[Field.spans.value + 4 * count + position]
            words[position] = k.where(table == STACK_FRAME, frame, table)
        for position in k.loop(tables, tables + fields[Field.scalars.value]):
            words[count + position] = fields[Field.spans.value + 4 * count + position]

        with k.when(fields[Field.threaded.value] != 0):
            start_workers()
        with k.when(fields[Field.releases_gil.value] == 0):
            finish(call(fields[Field.kernel.value], pointer))
        thread_state = call("PyEval_SaveThread")
        status = call(fields[Field.kernel.value], pointer)
        call("PyEval_RestoreThread", thread_state)
        finish(status)
    return trace.function(ENTRY)


def _describe(architecture: str) -> Function:
    """A method of the ndarray type. It gives bytes that hold the address of each argument's type.

    For an array or a tensor they go on with its dtype, its rank, its shape and its strides.
    They begin with the floating-point mode, so that what Python computed in one mode is not found
    in another. If there is a tensor, they end with torch's modes.
    """
    with tracing() as trace:
        ndarray = scalar_parameter("ndarray")
        objects, count = k.Array(buffer_parameter("objects", INDEX)), scalar_parameter("count")
        words, view = _Words(), k.allocate(INDEX, len(View), "view")
        has_tensor = k.Variable(False, "has_tensor")
        words.add(call("get_float_mode") & ~_STICKY_FLAGS[architecture])
        for position in k.loop(count):
            fields = attach(objects[position] + _HEADER_BYTES)
            words.reserve()
            words.add(fields[_TYPE])
            with k.when(fields[_TYPE] == ndarray):
                words.add(fields[_DTYPE])
                words.add(rank := fields[_RANK] & 0xFF)
                words.add_axes(rank, fields[_SHAPE], fields[_STRIDES])
            with k.when(_is_tensor(fields[_TYPE])):
                has_tensor.set(True)
                _describe_tensor(words, view, objects[position])
        with k.when(has_tensor.get()):
            for number in k.loop(MODE_PROBES, name="probe"):
                probe = attach(symbol(STATE_SYMBOL))[State.mode_probes.value + number]
                words.add_singleton(call("PyObject_CallNoArgs", probe))
        leave(words.as_bytes())
    return trace.function(DESCRIBE)


def _describe_tensor(words: _Words, view: k.Array, tensor: Expr) -> None:
    """One with no plain memory gets only a 0, which no other description has in that place."""
    has_view = _fill_view(view, tensor)
    rank = view[View.rank_and_dtype.value] & 0xFFFFFFFF
    with k.when(has_view & (rank <= _MOST_AXES) & (view[View.data.value] != 0)):
        words.add(view[View.device.value])
        words.add(view[View.rank_and_dtype.value])
        words.add_axes(rank, view[View.shape.value], view[View.strides.value])
        for number in k.loop(TENSOR_PROBES, name="probe"):
            probe = attach(symbol(STATE_SYMBOL))[State.tensor_probes.value + number]
            words.add_singleton(call("PyObject_CallOneArg", probe, tensor))
    with k.otherwise():
        call("PyErr_Clear")
        words.add(0)


class _Words:
    """A list that starts on the stack, and moves to the heap if it outgrows that."""

    def __init__(self) -> None:
        self._stack = address(k.allocate(INDEX, _STACK_WORDS, "words").buffer)
        self._start, self._room = k.Variable(self._stack, "start"), k.Variable(_STACK_WORDS, "room")
        self._count = k.Variable(0, "count")

    def reserve(self) -> None:
        """Makes room for one argument, and for what follows the last."""
        with k.when(self._count.get() + _ARGUMENT_WORDS > self._room.get()):
            self._room.set(2 * self._room.get())
            larger = call("malloc", 8 * self._room.get())
            for number in k.loop(k.where(larger != 0, self._count.get(), 0)):
                attach(larger)[number] = attach(self._start.get())[number]
            self._free()
            with k.when(larger == 0):
                leave(call("PyErr_NoMemory"))
            self._start.set(larger)

    def add(self, word: Expr | int) -> None:
        attach(self._start.get())[self._count.get()] = word
        self._count.set(self._count.get() + 1)

    def add_axes(self, rank: Expr, shape: Expr, strides: Expr) -> None:
        for axis in k.loop(rank):
            self.add(attach(shape)[axis])
            self.add(attach(strides)[axis])

    def add_singleton(self, result: Expr) -> None:
        """If its call raised, so does the function."""
        with k.when(result == 0):
            self._free()
            leave(0)
        self.add(result)
        call("Py_DecRef", result)

    def as_bytes(self) -> Expr:
        result = call("PyBytes_FromStringAndSize", self._start.get(), 8 * self._count.get())
        self._free()
        return result

    def _free(self) -> None:
        with k.when(self._start.get() != self._stack):
            call("free", self._start.get())


def _exchange_float_mode() -> Function:
    with tracing() as trace:
        mode, previous = scalar_parameter("mode"), call("get_float_mode")
        call("set_float_mode", mode)
        leave(previous)
    return trace.function(EXCHANGE_FLOAT_MODE)
