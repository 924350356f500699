"""Resizing, one axis at a time. Each axis has small vectors of indices and weights."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import NamedTuple

from lanewise.graph.nodes import Value, require_at_least
from lanewise.graph.types import (
    FLOAT32,
    FLOAT64,
    INT64,
    Element,
    is_floating,
    part_dtype,
    working_dtype,
)
from lanewise.ir.sizes import Size, ceiling_divide, estimate, exact_quotient, larger, smaller
from lanewise.ops.composites.activations import clip
from lanewise.ops.composites.convolution import channels_first, channels_last
from lanewise.ops.composites.shapes import element_at, squeeze, take
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.movement import IndexMap, Move, Moves, reshape, view
from lanewise.ops.primitives.sources import iota, size_value

_MOST_UNROLLED_TAPS = 12
_CENTRED = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel")


class Resizing(NamedTuple):
    """The options, by ONNX's names for them."""

    mode: str = "nearest"  # Or linear, or cubic.
    coordinates: str = "half_pixel"
    rounding: str = "round_prefer_floor"  # "away" is floor when enlarging, and otherwise ceil.
    cubic_coefficient: float = -0.75
    antialias: bool = False
    excludes_outside: bool = False  # Otherwise a tap outside the axis reads its edge.
    fill: float = 0.0  # For the part of a region that is outside the input.


class Stretch(NamedTuple):
    """What becomes of one axis. The scale is a fraction, so that ties are rounded exactly."""

    length: Size
    numerator: Size
    denominator: Size
    region: tuple[Value, Value] | None = None  # Its ends, as float64 shares of the axis.


def resize(
    x: Value, stretches: Mapping[int, Stretch], options: Resizing, *, is_planar: bool = False
) -> Value:
    """`is_planar` says that the channels are outermost in memory, and are to stay so."""
    changed = {
        axis: stretch
        for axis, stretch in stretches.items()
        if stretch.region or stretch.numerator != stretch.denominator
    }
    if is_planar or x.ndim < 4 or not changed or min(changed) < 2:
        return _resize(x, changed, options)
    # Convolutions keep their channels innermost, and so does the result here.
    moved = {axis - 1: stretch for axis, stretch in changed.items()}
    return channels_first(_resize(channels_last(x), moved, options))


def _resize(x: Value, stretches: Mapping[int, Stretch], options: Resizing) -> Value:
    dtype, repeats = x.dtype, {}
    if stretches and options.mode != "nearest":
        exact = FLOAT32 if dtype.itemsize <= 2 else FLOAT64
        x = cast(x, working_dtype(dtype) if is_floating(dtype) else exact)

    def priority(axis: int) -> tuple[bool, int]:
        """Inner axes gather single elements, so they are resized while the array is smallest."""
        grows = estimate(stretches[axis].length) >= estimate(x.shape[axis])
        return grows, -axis if grows else axis

    for axis in sorted(stretches, key=priority):
        stretch = stretches[axis]
        if count := _copies(x.shape[axis], stretch, options):
            repeats[axis] = count
        else:
            x = _resize_axis(x, axis, stretch, options)
    if is_floating(x.dtype) and not is_floating(dtype):
        x = _nearest_integers(x, dtype)
    return _repeated(cast(x, dtype), repeats)


def _nearest_integers(x: Value, dtype: Element) -> Value:
    limits = part_dtype(dtype)
    return clip(elementwise("rint", x), limits.lowest, limits.highest)


def _copies(length: Size, stretch: Stretch, options: Resizing) -> int | None:
    """How many times each element is repeated, if that is all that happens to the axis."""
    count = exact_quotient(stretch.numerator, stretch.denominator)
    if options.mode != "nearest" or not isinstance(count, int) or stretch.length != length * count:
        return None
    if options.coordinates in _CENTRED:
        return count if options.rounding.startswith("round") else None
    if options.coordinates == "asymmetric" and options.rounding == "round_prefer_floor":
        return count if count == 2 else None
    is_from_corner = options.coordinates in ("asymmetric", "tf_half_pixel_for_nn")
    return count if is_from_corner and options.rounding in ("floor", "away") else None


def _repeated(x: Value, counts: Mapping[int, int]) -> Value:
    shape: list[Size] = []
    moves: list[Moves] = []
    for axis, length in enumerate(x.shape):
        shape += [length, counts.get(axis, 1)]
        moves += [(Move(axis),), ()]
    copies = view(x, shape, IndexMap((0,) * x.ndim, tuple(moves)))
    return reshape(copies, [length * counts.get(axis, 1) for axis, length in enumerate(x.shape)])


