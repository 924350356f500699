"""The functions that `runtime.entry` describes, written in the kernel language."""

from __future__ import annotations

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX
from lanewise.ir.expressions import Expr, as_index
from lanewise.ir.memory import address, symbol
from lanewise.ir.statements import Function
from lanewise.kernel.native import attach, call, leave
from lanewise.kernel.trace import buffer_parameter, scalar_parameter, tracing
from lanewise.runtime.describe_code import (
    DATA,
    FLAGS,
    TYPE,
    WRITEABLE,
    describe_function,
    fields_of,
    fill_view,
    is_tensor,
)
from lanewise.runtime.entry import (
    APPROVE_STACK,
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
from lanewise.runtime.native_tensors import View
from lanewise.runtime.pool import start_workers
from lanewise.runtime.shortcut_code import repeat_function


def functions(architecture: str) -> tuple[Function, ...]:
    finders = describe_function(architecture), repeat_function(architecture)
    return _entry(), *finders, _exchange_float_mode()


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
            array = fields_of(objects[position])
            with k.when(is_tensor(array[TYPE])):
                with k.when(~fill_view(view, objects[position])):
                    finish(RAISED)
                words[tables + position] = view[View.data.value] + view[View.byte_offset.value]
            with k.otherwise():
                words[tables + position] = array[DATA]
                with k.when((span(position)[2] != 0) & (array[FLAGS] & WRITEABLE == 0)):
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


def _exchange_float_mode() -> Function:
    with tracing() as trace:
        mode, previous = scalar_parameter("mode"), call("get_float_mode")
        call("set_float_mode", mode)
        leave(previous)
    return trace.function(EXCHANGE_FLOAT_MODE)
