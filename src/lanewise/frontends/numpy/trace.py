"""One run of a jitted function: its buffers, and when the work on its tape is done.

In a function that is *sealed*, nothing but traced arrays can reach the caller's, so all work waits
until the function returns. In any other, Python code could change such an *outside* array between
any two operations. An operation that reads one therefore copies it, or runs at once.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from lanewise.frontends.numpy import constants
from lanewise.frontends.numpy.interruptions import NotPure, SourceLine, refusal, users_place
from lanewise.frontends.numpy.layouts import Order
from lanewise.frontends.numpy.outlines import Delivery
from lanewise.frontends.numpy.programs import Programs, SizedExecutable
from lanewise.frontends.numpy.tape import Recording, Tape
from lanewise.ir.errors import ArgumentError
from lanewise.runtime.arrays import mark_written
from lanewise.runtime.devices import CPU, Device, device_of
from lanewise.runtime.gpu.backend import DeviceArray
from lanewise.transforms.interface import Output

# An outside array up to this size is copied when it is read, so that its readers can still fuse.
_SNAPSHOT_BYTES = 64 << 10
_DEVICE_SNAPSHOT_BYTES = 16 << 20

active: ContextVar[Trace | None] = ContextVar("trace", default=None)


class BaseMemory:
    """The memory that an array and its views share. Its elements are in `array` or on the tape."""

    __slots__ = (
        "__weakref__",
        "array",
        "home",
        "is_outside",
        "is_variable",
        "order",
        "original",
        "slot",
        "source",
        "trace",
    )

    def __init__(self, trace: Trace, slot: int | None, order: Order) -> None:
        self.trace = trace
        self.order = order
        self.slot = slot  # Its present value, if the tape has that.
        self.array: Any = None
        self.source: int | None = None  # The slot that reads `array`.
        # The caller's own object and its memory, which a sealed flush leaves as it was.
        self.original: Any = None
        self.home: Any = None
        self.is_outside = False
        self.is_variable = True
        trace.buffers.append(weakref.ref(self))

    @property
    def is_pending(self) -> bool:
        return self.slot != self.source

    @property
    def is_changed(self) -> bool:
        return self.is_pending or self.array is not self.home


class Break(NamedTuple):
    reason: str
    place: SourceLine


class _OutsideWrite(NamedTuple):
    value: int
    replaced: int
    buffer: BaseMemory


class Trace:
    def __init__(
        self,
        programs: Programs,
        *,
        is_sealed: bool,
        forbids_breaks: str = "",
        is_export: bool = False,
    ) -> None:
        """`forbids_breaks` is what to say if one happens. In an export, no kernel may run."""
        self.programs = programs
        self.is_sealed = is_sealed
        self.forbids_breaks = forbids_breaks
        self.is_export = is_export
        self.tape = Tape()
        self.device = CPU
        self.breaks: dict[Break, None] = {}
        self.ran: list[SizedExecutable] = []
        self.buffers: list[weakref.ref[BaseMemory]] = []
        self.outside: list[BaseMemory] = []  # Only a sealed trace knows them all.
        self.is_open = True
        self.has_counted_arrays = False
        self.no_replay = ""  # Why a later call cannot just run the same program, if it cannot.
        self.depth = 0  # How many traced operations are under way, one inside another.
        self.must_run = False  # The operation that is under way cannot wait.
        self.numpy: Callable[[], Any] = lambda: np  # The module, as the function may see it.
        self._writes: list[_OutsideWrite] = []
        self._slots_in_place: dict[int, int] = {}  # By the id of an outside array.
        self._slots_before_checks: dict[BaseMemory, int | None] = {}
        self._thread = threading.get_ident()

    def holding(self, array: Any, order: Order, original: Any) -> BaseMemory:
        """A buffer for an array in memory. It is an outside one if it has an `original`."""
        if isinstance(array, DeviceArray):
            self._move_to(device_of(array))
        buffer = BaseMemory(self, None, order)
        buffer.array = buffer.home = array
        buffer.original = original
        buffer.is_outside = original is not None
        if buffer.is_outside and self.is_sealed:
            self.outside.append(buffer)
        return buffer

    def _move_to(self, device: Device) -> None:
        if self.device not in (CPU, device):
            raise ArgumentError(
                f"the arrays are on {self.device} and {device}, but must be on one: "
                "move them with lw.to_device"
            )
        self.device = device

    def is_exposed(self, buffer: BaseMemory) -> bool:
        """Whether Python code could change it behind the trace's back."""
        return buffer.is_outside and not self.is_sealed

    def read(self, buffer: BaseMemory) -> int:
        if buffer.slot is None:
            if constants.is_constant(buffer.array):
                buffer.slot = self._read_constant(buffer.array)
            else:
                buffer.slot = self.tape.array(buffer.array, is_variable=buffer.is_variable)
            buffer.source = buffer.slot
        return buffer.slot

    def _read_constant(self, array: Any) -> int:
        return self.tape.constant(constants.alias_for(self.programs, array))

    def write(self, buffer: BaseMemory, value: int) -> None:
        if self.tape.checks and not self.is_sealed:
            self._slots_before_checks.setdefault(buffer, buffer.slot)
        buffer.slot = value

    def read_exposed(self, array: Any) -> int:
        """The value that an outside array has now."""
        if constants.is_constant(array):
            return self._read_constant(array)
        if id(array) in self._slots_in_place:
            return self._slots_in_place[id(array)]
        limit = _SNAPSHOT_BYTES if isinstance(array, np.ndarray) else _DEVICE_SNAPSHOT_BYTES
        if self.is_export or array.size * array.itemsize <= limit:
            return self.tape.array(self.copy(array), is_variable=True)
        return self.in_place(array)

    def write_exposed(self, buffer: BaseMemory, array: Any, value: int) -> None:
        """Replaces the elements of an outside array, or of a view of one."""
        if self.is_export:
            raise refusal(f"{self.forbids_breaks}: it changes an array that is not an argument")
        self._writes.append(_OutsideWrite(value, self.in_place(array), buffer))

    def in_place(self, array: Any) -> int:
        self.must_run = True
        if id(array) not in self._slots_in_place:
            self._slots_in_place[id(array)] = self.tape.array(array, is_variable=True)
        return self._slots_in_place[id(array)]

    def copy(self, array: Any) -> Any:
        if isinstance(array, np.ndarray):
            return array.copy("K")
        tape = Tape()
        return self._evaluate(tape, tape.array(array, is_variable=True), self.device)

    def evaluate_constant(self, slot: int) -> Any:
        """A value that depends on none of the caller's arrays. Computing it is no break."""
        return self._evaluate(self.tape, slot, CPU)

    def _evaluate(self, tape: Tape, slot: int, device: Device) -> Any:
        recording = tape.extract([Delivery(slot, Output())], with_checks=False)
        return _run(*self.plan(recording, device))[0]

    def note_break(self, reason: str) -> None:
        if self.forbids_breaks:
            raise refusal(f"{self.forbids_breaks}: {reason}")
        self.no_replay = "it has a break"
        self.breaks[Break(reason, users_place())] = None

    def live_buffers(self) -> list[BaseMemory]:
        return [buffer for reference in self.buffers if (buffer := reference()) is not None]

    def has_live_buffers(self) -> bool:
        while self.buffers and self.buffers[-1]() is None:
            self.buffers.pop()
        return bool(self.buffers)

    def flush(self) -> None:
        """Computes every array that is still in use, and starts a new tape.

        A sealed function's changes to the caller's arrays go to copies, so it can still be undone.
        """
        if self.is_open and threading.get_ident() != self._thread:
            raise refusal("another thread uses an array of a jitted function that is still running")
        live = self.live_buffers()
        self.check_aliases()
        try:
            self._compute([buffer for buffer in live if buffer.is_pending])
        except (IndexError, ValueError):
            # The function may catch this, and the assignment that failed must not have happened.
            for buffer, slot in self._slots_before_checks.items():
                buffer.slot = slot
            raise
        finally:
            self.tape.checks = []
            self.must_run = False
            self._writes, self._slots_in_place, self._slots_before_checks = [], {}, {}
        for buffer in live:
            buffer.slot = buffer.source = None
        self.buffers = list(map(weakref.ref, live))
        self.tape = Tape(self.tape.operations)

    def _compute(self, buffers: Sequence[BaseMemory]) -> None:
        if not (buffers or self._writes or self.tape.checks):
            return
        reused = {buffer for buffer in buffers if self._can_reuse_memory(buffer)}
        deliveries = []
        for buffer in buffers:
            output = Output(replaces=buffer.source) if buffer in reused else Output(buffer.order)
            deliveries.append(Delivery(self.read(buffer), output))
        for write in self._writes:
            deliveries.append(Delivery(write.value, Output(replaces=write.replaced)))
            self._separate(write.replaced)
        program, arrays = self.plan(self.tape.extract(deliveries, with_checks=True), self.device)
        fresh = iter(_run(program, arrays))
        self.ran.append(program)
        for buffer in buffers:
            buffer.is_variable = buffer.slot in self.tape.variable
            if buffer not in reused:
                buffer.array = next(fresh)
        for write in self._writes:
            mark_written(write.buffer.original)

    def _can_reuse_memory(self, buffer: BaseMemory) -> bool:
        """After a check has failed, the same work is done again from the old elements."""
        if self.is_sealed or self.tape.checks or buffer.array is None:
            return False
        return device_of(buffer.array) == self.device

    def _separate(self, replaced: int) -> None:
        """Copies what overlaps an array that is about to change, as NumPy does."""
        arrays = self.tape.arrays
        for slot, array in arrays.items():
            if slot != replaced and _may_overlap(array, arrays[replaced]):
                arrays[slot] = self.copy(array)

    def check_aliases(self) -> None:
        """A sealed trace takes the caller's arrays to be distinct, if it changes one."""
        for changed in self.changed_buffers():
            for other in self.outside:
                if other is not changed and _may_overlap(changed.home, other.home):
                    raise NotPure("it changes an array that may overlap another", is_lasting=False)

    def changed_buffers(self) -> list[BaseMemory]:
        return [buffer for buffer in self.outside if buffer.is_changed]

    def final_recording(self, results: Sequence[BaseMemory]) -> Recording | None:
        """What ends a sealed call: new arrays for the results, and the changes to the caller's."""
        deliveries = [Delivery(self.read(buffer), Output(buffer.order)) for buffer in results]
        for buffer in self.changed_buffers():
            value = self.read(buffer)
            replaced = buffer.source if buffer.array is buffer.home else None
            if replaced is None:
                replaced = self.tape.array(buffer.home, is_variable=True)
            deliveries.append(Delivery(value, Output(replaces=replaced)))
        if not deliveries and not self.tape.checks:
            return None
        return self.tape.extract(deliveries, with_checks=True)

    def plan(self, recording: Recording, device: Device) -> tuple[SizedExecutable, list[Any]]:
        """The program, and the arrays to run it on."""
        arrays = recording.arguments()
        for output in recording.outline.outputs:
            if output.replaces is not None and device_of(arrays[output.replaces]) != device:
                raise refusal(
                    f"the function runs on {device}, so it cannot change an array on the CPU: "
                    "move that array with lw.to_device"
                )
        return self.programs.program(recording.outline, recording.integers, device, arrays), arrays

    def release(self) -> None:
        """Ends a sealed trace. It is full of cycles, which must not keep arrays alive."""
        for buffer in self.live_buffers():
            buffer.array = buffer.home = buffer.original = None
        self.is_open = False
        self.tape, self.outside = Tape(), []


def current() -> Trace:
    trace = active.get()
    assert trace is not None
    return trace


def _run(program: SizedExecutable, arrays: Sequence[Any]) -> list[Any]:
    results = program.run(arrays)
    if results is None:
        raise ValueError("assignment destination is read-only")
    return results


def _may_overlap(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return bool(np.may_share_memory(first, second))
    return type(first) is type(second) and bool(first.overlaps(second))


def note_effect(reason: str) -> None:
    """A replay would skip it, so a sealed attempt ends here."""
    trace = active.get()
    if trace is not None and trace.is_sealed:
        raise NotPure(reason)
