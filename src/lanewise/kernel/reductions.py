"""Reductions across lanes and across vectors.

All combine halves in the same order, so a float sum does not depend on which one computed it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import add
from typing import Any, TypeAlias

from lanewise.ir.expressions import Expr, constant
from lanewise.ir.vectors import shuffle, split
from lanewise.kernel.trace import Variable

Combine: TypeAlias = Callable[[Expr, Expr], Expr]


def tree(combine: Combine, values: Sequence[Expr]) -> Expr:
    """Combine values lane by lane, in logarithmic depth."""
    values = list(values)
    while len(values) > 1:
        half = 1 << (len(values) - 1).bit_length() - 1
        paired = [combine(low, high) for low, high in zip(values, values[half:], strict=False)]
        values = paired + values[len(paired) : half]
    return values[0]


def fold(combine: Combine, value: Expr, lanes: int) -> Expr:
    """Combine the pieces of a wide vector into one of `lanes`."""
    return tree(combine, split(value, lanes))


def across_lanes(combine: Combine, value: Expr) -> Expr:
    """Combine all lanes into a scalar."""
    while value.lanes % 2 == 0:
        value = fold(combine, value, value.lanes // 2)
    return fold(combine, value, 1)


def across_each(combine: Combine, vectors: Sequence[Expr]) -> Expr:
    """Reduce several vectors at once, for little more than the price of one.

    Both the lanes and the number of vectors are powers of two. The result has one run of equal
    lanes for each vector, in order; `spread` takes them apart.
    """
    lanes = run = vectors[0].lanes
    while len(vectors) > 1:
        run //= 2
        low = [lane for lane in range(2 * lanes) if not lane & run]
        high = [lane + run for lane in low]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [combine(shuffle(pair, low), shuffle(pair, high)) for pair in pairs]
    result = vectors[0]
    while run > 1:
        run //= 2
        result = combine(result, shuffle([result], [lane ^ run for lane in range(lanes)]))
    return result


def spread(reduced: Expr, count: int) -> list[Expr]:
    """Each of the `count` results of `across_each`, in every lane."""
    lanes = reduced.lanes
    if count == 1:
        return [reduced]
    return [shuffle([reduced], [first] * lanes) for first in range(0, lanes, lanes // count)]


class Sum:
    """A running float sum in each lane, with Kahan's compensation: length adds no error."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.total = Variable(constant(0, dtype, lanes), "total")
        self.excess = Variable(constant(0, dtype, lanes), "excess")

    def add(self, terms: Expr) -> None:
        """Add a vector, or the pieces of a wider one."""
        total = self.total.get()
        total, excess = compensated(total, self.excess.get(), fold(add, terms, total.lanes))
        self.total.set(total)
        self.excess.set(excess)

    def get(self) -> Expr:
        return self.total.get()


def compensated(total: Expr, excess: Expr, term: Expr) -> tuple[Expr, Expr]:
    """One step of Kahan's summation: the new total, and by how much it is too large."""
    term = term - excess
    grown = total + term
    return grown, (grown - total) - term
