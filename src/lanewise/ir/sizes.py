"""Sizes that may be open: polynomials with whole coefficients over symbols that are never negative.

A size that is known is a plain `int`. Any other is an interned `OpenSize` in canonical form, so
`==` says whether two sizes are *provably* equal. Python cannot order open sizes or turn one into
an `int`. Code that tries raises `OpenSizeError`, and its caller then plans for fixed sizes.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn, TypeAlias

Size: TypeAlias = "int | OpenSize"
Shape: TypeAlias = tuple[Size, ...]
Monomial: TypeAlias = tuple["Atom", ...]  # Its factors, oldest first.

_TYPICAL = 1009  # What heuristics take a symbol to be.
_MOST_CASE_SPLITS = 4
_serials = itertools.count()
_atoms: weakref.WeakValueDictionary[object, Atom] = weakref.WeakValueDictionary()
_sizes: weakref.WeakValueDictionary[object, OpenSize] = weakref.WeakValueDictionary()


class OpenSizeError(TypeError):
    """Something needs the value of a size that is known only at the call."""

    def __init__(self, size: OpenSize) -> None:
        super().__init__(f"the size {size} must be fixed here")
        self.size = size


class Atom:
    """A factor of a monomial: a symbol, or a floor division, minimum or maximum of two sizes."""

    __slots__ = (
        "__weakref__", "is_natural", "most", "name", "operands", "serial", "symbols", "typical",
    )  # fmt: skip

    def __init__(
        self, name: str, operands: tuple[Size, ...] = (), most: Size | None = None
    ) -> None:
        """A symbol that depends on data may say the `most` that it can be."""
        self.most = most
        self.name, self.operands, self.serial = name, operands, next(_serials)
        self.symbols: frozenset[Atom] = symbols_of(operands) if operands else frozenset([self])
        naturals = [is_at_least(operand, 0) for operand in operands]
        # A natural number is one that is never negative.
        self.is_natural = any(naturals) if operands and name == "max" else all(naturals)
        self.typical: int = _ON_INTEGERS[name](*map(estimate, operands)) if operands else _TYPICAL

    def __repr__(self) -> str:
        if not self.operands:
            return self.name
        left, right = self.operands
        return f"(({left}) // {right})" if self.name == "//" else f"{self.name}({left}, {right})"


class OpenSize:
    """A polynomial that is not a constant. `terms` has the coefficient of each monomial."""

    __slots__ = ("__weakref__", "serial", "symbols", "terms", "typical")
    __array_ufunc__ = None  # A NumPy integer on the left defers to the operators below.

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms, self.serial = terms, next(_serials)
        self.symbols = frozenset().union(*(atom.symbols for term in terms for atom in term))
        self.typical: int = sum(
            math.prod([atom.typical for atom in term], start=factor)
            for term, factor in terms.items()
        )

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, int | OpenSize):
            return NotImplemented
        if other == 0:
            return self
        return _polynomial(itertools.chain(self.terms.items(), _terms(other).items()))

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, int | OpenSize):
            return NotImplemented
        if other in (0, 1):
            return self if other else 0
        return _polynomial(
            (tuple(sorted(left + right, key=lambda atom: atom.serial)), first * second)
            for left, first in self.terms.items()
            for right, second in _terms(other).items()
        )

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, divisor: Size) -> Size:
        return _floor_divide(self, divisor)

    def __rfloordiv__(self, dividend: Size) -> Size:
        return _floor_divide(dividend, self)

    def __mod__(self, divisor: Size) -> Size:
        return self - self // divisor * divisor

    def __rmod__(self, dividend: Size) -> Size:
        return dividend - dividend // self * self

    def _needs_value(self, *others: object) -> NoReturn:
        raise OpenSizeError(self)

    __index__ = __int__ = __float__ = __abs__ = __pow__ = __and__ = __rshift__ = _needs_value
    __lt__ = __le__ = __gt__ = __ge__ = _needs_value

    def __repr__(self) -> str:
        text = ""
        for term, coefficient in sorted(self.terms.items(), key=lambda item: -len(item[0])):
            shown = [abs(coefficient)] if abs(coefficient) != 1 or not term else []
            text += (" - " if coefficient < 0 else " + ") + "*".join(map(str, [*shown, *term]))
        return text[3:] if text.startswith(" + ") else f"-{text[3:]}"


def symbol(name: str) -> OpenSize:
    """A new size, which differs from every other whatever it is called."""
    return size_of(Atom(name))


def size_of(atom: Atom) -> OpenSize:
    size = _polynomial([((atom,), 1)])
    assert isinstance(size, OpenSize)
    return size


def as_symbol(size: Size) -> Atom | None:
    """The symbol that a size is, if it is no more than that."""
    if isinstance(size, OpenSize) and len(size.symbols) == 1:
        (atom,) = size.symbols
        if size.terms == {(atom,): 1}:
            return atom
    return None


def symbols_of(sizes: Iterable[object]) -> frozenset[Atom]:
    return frozenset().union(*(size.symbols for size in sizes if isinstance(size, OpenSize)))


def is_fixed(sizes: Iterable[object]) -> bool:
    return OpenSize not in map(type, sizes)


def estimate(size: Size) -> int:
    """A plausible value. It may choose between plans, but never says whether one is correct."""
    return size.typical if isinstance(size, OpenSize) else size


def is_at_least(size: Size, least: Size, splits: int = _MOST_CASE_SPLITS) -> bool:
    """Whether `size >= least` can be proved. What is not proved may still be true."""
    margin = size - least
    if not isinstance(margin, OpenSize):
        return margin >= 0
    terms = margin.terms.items()
    if all(factor > 0 and all(atom.is_natural for atom in term) for term, factor in terms):
        return True
    # A minimum or a maximum equals one of its operands, so the proof can go case by case.
    for term, factor in terms:
        if splits and len(term) == 1 and term[0].operands and term[0].name != "//":
            (extremum,) = term
            rest = margin - size_of(extremum) * factor
            cases = (is_at_least(rest + side * factor, 0, splits - 1) for side in extremum.operands)
            needs_both = (extremum.name == "min") == (factor > 0)
            return all(cases) if needs_both else any(cases)
    return False


def smaller(first: Size, second: Size) -> Size:
    if is_at_least(first, second):
        return second
    return first if is_at_least(second, first) else _operation("min", *_ordered(first, second))


def larger(first: Size, second: Size) -> Size:
    if is_at_least(first, second):
        return first
    return second if is_at_least(second, first) else _operation("max", *_ordered(first, second))


def ceiling_divide(dividend: Size, divisor: Size) -> Size:
    return (dividend + divisor - 1) // divisor


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """The polynomial that gives `dividend` when multiplied by `divisor`, if there is one."""
    if not isinstance(dividend, OpenSize) and not isinstance(divisor, OpenSize):
        return None if not divisor or dividend % divisor else dividend // divisor
    if divisor == 0:
        return None
    quotient: Size = 0
    leading, leading_factor = _leading_term(divisor)
    while dividend != 0:
        term, factor = _leading_term(dividend)
        atoms = list(term)
        for atom in leading:
            if atom not in atoms:
                return None
            atoms.remove(atom)
        if factor % leading_factor:
            return None
        step = _polynomial([(tuple(atoms), factor // leading_factor)])
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient


def fold(
    size: Size,
    leaf: Callable[[Atom], Any],
    operations: Mapping[str, Any],
    known: dict[Atom, Any] | None = None,
) -> Any:
    """Compute a size in another arithmetic, given each symbol's value and `//`, `min` and `max`.

    Atoms are shared, so their values are kept in `known`.
    """
    if not isinstance(size, OpenSize):
        return size
    values, total = {} if known is None else known, 0
    for term, factor in size.terms.items():
        for atom in term:
            if atom not in values:
                sides = [fold(side, leaf, operations, values) for side in atom.operands]
                values[atom] = operations[atom.name](*sides) if sides else leaf(atom)
            factor = values[atom] * factor
        total = factor + total
    return total


def evaluate(size: Size, values: Mapping[Atom, int]) -> int:
    result: int = fold(size, values.__getitem__, _ON_INTEGERS)
    return result


def substitute(size: Size, values: Mapping[Atom, Size]) -> Size:
    result: Size = fold(size, lambda atom: values.get(atom, size_of(atom)), _ON_SIZES)
    return result


def _terms(size: Size) -> dict[Monomial, int]:
    return size.terms if isinstance(size, OpenSize) else {(): size}


def _leading_term(size: Size) -> tuple[Monomial, int]:
    def rank(item: tuple[Monomial, int]) -> tuple[int, list[int]]:
        return len(item[0]), [atom.serial for atom in reversed(item[0])]

    return max(_terms(size).items(), key=rank)


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> Size:
    """The one size that is the sum of these terms: an `int` if only a constant is left."""
    sums: dict[Monomial, int] = {}
    for term, factor in terms:
        sums[term] = sums.get(term, 0) + factor
    sums = {term: factor for term, factor in sums.items() if factor}
    if not any(sums):
        return sums.get((), 0)
    key = frozenset(sums.items())
    size = _sizes.get(key)
    return _sizes.setdefault(key, OpenSize(sums)) if size is None else size


def _ordered(first: Size, second: Size) -> list[Size]:
    """In a fixed order, so that `min(a, b)` and `min(b, a)` are one size."""
    return sorted(
        (first, second), key=lambda size: size.serial if isinstance(size, OpenSize) else -1
    )


def _operation(name: str, left: Size, right: Size) -> Size:
    """The one size that is this floor division, minimum or maximum."""
    key = (name, left, right)
    atom = _atoms.get(key)
    if atom is None:
        atom = _atoms.setdefault(key, Atom(name, (left, right)))
    return size_of(atom)


def _floor_divide(dividend: Size, divisor: Size) -> Size:
    """As in a kernel, dividing by zero gives zero."""
    if not isinstance(dividend, OpenSize) and not isinstance(divisor, OpenSize):
        return dividend // divisor if divisor else 0
    if (quotient := exact_quotient(dividend, divisor)) is not None:
        return quotient
    if isinstance(divisor, OpenSize):
        return _operation("//", dividend, divisor)
    if divisor <= 0:
        return _floor_divide(-dividend, -divisor) if divisor else 0
    terms = _terms(dividend).items()
    whole = _polynomial(
        (term, factor // divisor) for term, factor in terms if not term or not factor % divisor
    )
    rest = dividend - whole * divisor
    if not isinstance(rest, OpenSize):
        return whole
    common = math.gcd(divisor, *(factor for term, factor in rest.terms.items() if term))
    if common > 1:
        reduced = _polynomial((term, factor // common) for term, factor in rest.terms.items())
        return whole + reduced // (divisor // common)
    # Strided layers nest their divisions, and (x // a + b) // c is (x + a * b) // (a * c).
    for term, factor in rest.terms.items():
        if factor == 1 and len(term) == 1 and term[0].name == "//" and term[0].operands:
            inner, inner_divisor = term[0].operands
            if isinstance(inner_divisor, int):
                others = rest - size_of(term[0])
                return whole + (inner + others * inner_divisor) // (inner_divisor * divisor)
    return whole + _operation("//", rest, divisor)


_ON_INTEGERS: dict[str, Any] = {"//": _floor_divide, "min": min, "max": max}
_ON_SIZES = {"//": _floor_divide, "min": smaller, "max": larger}
