"""Finds a call's shortcut and follows it, in the kernel language. See `runtime.shortcuts`."""

from __future__ import annotations

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX
from lanewise.ir.expressions import Expr
from lanewise.ir.memory import address
from lanewise.ir.statements import Function
from lanewise.kernel.native import attach, call, leave
from lanewise.kernel.trace import buffer_parameter, scalar_parameter, tracing
from lanewise.runtime.describe_code import Description, fields_of, is_tensor
from lanewise.runtime.entry import MOST_SLOTS, MOST_VALUES, REPEAT, Known, StepField


def repeat_function(architecture: str) -> Function:
    """A method of a record of `Known` addresses. It gives the call's result, or None.

    If the record has no table, it gives a tuple of the call's key and its arrays instead.
    """
    with tracing() as trace:
        known = attach(call("PyBytes_AsString", scalar_parameter("record")))
        objects, count = k.Array(buffer_parameter("objects", INDEX)), scalar_parameter("count")
        _miss_while_recording(known)
        values, slots = _Objects(MOST_VALUES, "values"), _Objects(MOST_SLOTS, "slots")
        for position in k.loop(count):
            values.append(objects[position])
        key = _key(known, values, slots, architecture)
        with k.when(known[Known.table.value] == 0):
            leave(slots.as_tuple_after(key))
        shortcut = call("PyDict_GetItemWithError", known[Known.table.value], key)
        call("Py_DecRef", key)
        with k.when(shortcut == 0):
            with k.when(call("PyErr_Occurred") != 0):
                leave(0)
            _miss(known)
        # A kernel releases the GIL, and another thread may then empty the table.
        call("Py_IncRef", shortcut)
        code = attach(call("PyBytes_AsString", call("PyTuple_GetItem", shortcut, 0)))
        result = _follow(known, code, slots)
        call("Py_DecRef", shortcut)
        leave(result)
    return trace.function(REPEAT)


class _Objects:
    """A list of references, on the stack."""

    def __init__(self, room: int, name: str) -> None:
        self.items, self.length = k.allocate(INDEX, room, name), k.Variable(0, "length")

    def append(self, item: Expr) -> None:
        self.items[self.length.get()] = item
        self.length.set(self.length.get() + 1)

    def index(self, item: Expr) -> Expr:
        """Or else the length."""
        found = k.Variable(self.length.get(), "found")
        for position in k.loop(self.length.get()):
            found.set(k.where(self.items[position] == item, position, found.get()))
        return found.get()

    def as_tuple_after(self, first: Expr) -> Expr:
        """It takes over the reference to `first`. It is null if Python's error is set."""
        result = call("PyTuple_New", self.length.get() + 1)
        with k.when(result == 0):
            call("Py_DecRef", first)
        with k.otherwise():
            call("PyTuple_SetItem", result, 0, first)
            for position in k.loop(self.length.get()):
                call("Py_IncRef", self.items[position])
                call("PyTuple_SetItem", result, position + 1, self.items[position])
        return result


def _miss(known: k.Array) -> None:
    call("Py_IncRef", known[Known.none.value])
    leave(known[Known.none.value])


def _miss_while_recording(known: k.Array) -> None:
    """A recording must see each kernel that runs."""
    recording = k.allocate(INDEX, 1, "recording")
    recording[0] = 0
    call("PyContextVar_Get", known[Known.recording.value], 0, address(recording.buffer))
    with k.when(recording[0] != 0):
        call("Py_DecRef", recording[0])
        _miss(known)


