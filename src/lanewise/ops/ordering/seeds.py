"""Random bits inside a kernel."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX, DType

_HALF, _WORD = DType.uint32, DType.uint64
_POOL = 4
_PCG_FACTOR = 0x2360ED051FC65DA4_4385DF649FCCF645


def next_uniform(state: k.Variable) -> k.Expr:
    """The next number in [0, 1) of a SplitMix64 sequence."""
    bits = state.get() + 0x9E3779B97F4A7C15
    state.set(bits)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> shift)) * factor
    return ((bits ^ (bits >> 31)) >> 11).view(INDEX).astype(DType.float64) * 2.0**-53


def first_draw(seed: k.Expr) -> k.Expr:
    """The first 64 bits that `numpy.random.default_rng(seed)` gives. The seed is a uint64."""
    start_high, start_low, stream_high, stream_low = _seed_sequence(seed)
    increment = _Wide(stream_high << 1 | stream_low >> 63, stream_low << 1 | 1)
    state = increment.plus(_Wide(start_high, start_low))
    for _ in range(2):
        state = state.times(_PCG_FACTOR).plus(increment)
    # PCG64's output: the two halves are combined, and rotated by the top six bits.
    folded, rotation = state.high ^ state.low, state.high >> 58
    return (folded >> rotation) | (folded << ((64 - rotation) & 63))


def _hasher(constant: int, factor: int) -> Callable[[k.Expr], k.Expr]:
    """Each call hashes a uint32 with the next of a series of constants."""

    def hashed(value: k.Expr) -> k.Expr:
        nonlocal constant
        value ^= constant
        constant = constant * factor % 2**32
        value *= constant
        return value ^ value >> 16

    return hashed


def _seed_sequence(seed: k.Expr) -> list[k.Expr]:
    """Four words, as NumPy's `SeedSequence` makes them."""
    entropy = [seed.astype(_HALF), (seed >> 32).astype(_HALF), *[k.constant(0, _HALF)] * 2]
    hashed = _hasher(0x43B0D7E5, 0x931E8875)
    pool = list(map(hashed, entropy))
    for source, target in itertools.permutations(range(_POOL), 2):
        mixed = pool[target] * 0xCA01F9DD - hashed(pool[source]) * 0x4973F715
        pool[target] = mixed ^ mixed >> 16
    halves = [half.astype(_WORD) for half in map(_hasher(0x8B51F9DD, 0x58F38DED), pool * 2)]
    return [low | high << 32 for low, high in zip(halves[::2], halves[1::2], strict=True)]


class _Wide(NamedTuple):
    """An integer of 128 bits, which wraps."""

    high: k.Expr
    low: k.Expr

    def plus(self, other: _Wide) -> _Wide:
        low = self.low + other.low
        return _Wide(self.high + other.high + (low < self.low).astype(_WORD), low)

    def times(self, factor: int) -> _Wide:
        high, low = divmod(factor, 2**64)
        # The top half of `self.low * low`, by long multiplication in 32-bit digits.
        a, b = self.low >> 32, self.low & (2**32 - 1)
        c, d = divmod(low, 2**32)
        middle = a * d + ((b * d) >> 32)
        carried = a * c + (middle >> 32) + ((b * c + (middle & (2**32 - 1))) >> 32)
        return _Wide(carried + self.high * low + self.low * high, self.low * low)
