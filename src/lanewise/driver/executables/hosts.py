"""The runtime's host function, for a caller that supplies all the memory.

The public function sets the frame's named slots, and the host does the rest as it does in Python.
Its statuses are small numbers, so that a header can list their messages.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise import kernel as k
from lanewise.driver.executables.kernels import Kernels, SharedKernel
from lanewise.driver.executables.weights import Weights
from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.memory import address, symbol
from lanewise.ir.sizes import Size
from lanewise.ir.statements import Failure
from lanewise.kernel.native import attach, call, leave
from lanewise.kernel.trace import scalar_parameter
from lanewise.passes.manage_memory import NO_MEMORY
from lanewise.runtime.executable import (
    Assume,
    Executable,
    Home,
    KernelCall,
    Memory,
    Operand,
    Reserve,
    Step,
    as_failure_of,
    located,
)
from lanewise.runtime.host_function import Header, HostFunction, Word, constant_word
from lanewise.runtime.launch import Launch

ARENA, WEIGHTS_SYMBOL = "arena", "lanewise_weights"
_ZERO = constant_word(0).slot
_TABLE = "table"


def argument_slot(number: int) -> object:
    return "argument", number


def capacity_slot(memory: Memory) -> object:
    return "capacity", memory


class ExportedHost(HostFunction):
    def __init__(
        self,
        executable: Executable,
        kernels: Kernels,
        failures_of: Callable[[SharedKernel], Sequence[Failure]],
    ) -> None:
        """`failures_of` says what a kernel's own statuses stand for."""
        # A public function that allocates gives the status 1 if it cannot.
        self.failures = [NO_MEMORY]
        self.weights = Weights()
        self._kernels, self._failures_of = kernels, failures_of
        self._statuses: dict[tuple[Failure, ...], int] = {}
        super().__init__(executable)
        self.function = replace(self.function, name="lanewise_host", exported=False)

    @property
    def frame_words(self) -> int:
        return self._slot_count

    def fill(self, frame: k.Array, values: dict[Any, k.Expr]) -> None:
        """Sets those of these named slots that the function reads."""
        frame[_ZERO] = 0
        for name, value in values.items():
            if name in self.slots:
                frame[self.slots[name]] = value

    def failure_status(self, step: Step, variant: int = 0) -> int:
        """The number of failures that come before this step's in the exported list."""
        failures = tuple(self._failures_of_step(step, variant))
        if failures not in self._statuses:
            self._statuses[failures] = len(self.failures)
            self.failures += failures
        return self._statuses[failures]

    def _failures_of_step(self, step: Step, variant: int) -> list[Failure]:
        match step:
            case KernelCall() if kernel := self._kernels.of(step.launches[variant]):
                return [as_failure_of(step, failure) for failure in self._failures_of(kernel)]
            case Assume(_, message, label):
                return [Failure("ValueError", located(message, [label]))]
            case Reserve(_, labels):
                message = "a size that depends on data is larger than it can be"
                return [Failure("ValueError", located(message, labels))]
        return []

    def _begin(self) -> None:
        self._frame = attach(scalar_parameter("frame"), name="frame")

    def _poll(self) -> None:
        """There is no Python, and so no Ctrl-C to look for."""

    def _place(self, operand: Operand) -> tuple[int, Size]:
        memory, offset = operand
        if memory.home is Home.argument:
            return self._slot(argument_slot(memory.number)), offset
        if memory.home is Home.arena:
            return self._slot(ARENA), memory.offset + offset
        return super()._place(operand)

    def _reserve(self, memory: Memory, failure: int) -> None:
        """Checks that a value fits the memory that the workspace has set aside for it.

        The size is computed as a float, so that it cannot overflow and look small.
        """
        self._slot(memory)
        capacity = self._frame[self._slot(capacity_slot(memory))].astype(DType.float64)
        with k.when(self._values([memory.nbytes], DType.float64)[0] > capacity):
            leave(failure)

    def _runnable(self, step: KernelCall) -> list[tuple[int, Launch, SharedKernel]]:
        """Each variant that a call can choose, with its number."""
        kernels = map(self._kernels.of, step.launches)
        variants = enumerate(zip(step.launches, kernels, strict=True))
        return [(number, launch, kernel) for number, (launch, kernel) in variants if kernel]


