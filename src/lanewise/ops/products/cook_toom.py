"""Short correlations with few products: evaluate at some points, multiply, and interpolate.

F(m, r) gives m results of r taps from m + r - 1 products. The points are 0, some pairs of opposite
sign, and infinity. A pair shares its even and odd parts, which halves the additions.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise import kernel as k

# Points near 1 in size keep the rounding errors small.
_PAIRS = {4: (1.0,), 6: (math.sqrt(0.5), math.sqrt(2)), 8: (1.0, 0.5, 2.0)}


class CookToom(NamedTuple):
    results: int
    taps: int

    @property
    def points(self) -> int:
        return self.results + self.taps - 1

    @property
    def _finite(self) -> list[float]:
        return [0.0, *(sign * point for point in _PAIRS[self.points] for sign in (1, -1))]

    def weight_matrix(self) -> NDArray[np.float64]:
        """(points, taps)."""
        if self.taps == 1:
            return np.ones((1, 1))
        finite, rows = self._finite, []
        for point in finite:
            scale = math.prod(point - other for other in finite if other != point)
            rows.append([point**tap / scale for tap in range(self.taps)])
        return np.array([*rows, [0.0] * (self.taps - 1) + [1.0]])

    def transform_input(self, elements: Sequence[k.Expr]) -> list[k.Expr]:
        if self.taps == 1:
            return list(elements)
        zero, *paired, infinity = _input_matrix(self)
        values = [_dot(zero, elements)]
        for row in paired[::2]:
            even, odd = (_dot(row[start::2], elements[start::2]) for start in (0, 1))
            values += [even + odd, even - odd]
        return [*values, _dot(infinity, elements)]

    def transform_output(self, products: Sequence[k.Expr]) -> list[k.Expr]:
        if self.taps == 1:
            return list(products)
        zero, *paired, infinity = products
        pairs = list(zip(paired[::2], paired[1::2], strict=True))
        parts = [plus + minus for plus, minus in pairs], [plus - minus for plus, minus in pairs]
        results = []
        for power in range(self.results):
            factors = [point**power for point in _PAIRS[self.points]]
            ends = [power == 0, power == self.results - 1]
            results.append(_dot([*ends, *factors], [zero, infinity, *parts[power % 2]]))
        return results

    def __str__(self) -> str:
        return f"F({self.results}, {self.taps})"


@functools.cache
def _input_matrix(scheme: CookToom) -> list[list[float]]:
    """Each row is the polynomial that is 0 at the other finite points, lowest power first."""
    finite = scheme._finite
    roots = [[other for other in finite if other != point] for point in finite]
    rows: list[Any] = [np.polynomial.polynomial.polyfromroots(row) for row in [*roots, finite]]
    return [[*np.round(row, 14).tolist(), 0.0][: scheme.points] for row in rows]


def _dot(factors: Sequence[float], values: Sequence[k.Expr]) -> k.Expr:
    """A factor of 1 goes first, so that every other term is one instruction."""
    terms = [(factor, value) for factor, value in zip(factors, values, strict=True) if factor]
    (factor, value), *others = sorted(terms, key=lambda term: term[0] != 1)
    total = value if factor == 1 else value * factor
    for factor, value in others:
        if abs(factor) == 1:
            total = total + value if factor == 1 else total - value
        else:
            total = k.multiply_add(value, factor, total)
    return total
