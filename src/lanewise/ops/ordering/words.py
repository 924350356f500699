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

    def get(self, index: k.Chunk | k.Expr) -> k.Expr:
        return self.array[self._place(index)].view(self.dtype)

    def set(self, index: k.Chunk | k.Expr, value: k.Expr) -> None:
        self.array[self._place(index)] = value.view(self.array.dtype)

    def _place(self, index: k.Chunk | k.Expr) -> k.Chunk | k.Expr:
        return index.moved(self.base) if isinstance(index, k.Chunk) else index + self.base
