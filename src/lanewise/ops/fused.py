"""Load and store functions that compute. To a kernel they are one more array."""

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
    step: Literal["unit", "any", "zero", "uniform"]  # A uniform one is a single element.
    still: tuple[int, ...] = ()  # The outer axes along which it does not move, as a bias does not.


class Fusion(NamedTuple):
    """In a store, operand 0 is the kernel's value, and member 0 is where the result goes."""

    arithmetic: Arithmetic
    members: tuple[Member, ...]


class _Operand:
    def __init__(self, member: Member, view: Strided, origin: k.Expr) -> None:
        self.step, self.parts, self.memory = member.step, 1 + member.is_complex, view.memory
        self.elements = view.moved(origin)
        self.floats = (view.in_pairs() if member.is_complex else view).moved(origin * self.parts)
        if member.step == "uniform":
            self.value = [self.memory[origin * self.parts + part] for part in range(self.parts)]

    def load(self, at: Indices, piece: k.Chunk) -> Parts:
        if self.step == "uniform":
            return self.value
        if self.step == "zero":  # It stays a scalar, and so does arithmetic on it alone.
            return self.gather(at, k.chunk(0, 1, piece.active))
        if self.parts == 1:
            return [self.floats.load(at, piece)]
        return separate(self.floats.load(at, doubled(piece)))

    def gather(self, at: Indices, piece: k.Chunk) -> Parts:
        if self.step == "uniform":
            return self.value
        places = k.splat(self.elements.offset(at, piece.positions) * self.parts, piece.lanes)
        return [self.memory[piece.at(places + part)] for part in range(self.parts)]

    def store(self, at: Indices, piece: k.Chunk, value: Parts) -> None:
        if self.parts == 1:
            self.floats.store(at, piece, value[0])
        else:
            self.floats.store(at, doubled(piece), interleave(value))


class Fused:
    """It loads and stores as `Strided` does."""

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

    def load(self, at: Indices, piece: k.Chunk) -> k.Expr:
        elements = self._elements(piece)
        parts = self._evaluate(lambda each: each.load(at, elements), elements.lanes)
        return piece.fill(interleave(parts), k.constant(0, self.dtype))

    def gather(self, at: Indices, piece: k.Chunk) -> k.Expr:
        return self._evaluate(lambda each: each.gather(at, piece), piece.lanes)[0]

    def store(self, at: Indices, piece: k.Chunk, value: k.Expr) -> None:
        elements, target = self._elements(piece), self.operands[0]
        own = separate(value) if self.is_paired else [value]
        parts = self._evaluate(
            lambda each: own if each is target else each.load(at, elements), elements.lanes
        )
        target.store(at, elements, parts)

    def prefetch(self, at: Indices, piece: k.Chunk, *, write: bool = False) -> None:
        for number, each in enumerate(self.operands):
            if each.step == "unit" and each.parts == 1:
                each.floats.prefetch(at, piece, write=write and not number)

    def touch(self, at: Indices, position: k.Expr, *, write: bool = False) -> None:
        for number, each in enumerate(self.operands):
            if each.step == "unit":
                place = (position >> self.is_paired) * each.parts
                each.floats.touch(at, place, write=write and not number)

    def _elements(self, piece: k.Chunk) -> k.Chunk:
        if not self.is_paired:
            return piece
        active = None if piece.active is None else piece.active >> 1
        return k.chunk(piece.start >> 1, piece.lanes // 2, active)

    def _evaluate(self, fetch: Callable[[_Operand], Parts], lanes: int) -> list[k.Expr]:
        return self.arithmetic.evaluate(dict(enumerate(map(fetch, self.operands))), lanes)


View = Strided | Fused
