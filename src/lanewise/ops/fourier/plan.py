"""Chooses how to transform a length. Only a GPU's large batch gets a kernel for just that one."""

from __future__ import annotations

import functools
import math
from enum import StrEnum
from typing import NamedTuple

from lanewise.kernel.trace import Group
from lanewise.ops.launch import described

PRIMES = (2, 3, 5, 7, 11, 13)  # These have straight-line butterflies.
# On a CPU, one looped butterfly takes any larger prime up to this, some outputs at a time.
LARGEST_LOOPED_PRIME, LOOPED_OUTPUTS = 127, 3
LONGEST_ROW_IN_LANES_BYTES, LONGEST_COLUMN_BYTES = 16 << 10, 256 << 10  # Of a vector of problems.
ONE_PANEL_BYTES = 32 << 10
MOST_POINTS = 1 << 30
MOST_STAGES, FINE_BITS = 10, 12  # A stage's twiddle is a product, of a fine root and a coarse one.
_SHARED_BYTES, _LEAST_CAPACITY, _ABREAST = 64 << 10, 1024, 8
BANKS = 32  # Of a GPU's shared memory.
LEAST_UNROLLED_POINTS = 1 << 17  # Fewer would not repay compiling a kernel for their length.
_HELD_BYTES, _BLOCK_BYTES = 160, 16 << 10  # Of a butterfly in registers, and of a usual block.


class FourierAlgorithm(StrEnum):
    lanes = "one transform a lane, in Stockham passes"
    matrix = "a transform is a matrix: passes down its columns, twiddles, a transpose, passes again"
    # For a GPU:
    registers = "unrolled Stockham passes in registers, with shared memory between them"
    shared = "a block does some transforms in shared memory, in Stockham passes"
    stages = "Stockham passes through global memory, whose butterflies are transforms of a block's"


class FourierPlan(NamedTuple):
    algorithm: FourierAlgorithm
    largest_prime: int  # That the kernel has a pass for.
    chirps: bool  # Bluestein's method: a convolution of a convenient length.
    in_panels: bool = False  # Which fit the cache, and which threads share.
    capacity: int = 0  # Points in a GPU's block.
    across: bool = False  # Its neighbouring threads take neighbouring transforms.
    unrolled: tuple[int, ...] = ()  # The radix of each pass, where the length is compiled in.
    threads: int = 0
    loops: bool = False  # It has the looped butterfly, for primes beyond its largest.

    @property
    def radices(self) -> tuple[int, ...]:
        return (8, 4, 2, *(prime for prime in PRIMES[1:] if prime <= self.largest_prime))

    def __str__(self) -> str:
        return described(self)


@functools.lru_cache(4096)
def radices_of(length: int) -> list[int] | None:
    """The passes for a length, or None if it has a prime factor that none takes."""
    radices: list[int] = []
    for prime in range(3, min(LARGEST_LOOPED_PRIME, length) + 1, 2):
        while length % prime == 0:
            radices, length = [prime, *radices], length // prime
    if length & length - 1:
        return None
    eights, rest = divmod(length.bit_length() - 1, 3)
    if rest == 1 and eights:
        return [*radices, 4, 4, *[8] * (eights - 1)]
    # The last pass has no twiddles, so the widest goes there.
    return [*radices, *[1 << rest] * bool(rest), *[8] * eights]


def _cost(length: int) -> float:
    """Of a point, in passes of a small radix."""
    return sum(
        {2: 0.6, 3: 0.8, 4: 0.8, 5: 1.2, 8: 1.2}.get(radix, min(radix / 4, 2 + radix / 8))
        for radix in radices_of(length) or ()
    )


