"""One run of a jitted function: its buffers, and when the work on its tape is done.

In a function that is *sealed*, nothing but traced arrays can reach the caller's, so all work waits
until the function returns. In any other, Python code could change such an *outside* array between
any two operations. An operation that reads one therefore copies it, or runs at once.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from lanewise.frontends.numpy.interruptions import NotPure, Place, refusal, users_place
from lanewise.frontends.numpy.layouts import kept_order
from lanewise.frontends.numpy.programs import Program, Programs
from lanewise.frontends.numpy.tape import Recording, Tape
from lanewise.ir.errors import ArgumentError
from lanewise.runtime.arrays import mark_written
from lanewise.runtime.devices import CPU, Device, device_of
from lanewise.runtime.gpu.backend import DeviceArray
from lanewise.transforms.interface import Output

# An outside array up to this size is copied when it is read, so that its readers can still fuse.
_SNAPSHOT_BYTES, _DEVICE_SNAPSHOT_BYTES = 64 << 10, 16 << 20

active: ContextVar[Trace | None] = ContextVar("trace", default=None)


class Frozen(bytes):
    """The memory of an array from `lw.constant`."""


def is_frozen(array: Any) -> bool:
    return type(getattr(array, "base", None)) is Frozen


class Buffer:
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

    def __init__(self, trace: Trace, slot: int | None, order: tuple[int, ...] | None) -> None:
        self.trace, self.order = trace, order
        self.slot = slot  # Its present value, if the tape has that.
        self.array: Any = None
        self.source: int | None = None  # The slot that reads `array`.
        # The caller's own object and its memory, which a sealed flush leaves as it was.
        self.original: Any = None
        self.home: Any = None
        self.is_outside, self.is_variable = False, True

    @property
    def is_pending(self) -> bool:
        return self.slot != self.source


class Break(NamedTuple):
    reason: str
    place: Place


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
        self.programs, self.is_sealed = programs, is_sealed
        self.forbids_breaks, self.is_export = forbids_breaks, is_export
        self.tape, self.device = Tape(), CPU
        self.breaks: list[Break] = []
        self.ran: list[Program] = []
        self.outside: list[Buffer] = []
        self.is_open = self.is_replayable = True
        self.depth = 0  # How many traced operations are under way, one inside another.
        self.must_run = False  # The operation that is under way cannot wait.
        self.writes: list[tuple[int, int, Buffer]] = []  # A value, and the slot that it replaces.
        self._buffers: list[weakref.ref[Buffer]] = []
        self._unsealed_slots: dict[int, int] = {}

    def computed(self, slot: int, order: tuple[int, ...] | None) -> Buffer:
        buffer = Buffer(self, slot, order)
        self._buffers.append(weakref.ref(buffer))
        return buffer

    def holding(self, array: Any, original: Any = None, *, is_outside: bool) -> Buffer:
        """A buffer for an array in memory."""
        if isinstance(array, DeviceArray):
            self._move_to(device_of(array))
        strides = tuple([stride // array.itemsize for stride in array.strides])
        buffer = Buffer(self, None, kept_order(array.shape, strides))
        buffer.array = buffer.home = array
        buffer.original, buffer.is_outside = original, is_outside
        self._buffers.append(weakref.ref(buffer))
        if is_outside and self.is_sealed:
            self.outside.append(buffer)
        return buffer

    def _move_to(self, device: Device) -> None:
        if self.device not in (CPU, device):
            raise ArgumentError(f"the arrays are on {self.device} and {device}, but must be on one")
        self.device = device

    def is_exposed(self, buffer: Buffer) -> bool:
        """Whether Python code could change it behind the trace's back."""
        return buffer.is_outside and not self.is_sealed

    def read(self, buffer: Buffer) -> int:
        if buffer.slot is None:
            if is_frozen(buffer.array):
                buffer.slot = buffer.source = self.tape.constant(buffer.array)
            else:
                slot = self.tape.array(buffer.array, is_variable=buffer.is_variable)
                buffer.slot = buffer.source = slot
        return buffer.slot

    def read_exposed(self, array: Any) -> int:
        """The value that an outside array has now."""
        if is_frozen(array):
            return self.tape.constant(array)
        if id(array) in self._unsealed_slots:
            return self._unsealed_slots[id(array)]
        limit = _SNAPSHOT_BYTES if isinstance(array, np.ndarray) else _DEVICE_SNAPSHOT_BYTES
        if self.is_export or array.size * array.itemsize <= limit:
            return self.tape.array(self.copy(array), is_variable=True)
        return self.in_place(array)

    def write_exposed(self, buffer: Buffer, array: Any, value: int) -> None:
        """Replaces the elements of an outside array, or of a view of one."""
        if self.is_export:
            raise refusal(f"{self.forbids_breaks}: it changes an array that is not an argument")
        self.writes.append((value, self.in_place(array), buffer))

    def in_place(self, array: Any) -> int:
        self.must_run = True
        if id(array) not in self._unsealed_slots:
            self._unsealed_slots[id(array)] = self.tape.array(array, is_variable=True)
        return self._unsealed_slots[id(array)]

    def copy(self, array: Any) -> Any:
        if isinstance(array, np.ndarray):
            return array.copy("K")
        tape = Tape()
        outputs = [(tape.array(array, is_variable=True), Output())]
        return self._execute(tape.extract(outputs, with_checks=False))[1][0]

    def note_break(self, reason: str) -> None:
        if self.forbids_breaks:
            raise refusal(f"{self.forbids_breaks}: {reason}")
        self.is_replayable = False
        if (found := Break(reason, users_place())) not in self.breaks[-100:]:
            self.breaks.append(found)

    def evaluate_constant(self, slot: int) -> Any:
        """A value that depends on none of the caller's arrays. Computing it is no break."""
        recording = self.tape.extract([(slot, Output())], with_checks=False)
        return self._execute(recording, CPU)[1][0]

    def flush(self) -> None:
        """Computes every array that is still in use, and starts a new tape.

        A sealed function's changes to the caller's arrays go to copies, so it can still be undone.
        """
        live = [buffer for reference in self._buffers if (buffer := reference()) is not None]
        pending = [buffer for buffer in live if buffer.is_pending]
        self.check_aliases()
        self._run(pending)
        for buffer in live:
            buffer.slot = buffer.source = None
        self._buffers = list(map(weakref.ref, live))
        self.tape = Tape(self.tape.operations)

    def check_aliases(self) -> None:
        """A sealed trace takes the caller's arrays to be distinct, if it changes one."""
        for changed in filter(is_changed, self.outside):
            for other in self.outside:
                if other is not changed and _may_overlap(changed.home, other.home):
                    raise NotPure("it changes an array that may overlap another", is_lasting=False)

    def has_stand_ins(self) -> bool:
        """Whether any of its traced arrays is still in use."""
        return any(reference() is not None for reference in self._buffers)

    def final_recording(
        self, results: Sequence[Buffer], changed: Sequence[Buffer]
    ) -> Recording | None:
        """What ends a sealed call: new arrays for the results, and the changes to the caller's."""
        outputs = [(self.read(buffer), Output(buffer.order)) for buffer in results]
        for buffer in changed:
            value = self.read(buffer)
            home = buffer.source if buffer.array is buffer.home else None
            replaced = self.tape.array(buffer.home, is_variable=True) if home is None else home
            outputs.append((value, Output(None, replaced)))
        return (
            self.tape.extract(outputs, with_checks=True) if outputs or self.tape.can_fail else None
        )

    def _run(self, buffers: Sequence[Buffer]) -> None:
        """Gives the buffers their elements."""
        writes, self.writes = self.writes, []
        self.must_run, self._unsealed_slots = False, {}
        if not (buffers or writes or self.tape.can_fail):
            return
        in_place = [
            not self.is_sealed
            and buffer.array is not None
            and device_of(buffer.array) == self.device
            for buffer in buffers
        ]
        outputs = [
            (self.read(buffer), Output(None, buffer.source) if is_kept else Output(buffer.order))
            for buffer, is_kept in zip(buffers, in_place, strict=True)
        ]
        for value, replaced, _ in writes:
            outputs.append((value, Output(None, replaced)))
            self._separate(replaced)
        self.tape.can_fail = False
        try:
            program, results = self._execute(self.tape.extract(outputs, with_checks=True))
        except (IndexError, ValueError):
            if not self.is_sealed:  # The operation that failed leaves no result, and is forgotten.
                self.tape.forget_checks()
            raise
        self.ran.append(program)
        fresh = iter(results)
        for buffer, is_kept in zip(buffers, in_place, strict=True):
            buffer.is_variable = buffer.slot in self.tape.variable
            buffer.array = buffer.array if is_kept else next(fresh)
        for _, _, buffer in writes:
            mark_written(buffer.original)

    def _separate(self, replaced: int) -> None:
        """Copies what overlaps an array that is about to change, as NumPy does."""
        arrays = self.tape.arrays
        for slot, array in arrays.items():
            if slot != replaced and _may_overlap(array, arrays[replaced]):
                arrays[slot] = self.copy(array)

    def plan(self, recording: Recording, device: Device | None = None) -> tuple[Program, list[Any]]:
        """The program, and the arrays to run it on."""
        device, arrays = device or self.device, recording.arguments()
        replaced = (output.replaces for _, output in recording.outline.outputs)
        if any(number is not None and device_of(arrays[number]) != device for number in replaced):
            raise refusal(f"the function runs on {device}, so it cannot change an array on the CPU")
        return self.programs.program(recording.outline, recording.integers, device, arrays), arrays

    def _execute(
        self, recording: Recording, device: Device | None = None
    ) -> tuple[Program, list[Any]]:
        program, arrays = self.plan(recording, device)
        results = program.run(arrays)
        if results is None:
            raise ValueError("assignment destination is read-only")
        return program, results


def is_changed(buffer: Buffer) -> bool:
    return buffer.is_pending or buffer.array is not buffer.home


def _may_overlap(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return bool(np.may_share_memory(first, second))
    return type(first) is type(second) and bool(first.overlaps(second))