class TableHost(ExportedHost):
    """For object code. The launches are a table, so the code does not grow with the graph."""

    def __init__(
        self,
        executable: Executable,
        kernels: Kernels,
        failures_of: Callable[[SharedKernel], Sequence[Failure]],
    ) -> None:
        super().__init__(executable, kernels, failures_of)
        self._table_words = self._encode_table()

    def fill(self, frame: k.Array, values: dict[Any, k.Expr]) -> None:
        names = [WEIGHTS_SYMBOL, *(kernel.function.name for kernel in self._kernels.all)]
        addresses: dict[Any, k.Expr] = {name: symbol(name) for name in names}
        addresses[_TABLE] = address(k.constants(self._table_words).buffer)
        super().fill(frame, values | addresses)

    def _begin(self) -> None:
        super()._begin()
        self._table = attach(self._frame[self._slot(_TABLE)], name="table")
        most = max((len(kernel.function.parameters) for kernel in self._kernels.all), default=1)
        self._kernel_words = address(k.allocate(INDEX, most, "words").buffer)

    def _kernel_address(self, first_word: k.Expr) -> k.Expr:
        """A library may be loaded anywhere, so its table holds slots in place of addresses."""
        return self._frame[first_word]

    def _place(self, operand: Operand) -> tuple[int, Size]:
        memory, offset = operand
        if memory.home is Home.constant:
            return self._slot(WEIGHTS_SYMBOL), self.weights.offset_of(memory.data) + offset
        return super()._place(operand)

    def _encode_table(self) -> NDArray[np.int64]:
        table = [0] * (len(Header) + len(self.runs))
        for number, calls in enumerate(self.runs):
            table[len(Header) + number] = len(table)
            for step in calls:
                for variant, launch, kernel in self._runnable(step):
                    words = self._words(step, launch, kernel)
                    status = self.failure_status(step, variant)
                    table += [self._slot(kernel.function.name), status, len(words)]
                    for word in (self.size_word(launch.condition), *words):
                        table += word
            table.append(0)
        return np.array(table, np.int64)

    def _words(self, step: KernelCall, launch: Launch, kernel: SharedKernel) -> list[Word]:
        weights = self._slot(WEIGHTS_SYMBOL)
        words = [Word(weights, self.weights.offset_of(table)) for table in launch.constants]
        words += map(self.address_word, step.operands)
        for parameter in kernel.scalars:
            value = self._kernels.scalar(launch, parameter)
            if isinstance(value, float):
                (value,) = struct.unpack("q", struct.pack("d", value))
            words.append(self.size_word(value))
        return words + [Word(self._slot(name), 0) for name in kernel.context]


class CallingHost(ExportedHost):
    """For C. Each launch is a plain call, whose constant arguments a C compiler can see."""

    def _run(self, calls: list[KernelCall]) -> None:
        for step in calls:
            for variant, launch, kernel in self._runnable(step):
                with k.when(self._values([launch.condition])[0] > 0):
                    status = call(kernel.function.name, *self._arguments(step, launch, kernel))
                    with k.when(status != 0):
                        leave(self.failure_status(step, variant) + status)

    def _arguments(self, step: KernelCall, launch: Launch, kernel: SharedKernel) -> list[k.Expr]:
        arguments = [self._constant(table) for table in launch.constants]
        arguments += map(self._address, step.operands)
        for parameter in kernel.scalars:
            value = self._kernels.scalar(launch, parameter)
            is_float = isinstance(value, float)
            given = k.constant(value, DType.float64) if is_float else self._values([value])[0]
            arguments.append(given.astype(parameter.dtype))
        return arguments + [self._frame[self._slot(name)] for name in kernel.context]

    def _constant(self, array: NDArray[Any]) -> k.Expr:
        return symbol(f"{WEIGHTS_SYMBOL}{self.weights.number_of(array)}")

    def _address(self, operand: Operand) -> k.Expr:
        if operand.memory.home is Home.constant:
            return self._constant(operand.memory.data) + self._values([operand.offset])[0]
        slot, offset = self._place(operand)
        return self._frame[slot] + self._values([offset])[0]
