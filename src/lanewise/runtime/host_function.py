"""Generates the native function that runs an executable.

The function works out sizes, addresses and control flow, and leaves their values in a *frame* of
64-bit slots. The launches themselves are data, in a *table*, so the function's size does not grow
with the graph, and all graphs with fixed sizes and no control flow share one function.

Its arguments are the table, the frame, the call's arrays and results, the open sizes, and whether
the call is long enough to poll for signals.

    table   the fields of `Header`, where each run starts, the runs
    run     a row for each kernel between two steps of control flow, and then a 0
    row     a kernel's address, its `failure_status`, its number of words, a condition, the words
    word    a slot, and a number to add to that slot's value
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.errors import Error
from lanewise.ir.sizes import Atom, OpenSize, Size, fold
from lanewise.ir.statements import Function
from lanewise.ir.symbols import KERNEL_SYMBOL
from lanewise.kernel.native import attach, call, leave
from lanewise.kernel.trace import buffer_parameter, tracing
from lanewise.runtime.executable import (
    Assume,
    Branch,
    Executable,
    Home,
    KernelCall,
    Memory,
    Operand,
    ReadSize,
    Reserve,
    SetSizes,
    Step,
    WhileLoop,
    walk_steps,
)
from lanewise.runtime.polling import SignalPoller

ALIGNMENT = 64
_ZERO, _ARENA, _ARRAYS = range(3)  # The first slots.
_ROW_STATUS, _ROW_COUNT, _ROW_CONDITION, _ROW_WORDS = 1, 2, 3, 5  # Positions in a row.
_STATUS_FIELD_BITS = 16
_LARGEST_BYTES = 2.0**56
_ON_VALUES = {"//": operator.floordiv, "min": k.minimum, "max": k.maximum}


class Header(IntEnum):
    """The first words of the table."""

    last_argument = 0  # The position of the argument that says whether the call is long.
    kernel_words = 1  # How many bytes after the frame's start a kernel's arguments are gathered.
    arena = 2  # How many bytes after the frame's start the arena is.


class Word(NamedTuple):
    slot: int
    addend: int


def constant_word(value: int) -> Word:
    return Word(_ZERO, value)


def size_expressions(
    sizes: Sequence[Size], leaf: Callable[[Atom], k.Expr], dtype: DType = INDEX
) -> list[k.Expr]:
    """`leaf` gives each symbol's value, as a `dtype`."""
    known: dict[Atom, k.Expr] = {}
    zero = k.constant(0, dtype)
    try:
        return [zero + fold(size, leaf, _ON_VALUES, known) for size in sizes]
    except ValueError as error:  # A coefficient does not fit the dtype.
        raise Error(
            "an array's size is too large for 64 bits: "
            "look for a huge pad, stride, repeat or shape among the constants"
        ) from error


class Fault(NamedTuple):
    """What a positive status says."""

    step: Step
    variant: int  # Which of a call's launches failed.
    kernel_status: int


