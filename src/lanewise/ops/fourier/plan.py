"""Chooses how to transform a length. Only a large batch on a GPU gets a kernel for one length."""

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
# The sizes of a vector of transforms up to which rows, and columns, do best with one to a lane.
LONGEST_ROW_IN_LANES_BYTES, LONGEST_COLUMN_BYTES = 16 << 10, 256 << 10
ONE_PANEL_BYTES = 32 << 10  # A larger matrix is cut into panels.
MOST_POINTS = 1 << 30
MOST_STAGES = 10
FINE_BITS = 12  # A stage's twiddle is a fine root, by these low bits, times a coarse one.
_SHARED_BYTES = 64 << 10  # The most shared memory that a block uses.
_LEAST_CAPACITY = 1024  # Points in a block.
_LEAST_BATCH = 8  # So that neighbouring threads can read neighbouring columns.
BANKS = 32  # Of a GPU's shared memory.
LEAST_UNROLLED_POINTS = 1 << 17  # Fewer would not repay compiling a kernel for their length.
_HELD_BYTES = 160  # Of a butterfly in registers.
_BLOCK_BYTES = 16 << 10  # Of the transforms in a usual block.
_PASS_COSTS = {2: 0.6, 3: 0.8, 4: 0.8, 5: 1.2, 8: 1.2}  # For a point, by radix.


class FourierAlgorithm(StrEnum):
    lanes = "one transform a lane, in Stockham passes"
    matrix = "a transform is a matrix: passes down its columns, twiddles, a transpose, passes again"
    # For a GPU:
    registers = "unrolled Stockham passes in registers, with shared memory between them"
    shared = "a block does some transforms in shared memory, in Stockham passes"
    stages = "Stockham passes through global memory, whose butterflies are transforms of a block's"


class FourierPlan(NamedTuple):
    algorithm: FourierAlgorithm
    largest_prime: int  # The largest that the kernel has a straight-line butterfly for.
    chirps: bool  # Bluestein's method: a convolution of a convenient length.
    in_panels: bool = False  # The matrix is cut into panels that fit the cache, for threads.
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
    if length & (length - 1):
        return None
    eights, rest = divmod(length.bit_length() - 1, 3)
    if rest == 1 and eights:
        return [*radices, 4, 4, *[8] * (eights - 1)]
    # The last pass has no twiddles, so the widest goes there.
    if rest:
        radices.append(1 << rest)
    return [*radices, *[8] * eights]


def _cost(length: int) -> float:
    """The cost of one point of a transform, in passes of a small radix."""
    radices = radices_of(length) or ()
    return sum(_PASS_COSTS.get(radix, min(radix / 4, 2 + radix / 8)) for radix in radices)


class MatrixShape(NamedTuple):
    cost: float
    height: int
    width: int


