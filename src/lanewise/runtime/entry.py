"""The one function through which Python calls every kernel, written in the kernel language.

It is a `METH_FASTCALL` method of a *record*, bytes that hold all that is known before the call.
Its arguments are NumPy arrays of the layouts that the record was made for. It returns a status.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX
from lanewise.ir.expressions import Expr
from lanewise.ir.memory import address
from lanewise.ir.statements import Function
from lanewise.kernel.native import attach, call, leave
from lanewise.kernel.trace import buffer_parameter, scalar_parameter, tracing
from lanewise.runtime.pool import start_workers

ENTRY = "lanewise_entry"
MOST_ARGUMENTS = 1024
READ_ONLY, OVERLAP = -1, -2  # Statuses. Nothing has been written.

# A record's words: these, then a Span for each array, then the scalar arguments.
_KERNEL, _SCALARS, _RELEASES_GIL, _THREADED, _SPANS = range(5)

# From NumPy's C ABI: the words that follow the object's header, and a flag.
_HEADER_BYTES, _DATA, _FLAGS, _WRITEABLE = object.__basicsize__, 0, 6, 0x400


class Span(NamedTuple):
    """The bytes that an array covers, counted from its first element."""

    low: int
    high: int
    written: bool
    # Arrays of one group, if it is not 0, may be the very same memory.
    group: int = 0


def record(
    kernel: int,
    spans: Sequence[Span],
    scalars: Sequence[int | float],
    releases_gil: bool,
    threaded: bool,
) -> bytes:
    """The kernel's arguments are the arrays, then the scalars."""
    if len(spans) + len(scalars) > MOST_ARGUMENTS:
        raise ValueError(f"a kernel takes at most {MOST_ARGUMENTS} arguments and sizes")
    words = [
        kernel,
        len(scalars),
        releases_gil,
        threaded,
        *(word for span in spans for word in span),
    ]
    return struct.pack(f"{len(words)}q", *words) + scalar_words(scalars)


def scalar_words(scalars: Sequence[int | float]) -> bytes:
    codes = "".join(
        "d" if isinstance(each, float) else "q" if each < 0 else "Q" for each in scalars
    )
    return struct.pack(codes, *scalars)


def function() -> Function:
    with tracing() as trace:
        fields = attach(call("PyBytes_AsString", scalar_parameter("record")))
        objects, count = k.Array(buffer_parameter("objects", INDEX)), scalar_parameter("count")
        words = k.allocate(INDEX, MOST_ARGUMENTS, "words")

        def span(position: Expr) -> list[Expr]:
            return [fields[_SPANS + 4 * position + field] for field in range(4)]

        def finish(status: Expr | int) -> None:
            leave(call("PyLong_FromLongLong", status))

        for position in k.loop(count):
            array = attach(objects[position] + _HEADER_BYTES)
            words[position] = start = array[_DATA]
            low, high, written, group = span(position)
            with k.when((written != 0) & (array[_FLAGS] & _WRITEABLE == 0)):
                finish(READ_ONLY)
            for earlier in k.loop(position):
                other, (other_low, other_high, other_written, other_group) = (
                    words[earlier],
                    span(earlier),
                )
                meets = k.maximum(start + low, other + other_low) < k.minimum(
                    start + high, other + other_high
                )
                in_place = (start == other) & (group == other_group) & (group != 0)
                with k.when(meets & ~in_place & (written | other_written != 0)):
                    finish(OVERLAP)
        for position in k.loop(fields[_SCALARS]):
            words[count + position] = fields[_SPANS + 4 * count + position]

        with k.when(fields[_THREADED] != 0):
            start_workers()
        with k.when(fields[_RELEASES_GIL] == 0):
            finish(call(fields[_KERNEL], address(words.buffer)))
        thread_state = call("PyEval_SaveThread")
        status = call(fields[_KERNEL], address(words.buffer))
        call("PyEval_RestoreThread", thread_state)
        finish(status)
    return trace.function(ENTRY)
