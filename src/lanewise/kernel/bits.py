"""Questions about masks, and about the bits of integers."""

from __future__ import annotations

from collections.abc import Iterator

from lanewise.ir.expressions import Expr, Operand, as_expr, as_index, constant
from lanewise.ir.functions import popcount
from lanewise.ir.vectors import mask_bits
from lanewise.kernel.control import while_loop
from lanewise.kernel.trace import Variable


def any_lane(mask: Expr) -> Expr:
    return mask_bits(mask) != 0


def count_lanes(mask: Expr) -> Expr:
    return popcount(mask_bits(mask))


def lanes_where(mask: Expr) -> Iterator[Expr]:
    """A loop over the lanes where a mask, or its `mask_bits`, holds, lowest first."""
    left = Variable(mask if mask.dtype.is_integer else mask_bits(mask), "left")
    for _ in while_loop(lambda: left.get() != 0):
        bits = left.get()
        left.set(bits & bits - 1)
        yield popcount(~bits & bits - 1)


def bit_length(value: Operand) -> Expr:
    """Python's `int.bit_length`, for the bits of an integer read as unsigned."""
    bits = as_expr(value)
    bits = bits.view(bits.dtype.unsigned)
    for power in range(bits.dtype.bits.bit_length() - 1):
        bits |= bits >> 2**power
    return as_index(popcount(bits))


def power_of_two_above(value: Expr) -> Expr:
    """The least power of two that is at least `value`, which must be positive."""
    return constant(1) << bit_length(value - 1)
