"""The memory that a sort works in."""

from __future__ import annotations

from typing import NamedTuple

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Operand


class Words(NamedTuple):
    """Integers of type `dtype`, in an array of that width from `base` on."""

    array: k.Array
    dtype: DType
    base: Operand = 0

    def get(self, at: k.Chunk | k.Expr) -> k.Expr:
        return self.array[self._place(at)].view(self.dtype)

    def set(self, at: k.Chunk | k.Expr, value: k.Expr) -> None:
        self.array[self._place(at)] = value.view(self.array.dtype)

    def _place(self, at: k.Chunk | k.Expr) -> k.Chunk | k.Expr:
        return at.moved(self.base) if isinstance(at, k.Chunk) else at + self.base
