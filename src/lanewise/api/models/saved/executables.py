"""Runs the code in a saved model. It is linked when a call first needs it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.api.models.saved.container import Json, SavedFile
from lanewise.api.models.saved.encoding import SizeReader
from lanewise.codegen.llvm.machine import llvm
from lanewise.ir.dtypes import numpy_dtype
from lanewise.ir.errors import FAILURES, ArgumentError
from lanewise.ir.symbols import KERNEL_SYMBOL
from lanewise.runtime import support
from lanewise.runtime.devices import Device
from lanewise.runtime.executable import Assume, EarlyChecks, Runner, Sizes
from lanewise.runtime.host_calls import (
    CallLayout,
    HostCaller,
    LinkedTable,
    ResultLayout,
    host_imports,
)
from lanewise.runtime.linker import Library


class LateAssumptionError(ArgumentError):
    """Sizes that a call came upon as it ran are not those that were planned for."""


class SavedCode:
    """What all the executables of one file share."""

    def __init__(self, file: SavedFile) -> None:
        self.file = file
        self.sizes = SizeReader(file.manifest["atoms"])
        self._libraries: dict[int, Library] = {}  # By the offset of their object code.

    def address(self, place: list[int], imports: Mapping[str, int]) -> int:
        """Of a kernel or a host function, which stays linked while this object lives."""
        offset, _ = place
        if offset not in self._libraries:
            self._libraries[offset] = Library(self.file.code(place), [KERNEL_SYMBOL], imports)
        return self._libraries[offset][KERNEL_SYMBOL]


class SavedExecutable:
    def __init__(self, entry: Json, code: SavedCode) -> None:
        self._entry, self._code = entry, code
        self._layout = _read_layout(entry["layout"], code.sizes)
        self.results = self._layout.results
        self.early_checks = EarlyChecks(
            [
                Assume(code.sizes.size(margin), message, label)
                for margin, message, label in entry["assumptions"]
            ]
        )
        self._bind: Callable[[Sizes, Sequence[Any]], Runner] | None = None

    def bind(self, sizes: Sizes, arrays: Sequence[Any], device: Device) -> Runner:
        self.early_checks.check(sizes)
        if self._bind is None:
            with llvm():  # Threads that come first together link once.
                self._bind = self._bind or self._link()
        return self._bind(sizes, arrays)

    def _link(self) -> Callable[[Sizes, Sequence[Any]], Runner]:
        code = self._code
        table = self._entry["table"]
        imports = support.kernel_imports()
        words = np.array(table["words"], np.int64)
        words[table["weights"]] += code.file.weights_address
        for position, place in table["kernels"]:
            words[position] += code.address(place, imports)
        caller = HostCaller(self._layout, code.address(self._entry["host"], host_imports()))
        error = functools.partial(_error, self._entry)
        return functools.partial(caller.bind, table=LinkedTable(words, code), error=error)


def _error(entry: Json, status: int) -> Exception:
    exception, message = next(rest for number, *rest in entry["failures"] if number == status)
    kind = LateAssumptionError if status in entry["assumption_statuses"] else FAILURES[exception]
    return kind(message)


def _read_layout(entry: Json, sizes: SizeReader) -> CallLayout:
    return CallLayout(
        symbols=tuple(map(sizes.symbol, entry["symbols"])),
        changed=frozenset(entry["changed"]),
        frame_bytes=entry["frame_bytes"],
        arena_bytes=sizes.size(entry["arena_bytes"]),
        work=sizes.size(entry["work"]),
        results=[
            ResultLayout(sizes.shape(shape), tuple(order), numpy_dtype(dtype), slot)
            for shape, order, dtype, slot in entry["results"]
        ],
        heap_slots=entry["heap_slots"],
        size_slots={sizes.symbol(number): slot for number, slot in entry["size_slots"]},
    )
