"""Maps an index of a view or a reshape to an index of the array under it.

A position along an axis is kept as the digits of a mixed-radix number. A reshape that only regroups
axes then regroups digits, and leaves no division in the result.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from lanewise.ir.expressions import Expr, as_index
from lanewise.ir.linear import Linear
from lanewise.ir.sizes import Shape, Size
from lanewise.ops.primitives.movement import IndexMap
from lanewise.ops.stages import Symbols


class Digit(NamedTuple):
    value: Expr
    radix: Size


Position: TypeAlias = Sequence[Digit]  # The most significant digit is first.
Index: TypeAlias = Sequence[Position]  # A position along each axis.


def index_of(values: Sequence[Expr], shape: Shape) -> Index:
    return [[Digit(value, size)] for value, size in zip(values, shape, strict=True)]


def flattened(position: Position, symbols: Symbols) -> Expr:
    total = as_index(0)
    for digit in position:
        total = total * symbols.expression(digit.radix) + digit.value
    return Linear.of(total).expr


def under_view(index: Index, shape: Shape, view: IndexMap, under: Shape, symbols: Symbols) -> Index:
    """`shape` is the view's, and `under` is that of its array."""
    result = []
    for axis, (start, size) in enumerate(zip(view.starts, under, strict=True)):
        movers = [
            (source, move.distance)
            for source, moves in enumerate(view.moves)
            for move in moves
            if move.axis == axis
        ]
        if start == 0 and len(movers) == 1:
            source, distance = movers[0]
            if distance == 1 and shape[source] == size:
                result.append(index[source])
                continue
        total = symbols.expression(start)
        for source, distance in movers:
            total += flattened(index[source], symbols) * symbols.expression(distance)
        result.append([Digit(total, size)])
    return result


def under_reshape(index: Index, under: Shape, symbols: Symbols) -> Index:
    """Each axis of the array, from the last, takes as many digits as make up its size."""
    if 0 in under:  # No element is ever read.
        return [[] for _ in under]
    digits = [digit for position in index for digit in position if digit.radix != 1]
    result: list[Position] = []
    for size in reversed(under[1:]):
        taken: list[Digit] = []
        needed = size
        while needed != 1 and digits:
            digit = digits.pop()
            if digit.radix == needed:
                taken.insert(0, digit)
                needed = 1
            elif needed % digit.radix == 0:
                taken.insert(0, digit)
                needed //= digit.radix
            elif digit.radix % needed == 0 or not digits:
                divisor = symbols.expression(needed)
                taken.insert(0, Digit(digit.value % divisor, needed))
                digits.append(Digit(digit.value // divisor, digit.radix // needed))
                needed = 1
            else:
                higher = digits.pop()
                digits.append(
                    Digit(flattened([higher, digit], symbols), higher.radix * digit.radix)
                )
        result.insert(0, taken)
    return [digits, *result] if under else []


def is_permutation(shape: Shape, view: IndexMap, under: Shape) -> bool:
    """Whether a view only reorders axes, and adds or drops those of size 1."""
    moved = []
    for size, moves in zip(shape, view.moves, strict=True):
        if size == 1:
            continue
        if len(moves) != 1 or moves[0].distance != 1 or under[moves[0].axis] != size:
            return False
        moved.append(moves[0].axis)
    return sorted(moved) == [axis for axis, size in enumerate(under) if size != 1]
