"""One call of a jitted function.

Unless it is proved pure, the Python function runs on every call, so nothing that it reads can be
stale. Each thing that it does is remembered: done again to the same terms, it is one look-up.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from lanewise.fusion.program import Program
from lanewise.fusion.purity import Purity
from lanewise.fusion.terms import Storage, Term
from lanewise.ir.errors import ArgumentError
from lanewise.ops.geometry import Geometry, description_of
from lanewise.runtime.arrays import Host
from lanewise.runtime.gpu.backend import DeviceArray
from lanewise.runtime.host import host_target
from lanewise.runtime.support import describer

Made = TypeVar("Made")
_COPIED_BYTES, _CHECKED_BYTES = 64 << 10, 256 << 20

active: ContextVar[Tape | None] = ContextVar("tape", default=None)


def described(values: Sequence[Any]) -> list[Hashable]:
    """A key for the types of some values, and for the layouts and devices of the arrays."""
    on_device = [each for each in values if type(each) is DeviceArray]
    own = [(each.shape, each.strides, each.dtype, each.queue.backend) for each in on_device]
    return [describer()(*values), *own]


class Tape:
    def __init__(self, memory: dict[Any, Any], purity: Purity | None) -> None:
        self.memory, self.purity = memory, purity
        self.arrays: list[Any] = []  # All that the kernels read, scalars too.
        self.programs: list[Program] = []  # That have run.
        self._snapshots: list[tuple[Host, Host]] = []

    def remember(self, make: Callable[..., Made], *arguments: Any) -> Made:
        made: Made | None = self.memory.get(key := (make, *arguments))
        if made is None:
            made = self.memory[key] = make(*arguments)
        return made

    def derive(self, make: Callable[..., Term], *arguments: Any) -> Term:
        """For a view or arithmetic, which applies as well to a term's unstored twin."""
        term: Term | None = self.memory.get(key := (make, *arguments))
        if term is None:
            term = self.memory[key] = make(*arguments)
            if not term.unstored and any(getattr(each, "unstored", None) for each in arguments):
                twin = make(*(getattr(each, "unstored", None) or each for each in arguments))
                term.unstored = twin
        return term

    def input(self, array: Any, name: str = "an array") -> Term:
        known = self.memory.get(key := (len(self.arrays), *described([array])))
        if known is None:
            geometry = Geometry.of(description_of(array), name, True)
            if geometry is None:
                return self.input(array.astype(array.dtype.newbyteorder("=")), name)
            # The key holds the address of the dtype, so that must stay alive.
            known = self.memory[key] = (
                Term.of(Storage(geometry, None, len(self.arrays))),
                array.dtype,
            )
        self.arrays.append(array)
        term: Term = known[0]
        return term

    def guarded(self, array: Any, name: str = "an array") -> Term:
        """An array that the function might change before the kernels run.

        If that looks likely, it is copied. If not, it is still checked when it is first traced.
        """
        if isinstance(array, DeviceArray) or (self.purity and self.purity.is_proved):
            return self.input(array, name)
        if self.purity and self.purity.may_write:
            return self.input(array.copy("K"), name)
        count = len(self.memory)
        term = self.input(array, name)
        if len(self.memory) > count and array.nbytes <= _CHECKED_BYTES:
            self._snapshots.append((array, _bits(array).copy("K")))
        return term

    def captured(self, array: Any) -> Term:
        """One that the function found for itself."""
        goes_to_device = any(type(each) is DeviceArray for each in self.arrays)
        if type(array) is np.ndarray and (array.nbytes <= _COPIED_BYTES or goes_to_device):
            return self.input(array.copy())
        return self.guarded(array)

    def program(self, terms: Sequence[Term]) -> Program:
        for array, before in self._snapshots:
            if not np.array_equal(_bits(array), before):
                self.memory.clear()  # So that the next call looks again.
                raise ArgumentError(
                    f"the jitted function changed an array of shape {array.shape} after using it, "
                    "but its kernels run at its end: change a copy"
                )
        on_device = (each for each in self.arrays if isinstance(each, DeviceArray))
        if (first := next(on_device, None)) is not None:  # Scalars and the like must follow.
            if any(
                type(each) is np.ndarray and not each.flags.c_contiguous for each in self.arrays
            ):
                raise ArgumentError(
                    f"some arrays are on {first.queue.backend}, and some on the CPU"
                )
            self.arrays = [
                each if isinstance(each, DeviceArray) else first.queue.upload(each)
                for each in self.arrays
            ]
        backend = first and first.queue.backend
        target = backend.target if backend else host_target()
        self.programs.append(self.remember(Program, tuple(terms), target, backend))
        return self.programs[-1]

    def evaluate(self, terms: Sequence[Term]) -> list[Any]:
        return self.program(terms).run(self.arrays)


def _bits(array: Host) -> Host:
    """In which a NaN equals itself."""
    return array.view(f"u{array.itemsize}" if array.itemsize <= 8 else f"V{array.itemsize}")
