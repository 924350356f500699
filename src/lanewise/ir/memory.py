"""Buffers, and the expressions that read and locate them.

An access has an index and may have an `active` operand:

- a scalar index reaches consecutive elements, and a vector index one element a lane;
- an integer `active` means the first that many lanes (none if negative, all if too many), and
  a bool means the lanes that are true. Other lanes touch no memory, and load as zero.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import mul

from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.expressions import (
    Expr,
    Operand,
    as_expr,
    as_index,
    constant,
    intern,
    maximum,
    minimum,
    splat,
)
from lanewise.ir.vectors import iota


class Buffer:
    """Flat memory of one dtype. `shape` is None where only the caller knows how far it goes."""

    __slots__ = ("dtype", "name", "shape")

    def __init__(self, name: str, dtype: DType, shape: Sequence[Operand] | None = None) -> None:
        self.name, self.dtype = name, dtype
        self.shape = None if shape is None else tuple(map(as_index, shape))

    @property
    def size(self) -> Expr:
        if self.shape is None:
            raise ValueError(f"the size of {self.name!r} is not known")
        return reduce(mul, self.shape, constant(1))

    def __repr__(self) -> str:
        return f"Buffer({self.name!r}, {self.dtype})"


def load(buffer: Buffer, index: Operand, lanes: int = 1, active: Operand | None = None) -> Expr:
    position = as_index(index)
    if position.lanes not in (1, lanes):
        raise TypeError(f"cannot load {lanes} lanes at {position.lanes} indices")
    limit = normal_active(active, lanes)
    if limit is not None and limit.op == "constant" and limit.detail <= 0:
        return constant(0, buffer.dtype, lanes)
    operands = (position,) if limit is None else (position, limit)
    return intern("load", buffer.dtype, lanes, operands, buffer)


def access_of(node: Expr) -> tuple[Expr, Expr | None]:
    """A load's index and `active` operand."""
    return node.operands[0], node.operands[1] if len(node.operands) > 1 else None


def normal_active(active: Operand | None, lanes: int) -> Expr | None:
    """Check an `active` operand, and drop one that admits every lane."""
    if active is None:
        return None
    node = as_expr(active)
    if node.dtype is DType.bool:
        return None if node.op == "constant" and node.detail else splat(node, lanes)
    if node.lanes > 1:
        raise TypeError("a count of active lanes must be a scalar")
    return None if node.op == "constant" and node.detail >= lanes else as_index(node)


def active_mask(active: Expr | None, lanes: int, bits: int = 32) -> Expr:
    """Any `active` operand as a mask, compared in lanes as wide as the data that it guards."""
    if active is None:
        return constant(True, DType.bool, lanes)
    if active.dtype is DType.bool:
        return active
    dtype = DType(f"int{bits if lanes < 128 else max(bits, 16)}")
    return iota(lanes, dtype) < minimum(maximum(active, 0), lanes).astype(dtype)


def address(buffer: Buffer) -> Expr:
    """Where a buffer starts, as an integer."""
    return intern("address", INDEX, 1, (), buffer)


def symbol(name: str) -> Expr:
    """The address of a function of the program, or of anything that the linker supplies."""
    return intern("symbol", INDEX, 1, (), name)
