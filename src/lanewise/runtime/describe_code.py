"""Describes arrays in native code, so that a repeated call is found by one look-up."""

from __future__ import annotations

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX
from lanewise.ir.expressions import Expr
from lanewise.ir.memory import address, symbol
from lanewise.ir.statements import Function
from lanewise.kernel.native import attach, call, leave
from lanewise.kernel.trace import buffer_parameter, scalar_parameter, tracing
from lanewise.runtime.entry import DESCRIBE
from lanewise.runtime.native_tensors import MODE_PROBES, STATE_SYMBOL, TENSOR_PROBES, State, View

# From NumPy's C ABI: the words that follow the object's header, and a flag.
TYPE, DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, FLAGS = range(-1, 7)
WRITEABLE = 0x400

_DLPACK_COMPLEX = 5
_MOST_AXES, _STACK_WORDS = 64, 384
_ARGUMENT_WORDS = 3 + 2 * _MOST_AXES + TENSOR_PROBES + MODE_PROBES

# The bits of the floating-point mode's register that only record past exceptions.
_STICKY_FLAGS = {"x86_64": 0x3F, "aarch64": 0}


def fields_of(python_object: Expr) -> k.Array:
    """The words after its header. The last word of the header is its type."""
    return attach(python_object + object.__basicsize__)


def is_tensor(kind: Expr) -> Expr:
    state = attach(symbol(STATE_SYMBOL))
    return (kind == state[State.tensor_type.value]) | (kind == state[State.parameter_type.value])


def fill_view(view: k.Array, tensor: Expr) -> Expr:
    """Gives whether it could. If not, Python's error is set."""
    function = attach(symbol(STATE_SYMBOL))[State.view.value]
    return call(function, tensor, address(view.buffer), returns="int32") == 0


def describe_function(architecture: str) -> Function:
    """A method of the ndarray type. It gives the `Description` of its arguments, as bytes."""
    with tracing() as trace:
        ndarray = scalar_parameter("ndarray")
        objects, count = k.Array(buffer_parameter("objects", INDEX)), scalar_parameter("count")
        description = Description(architecture)
        for position in k.loop(count):
            kind = description.add_type(objects[position])
            with k.when(kind == ndarray):
                description.add_array(objects[position])
            with k.when(is_tensor(kind)):
                description.add_tensor(objects[position])
        leave(description.finish())
    return trace.function(DESCRIBE)


class Description:
    """Words that hold the address of each object's type, and each array's dtype and layout.

    They begin with the floating-point mode, so that what Python computed in one mode is not found
    in another. If there is a tensor, they end with torch's modes. They start on the stack, and move
    to the heap if they outgrow that.
    """

    def __init__(self, architecture: str) -> None:
        self._stack = address(k.allocate(INDEX, _STACK_WORDS, "words").buffer)
        self._start, self._room = k.Variable(self._stack, "start"), k.Variable(_STACK_WORDS, "room")
        self._count, self._has_tensor = k.Variable(0, "count"), k.Variable(False, "has_tensor")
        self._view = k.allocate(INDEX, len(View), "view")
        self.add(call("get_float_mode") & ~_STICKY_FLAGS[architecture])

    def add(self, word: Expr | int) -> None:
        attach(self._start.get())[self._count.get()] = word
        self._count.set(self._count.get() + 1)

    def add_type(self, python_object: Expr) -> Expr:
        """Begins an object, and gives its type."""
        self._reserve()
        self.add(kind := fields_of(python_object)[TYPE])
        return kind

    def add_array(self, array: Expr) -> None:
        fields = fields_of(array)
        self.add(fields[_DTYPE])
        self.add(rank := fields[_RANK] & 0xFF)
        self._add_axes(rank, fields[_SHAPE], fields[_STRIDES])

    def add_tensor(self, tensor: Expr) -> None:
        """One with no plain memory gets only a 0, which no other description has in that place."""
        view = self._view
        self._has_tensor.set(True)
        has_view = fill_view(view, tensor)
        rank = view[View.rank_and_dtype.value] & 0xFFFFFFFF
        with k.when(has_view & (rank <= _MOST_AXES) & (view[View.data.value] != 0)):
            self.add(view[View.device.value])
            self.add(view[View.rank_and_dtype.value])
            self._add_axes(rank, view[View.shape.value], view[View.strides.value])
            is_real = view[View.rank_and_dtype.value] >> 32 & 0xFF != _DLPACK_COMPLEX
            for number in k.loop(TENSOR_PROBES - is_real.astype(INDEX), name="probe"):
                probe = attach(symbol(STATE_SYMBOL))[State.tensor_probes.value + number]
                self._add_singleton(call("PyObject_CallOneArg", probe, tensor))
        with k.otherwise():
            call("PyErr_Clear")
            self.add(0)

    def finish(self) -> Expr:
        """Gives a new `bytes`, or null if Python's error is set."""
        for number in k.loop(k.where(self._has_tensor.get(), MODE_PROBES, 0), name="probe"):
            probe = attach(symbol(STATE_SYMBOL))[State.mode_probes.value + number]
            self._add_singleton(call("PyObject_CallNoArgs", probe))
        result = call("PyBytes_FromStringAndSize", self._start.get(), 8 * self._count.get())
        self.discard()
        return result

    def discard(self) -> None:
        with k.when(self._start.get() != self._stack):
            call("free", self._start.get())

    def _reserve(self) -> None:
        """Makes room for one object, and for what follows the last."""
        with k.when(self._count.get() + _ARGUMENT_WORDS > self._room.get()):
            self._room.set(2 * self._room.get())
            larger = call("malloc", 8 * self._room.get())
            for number in k.loop(k.where(larger != 0, self._count.get(), 0)):
                attach(larger)[number] = attach(self._start.get())[number]
            self.discard()
            with k.when(larger == 0):
                leave(call("PyErr_NoMemory"))
            self._start.set(larger)

    def _add_axes(self, rank: Expr, shape: Expr, strides: Expr) -> None:
        for axis in k.loop(rank):
            self.add(attach(shape)[axis])
            self.add(attach(strides)[axis])

    def _add_singleton(self, result: Expr) -> None:
        """If its call raised, so does the function."""
        with k.when(result == 0):
            self.discard()
            leave(0)
        self.add(result)
        call("Py_DecRef", result)
