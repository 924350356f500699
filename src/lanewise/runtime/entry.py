"""The native functions that Python calls, and their arguments. The `_code` files have their bodies.

The *entry* runs every kernel. It is a `METH_FASTCALL` method of a *record*, bytes that hold all
that is known before the call. Its arguments are NumPy arrays or torch tensors, of the layouts
that the record was made for. It returns a status. A second function describes arrays, to find their
record by. A third repeats a whole call, as `shortcuts` explains. A fourth exchanges the thread's
floating-point mode.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

ENTRY, DESCRIBE, REPEAT = "lanewise_entry", "lanewise_describe", "lanewise_repeat"
EXCHANGE_FLOAT_MODE = "lanewise_exchange_float_mode"
KERNEL_MALLOC, KERNEL_FREE = "lanewise_malloc", "lanewise_free"
SPARE_BLOCK = "lanewise_spare_block"
# The key of a thread-local word, and the Python function that sets it if the stack is large enough.
STACK_KEY, APPROVE_STACK = "lanewise_stack_key", "lanewise_approve_stack"
MOST_ARGUMENTS = 1024  # That fit on the stack. A model or a jitted function may have more.
# Less work than this never wants a second thread. It keeps the GIL too, since taking that back
# could cost far more than the call.
SMALL_BYTES = 96 << 10
# As a table's address, it stands for so many bytes of the entry's own stack.
STACK_FRAME, STACK_FRAME_BYTES = 0, 4096
READ_ONLY, OVERLAP = -1, -2  # Statuses. Nothing has been written.
RAISED = -3  # A kernel's status when it has set a Python exception, which the entry passes on.
# For a shortcut: the values of a call, counting those in its tuples, and its arrays and its steps.
MOST_VALUES, MOST_SLOTS = 96, 128


class Field(IntEnum):
    """A record's first words. A Span for each array follows, then the tables and the scalars."""

    kernel = 0
    tables = 1
    scalars = 2
    releases_gil = 3
    threaded = 4
    spans = 5


class Known(IntEnum):
    """The record of the function that repeats calls: the addresses of some Python objects."""

    table = 0
    recording = 1
    plain_types = 2
    none = 3
    ndarray = 4
    tuple = 5
    dict = 6
    float = 7


class StepField(IntEnum):
    """The first words of a shortcut's step. Its operands follow."""

    function = 0
    is_kernel = 1
    operand_count = 2


class Span(NamedTuple):
    """The bytes that an array covers, counted from its first element."""

    low: int
    high: int
    written: bool
    # Arrays of one group, if it is not 0, may be the very same memory.
    group: int = 0


def record(
    kernel: int,
    tables: Sequence[int],
    spans: Sequence[Span],
    scalars: Sequence[int | float],
    releases_gil: bool,
    threaded: bool,
) -> bytes:
    """The kernel's arguments are the tables, the call's arrays, and the scalars."""
    start = record_start(kernel, tables, spans, len(scalars), releases_gil, threaded)
    return start + scalar_words(scalars)


def record_start(
    kernel: int,
    tables: Sequence[int],
    spans: Sequence[Span],
    scalar_count: int,
    releases_gil: bool,
    threaded: bool,
) -> bytes:
    """All of a record but its scalars."""
    words = [kernel, len(tables), scalar_count, releases_gil, threaded]
    words += [*(word for span in spans for word in span), *tables]
    return struct.pack(f"{len(words)}q", *words)


def scalar_words(scalars: Sequence[int | float]) -> bytes:
    codes = "".join(
        "d" if isinstance(scalar, float) else "q" if scalar < 0 else "Q" for scalar in scalars
    )
    return struct.pack(codes, *scalars)
