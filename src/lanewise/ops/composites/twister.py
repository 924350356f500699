"""The Mersenne Twister, MT19937, as NumPy's `RandomState` and ONNX's reference evaluator use it.

Unlike the numbers of `random`, each depends on earlier ones, so a loop makes them in blocks.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lanewise.graph.nodes import Value
from lanewise.graph.types import FLOAT64, INT64
from lanewise.ir.sizes import Size, ceiling_divide
from lanewise.ops.composites.indexing import write_at
from lanewise.ops.composites.shapes import concatenate, slice_axis
from lanewise.ops.primitives.control import while_loop
from lanewise.ops.primitives.elementwise import cast, elementwise
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import constant, literal, size_value, undefined

STATE_WORDS = 624
_MIDDLE = 397  # Each new word mixes the state's first two with the one at this place.
_BLOCK = STATE_WORDS - _MIDDLE  # So many new words do not depend on each other.
_TWIST = 0x9908B0DF


def seeded_state(seed: int) -> Value:
    words = [seed % 2**32]
    for place in range(1, STATE_WORDS):
        words.append((1812433253 * (words[-1] ^ words[-1] >> 30) + place) % 2**32)
    return constant(np.array(words, np.uint32))


def uniform(state: Value, shape: Sequence[Size]) -> Value:
    """Float64s from 0 up to but not including 1. Each has 53 bits, from two words."""
    count = math.prod(shape)
    words = _tempered(_next_words(state, 2 * count))
    high = cast(_shifted_right(slice_axis(words, 0, 0, count, 2), 5), FLOAT64)
    low = cast(_shifted_right(slice_axis(words, 0, 1, count, 2), 6), FLOAT64)
    return reshape((high * 2.0**26 + low) * 2.0**-53, shape)


def _next_words(state: Value, count: Size) -> Value:
    """At least so many."""

    def next_block(number: Value, state: Value, rows: Value) -> list[Value]:
        first, second, middle = (slice_axis(state, 0, start, _BLOCK) for start in (0, 1, _MIDDLE))
        joined = elementwise("bitwise_or", _masked(first, 1 << 31), _masked(second, (1 << 31) - 1))
        block = _xor(middle, _xor(_shifted_right(joined, 1), _masked(joined, 1) * _TWIST))
        state = concatenate([slice_axis(state, 0, _BLOCK, _MIDDLE), block], 0)
        goes_on = number + 1 < size_value(rows.shape[0])
        return [goes_on, number + 1, state, write_at(rows, block, [number], [0], 0)]

    blocks = ceiling_divide(count, _BLOCK)
    carried = [literal(0, INT64), state, undefined((blocks, _BLOCK), state.dtype)]
    _, _, rows = while_loop(size_value(blocks) > 0, next_block, carried)
    return reshape(rows, (blocks * _BLOCK,))


def _tempered(words: Value) -> Value:
    words = _xor(words, _shifted_right(words, 11))
    words = _xor(words, _masked(elementwise("left_shift", words, 7), 0x9D2C5680))
    words = _xor(words, _masked(elementwise("left_shift", words, 15), 0xEFC60000))
    return _xor(words, _shifted_right(words, 18))


def _xor(first: Value, second: Value) -> Value:
    return elementwise("bitwise_xor", first, second)


def _masked(words: Value, mask: int) -> Value:
    return elementwise("bitwise_and", words, mask)


def _shifted_right(words: Value, bits: int) -> Value:
    return elementwise("right_shift", words, bits)
