"""Small transforms in straight-line code, on split real and imaginary vectors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from lanewise import kernel as k


class Complex(NamedTuple):
    re: k.Expr
    im: k.Expr

    def plus(self, other: Complex) -> Complex:
        return Complex(self.re + other.re, self.im + other.im)

    def minus(self, other: Complex) -> Complex:
        return Complex(self.re - other.re, self.im - other.im)

    def times(self, other: Complex) -> Complex:
        re = k.multiply_add(-self.im, other.im, self.re * other.re)
        return Complex(re, k.multiply_add(self.re, other.im, self.im * other.re))

    def add_scaled(self, other: Complex, factor: float) -> Complex:
        return Complex(*(k.multiply_add(b, factor, a) for a, b in zip(self, other, strict=True)))

    @property
    def conjugate(self) -> Complex:
        return Complex(self.re, -self.im)


def transform(load: Callable[[int], Complex], places: range) -> Iterator[tuple[int, Complex]]:
    """Each result with its position, for a length that is a power of two, or an odd prime.

    Inputs are loaded as late, and results given as early, as can be: that spares registers.
    """
    if len(places) % 2:
        yield from enumerate(_odd(list(map(load, places))))
        return
    even, odd = (
        {at: Complex(*map(k.let, value)) for at, value in transform(load, places[side::2])}
        for side in range(2)
    )
    for at in sorted(even):
        pair = _butterfly(even[at], odd[at], at, len(places))
        yield from zip((at, at + len(even)), pair, strict=True)


def turned_pair(a: Complex, b: Complex) -> tuple[Complex, Complex]:
    """a - ib and a + ib."""
    return Complex(a.re + b.im, a.im - b.re), Complex(a.re - b.im, a.im + b.re)


def _butterfly(a: Complex, b: Complex, at: int, length: int) -> tuple[Complex, Complex]:
    """a ± wb. With w as a cosine times (1 - i tangent), that is six multiply-adds."""
    if at == 0:
        return a.plus(b), a.minus(b)
    if 4 * at == length:
        return turned_pair(a, b)
    angle = 2 * math.pi * at / length
    if 8 * at % length == 0:
        sheared = turned_pair(b, b)[8 * at > length]
    else:
        tangent = math.tan(angle)
        sheared = Complex(k.multiply_add(b.im, tangent, b.re), k.multiply_add(b.re, -tangent, b.im))
    return a.add_scaled(sheared, math.cos(angle)), a.add_scaled(sheared, -math.cos(angle))


def _odd(x: Sequence[Complex]) -> list[Complex]:
    """Mirrored inputs share their cosines, and mirrored outputs their sums."""
    length, terms = len(x), range(1, len(x) // 2 + 1)
    sums, differences = (
        [combine(x[j], x[-j]) for j in terms] for combine in (Complex.plus, Complex.minus)
    )
    results = [x[0]] * length
    for at in terms:
        results[0] = results[0].plus(sums[at - 1])
        angles = [2 * math.pi * math.remainder(at * j, length) / length for j in terms]
        even, odd = x[0], Complex(*(part * math.sin(angles[0]) for part in differences[0]))
        for j, angle in enumerate(angles):
            even = even.add_scaled(sums[j], math.cos(angle))
            odd = odd.add_scaled(differences[j], math.sin(angle)) if j else odd
        results[at], results[-at] = turned_pair(even, odd)
    return results


def untangle(z: Complex, mirror: Complex, root: Complex) -> tuple[Complex, Complex]:
    """Twice the real transform at k and at n/2 - k, from the half-length transform at those.

    `root` is the k-th root of unity of order n. On conjugates, this is also its own inverse.
    """
    even = Complex(z.re + mirror.re, z.im - mirror.im)
    odd = Complex(z.im + mirror.im, mirror.re - z.re).times(root)
    return even.plus(odd), Complex(even.re - odd.re, odd.im - even.im)
