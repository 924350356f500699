"""Reads images at positions that are data, between their pixels or outside them."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.graph.nodes import Value, require_at_least
from lanewise.graph.types import INT64
from lanewise.ir.sizes import Size, larger, smaller
from lanewise.ops.composites.resizing import cubic_weight
from lanewise.ops.composites.shapes import take, unsqueeze
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import literal, size_value

_CUBIC_COEFFICIENT = -0.75
_FARTHEST = 2.0**40  # A position is kept within this, so that it fits an integer.


class Tap(NamedTuple):
    """One of the pixels along an axis that each sample reads."""

    pixel: Value  # It is inside the axis.
    weight: Value
    exists: Value | None = None  # Where this is false, the pixel counts as zero.


def whole_numbers(positions: Value) -> Value:
    """As int64, with a NaN far below zero."""
    return cast(elementwise("fmin", elementwise("fmax", positions, -_FARTHEST), _FARTHEST), INT64)


def taps_at(
    positions: Value,
    length: Size,
    mode: str = "linear",
    padding: str = "zeros",
    *,
    aligns_corners: bool = False,
) -> list[Tap]:
    """`mode` is nearest, linear or cubic, and `padding` is zeros, border or reflection.

    With `aligns_corners`, the mirrors go through the last pixels, and otherwise just outside them.
    """
    below = elementwise("rint" if mode == "nearest" else "floor", positions)
    fraction, first = positions - below, whole_numbers(below)
    weights = {0: literal(1, positions.dtype)}
    if mode == "linear":
        weights = {0: 1 - fraction, 1: fraction}
    elif mode == "cubic":
        weights = {
            offset: cubic_weight(abs(fraction - offset), _CUBIC_COEFFICIENT)
            for offset in range(-1, 3)
        }
    taps, last = [], size_value(length - 1)
    for offset, weight in weights.items():
        index = first + offset
        if padding == "reflection":
            period = larger(2 * length - 2 * aligns_corners, 1)
            index %= size_value(period)
            index = elementwise("minimum", index, size_value(period - 1 + aligns_corners) - index)
        exists = (index >= 0) & (index <= last) if padding == "zeros" else None
        inside = elementwise("minimum", elementwise("maximum", index, 0), last)
        taps.append(Tap(inside, weight, exists))
    return taps


def pixels_at(images: Value, numbers: Value, indices: Sequence[Value]) -> Value:
    """From (images, *lengths, channels) to (*the indices' shape, channels). Nothing is checked."""
    rows, place = math.prod(images.shape[:-1]), numbers
    for index, length in zip(indices, images.shape[1:-1], strict=True):
        place = place * size_value(length) + index
    require_at_least(rows, smaller(place.size, 1), "an empty image cannot be sampled")
    return take(reshape(images, (rows, images.shape[-1])), place, 0)


def weighted_pixels(images: Value, numbers: Value, axes: Sequence[Sequence[Tap]]) -> list[Value]:
    """A term for each way to choose a tap along every axis."""
    terms = []
    for taps in itertools.product(*axes):
        weight = functools.reduce(operator.mul, [tap.weight for tap in taps])
        term = pixels_at(images, numbers, [tap.pixel for tap in taps])
        if conditions := [tap.exists for tap in taps if tap.exists is not None]:
            exists = functools.reduce(operator.and_, conditions)
            term = where(unsqueeze(exists, exists.ndim), term, 0)
        terms.append(term * unsqueeze(weight, weight.ndim))
    return terms


def sample(images: Value, numbers: Value, axes: Sequence[Sequence[Tap]]) -> Value:
    """`numbers` says which image each sample reads. Channels are last."""
    return functools.reduce(operator.add, weighted_pixels(images, numbers, axes))