@functools.lru_cache(1024)
def as_matrix(length: int, lanes: int) -> tuple[float, int, int]:
    """The cost, height and width of the best shape. Lanes that a side leaves empty are wasted."""

    def shaped(height: int) -> tuple[float, int, int]:
        width = length // height
        sides = ((height, width), (width, height))
        cost = sum((_cost(one) + 1) * one * (other + -other % lanes) for one, other in sides)
        return cost * (1 + 0.04 * abs(math.log2(height / width))), height, width

    small = [each for each in range(1, math.isqrt(length) + 1) if length % each == 0]
    return min(map(shaped, [*small, *(length // each for each in small)]))


def convolution_length(length: int, lanes: int) -> int:
    least = 2 * length - 1
    odd = [1, 3, 5, 9, 15, 25]
    candidates = [each << (-(-least // each) - 1).bit_length() for each in odd]
    return min(
        candidates, key=lambda each: each * (_cost(each) + 3) * (1 + (each % lanes**2 > 0) / 8)
    )


def balanced_factors(length: int, largest: int) -> list[int]:
    """As few as are no larger than this, and of much the same size."""
    radices = radices_of(length) or []
    odd = [radix for radix in radices if radix % 2]
    primes = sorted(odd, reverse=True) + [2] * (length // math.prod(odd)).bit_length()
    for count in range(1, MOST_STAGES + 1):
        factors = [1] * count
        for prime in primes[:-1]:
            factors[factors.index(min(factors))] *= prime
        if max(factors) <= largest:
            break
    return factors


def stages_of(length: int, capacity: int) -> list[int]:
    """Each leaves room for several butterflies abreast."""
    return balanced_factors(length, capacity // _ABREAST)


def _unrolled(plan: FourierPlan, length: int, element: int, group: Group) -> FourierPlan | None:
    """None if a block cannot hold one transform."""
    point, most = 2 * element, min(group.shared_bytes * (BANKS - 1) // BANKS, _SHARED_BYTES)
    if length < 2 or length * point > most:
        return None
    wanted = max(_BLOCK_BYTES // (length * point), _ABREAST if plan.across else 1)
    held = 2 * _HELD_BYTES * min(2 * group.usual, group.threads)
    capacity = max(min(wanted, min(most, held) // (length * point)), 1) * length
    # A short row's butterflies must be enough for neighbouring threads to read whole sectors.
    largest = max(min(_HELD_BYTES // point, length // 4), plan.largest_prime, 4)
    radices = sorted(balanced_factors(length, largest), reverse=True)
    butterflies = capacity // radices[0]
    threads = min(butterflies + -butterflies % group.subgroup, 2 * group.usual, group.threads)
    if capacity * point > 2 * _HELD_BYTES * threads:
        return None
    return plan._replace(capacity=capacity, unrolled=tuple(radices), threads=threads)


def _is_convolution_better(length: int, lanes: int, group: Group | None) -> bool:
    radices = radices_of(length)
    if radices is None or max(radices, default=1) <= PRIMES[-1]:
        return radices is None
    inner = convolution_length(length, lanes)
    return bool(group) or 2 * inner * (_cost(inner) + 2) < length * (_cost(length) + 2)


def choose(
    length: int, problems: int, by_columns: bool, lanes: int, element: int, group: Group | None
) -> tuple[FourierPlan, int]:
    """For complex transforms of a length. Also gives the length that the passes have."""
    chirps = _is_convolution_better(length, lanes, group)
    inner = convolution_length(length, lanes) if chirps else length
    odd = [radix for radix in radices_of(inner) or () if radix % 2]
    loops = max(odd, default=2) > PRIMES[-1]
    largest = max((radix for radix in odd if radix <= (7 if loops else 13)), default=2)
    prime = next(limit for limit in (2, 5, 7, 13) if limit >= largest)
    if group and problems * inner >= LEAST_UNROLLED_POINTS:
        general = FourierPlan(FourierAlgorithm.registers, prime, chirps, across=by_columns)
        if plan := _unrolled(general, inner, element, group):
            return plan, inner
    if group:
        most = 1 << (min(group.shared_bytes, _SHARED_BYTES) // (4 * element)).bit_length() - 1
        if inner > most:
            return FourierPlan(
                FourierAlgorithm.stages, prime, chirps, capacity=min(most, 2048)
            ), inner
        wanted = max(
            1 << (inner * (_ABREAST if by_columns else 1) - 1).bit_length(), _LEAST_CAPACITY
        )
        return FourierPlan(
            FourierAlgorithm.shared, prime, chirps, capacity=min(wanted, most), across=by_columns
        ), inner
    size, spare = 2 * inner * element, (problems + -problems % lanes) / problems
    if by_columns:
        in_lanes = size * lanes <= LONGEST_COLUMN_BYTES and (spare <= 4 or inner <= lanes**2)
    else:
        fits = size * lanes <= 4 * LONGEST_ROW_IN_LANES_BYTES
        penalty = 1 if size * lanes <= LONGEST_ROW_IN_LANES_BYTES else 1.5
        in_lanes = (
            fits
            and spare * penalty * inner * (_cost(inner) + 2)
            <= as_matrix(inner, lanes)[0] + 30 * lanes
        )
    if in_lanes:
        return FourierPlan(FourierAlgorithm.lanes, prime, chirps, loops=loops), inner
    return FourierPlan(
        FourierAlgorithm.matrix, prime, chirps, size > ONE_PANEL_BYTES, loops=loops
    ), inner
