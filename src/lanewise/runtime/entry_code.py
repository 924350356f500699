"""The functions that `runtime.entry` describes, written in the kernel language."""

from __future__ import annotations

from collections.abc import Callable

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
    STACK_KEY,
    Field,
)
from lanewise.runtime.pool import start_workers

# From NumPy's C ABI: the words that follow the object's header, and a flag.
_HEADER_BYTES, _WRITEABLE = object.__basicsize__, 0x400
_TYPE, _DATA, _RANK, _SHAPE, _STRIDES, _BASE, _DTYPE, _FLAGS = range(-1, 7)

# The bits of the floating-point mode's register that only record past exceptions.
_STICKY_FLAGS = {"x86_64": 0x3F, "aarch64": 0}


def functions(architecture: str) -> tuple[Function, ...]:
    return _entry(), _describe(architecture), _exchange_float_mode()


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

        for position in k.loop(count):
            array = attach(objects[position] + _HEADER_BYTES)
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
        for position in k.loop(tables):
            words[position] = fields[Field.spans.value + 4 * count + position]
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

    For an array they go on with its dtype's address, its rank, its shape and its strides.
    They begin with the floating-point mode, so that what Python computed in one mode is not found
    in another.
    """
    with tracing() as trace:
        ndarray = scalar_parameter("ndarray")
        objects, count = k.Array(buffer_parameter("objects", INDEX)), scalar_parameter("count")

        def visit(add: Callable[[Expr], None]) -> None:
            add(call("get_float_mode") & ~_STICKY_FLAGS[architecture])
            for position in k.loop(count):
                fields = attach(objects[position] + _HEADER_BYTES)
                add(fields[_TYPE])
                with k.when(fields[_TYPE] == ndarray):
                    add(fields[_DTYPE])
                    add(rank := fields[_RANK] & 0xFF)
                    for axis in k.loop(rank):
                        add(attach(fields[_SHAPE])[axis])
                        add(attach(fields[_STRIDES])[axis])

        size = k.Variable(0, "size")
        visit(lambda _: size.set(size.get() + 8))
        result = call("PyBytes_FromStringAndSize", 0, size.get())
        with k.when(result != 0):
            cursor = k.Variable(call("PyBytes_AsString", result), "cursor")

            def write(word: Expr) -> None:
                attach(cursor.get())[0] = word
                cursor.set(cursor.get() + 8)

            visit(write)
        leave(result)
    return trace.function(DESCRIBE)


def _exchange_float_mode() -> Function:
    with tracing() as trace:
        mode, previous = scalar_parameter("mode"), call("get_float_mode")
        call("set_float_mode", mode)
        leave(previous)
    return trace.function(EXCHANGE_FLOAT_MODE)