@functools.lru_cache(1024)
def as_matrix(length: int, lanes: int) -> MatrixShape:
    """The cheapest way to take a length as a matrix. Lanes that a side leaves empty are wasted."""

    def shaped(height: int) -> MatrixShape:
        width = length // height
        sides = ((height, width), (width, height))
        cost = sum((_cost(one) + 1) * one * (other + -other % lanes) for one, other in sides)
        return MatrixShape(cost * (1 + 0.04 * abs(math.log2(height / width))), height, width)

    divisors = [divisor for divisor in range(1, math.isqrt(length) + 1) if length % divisor == 0]
    return min(map(shaped, [*divisors, *(length // divisor for divisor in divisors)]))


def convolution_length(length: int, lanes: int) -> int:
    """The cheapest length for Bluestein's method: a small odd number times a power of two."""

    def cost(candidate: int) -> float:
        penalty = 1.125 if candidate % lanes**2 else 1  # For lanes that stay empty.
        return candidate * (_cost(candidate) + 3) * penalty

    least = 2 * length - 1
    candidates = [odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5, 9, 15, 25)]
    return min(candidates, key=cost)


def balanced_factors(length: int, largest: int) -> list[int]:
    """The fewest factors of `length` that are at most `largest`, and of much the same size."""
    radices = radices_of(length) or []
    odd = [radix for radix in radices if radix % 2]
    twos = (length // math.prod(odd)).bit_length() - 1
    primes = sorted(odd, reverse=True) + [2] * twos
    for count in range(1, MOST_STAGES + 1):
        factors = [1] * count
        for prime in primes:
            factors[factors.index(min(factors))] *= prime
        if max(factors) <= largest:
            break
    return factors


def stages_of(length: int, capacity: int) -> list[int]:
    """The radix of each stage. A block must have room for a batch of its butterflies."""
    return balanced_factors(length, capacity // _LEAST_BATCH)


def _unrolled(
    plan: FourierPlan, length: int, element_bytes: int, group: Group
) -> FourierPlan | None:
    """The plan with its passes unrolled, or None if a block cannot hold one transform."""
    point_bytes = 2 * element_bytes
    most = min(group.shared_bytes * (BANKS - 1) // BANKS, _SHARED_BYTES)
    if length < 2 or length * point_bytes > most:
        return None
    wanted = max(_BLOCK_BYTES // (length * point_bytes), _LEAST_BATCH if plan.across else 1)
    held = 2 * _HELD_BYTES * min(2 * group.usual, group.threads)
    capacity = max(min(wanted, min(most, held) // (length * point_bytes)), 1) * length
    # A short row's butterflies must be enough for neighbouring threads to read whole sectors.
    largest = max(min(_HELD_BYTES // point_bytes, length // 4), plan.largest_prime, 4)
    radices = sorted(balanced_factors(length, largest), reverse=True)
    butterflies = capacity // radices[0]
    threads = min(butterflies + -butterflies % group.subgroup, 2 * group.usual, group.threads)
    if capacity * point_bytes > 2 * _HELD_BYTES * threads:
        return None
    return plan._replace(capacity=capacity, unrolled=tuple(radices), threads=threads)


def _is_convolution_better(length: int, lanes: int, group: Group | None) -> bool:
    radices = radices_of(length)
    if radices is None or max(radices, default=1) <= PRIMES[-1]:
        return radices is None
    inner = convolution_length(length, lanes)
    return bool(group) or 2 * inner * (_cost(inner) + 2) < length * (_cost(length) + 2)


def choose(
    length: int,
    problems: int,
    by_columns: bool,
    lanes: int,
    element_bytes: int,
    group: Group | None,
) -> tuple[FourierPlan, int]:
    """The plan for complex transforms of a length, and the length that its passes have."""
    chirps = _is_convolution_better(length, lanes, group)
    inner = convolution_length(length, lanes) if chirps else length
    odd = [radix for radix in radices_of(inner) or () if radix % 2]
    loops = max(odd, default=2) > PRIMES[-1]
    largest = max((radix for radix in odd if radix <= (7 if loops else 13)), default=2)
    prime = next(limit for limit in (2, 5, 7, 13) if limit >= largest)
    if group:
        general = FourierPlan(FourierAlgorithm.registers, prime, chirps, across=by_columns)
        return _for_gpu(general, inner, problems, element_bytes, group), inner
    if _suits_lanes(inner, problems, by_columns, lanes, element_bytes):
        return FourierPlan(FourierAlgorithm.lanes, prime, chirps, loops=loops), inner
    in_panels = 2 * inner * element_bytes > ONE_PANEL_BYTES
    return FourierPlan(FourierAlgorithm.matrix, prime, chirps, in_panels, loops=loops), inner


def _for_gpu(
    general: FourierPlan, length: int, problems: int, element_bytes: int, group: Group
) -> FourierPlan:
    if problems * length >= LEAST_UNROLLED_POINTS:
        unrolled = _unrolled(general, length, element_bytes, group)
        if unrolled is not None:
            return unrolled
    # Shared memory holds each complex point twice, since a pass is not in place.
    room = min(group.shared_bytes, _SHARED_BYTES) // (4 * element_bytes)
    most = 1 << (room.bit_length() - 1)
    if length > most:
        capacity = min(most, 2048)
        return general._replace(algorithm=FourierAlgorithm.stages, capacity=capacity, across=False)
    batch = _LEAST_BATCH if general.across else 1
    wanted = max(1 << (length * batch - 1).bit_length(), _LEAST_CAPACITY)
    return general._replace(algorithm=FourierAlgorithm.shared, capacity=min(wanted, most))


def _suits_lanes(
    length: int, problems: int, by_columns: bool, lanes: int, element_bytes: int
) -> bool:
    """Whether one transform to a lane beats taking each as a matrix."""
    vector_bytes = 2 * length * element_bytes * lanes
    waste = (problems + -problems % lanes) / problems  # The factor that empty lanes cost.
    if by_columns:
        return vector_bytes <= LONGEST_COLUMN_BYTES and (waste <= 4 or length <= lanes**2)
    if vector_bytes > 4 * LONGEST_ROW_IN_LANES_BYTES:
        return False
    penalty = 1 if vector_bytes <= LONGEST_ROW_IN_LANES_BYTES else 1.5
    cost = waste * penalty * length * (_cost(length) + 2)
    return cost <= as_matrix(length, lanes).cost + 30 * lanes