def _key(known: k.Array, values: _Objects, arrays: _Objects, architecture: str) -> Expr:
    """A tuple of a description and the plain values. It also lists the distinct `arrays`.

    `values` is a queue, to which each tuple and dict adds what it holds.
    """
    description, plain = Description(architecture), _Objects(MOST_VALUES, "plain")
    position, has_key = k.Variable(0, "position"), k.Variable(True, "has_key")
    for _ in k.while_loop(lambda: has_key.get() & (position.get() < values.length.get())):
        value = values.items[position.get()]
        position.set(position.get() + 1)
        kind = description.add_type(value)
        is_ndarray = kind == known[Known.ndarray.value]
        is_tuple = kind == known[Known.tuple.value]
        with k.when(is_ndarray | is_tensor(kind)):
            description.add(slot := arrays.index(value))
            with k.when(slot == arrays.length.get()):
                arrays.append(value)
                with k.when(is_ndarray):
                    description.add_array(value)
                with k.otherwise():
                    description.add_tensor(value)
        with k.otherwise():
            with k.when(is_tuple | (kind == known[Known.dict.value])):
                description.add(size := call("PyObject_Size", value))
                has_key.set(values.length.get() + k.where(is_tuple, size, 2 * size) <= MOST_VALUES)
                with k.when(has_key.get()):
                    _add_contents(values, value, is_tuple, size)
            with k.otherwise():
                has_key.set(_add_scalar(known, description, plain, value, kind))
    with k.when(~has_key.get()):
        description.discard()
        _miss(known)
    with k.when((words := description.finish()) == 0):
        leave(0)
    with k.when((key := plain.as_tuple_after(words)) == 0):
        leave(0)
    return key


def _add_contents(values: _Objects, container: Expr, is_tuple: Expr, size: Expr) -> None:
    entry = k.allocate(INDEX, 3, "entry")  # A cursor, a key and its value.
    entry[0], start = 0, address(entry.buffer)
    for position in k.loop(size):
        with k.when(is_tuple):
            values.append(call("PyTuple_GetItem", container, position))
        with k.otherwise():
            call("PyDict_Next", container, start, start + 8, start + 16)
            values.append(entry[1])
            values.append(entry[2])


def _add_scalar(
    known: k.Array, description: Description, plain: _Objects, value: Expr, kind: Expr
) -> Expr:
    """Gives whether the value can be part of a key."""
    is_float = kind == known[Known.float.value]
    is_known = k.Variable(is_float | (value == known[Known.none.value]), "is_known")
    with k.when(is_float):
        description.add(fields_of(value)[0])  # Its bits, since 0.0 and -0.0 are equal.
    with k.when(~is_known.get()):
        types, number = known[Known.plain_types.value], k.Variable(0, "number")
        count = call("PyList_Size", types)
        for _ in k.while_loop(lambda: ~is_known.get() & (number.get() < count)):
            base = call("PyList_GetItem", types, number.get())
            is_known.set(call("PyType_IsSubtype", kind, base, returns="int32") != 0)
            number.set(number.get() + 1)
        plain.append(value)
    return is_known.get()


def _follow(known: k.Array, code: k.Array, slots: _Objects) -> Expr:
    """Makes each step's call, whose result takes the next slot. Gives a new reference, or null."""
    given, operands = slots.length.get(), k.allocate(INDEX, MOST_SLOTS, "operands")
    step, outcome = k.Variable(0, "step"), k.Variable(0, "outcome")
    is_running = k.Variable(True, "is_running")
    for _ in k.while_loop(lambda: is_running.get()):
        function, is_kernel, count = (code[step.get() + field.value] for field in StepField)
        for position in k.loop(count):
            operand = code[step.get() + len(StepField) + position]
            is_slot = operand < MOST_SLOTS
            operands[position] = k.where(
                is_slot, slots.items[k.where(is_slot, operand, 0)], operand
            )
        step.set(step.get() + len(StepField) + count)
        with k.when(function == 0):  # The last step names the result.
            outcome.set(operands[0])
            is_running.set(False)
        with k.otherwise():
            result = call("PyObject_Vectorcall", function, address(operands.buffer), count, 0)
            with k.when(result == 0):
                is_running.set(False)
            with k.otherwise():
                slots.append(result)
                with k.when(is_kernel != 0):
                    with k.when(call("PyObject_IsTrue", result, returns="int32") != 0):
                        outcome.set(known[Known.none.value])
                        is_running.set(False)
    call("Py_IncRef", outcome.get())  # These two functions accept null.
    for position in k.loop(given, slots.length.get()):
        call("Py_DecRef", slots.items[position])
    return outcome.get()
