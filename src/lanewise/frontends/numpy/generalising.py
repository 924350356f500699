"""Guesses how the integers of several recordings depend on one another.

A guess cannot give a wrong result, since a pattern is used only for integers that match it exactly.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lanewise.ir.sizes import Atom, Size, evaluate, size_of

Column = tuple[int, ...]  # The values that one integer had, one for each recording.

_MOST_SYMBOLS = 16


class _Term(NamedTuple):
    size: Size
    column: Column


class _Fit(NamedTuple):
    size: Size
    offset: int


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
        known = [_Term(size_of(symbol), columns[place]) for symbol, place in symbols.items()]
        size = column[0] if len(set(column)) == 1 else _explained(column, known)
        if size is None:
            if min(column) < 0 or len(symbols) == _MOST_SYMBOLS:
                return None
            symbol = Atom(f"n{len(symbols)}")
            symbols[symbol] = position
            size = size_of(symbol)
        sizes[column] = size
    return Pattern([sizes[column] for column in columns], symbols)


def _explained(column: Column, symbols: Sequence[_Term]) -> Size | None:
    """As a multiple of a symbol or of a product of two, or as a simple sum, if it can be."""
    pairs = list(itertools.combinations_with_replacement(symbols, 2))
    terms = [*symbols, *(_combined(operator.mul, *pair) for pair in pairs)]
    for function in (operator.add, operator.sub):
        terms += [_combined(function, first, second) for first, second in pairs if first != second]
    attempts = (_linear_fit(column, term) for term in terms)
    fits = [fit for fit in attempts if fit is not None]
    if fits:
        return min(fits, key=lambda fit: abs(fit.offset)).size
    for (size, values), divisor, offset in itertools.product(symbols, (2, 3, 4), range(-2, 5)):
        if tuple((value + offset) // divisor for value in values) == column:
            return (size + offset) // divisor
    return None


def _combined(function: Callable[[Any, Any], Any], first: _Term, second: _Term) -> _Term:
    return _Term(
        function(first.size, second.size), tuple(map(function, first.column, second.column))
    )


def _linear_fit(column: Column, term: _Term) -> _Fit | None:
    values = term.column
    other = next((place for place, value in enumerate(values) if value != values[0]), None)
    if other is None:
        return None
    factor = (column[other] - column[0]) // (values[other] - values[0])
    offset = column[0] - factor * values[0]
    if tuple(factor * value + offset for value in values) != column:
        return None
    return _Fit(term.size * factor + offset, offset)
