"""Generates the native function that runs an executable.

The function works out sizes, addresses and control flow, and leaves their values in a *frame* of
64-bit slots. The launches themselves are data, in a *table*, so the function's size does not grow
with the graph, and all graphs with fixed sizes and no control flow share one function.

Its arguments are the table, the workspace, the call's arrays and results, and the open sizes.

    table   how many arguments follow it, where the arena starts, where each run starts, the runs
    run     rows, and then a 0
    row     a kernel's address, the step's number, how many words it takes, a condition, the words
    word    a slot, and a number to add to that slot's value
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.memory import address
from lanewise.ir.sizes import Atom, OpenSize, Size, fold
from lanewise.ir.statements import Function
from lanewise.kernel.native import attach, call, leave
from lanewise.kernel.trace import buffer_parameter, tracing
from lanewise.runtime.entry import MOST_ARGUMENTS
from lanewise.runtime.executable import (
    Assume,
    Branch,
    Call,
    Executable,
    Home,
    Loop,
    Memory,
    Operand,
    ReadSize,
    Reserve,
    SetSizes,
    Step,
    walk_steps,
)
from lanewise.runtime.kernels import KERNEL_SYMBOL

STEP_SHIFT = 20  # A failure's status is its step's number, shifted, plus the kernel's status.
ALIGNMENT = 64
_ZERO, _WORKSPACE, _ARRAYS = range(3)  # The first slots. The workspace begins with the frame.
_LARGEST_BYTES = 2.0**56
_ON_VALUES = {"//": operator.floordiv, "min": k.minimum, "max": k.maximum}


class Word(NamedTuple):
    slot: int
    addend: int


class HostFunction:
    """The function, and where it keeps each thing."""

    def __init__(self, executable: Executable) -> None:
        self.steps = list(walk_steps(executable.steps))
        self._numbers = {id(step): number for number, step in enumerate(self.steps)}
        given = [
            result.memory for result in executable.results if result.memory.home is Home.result
        ]
        first_result = _ARRAYS + executable.arguments
        self.slots: dict[object, int] = {
            name: slot for slot, name in enumerate([*given, *executable.symbols], first_result)
        }
        self.arguments = first_result + len(self.slots) - 1
        self._slot_count = self.arguments + 1
        self.runs: list[list[Call]] = []
        self.heap = list(dict.fromkeys(s.memory for s in self.steps if isinstance(s, Reserve)))
        with tracing() as trace:
            words = k.Array(buffer_parameter("words", INDEX))
            self._table, self._frame = attach(words[0]), attach(words[1])
            self._frame[_ZERO] = 0
            for slot in k.loop(1, self._table[0] + 1):
                self._frame[slot] = words[slot]
            self._words = k.allocate(INDEX, MOST_ARGUMENTS, "arguments")
            for memory in self.heap:
                self._frame[self._slot(memory)] = 0
            self._emit(executable.steps)
        self.function: Function = trace.function(KERNEL_SYMBOL)

    @property
    def frame_bytes(self) -> int:
        """The arena starts here. It is known only once the function has been generated."""
        return -(-8 * self._slot_count // ALIGNMENT) * ALIGNMENT

    def number_of(self, step: Step) -> int:
        return self._numbers[id(step)]

    def size_word(self, size: Size) -> Word:
        return Word(self.slots[_ZERO, size], 0) if isinstance(size, OpenSize) else Word(_ZERO, size)

    def address_word(self, operand: Operand) -> Word:
        base, offset = self._place(operand)
        extra = self.frame_bytes if operand.memory.home is Home.arena else 0
        if isinstance(offset, OpenSize):
            return Word(self.slots[base, offset], extra)
        return Word(base, offset + extra)

    def _place(self, operand: Operand) -> tuple[int, Size]:
        """The slot that an address counts from, and how far on it is."""
        memory, offset = operand
        match memory.home:
            case Home.argument:
                return _ARRAYS + memory.number, offset
            case Home.constant:
                return _ZERO, memory.data.ctypes.data + offset
            case Home.arena:
                return _WORKSPACE, memory.offset + offset
        return self._slot(memory), offset

    def _slot(self, name: object) -> int:
        if name not in self.slots:
            self.slots[name] = self._slot_count
            self._slot_count += 1
        return self.slots[name]

    def _values(self, sizes: Sequence[Size], dtype: DType = INDEX) -> list[k.Expr]:
        """From the symbols' present values."""
        known: dict[Atom, k.Expr] = {}

        def leaf(symbol: Atom) -> k.Expr:
            return self._frame[self._slot(symbol)].astype(dtype)

        zero = k.constant(0, dtype)
        return [zero + fold(size, leaf, _ON_VALUES, known) for size in sizes]

    def _emit(self, steps: Sequence[Step]) -> None:
        calls: list[Call] = []
        for step in [*steps, None]:
            if isinstance(step, Call):
                calls.append(step)
                continue
            if calls:
                self._run(calls)
                calls = []
            if step is not None:
                self._emit_control(step)

    def _emit_control(self, step: Step) -> None:
        failure = self.number_of(step) << STEP_SHIFT | 1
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
            case Loop(condition, body):
                for _ in k.while_loop(lambda: self._load(condition, DType.bool)):
                    self._emit(body)

    def _reserve(self, memory: Memory, failure: int) -> None:
        slot = self._slot(memory)
        call("free", self._frame[slot])
        self._frame[slot] = 0
        # As a float, a product of sizes cannot overflow and look small.
        (rough,) = self._values([memory.nbytes], DType.float64)
        with k.when(rough < _LARGEST_BYTES):
            self._frame[slot] = call("malloc", self._values([memory.nbytes])[0] + 1)
        with k.when(self._frame[slot] == 0):
            leave(failure)

    def _load(self, operand: Operand, dtype: DType) -> k.Expr:
        base, offset = self._place(operand)
        if operand.memory.home is Home.constant:
            return k.constant(operand.memory.data.reshape(-1)[0].item(), dtype)
        arena = self._table[1] if operand.memory.home is Home.arena else 0
        return attach(self._frame[base] + arena + self._values([offset])[0], dtype)[0]

    def _run(self, calls: list[Call]) -> None:
        places = [self._place(operand) for step in calls for operand in step.operands]
        for launch in (launch for step in calls for launch in step.launches):
            places += [(_ZERO, size) for size in (launch.condition, *launch.scalars.values())]
        wanted = list(dict.fromkeys(place for place in places if isinstance(place[1], OpenSize)))
        values = self._values([size for _, size in wanted])
        for (base, size), value in zip(wanted, values, strict=True):
            self._frame[self._slot((base, size))] = self._frame[base] + value
        self._walk_table(self._table[2 + len(self.runs)])
        self.runs.append(calls)

    def _walk_table(self, start: k.Expr) -> None:
        table, cursor = self._table, k.Variable(start, "row")

        def word(position: k.Expr) -> k.Expr:
            return self._frame[table[position]] + table[position + 1]

        for _ in k.while_loop(lambda: table[cursor.get()] != 0):
            row = cursor.get()
            count = table[row + 2]
            with k.when(word(row + 3) > 0):
                for number in k.loop(count):
                    self._words[number] = word(row + 5 + 2 * number)
                status = call(table[row], address(self._words.buffer))
                with k.when(status != 0):
                    leave(table[row + 1] << STEP_SHIFT | status)
            cursor.set(row + 5 + 2 * count)
