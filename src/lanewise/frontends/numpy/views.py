"""The steps that lead from a buffer to a view of it.

Each can be read through and written through on a tape, and applied to a real array.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lanewise.frontends.numpy.layouts import Integers
from lanewise.frontends.numpy.tape import Tape
from lanewise.graph.nodes import Value
from lanewise.ir.sizes import Shape
from lanewise.ops.composites.indexing import read_at, write_at
from lanewise.ops.primitives.elementwise import elementwise
from lanewise.ops.primitives.movement import IndexMap, Moves, reshape, scatter, view


def _read_strided(x: Value, moves: tuple[Moves, ...], shape: Shape, starts: Shape) -> Value:
    return view(x, shape, IndexMap(starts, moves))


def _write_strided(x: Value, patch: Value, moves: tuple[Moves, ...], starts: Shape) -> Value:
    return scatter(x, patch, IndexMap(starts, moves))


@functools.lru_cache(4096)
def strides_after(moves: tuple[Moves, ...], strides: Integers) -> Integers:
    moved: Any = IndexMap((0,) * len(strides), moves).strides(strides)
    return moved


class StridedView(NamedTuple):
    """A slice, transpose, broadcast, diagonal or sliding window."""

    shape: Integers
    starts: Integers
    moves: tuple[Moves, ...]

    def read(self, tape: Tape, parent: int) -> int:
        return tape.record(_read_strided, (parent,), (self.moves,), (self.shape, self.starts))[0]

    def write(self, tape: Tape, parent: int, value: int) -> int:
        return tape.record(_write_strided, (parent, value), (self.moves,), (self.starts,))[0]

    def apply(self, array: Any) -> Any:
        corner = array[(*(slice(start, None) for start in self.starts), ...)]
        strides = strides_after(self.moves, array.strides)
        raw = corner.view(f"V{array.itemsize}")  # `as_strided` cannot describe bfloat16.
        return np.lib.stride_tricks.as_strided(raw, self.shape, strides).view(array.dtype)


class Reshaped(NamedTuple):
    shape: Integers

    def read(self, tape: Tape, parent: int) -> int:
        return tape.record(reshape, (parent,), (), (self.shape,))[0]

    def write(self, tape: Tape, parent: int, value: int) -> int:
        shape: Any = tape.types[parent].shape
        return tape.record(reshape, (value,), (), (shape,))[0]

    def apply(self, array: Any) -> Any:
        return array.reshape(self.shape)


def _read_part(z: Value, name: str) -> Value:
    return elementwise(name, z)


def _write_part(z: Value, part: Value, name: str) -> Value:
    parts = (part if other == name else elementwise(other, z) for other in ("real", "imag"))
    return elementwise("complex", *parts)


class Part(NamedTuple):
    """The real or the imaginary part of a complex array."""

    name: str

    def read(self, tape: Tape, parent: int) -> int:
        return tape.record(_read_part, (parent,), (self.name,))[0]

    def write(self, tape: Tape, parent: int, value: int) -> int:
        return tape.record(_write_part, (parent, value), (self.name,))[0]

    def apply(self, array: Any) -> Any:
        return getattr(array, self.name)


def _read_picked(x: Value, position: Value, axis: int) -> Value:
    return read_at(x, [position], [axis], 0)


def _write_picked(x: Value, patch: Value, position: Value, axis: int) -> Value:
    return write_at(x, patch, [position], [axis], 0)


class Picked(NamedTuple):
    """An axis that is indexed by a traced scalar, as in `x[x.argmax()]`."""

    axis: int
    position: Any

    def read(self, tape: Tape, parent: int) -> int:
        return tape.record(_read_picked, (parent, self.position._read()), (self.axis,))[0]

    def write(self, tape: Tape, parent: int, value: int) -> int:
        return tape.record(_write_picked, (parent, value, self.position._read()), (self.axis,))[0]

    def apply(self, array: Any) -> Any:
        return array[(*[slice(None)] * self.axis, int(self.position._memory()), ...)]


ViewStep: TypeAlias = StridedView | Reshaped | Part | Picked
