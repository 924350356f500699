"""One call of a jitted function.

Unless it is proved pure, the Python function runs on every call, so nothing that it reads can be
stale. Each thing that it does is remembered: done again to the same terms, it is one look-up.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from lanewise.fusion.program import Program
from lanewise.fusion.terms import Storage, Term
from lanewise.ir.errors import ArgumentError
from lanewise.ops.geometry import Geometry
from lanewise.runtime.arrays import Host
from lanewise.runtime.host import host_target
from lanewise.runtime.support import describer

Made = TypeVar("Made")
_COPIED_BYTES = 64 << 10

active: ContextVar[Tape | None] = ContextVar("tape", default=None)


class Tape:
    def __init__(self, memory: dict[Any, Any]) -> None:
        self.memory = memory
        self.arrays: list[Host] = []  # All that the kernels read, scalars too.
        self.programs: list[Program] = []  # That have run.
        self.floats: list[float] = []  # The call's own arguments.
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

    def input(self, array: Host, name: str = "an array") -> Term:
        known = self.memory.get(key := (len(self.arrays), describer()(array)))
        if known is None:
            geometry = Geometry.of((array.shape, array.strides, array.dtype), name, True)
            if geometry is None:
                return self.input(array.astype(array.dtype.newbyteorder("=")), name)
            # The key holds the address of the dtype, so that must stay alive.
            known = self.memory[key] = Term.of(Storage(geometry, None, key[0])), array.dtype
        self.arrays.append(array)
        term: Term = known[0]
        return term

    def captured(self, array: Host) -> Term:
        """An array that the function found for itself, and might change before the kernels run."""
        if array.nbytes <= _COPIED_BYTES:
            return self.input(array.copy("K"))
        count = len(self.memory)
        term = self.input(array)
        if len(self.memory) > count and array.flags.writeable:
            self._snapshots.append((array, _bits(array).copy("K")))
        return term

    def program(self, terms: Sequence[Term]) -> Program:
        for array, before in self._snapshots:
            if not np.array_equal(_bits(array), before):
                self.memory.clear()  # So that the next call looks again.
                raise ArgumentError(
                    f"the jitted function changed an array of shape {array.shape} after using it, "
                    "but its kernels run at its end: change a copy"
                )
        self.programs.append(self.remember(Program, tuple(terms), host_target()))
        return self.programs[-1]

    def evaluate(self, terms: Sequence[Term]) -> list[Host]:
        return self.program(terms).run(self.arrays)


def _bits(array: Host) -> Host:
    """In which a NaN equals itself."""
    return array.view(f"u{array.itemsize}" if array.itemsize <= 8 else f"V{array.itemsize}")
