"""A kernel's prologue and epilogue: loads and stores that also compute, and look like an array."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.kernel.views import Indices, Strided, doubled, interleave, separate
from lanewise.ops.arithmetic import Arithmetic, Parts


class Member(NamedTuple):
    """An operand of fused arithmetic, and how it steps along the vectors."""

    dtype: DType
    is_complex: bool
    # The stride along the last axis is 1, any, or 0. A uniform operand is one element in all.
    step: Literal["unit", "any", "zero", "uniform"]
    still: tuple[int, ...] = ()  # The outer axes along which it does not move, as a bias does not.


class Fusion(NamedTuple):
    """In a store, operand 0 is the kernel's value, and member 0 is where the result goes."""

    arithmetic: Arithmetic
    members: tuple[Member, ...]


class _Operand:
    def __init__(self, member: Member, view: Strided, origin: k.Expr) -> None:
        self.step, self.memory = member.step, view.memory
        self.parts = 2 if member.is_complex else 1
        self.elements = view.moved(origin)
        floats = view.in_pairs() if member.is_complex else view
        self.floats = floats.moved(origin * self.parts)
        if member.step == "uniform":
            self.value = [self.memory[origin * self.parts + part] for part in range(self.parts)]

    def load(self, indices: Indices, chunk: k.Chunk) -> Parts:
        if self.step == "uniform":
            return self.value
        if self.step == "zero":  # It stays a scalar, and so does arithmetic on it alone.
            return self.gather(indices, k.chunk(0, 1, chunk.active))
        if self.parts == 1:
            return [self.floats.load(indices, chunk)]
        return separate(self.floats.load(indices, doubled(chunk)))

    def gather(self, indices: Indices, chunk: k.Chunk) -> Parts:
        if self.step == "uniform":
            return self.value
        places = k.splat(self.elements.offset(indices, chunk.positions) * self.parts, chunk.lanes)
        return [self.memory[chunk.at(places + part)] for part in range(self.parts)]

    def store(self, indices: Indices, chunk: k.Chunk, value: Parts) -> None:
        if self.parts == 1:
            self.floats.store(indices, chunk, value[0])
        else:
            self.floats.store(indices, doubled(chunk), interleave(value))


class Fused:
    """Fused arithmetic on some arrays, with the methods of a `Strided` view of one."""

    def __init__(
        self, dtype: DType, fusion: Fusion, views: Sequence[Strided], origins: Sequence[k.Expr]
    ) -> None:
        self.dtype, self.arithmetic, self.is_paired = dtype, fusion.arithmetic, False
        self.operands = list(map(_Operand, fusion.members, views, origins))

    def in_pairs(self) -> Fused:
        """For complex values. Chunks then count floats, and real and imaginary parts alternate."""
        other = copy.copy(self)
        other.is_paired = True
        return other

    def load(self, indices: Indices, chunk: k.Chunk) -> k.Expr:
        elements = self._elements(chunk)
        parts = self._evaluate(lambda operand: operand.load(indices, elements), elements.lanes)
        return chunk.fill(interleave(parts), k.constant(0, self.dtype))

    def gather(self, indices: Indices, chunk: k.Chunk) -> k.Expr:
        return self._evaluate(lambda operand: operand.gather(indices, chunk), chunk.lanes)[0]

    def store(self, indices: Indices, chunk: k.Chunk, value: k.Expr) -> None:
        elements, target = self._elements(chunk), self.operands[0]
        kernel_value = separate(value) if self.is_paired else [value]

        def fetch(operand: _Operand) -> Parts:
            return kernel_value if operand is target else operand.load(indices, elements)

        parts = self._evaluate(fetch, elements.lanes)
        target.store(indices, elements, parts)

    def prefetch(self, indices: Indices, chunk: k.Chunk, *, write: bool = False) -> None:
        for number, operand in enumerate(self.operands):
            if operand.step == "unit" and operand.parts == 1:
                operand.floats.prefetch(indices, chunk, write=write and number == 0)

    def touch(self, indices: Indices, position: k.Expr, *, write: bool = False) -> None:
        for number, operand in enumerate(self.operands):
            if operand.step == "unit":
                place = (position >> self.is_paired) * operand.parts
                operand.floats.touch(indices, place, write=write and number == 0)

    def _elements(self, chunk: k.Chunk) -> k.Chunk:
        if not self.is_paired:
            return chunk
        active = None if chunk.active is None else chunk.active >> 1
        return k.chunk(chunk.start >> 1, chunk.lanes // 2, active)

    def _evaluate(self, fetch: Callable[[_Operand], Parts], lanes: int) -> list[k.Expr]:
        return self.arithmetic.evaluate(dict(enumerate(map(fetch, self.operands))), lanes)


View = Strided | Fused