class HostFunction:
    """The function, and where it keeps each thing."""

    def __init__(self, executable: Executable) -> None:
        self._steps = list(walk_steps(executable.steps))
        self._step_numbers = {id(step): number for number, step in enumerate(self._steps)}
        memories = (result.memory for result in executable.results)
        new_arrays = [memory for memory in memories if memory.home is Home.result]
        first_result = _ARRAYS + executable.arguments
        # A slot is named by a memory, by a symbol, or by another slot and a size to add to it.
        self.slots: dict[object, int] = {
            name: slot for slot, name in enumerate([*new_arrays, *executable.symbols], first_result)
        }
        self._slot_count = self._last_argument = first_result + len(self.slots)
        reserved = (step.memory for step in self._steps if isinstance(step, Reserve))
        # The caller sets these to 0 before a call, and frees what they hold after it.
        self.heap_slots = [self._unaligned_slot(memory) for memory in dict.fromkeys(reserved)]
        self.runs: list[list[KernelCall]] = []
        with tracing() as trace:
            self._begin()
            self._emit([step for step in executable.steps if not executable.checks_early(step)])
        self.function: Function = trace.function(KERNEL_SYMBOL)

        word_counts = (
            len(launch.constants) + len(step.operands) + len(launch.scalars)
            for step in executable.calls
            for launch in step.launches
        )
        frame_words = self._slot_count + max(word_counts, default=0)
        self.frame_bytes = -(-8 * frame_words // ALIGNMENT) * ALIGNMENT

    @property
    def header(self) -> list[int]:
        """For an arena that follows the frame."""
        return [self._last_argument, 8 * self._slot_count, self.frame_bytes]

    def failure_status(self, step: Step, variant: int = 0) -> int:
        """A failure returns this plus the kernel's status, or plus 1 if no kernel failed."""
        return (self._step_numbers[id(step)] << _STATUS_FIELD_BITS | variant) << _STATUS_FIELD_BITS

    def fault_of(self, status: int) -> Fault:
        rest, kernel_status = divmod(status, 1 << _STATUS_FIELD_BITS)
        step_number, variant = divmod(rest, 1 << _STATUS_FIELD_BITS)
        return Fault(self._steps[step_number], variant, kernel_status)

    def size_word(self, size: Size) -> Word:
        return self._word(_ZERO, size)

    def address_word(self, operand: Operand) -> Word:
        """For a constant, the table's writer adds the address, so that no code holds one."""
        return self._word(*self._place(operand))

    def _begin(self) -> None:
        """Declares the function's parameters, and fills the frame's first slots."""
        arguments = k.Array(buffer_parameter("arguments", INDEX))
        self._table, self._frame = attach(arguments[0]), attach(arguments[1])
        self._kernel_words = arguments[1] + self._table[Header.kernel_words.value]
        self._frame[_ZERO] = 0
        self._frame[_ARENA] = arguments[1] + self._table[Header.arena.value]
        last_argument = self._table[Header.last_argument.value]
        for slot in k.loop(_ARRAYS, last_argument):
            self._frame[slot] = arguments[slot]
        self._signals = SignalPoller(is_long=arguments[last_argument] != 0)

    def _poll(self) -> None:
        self._signals.poll()

    def _kernel_address(self, first_word: k.Expr) -> k.Expr:
        """From the first word of its row."""
        return first_word

    def _word(self, base: int, addend: Size) -> Word:
        """An open addend is already in a slot, since the function computes it before each run."""
        if isinstance(addend, OpenSize):
            return Word(self.slots[base, addend], 0)
        return Word(base, addend)

    def _place(self, operand: Operand) -> tuple[int, Size]:
        """The slot that an address counts from, and how far on it is."""
        memory, offset = operand
        match memory.home:
            case Home.argument:
                return _ARRAYS + memory.number, offset
            case Home.constant:
                return _ZERO, offset
            case Home.arena:
                return _ARENA, memory.offset + offset
        return self._slot(memory.block or memory), memory.offset + offset

    def _unaligned_slot(self, memory: Memory) -> int:
        return self._slot((memory, "as allocated"))

    def _slot(self, name: object) -> int:
        if name not in self.slots:
            self.slots[name] = self._slot_count
            self._slot_count += 1
        return self.slots[name]

    def _values(self, sizes: Sequence[Size], dtype: DType = INDEX) -> list[k.Expr]:
        """From the symbols' present values."""

        def leaf(symbol: Atom) -> k.Expr:
            return self._frame[self._slot(symbol)].astype(dtype)

        return size_expressions(sizes, leaf, dtype)

    def _emit(self, steps: Sequence[Step]) -> None:
        calls: list[KernelCall] = []
        for step in [*steps, None]:
            if isinstance(step, KernelCall):
                calls.append(step)
                continue
            if calls:
                self._run(calls)
                calls = []
            if step is not None:
                self._emit_control(step)

    def _emit_control(self, step: Step) -> None:
        failure = self.failure_status(step) + 1
        match step:
            case Assume(margin=margin):
                with k.when(self._values([margin])[0] < 0):
                    leave(failure)
            case Reserve(memory):
                self._reserve(memory, failure)
            case ReadSize(symbol, source):
                self._frame[self._slot(symbol)] = k.maximum(self._load(source, INDEX), 0)
            case SetSizes(values):
                for symbol, value in zip(values, self._values([*values.values()]), strict=True):
                    self._frame[self._slot(symbol)] = value
            case Branch(condition, then, otherwise):
                with k.when(self._load(condition, DType.bool)):
                    self._emit(then)
                with k.otherwise():
                    self._emit(otherwise)
            case WhileLoop(condition, body):
                for _ in k.while_loop(lambda: self._load(condition, DType.bool)):
                    self._poll()
                    self._emit(body)

    def _reserve(self, memory: Memory, failure: int) -> None:
        slot = self._unaligned_slot(memory)
        call("free", self._frame[slot])
        self._frame[slot] = 0
        # As a float, a product of sizes cannot overflow and look small.
        (rough,) = self._values([memory.nbytes], DType.float64)
        with k.when(rough < _LARGEST_BYTES):
            self._frame[slot] = call("malloc", self._values([memory.nbytes])[0] + ALIGNMENT)
        with k.when(self._frame[slot] == 0):
            leave(failure)
        self._frame[self._slot(memory)] = (self._frame[slot] + ALIGNMENT - 1) & -ALIGNMENT

    def _load(self, operand: Operand, dtype: DType) -> k.Expr:
        base, offset = self._place(operand)
        if operand.memory.home is Home.constant:
            return k.constant(operand.memory.data.reshape(-1)[0].item(), dtype)
        return attach(self._frame[base] + self._values([offset])[0], dtype)[0]

    def _run(self, calls: list[KernelCall]) -> None:
        places = [self._place(operand) for step in calls for operand in step.operands]
        for launch in (launch for step in calls for launch in step.launches):
            places += [(_ZERO, size) for size in (launch.condition, *launch.scalars.values())]
        wanted = list(dict.fromkeys(place for place in places if isinstance(place[1], OpenSize)))
        values = self._values([size for _, size in wanted])
        for (base, size), value in zip(wanted, values, strict=True):
            self._frame[self._slot((base, size))] = self._frame[base] + value
        self._walk_table(self._table[len(Header) + len(self.runs)])
        self.runs.append(calls)

    def _walk_table(self, start: k.Expr) -> None:
        table, cursor = self._table, k.Variable(start, "row")

        def word(position: k.Expr) -> k.Expr:
            return self._frame[table[position]] + table[position + 1]

        for _ in k.while_loop(lambda: table[cursor.get()] != 0):
            row = cursor.get()
            count = table[row + _ROW_COUNT]
            with k.when(word(row + _ROW_CONDITION) > 0):
                self._poll()
                for number in k.loop(count):
                    attach(self._kernel_words)[number] = word(row + _ROW_WORDS + 2 * number)
                status = call(self._kernel_address(table[row]), self._kernel_words)
                with k.when(status != 0):
                    leave(table[row + _ROW_STATUS] + status)
            cursor.set(row + _ROW_WORDS + 2 * count)
