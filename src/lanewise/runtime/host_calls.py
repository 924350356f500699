"""Calls a host function: allocates its memory and its results, and turns its status into an error.

It knows only a `CallLayout`, so it serves code that was just compiled and code from a file alike.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise.ir.sizes import Atom, Shape, Size, evaluate, size_of
from lanewise.runtime import signals, support, workspaces
from lanewise.runtime.arrays import allocator
from lanewise.runtime.entry import SMALL_BYTES, STACK_FRAME, STACK_FRAME_BYTES, Span, record_start
from lanewise.runtime.executable import Runner, Sizes
from lanewise.runtime.gpu.backend import reach_of
from lanewise.runtime.size_functions import size_function

_UNCHECKED = Span(0, 0, False)
# Python frees what the host function allocated, so both must use the same heap.
_malloc, _free = (
    ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)((name, ctypes.pythonapi))
    for name in ("PyMem_RawMalloc", "PyMem_RawFree")
)


def host_imports() -> dict[str, int]:
    """What a host function links against."""
    heap = {
        name: ctypes.cast(function, ctypes.c_void_p).value or 0
        for name, function in (("malloc", _malloc), ("free", _free))
    }
    return {**heap, **signals.imports()}


class ResultLayout(NamedTuple):
    shape: Shape
    order: tuple[int, ...]  # Of its axes in memory, outermost first.
    dtype: np.dtype[Any]
    slot: int | None  # Of its address, if it is left on the heap. Otherwise the caller makes it.


class CallLayout(NamedTuple):
    """All that the caller of a host function must know."""

    symbols: tuple[Atom, ...]  # The sizes that a call gives.
    changed: frozenset[int]  # The arguments that it writes to.
    frame_bytes: int
    arena_bytes: Size
    work: Size  # In bytes. It decides whether the call is long.
    results: list[ResultLayout]
    heap_slots: list[int]  # They are 0 before a call, and what they hold is freed after it.
    size_slots: dict[Atom, int]  # Where a call leaves the sizes of the results on the heap.


class LinkedTable:
    """A table of launches with this process's addresses, whose `owners` it keeps alive."""

    def __init__(self, words: NDArray[np.int64], owners: object) -> None:
        self.words, self.address, self._owners = words, words.ctypes.data, owners
        self.record_starts: dict[tuple[int, bool, bool], bytes] = {}


@dataclass(slots=True)
class HostCall:
    """A runner whose results have sizes that are known before it runs."""

    kernel: Callable[..., int]  # It takes the arguments, and then the results.
    allocators: Sequence[Callable[[], Any]]
    error: Callable[[int], Exception]

    def __call__(self, arrays: Sequence[Any]) -> list[Any] | None:
        results = [allocate() for allocate in self.allocators]
        status = self.kernel(*arrays, *results)
        if status > 0:
            raise self.error(status)
        return None if status else results


class HostCaller:
    def __init__(self, layout: CallLayout, address: int) -> None:
        """`address` is the host function's."""
        self._layout, self._address = layout, address
        self._allocated = [result for result in layout.results if result.slot is None]
        self._has_heap = bool(layout.heap_slots) or len(self._allocated) < len(layout.results)
        # Each new length is bound, so all that does not depend on the sizes is worked out here.
        self._totals = size_function([layout.frame_bytes + layout.arena_bytes, layout.work])
        self._shapes = [size_function(result.shape) for result in self._allocated]
        self._symbol_values = size_function(list(map(size_of, layout.symbols)))
        self._pack_scalars = struct.Struct(f"{len(layout.symbols) + 1}q").pack

    def bind(
        self,
        sizes: Sizes,
        arrays: Sequence[Any],
        table: LinkedTable,
        error: Callable[[int], Exception],
    ) -> Runner:
        """`error` says what a positive status stands for."""
        nbytes, work = self._totals(sizes)
        allocators = []
        for result, shape in zip(self._allocated, self._shapes, strict=True):
            allocators.append(allocator(shape(sizes), result.order, result.dtype))
        layout, is_long = self._layout, work >= SMALL_BYTES
        is_direct = nbytes <= STACK_FRAME_BYTES and not self._has_heap
        start = self._record_start(table, arrays, is_long, is_direct)
        record = start + self._pack_scalars(*self._symbol_values(sizes), is_long)
        # A shortcut keeps only this function, and `error`'s object owns the kernels and weights.
        native = support.method(record, (table, error))
        if is_direct:
            return HostCall(native, allocators, error)
        take, give_back = workspaces.take, workspaces.give_back

        def with_workspace(*arrays: Any) -> int:
            memory = take(nbytes)
            status: int = native(memory, *arrays)
            give_back(memory)
            return status

        def run_with_heap(arrays: Sequence[Any]) -> list[Any] | None:
            results = [allocate() for allocate in allocators]
            memory = take(nbytes)
            frame = memory[: layout.frame_bytes].view(np.int64)
            frame[layout.heap_slots] = 0
            try:
                status = native(memory, *arrays, *results)
                if status > 0:
                    raise error(status)
                return None if status else self._with_heap_results(results, frame)
            finally:
                for address in frame[layout.heap_slots].tolist():
                    _free(address)
                give_back(memory)

        return run_with_heap if self._has_heap else HostCall(with_workspace, allocators, error)

    def _record_start(
        self, table: LinkedTable, arrays: Sequence[Any], is_long: bool, is_direct: bool
    ) -> bytes:
        """Only a call that changes its arguments checks their spans, which depend on the sizes."""
        key = len(arrays), is_long, is_direct
        if (start := table.record_starts.get(key)) is not None:
            return start
        changed, spans = self._layout.changed, [_UNCHECKED] * len(arrays)
        if changed:
            spans = [
                Span(*reach_of(array), written=number in changed)
                for number, array in enumerate(arrays)
            ]
        # The frame follows the table, as one more table or as the first array.
        tables = [table.address, STACK_FRAME] if is_direct else [table.address]
        spans = [*[_UNCHECKED] * (not is_direct), *spans, *[_UNCHECKED] * len(self._allocated)]
        scalars = len(self._layout.symbols) + 1
        start = record_start(self._address, tables, spans, scalars, is_long, is_long)
        if not changed:
            table.record_starts[key] = start
        return start

    def _with_heap_results(self, allocated: list[Any], frame: NDArray[np.int64]) -> list[Any]:
        """All the results. Those whose sizes depended on data are copied out of the heap."""
        sizes = {symbol: int(frame[slot]) for symbol, slot in self._layout.size_slots.items()}
        results, remaining = [], iter(allocated)
        for result in self._layout.results:
            if result.slot is None:
                results.append(next(remaining))
                continue
            shape = [evaluate(size, sizes) for size in result.shape]
            array = allocator(shape, result.order, result.dtype)()
            if array.nbytes:  # Nothing ever reserves a result that is always empty.
                ctypes.memmove(array.ctypes.data, int(frame[result.slot]), array.nbytes)
            results.append(array)
        return results
