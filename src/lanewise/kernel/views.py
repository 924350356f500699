"""Load and store functions: how a kernel reaches its data without knowing the layout.

`load(indices, chunk)` gives a vector along the last axis, where `indices` are those of the other
axes. `store(indices, chunk, value)` is its mirror. A cast, a stride or fused arithmetic is a
wrapper around such a function.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from lanewise.ir.expressions import Expr, Operand, as_index, constant, is_constant, minimum
from lanewise.ir.vectors import shuffle
from lanewise.kernel.arrays import Array, allocate
from lanewise.kernel.control import Chunk, chunk, loop, otherwise, when, while_loop
from lanewise.kernel.trace import Variable, current

Indices: TypeAlias = tuple[Operand, ...]
Load: TypeAlias = Callable[[Indices, Chunk], Expr]
Store: TypeAlias = Callable[[Indices, Chunk, Expr], None]

_LINE_BYTES = 64
_AHEAD_BYTES = 4096  # The prefetch distance.


class Dimension(NamedTuple):
    size: Expr
    stride: Expr  # In elements, of either sign.


# Dimensions that a kernel indexes as one. As in a reshape, the last of them varies fastest.
Axis: TypeAlias = Sequence[Dimension]


def offset(axis: Axis, position: Operand) -> Expr:
    """How many elements from the start of an axis a position lies."""
    total, rest = constant(0), as_index(position)
    for size, stride in reversed(axis[1:]):
        total, rest = total + rest % size * stride, rest // size
    return total + rest * axis[0].stride


def doubled(piece: Chunk) -> Chunk:
    """The floats of a chunk of complex numbers."""
    return chunk(
        2 * piece.start, 2 * piece.lanes, None if piece.active is None else 2 * piece.active
    )


def separate(floats: Expr) -> list[Expr]:
    """The real and the imaginary parts."""
    return [shuffle([floats], range(part, floats.lanes, 2)) for part in range(2)]


def interleave(parts: Sequence[Expr]) -> Expr:
    """The inverse of `separate`: the first lane of each part, then the second, and so on."""
    lanes = parts[0].lanes
    return shuffle(
        parts, [part * lanes + lane for lane in range(lanes) for part in range(len(parts))]
    )


class Strided:
    """Any strided layout of a flat array. Its `load` and `store` work in place."""

    def __init__(self, memory: Array, *axes: Axis) -> None:
        self.memory, self.outer, self.last = memory, axes[:-1], axes[-1]
        self.dtype, self.origin = memory.dtype, constant(0)
        self.contiguous = len(self.last) == 1 and is_constant(self.last[0].stride, 1)

    def load(self, indices: Indices, piece: Chunk) -> Expr:
        if self.contiguous or piece.lanes == 1:
            return self.memory[self._consecutive(indices, piece)]
        if current().group:
            return self.gather(indices, piece)
        result = Variable(constant(0, self.memory.dtype, piece.lanes), "gathered")
        with when(self._is_consecutive(piece)):
            result.set(self.memory[self._consecutive(indices, piece)])
        with otherwise():
            staged = allocate(self.memory.dtype, piece.lanes, "staged")
            staged[chunk(0, piece.lanes)] = 0
            for lane, element in self._elements(indices, piece):
                staged[lane] = self.memory[element]
            result.set(staged[chunk(0, piece.lanes)])
        return result.get()

    def store(self, indices: Indices, piece: Chunk, value: Expr) -> None:
        if self.contiguous or piece.lanes == 1:
            self.memory[self._consecutive(indices, piece)] = value
            return
        if current().group:
            self.memory[piece.at(self.offset(indices, piece.positions))] = value
            return
        with when(self._is_consecutive(piece)):
            self.memory[self._consecutive(indices, piece)] = value
        with otherwise():
            staged = allocate(self.memory.dtype, piece.lanes, "staged")
            staged[chunk(0, piece.lanes)] = value
            for lane, element in self._elements(indices, piece):
                self.memory[element] = staged[lane]

    def gather(self, indices: Indices, piece: Chunk) -> Expr:
        """A load in which the indices, or the chunk's start, may differ from lane to lane."""
        return self.memory[piece.at(self.offset(indices, piece.positions))]

    def in_pairs(self) -> Strided:
        """The same complex array, over a memory of floats. The last axis then counts the floats."""
        axes = [
            [Dimension(size, stride * 2) for size, stride in axis]
            for axis in (*self.outer, self.last)
        ]
        if self.contiguous:
            last = [Dimension(self.last[0].size * 2, constant(1))]
        else:
            last = [*axes[-1], Dimension(constant(2), constant(1))]
        return Strided(self.memory, *axes[:-1], last)

    def moved(self, distance: Expr) -> Strided:
        """The same layout, from `distance` elements further on."""
        other = copy.copy(self)
        other.origin = self.origin + distance
        return other

    def prefetch(self, indices: Indices, piece: Chunk, *, write: bool = False) -> None:
        """Ask for the memory that a stream through this chunk will soon reach."""
        element = self.memory.dtype.bytes
        if self.contiguous and piece.lanes * element >= _LINE_BYTES:
            for byte in range(0, piece.lanes * element, _LINE_BYTES):
                ahead = self.offset(indices, piece.start) + (_AHEAD_BYTES + byte) // element
                self.memory.prefetch(ahead, write=write)

    def touch(self, indices: Indices, position: Expr, *, write: bool = False) -> None:
        """Prefetch the cache line of one element."""
        if self.contiguous:
            self.memory.prefetch(self.offset(indices, position), write=write)

    def offset(self, indices: Indices, position: Expr) -> Expr:
        outer = (offset(axis, index) for axis, index in zip(self.outer, indices, strict=True))
        return sum(outer, self.origin) + offset(self.last, position)

    def _consecutive(self, indices: Indices, piece: Chunk) -> Chunk:
        return piece._replace(start=self.offset(indices, piece.start))

    def _is_consecutive(self, piece: Chunk) -> Expr:
        size, stride = self.last[-1]
        if len(self.last) == 1:
            return stride == 1
        return (stride == 1) & (piece.start % size + piece.lanes <= size)

    def _elements(self, indices: Indices, piece: Chunk) -> Iterator[tuple[Expr, Expr]]:
        """Each lane and its offset, dividing once for each run along the last dimension."""
        size, stride = self.last[-1]
        count = minimum(piece.lanes, piece.lanes if piece.active is None else piece.active)
        done = Variable(0, "done")
        for _ in while_loop(lambda: done.get() < count):
            first = done.get()
            run = count - first
            if len(self.last) > 1:
                run = minimum(run, size - (piece.start + first) % size)
            start = self.offset(indices, piece.start + first)
            for step in loop(run):
                yield first + step, start + step * stride
            done.set(first + run)
