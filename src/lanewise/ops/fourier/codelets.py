"""Small transforms in straight-line code, on split real and imaginary vectors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.ir.dtypes import DType


class Complex(NamedTuple):
    re: k.Expr
    im: k.Expr

    @classmethod
    def zero(cls, dtype: DType, lanes: int = 1) -> Complex:
        zero = k.constant(0, dtype, lanes)
        return cls(zero, zero)

    def plus(self, other: Complex) -> Complex:
        return Complex(self.re + other.re, self.im + other.im)

    def minus(self, other: Complex) -> Complex:
        return Complex(self.re - other.re, self.im - other.im)

    def times(self, other: Complex) -> Complex:
        re = k.multiply_add(-self.im, other.im, self.re * other.re)
        return Complex(re, k.multiply_add(self.re, other.im, self.im * other.re))

    def add_scaled(self, other: Complex, factor: float) -> Complex:
        """`self + factor * other`."""
        re = k.multiply_add(other.re, factor, self.re)
        return Complex(re, k.multiply_add(other.im, factor, self.im))

    @property
    def conjugate(self) -> Complex:
        return Complex(self.re, -self.im)


def transform(load: Callable[[int], Complex], places: range) -> Iterator[tuple[int, Complex]]:
    """Yield each result with its position. The length is a power of two, or an odd prime.

    Inputs are loaded as late as possible, and results yielded as early, to spare registers.
    """
    if len(places) % 2:
        yield from enumerate(_odd(list(map(load, places))))
        return

    def half(side: int) -> dict[int, Complex]:
        results = transform(load, places[side::2])
        return {position: Complex(*map(k.let, value)) for position, value in results}

    even, odd = half(0), half(1)
    for position in sorted(even):
        pair = _butterfly(even[position], odd[position], position, len(places))
        yield from zip((position, position + len(even)), pair, strict=True)


def turned_pair(a: Complex, b: Complex) -> tuple[Complex, Complex]:
    """a - ib and a + ib."""
    return Complex(a.re + b.im, a.im - b.re), Complex(a.re - b.im, a.im + b.re)


def _butterfly(a: Complex, b: Complex, position: int, length: int) -> tuple[Complex, Complex]:
    """a ± wb. With the twiddle w as a cosine times (1 - i tangent), that is six multiply-adds."""
    if position == 0:
        return a.plus(b), a.minus(b)
    if 4 * position == length:
        return turned_pair(a, b)
    angle = 2 * math.pi * position / length
    if 8 * position % length == 0:  # The tangent is 1 or -1.
        minus_i, plus_i = turned_pair(b, b)
        sheared = plus_i if 8 * position > length else minus_i
    else:
        tangent = math.tan(angle)
        sheared = Complex(k.multiply_add(b.im, tangent, b.re), k.multiply_add(b.re, -tangent, b.im))
    return a.add_scaled(sheared, math.cos(angle)), a.add_scaled(sheared, -math.cos(angle))


def _odd(x: Sequence[Complex]) -> list[Complex]:
    """A transform of odd length. Mirrored inputs share cosines, and mirrored outputs share sums."""
    length, terms = len(x), range(1, len(x) // 2 + 1)
    sums = [x[j].plus(x[-j]) for j in terms]
    differences = [x[j].minus(x[-j]) for j in terms]
    results = [x[0]] * length
    for position in terms:
        results[0] = results[0].plus(sums[position - 1])
        angles = [2 * math.pi * math.remainder(position * j, length) / length for j in terms]
        even = x[0]
        odd = Complex(*(part * math.sin(angles[0]) for part in differences[0]))
        for j, angle in enumerate(angles):
            even = even.add_scaled(sums[j], math.cos(angle))
            if j:
                odd = odd.add_scaled(differences[j], math.sin(angle))
        results[position], results[-position] = turned_pair(even, odd)
    return results


def untangle(z: Complex, mirror: Complex, root: Complex) -> tuple[Complex, Complex]:
    """Twice the real transform at k and at n/2 - k, from the half-length transform at those.

    `root` is the k-th root of unity of order n. On conjugates, this is also its own inverse.
    """
    even = Complex(z.re + mirror.re, z.im - mirror.im)
    odd = Complex(z.im + mirror.im, mirror.re - z.re).times(root)
    return even.plus(odd), Complex(even.re - odd.re, odd.im - even.im)
