"""Guesses how the integers of several recordings depend on one another.

A guess cannot give a wrong result, since a pattern is used only for integers that match it exactly.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.ir.sizes import Atom, Size, evaluate, size_of

Column = tuple[int, ...]  # The values that one integer had, one for each recording.

_MOST_SYMBOLS = 16


class Pattern(NamedTuple):
    sizes: Sequence[Size]
    symbols: dict[Atom, int]  # Each is the integer at a position.

    def match(self, integers: Sequence[int]) -> dict[Atom, int] | None:
        """The symbols' values, if the integers follow the pattern."""
        values = {symbol: integers[position] for symbol, position in self.symbols.items()}
        expected = {size: evaluate(size, values) for size in set(self.sizes)}
        is_match = list(map(expected.__getitem__, self.sizes)) == list(integers)
        return values if is_match and min(values.values(), default=0) >= 0 else None


def generalise(samples: Sequence[Sequence[int]]) -> Pattern | None:
    """Each integer that varied is written in terms of earlier ones, or else is a new symbol."""
    columns = list(zip(*samples, strict=True))
    symbols: dict[Atom, int] = {}
    sizes: dict[Column, Size] = {}
    for position, column in enumerate(columns):
        if column in sizes:
            continue
        known = [(size_of(symbol), columns[place]) for symbol, place in symbols.items()]
        size = column[0] if len(set(column)) == 1 else _explained(column, known)
        if size is None:
            if min(column) < 0 or len(symbols) == _MOST_SYMBOLS:
                return None
            symbols[symbol := Atom(f"n{len(symbols)}")] = position
            size = size_of(symbol)
        sizes[column] = size
    return Pattern([sizes[column] for column in columns], symbols)


def _explained(column: Column, known: Sequence[tuple[Size, Column]]) -> Size | None:
    """As a multiple of a symbol or of a product of two, or as a simple sum, if it can be."""
    pairs = list(itertools.combinations_with_replacement(known, 2))
    products = [(a * b, tuple(map(int.__mul__, xs, ys))) for (a, xs), (b, ys) in pairs]
    sums = [(a + b, tuple(map(int.__add__, xs, ys))) for (a, xs), (b, ys) in pairs if a != b]
    differences = [(a - b, tuple(map(int.__sub__, xs, ys))) for (a, xs), (b, ys) in pairs if a != b]
    fits = []
    for size, values in [*known, *products, *sums, *differences]:
        step = next((n for n in range(len(values)) if values[n] != values[0]), None)
        if step is None:
            continue
        factor = (column[step] - column[0]) // (values[step] - values[0])
        offset = column[0] - factor * values[0]
        if all(factor * value + offset == seen for value, seen in zip(values, column, strict=True)):
            fits.append((abs(offset), size * factor + offset))
    if fits:
        return min(fits, key=lambda fit: fit[0])[1]
    for (size, values), divisor, offset in itertools.product(known, (2, 3, 4), range(-2, 5)):
        if tuple((value + offset) // divisor for value in values) == column:
            return (size + offset) // divisor
    return None
