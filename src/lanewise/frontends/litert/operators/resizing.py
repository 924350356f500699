"""Resizing of images. LiteRT finds the source pixels in float32, or in fixed point."""

from __future__ import annotations

import numpy as np

from lanewise.frontends.litert.registry import translates
from lanewise.frontends.litert.scope import OperatorCall
from lanewise.frontends.models.operands import require_rank, sizes
from lanewise.graph.nodes import Value, require_at_least, require_equal
from lanewise.graph.types import FLOAT32, FLOAT64, INT64
from lanewise.ir.sizes import Size, exact_quotient, larger, smaller
from lanewise.ops.composites.activations import clip
from lanewise.ops.composites.resizing import Resizing, Stretch, resize
from lanewise.ops.composites.sampling import taps_at
from lanewise.ops.composites.shapes import repeat, take, unsqueeze
from lanewise.ops.primitives.elementwise import cast, elementwise
from lanewise.ops.primitives.sources import iota, size_value

_FIXED_POINT_ONE = 1024


def _new_lengths(x: Value, size: Value) -> dict[int, Size]:
    """By axis, with the width first, which is resized while the array is still small."""
    require_rank(x, 4, "input")
    lengths = sizes(size, "size")
    require_equal(len(lengths), 2, "its size must be a height and a width")
    for length in (*lengths, *x.shape[1:3]):
        require_at_least(length, 1, "an image must not be empty")
    return {2: lengths[1], 1: lengths[0]}


def _ratio(old: Size, new: Size, aligns_corners: bool) -> tuple[Size, Size]:
    """How far apart the result's pixels lie in the input, as a fraction."""
    if not aligns_corners:
        return old, new
    # With one pixel in the result, there are no corners to align.
    return old - smaller(new - 1, 1), larger(new - 1, 1)


@translates("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(
    x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    for axis, new in _new_lengths(x, size).items():
        old = x.shape[axis]
        count = exact_quotient(new, old)
        if not align_corners and isinstance(count, int):
            x = repeat(x, axis, count)
            continue
        span, gaps = (cast(size_value(term), FLOAT32) for term in _ratio(old, new, align_corners))
        centres = cast(iota([new], 0), FLOAT32) + (0.5 if half_pixel_centers else 0.0)
        positions = cast(centres * (span / gaps), FLOAT64) + (0.5 if align_corners else 0.0)
        pixels = cast(elementwise("floor", positions), INT64)
        x = take(x, clip(pixels, 0, size_value(old - 1)), axis)
    return x


@translates("RESIZE_BILINEAR", on_reals=True)
def resize_bilinear(
    x: Value,
    size: Value,
    *,
    call: OperatorCall,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    lengths = _new_lengths(x, size)
    if call.input(0).dtype in (np.int8, np.int16) and x.dtype == FLOAT32:
        for axis, new in lengths.items():
            x = _in_fixed_point(x, axis, new, align_corners, half_pixel_centers)
        return x
    coordinates = "half_pixel" if half_pixel_centers else "asymmetric"
    options = Resizing("linear", "align_corners" if align_corners else coordinates)
    return resize(
        x, {axis: Stretch(new, new, x.shape[axis]) for axis, new in lengths.items()}, options
    )


def _in_fixed_point(
    x: Value, axis: int, new: Size, aligns_corners: bool, is_centred: bool
) -> Value:
    """The distance between pixels is rounded to 10 bits, which moves results by many steps."""
    span, gaps = _ratio(x.shape[axis], new, aligns_corners)
    step = (span * _FIXED_POINT_ONE + gaps // 2) // gaps
    start = step // 2 - _FIXED_POINT_ONE // 2 if is_centred else 0
    positions = cast(iota([new], 0, start, step), FLOAT64) / _FIXED_POINT_ONE
    below, above = (
        take(x, tap.pixel, axis) * unsqueeze(cast(tap.weight, FLOAT32), *range(1, 4 - axis))
        for tap in taps_at(positions, x.shape[axis], padding="border")
    )
    return below + above