def _real(size: Size) -> Value:
    return cast(size_value(size), FLOAT64)


def _resize_axis(x: Value, axis: int, stretch: Stretch, options: Resizing) -> Value:
    length = x.shape[axis]
    require_at_least(length, smaller(stretch.length, 1), "an empty axis cannot be resized")
    positions = _source_positions(length, stretch, options.coordinates)
    trailing = [1] * (x.ndim - axis - 1)
    if options.mode == "nearest":
        result = take(x, _inside(_rounded(positions, stretch, options.rounding), length), axis)
    else:
        result = _interpolated(x, axis, *_taps(positions, length, stretch, options))
    if stretch.region is None:
        return result
    is_outside = (positions < 0) | (positions > _real(length - 1))
    return where(reshape(is_outside, (stretch.length, *trailing)), options.fill, result)


def _source_positions(length: Size, stretch: Stretch, coordinates: str) -> Value:
    """Where in the input each element of the result lies."""
    places = cast(iota([stretch.length], 0), FLOAT64)
    numerator, denominator = _real(stretch.numerator), _real(stretch.denominator)
    last, gaps = _real(length - 1), _real(larger(stretch.length - 1, 1))
    is_single = size_value(stretch.length) < 2
    centres = (places + 0.5) * denominator / numerator
    if stretch.region is not None:
        start, end = stretch.region
        spread = start * last + places * (end - start) * last / gaps
        return where(is_single, (start + end) * 0.5 * last, spread)
    match coordinates:
        case "asymmetric":
            return places * denominator / numerator
        case "align_corners":
            return places * last / gaps
        case "tf_half_pixel_for_nn":
            return centres
        case "pytorch_half_pixel":
            return where(is_single, 0, centres - 0.5)
        case "half_pixel_symmetric":
            uncovered = _real(length) - _real(stretch.length) * denominator / numerator
            return centres - 0.5 + uncovered * 0.5
    return centres - 0.5


def _rounded(positions: Value, stretch: Stretch, rounding: str) -> Value:
    match rounding:
        case "round_prefer_floor":
            return elementwise("ceil", positions - 0.5)
        case "round_prefer_ceil":
            return elementwise("floor", positions + 0.5)
        case "away":
            shrinks = size_value(stretch.numerator) < size_value(stretch.denominator)
            return where(shrinks, elementwise("ceil", positions), elementwise("floor", positions))
    return elementwise(rounding, positions)


def _inside(positions: Value, length: Size) -> Value:
    return cast(clip(positions, 0, _real(length - 1)), INT64)


def cubic_weight(distance: Value, coefficient: float) -> Value:
    """Keys's kernel, at a distance that is not negative."""
    near = (distance * (coefficient + 2) - (coefficient + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * coefficient
    return where(distance <= 1, near, where(distance < 2, far, 0))


def _taps(
    positions: Value, length: Size, stretch: Stretch, options: Resizing
) -> tuple[Value, Value]:
    """The indices and the weights, each of shape (taps, results)."""
    reach: Size = 1 if options.mode == "linear" else 2
    if options.antialias:  # The filter widens as the axis shrinks.
        reach = larger(ceiling_divide(reach * stretch.denominator, stretch.numerator), reach)
    below = elementwise("floor", positions)
    places = below + cast(iota([2 * reach, 1], 0, 1 - reach), FLOAT64)
    distances = abs(places - positions)
    if options.antialias:
        distances *= clip(_real(stretch.numerator) / _real(stretch.denominator), None, 1)
    if options.mode == "linear":
        weights = clip(1 - distances, 0, None)
    else:
        weights = cubic_weight(distances, options.cubic_coefficient)
    if options.excludes_outside:
        weights = where((places >= 0) & (places < _real(length)), weights, 0)
    if options.antialias or options.excludes_outside:
        total = reduce(weights, "sum", [0])
        weights /= where(elementwise("equal", total, 0), 1, total)
    # A tap with no weight must not bring in a NaN from an element that the result does not use.
    return _inside(where(elementwise("equal", weights, 0), below, places), length), weights


def _interpolated(x: Value, axis: int, indices: Value, weights: Value) -> Value:
    taps = indices.shape[0]
    weights = reshape(cast(weights, x.dtype), (*weights.shape, *[1] * (x.ndim - axis - 1)))
    if not isinstance(taps, int) or taps > _MOST_UNROLLED_TAPS:
        return squeeze(reduce(take(x, indices, axis) * weights, "sum", [axis]), [axis])
    terms = (
        take(x, element_at(indices, 0, tap), axis) * element_at(weights, 0, tap)
        for tap in range(taps)
    )
    return functools.reduce(operator.add, terms)
