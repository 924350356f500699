"""Takes whole quarter turns off an angle of any size, and keeps every digit of what is left."""

from __future__ import annotations

import functools
import math
from fractions import Fraction
from typing import NamedTuple

from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr, constant, multiply_add, where
from lanewise.kernel.elementary import rounder
from lanewise.kernel.exact import exact_product, float_parts, ordered_sum
from lanewise.kernel.slow_paths import with_slow_path

_WORD = DType.uint64

# Below these sizes, three fused steps take off the quarter turns.
_FUSED_LIMIT = {DType.float32: 2.0**17, DType.float64: 2.0**44}


class ReducedAngle(NamedTuple):
    """`quadrant` quarter turns plus `rest`, which is within about π/4 of zero."""

    rest: Expr
    quadrant: Expr  # Unsigned, and as wide as the float. Only its lowest two bits count.


@functools.cache
def pi() -> Fraction:
    """To 1,400 bits, by Machin's formula. The largest float64 needs about 1,200."""
    unit = 1 << 1420

    def inverse_cotangent(n: int) -> int:
        return sum(
            (-1) ** term * (unit // n ** (2 * term + 1) // (2 * term + 1)) for term in range(310)
        )

    return Fraction(16 * inverse_cotangent(5) - 4 * inverse_cotangent(239), unit)


def reduce_angle(x: Expr, is_fused: bool) -> ReducedAngle:
    """Reduces |x|. It emits a branch for huge angles."""
    size, dtype = abs(x), x.dtype
    shifted = multiply_add(size, 2 / math.pi, rounder(dtype))
    count = shifted - rounder(dtype)
    if is_fused:
        rest, limit = size, _FUSED_LIMIT[dtype]
        for part in float_parts(pi() / 2, dtype, 3):
            rest = multiply_add(count, -part, rest)
    else:
        rest, limit = _subtract_unfused(size, count), 2.0 ** _half_precision(dtype)
    usual = ReducedAngle(rest, shifted.view(dtype.unsigned))
    return ReducedAngle(*with_slow_path(usual, size > limit, lambda: _reduce_huge(size, is_fused)))


def _half_precision(dtype: DType) -> int:
    return (dtype.fraction_bits + 1) // 2


def _subtract_unfused(size: Expr, count: Expr) -> Expr:
    """Cody and Waite's way: π/2 comes in parts so short that their multiples are exact."""
    parts, remaining = [], pi() / 2
    for index in range(1, 5):
        unit = Fraction(2) ** (1 - index * _half_precision(size.dtype))
        part = round(remaining / unit) * unit
        parts.append(float(part))
        remaining -= part
    exact = size - count * parts[0] - count * parts[1]
    rest, error = ordered_sum(exact, count * -parts[2])
    return rest + (error - count * parts[3] - count * float(remaining))


def _reduce_huge(size: Expr, is_fused: bool) -> ReducedAngle:
    """Payne and Hanek's way: the fraction of a turn, in fixed point."""
    dtype = size.dtype
    words = _fraction_of_turn(size)
    quadrant = (words[0] + (1 << 61)) >> 62  # Rounded to the nearest quarter turn.
    leading = (words[0] - (quadrant << 62)).view(DType.int64)

    # Each piece is short enough to convert exactly. The first has the sign.
    if dtype is DType.float32:
        pieces = [(leading >> 42, 22), (leading >> 21 & 2**21 - 1, 43), (leading & 2**21 - 1, 64)]
    else:
        pieces = [(leading >> 32, 32), (leading & 2**32 - 1, 64)]
        pieces += [(words[1] >> 32, 96), (words[1] & 2**32 - 1, 128)]
    turns, *terms = (piece.view(DType.int64).astype(dtype) * 2.0**-place for piece, place in pieces)
    turns_error = constant(0, dtype)
    for term in terms:
        turns, error = ordered_sum(turns, term)
        turns_error += error

    turn_high, turn_low = float_parts(2 * pi(), dtype, 2)
    rest, error = exact_product(turns, constant(turn_high, dtype), is_fused)
    rest += multiply_add(turns, turn_low, multiply_add(turns_error, turn_high, error))
    return ReducedAngle(where(size < math.inf, rest, math.nan), quadrant.astype(dtype.unsigned))


def _fraction_of_turn(size: Expr) -> list[Expr]:
    """The fractional part of size / 2π, in one word for float32 and two for float64.

    The size is an integer times a power of two. That power picks a window of the bits of 1 / 2π:
    earlier bits give only whole turns, and later ones are too small to count.
    """
    dtype, fraction_bits = size.dtype, size.dtype.fraction_bits
    bits = size.view(dtype.unsigned).astype(_WORD)
    significand = (bits & ((1 << fraction_bits) - 1)) | (1 << fraction_bits)
    least_exponent = _half_precision(dtype)
    position = (bits >> fraction_bits) - (dtype.exponent_bias + least_exponent)
    digits = Fraction(2) ** (least_exponent - fraction_bits) / (2 * pi())

    if dtype is DType.float32:
        first, second = _window(digits, position, length=2, position_bits=7)
        return [significand * first + _multiply_high(significand, second)]
    first, second, third = _window(digits, position, length=3, position_bits=10)
    middle = significand * second
    low = middle + _multiply_high(significand, third)
    carry = (low < middle).astype(_WORD)
    return [significand * first + _multiply_high(significand, second) + carry, low]


def _window(digits: Fraction, position: Expr, length: int, position_bits: int) -> list[Expr]:
    """`length` words of a fraction, from a bit's `position` on. A barrel shifter needs no table."""
    count = length + (1 << position_bits - 6)
    words = [
        constant(int(digits * 2 ** (64 * index + 64)) % 2**64, _WORD) for index in range(count)
    ]
    for bit in reversed(range(6, position_bits)):
        is_set, stride = (position & (1 << bit)) != 0, 1 << (bit - 6)
        words = [where(is_set, far, near) for near, far in zip(words, words[stride:], strict=False)]
    # A shift is modulo 64, so the following word moves in two steps.
    return [
        words[index] << position | words[index + 1] >> 1 >> ~position for index in range(length)
    ]


def _multiply_high(a: Expr, b: Expr) -> Expr:
    """The upper word of a product of two words."""
    mask = 2**32 - 1
    first = (a & mask) * (b >> 32) + ((a & mask) * (b & mask) >> 32)
    second = (a >> 32) * (b & mask) + (first & mask)
    return (a >> 32) * (b >> 32) + (first >> 32) + (second >> 32)
