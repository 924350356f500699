"""Random numbers from a counter. Each depends only on a key and its position, never on threads.

A key is a uint64 scalar. The generator is SplitMix64, whose state after `n` steps needs no loop.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lanewise.graph.nodes import Value, require_at_least
from lanewise.graph.types import FLOAT32, FLOAT64, INT64, Element
from lanewise.ir.sizes import Size
from lanewise.ops.composites.shapes import slice_axis, squeeze, unsqueeze
from lanewise.ops.composites.statistics import reduce, scan
from lanewise.ops.primitives.elementwise import cast, elementwise
from lanewise.ops.primitives.sources import COORDINATE

_GOLDEN_STEP = 0x9E3779B97F4A7C15


def _scrambled(bits: Value) -> Value:
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = _folded(bits, shift) * factor
    return _folded(bits, 31)


def _folded(bits: Value, shift: int) -> Value:
    return elementwise("bitwise_xor", bits, elementwise("right_shift", bits, shift))


def derived_key(key: Value, number: Value | int) -> Value:
    """A key for each number, whose stream has nothing to do with the others'."""
    step = cast(number, np.uint64) if isinstance(number, Value) else number
    return _scrambled(_scrambled(key + _GOLDEN_STEP) + step)


def random_bits(key: Value, shape: Sequence[Size]) -> Value:
    steps = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    (positions,) = COORDINATE(shape=tuple(shape), start=1, steps=steps)
    return _scrambled(key + cast(positions, np.uint64) * _GOLDEN_STEP)


def uniform(key: Value, shape: Sequence[Size], dtype: Element) -> Value:
    """From 0 up to but not including 1, in as many equal steps as the type has there."""
    digits = {2: 8 if dtype.kind == "V" else 11, 4: 24, 8: 53}[dtype.itemsize]
    whole = elementwise("right_shift", random_bits(key, shape), 64 - digits)
    if dtype == FLOAT64:
        return cast(cast(whole, INT64), dtype) * 2.0**-digits
    return cast(cast(cast(whole, np.int32), FLOAT32) * 2.0**-digits, dtype)


def normal(key: Value, shape: Sequence[Size], dtype: Element) -> Value:
    """By Box and Muller's transform. The type is float32 or float64."""
    first, second = (uniform(derived_key(key, number), shape, dtype) for number in range(2))
    radius = elementwise("sqrt", elementwise("log", 1 - first) * -2)
    return radius * elementwise("cos", second * math.tau)


def categorical(key: Value, logits: Value, count: Size) -> Value:
    """From (batch, classes) to `count` int64 draws for each example."""
    batch, classes = logits.shape
    wide = cast(logits, FLOAT64)
    require_at_least(classes, 1, "there must be a class to draw")
    running = scan(elementwise("exp", wide - reduce(wide, "max", [1])), "sum", 1)
    targets = uniform(key, (batch, count), FLOAT64) * slice_axis(running, 1, classes - 1, 1)
    is_passed = unsqueeze(slice_axis(running, 1, 0, classes - 1), 1) <= unsqueeze(targets, 2)
    return squeeze(reduce(cast(is_passed, INT64), "sum", [2]), [2])
