"""`Resize`, and the `Upsample` that came before it."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from lanewise.frontends.models import operands
from lanewise.frontends.onnx.registry import choice, translates
from lanewise.graph.nodes import Value, require_equal
from lanewise.graph.types import FLOAT64
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import Size, larger, smaller
from lanewise.ops.composites.resizing import Resizing, Stretch, resize
from lanewise.ops.composites.shapes import element_at
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.movement import reshape

_COORDINATES = (
    "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric "
    "tf_half_pixel_for_nn tf_crop_and_resize"
)
_ROUNDINGS = "round_prefer_floor round_prefer_ceil floor ceil"
_LARGEST_SCALE = 2.0**24  # It keeps arithmetic on lengths far from overflow.


def _by_scale(length: Size, scale: float) -> Stretch:
    """A float32 scale stands for the simple fraction that rounds to it, so 0.7 of 10 is 7."""
    if not 1 / _LARGEST_SCALE <= scale <= _LARGEST_SCALE:
        raise ArgumentError(f"a scale is {scale}, but must be from 2**-24 to 2**24")
    ratio = Fraction(scale).limit_denominator(1000)
    if np.float32(float(ratio)) != np.float32(scale):
        ratio = Fraction(scale).limit_denominator(2**30)
    return Stretch(length * ratio.numerator // ratio.denominator, *ratio.as_integer_ratio())


def _by_sizes(lengths: Sequence[Size], wanted: Sequence[Size], policy: str) -> list[Stretch]:
    if choice("keep_aspect_ratio_policy", policy, "stretch not_larger not_smaller") == "stretch":
        return [Stretch(new, new, old) for old, new in zip(lengths, wanted, strict=True)]
    # Over one denominator, the scales can be compared even if they are open.
    common = math.prod(lengths)
    scales = [
        new * math.prod([*lengths[:number], *lengths[number + 1 :]])
        for number, new in enumerate(wanted)
    ]
    best = functools.reduce(smaller if policy == "not_larger" else larger, scales)
    return [Stretch((2 * old * best + common) // (2 * common), best, common) for old in lengths]


def _with_regions(stretches: Sequence[Stretch], roi: Value | None) -> list[Stretch]:
    count = len(stretches)
    if roi is None or roi.size != 2 * count:
        raise ArgumentError("its roi must have a start and an end for each axis")
    known = operands.known_sizes(roi)
    flat = reshape(cast(roi, FLOAT64), [2 * count])
    cropped = []
    for number, stretch in enumerate(stretches):
        is_whole_axis = known and known[number::count] == [0, 1]
        if not (is_whole_axis and stretch.numerator == stretch.denominator):
            start, end = element_at(flat, 0, number), element_at(flat, 0, count + number)
            stretch = stretch._replace(region=(start, end))
        cropped.append(stretch)
    return cropped


@translates("Resize", since=11)
def resize_(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    antialias: int = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Value:
    options = Resizing(
        mode=choice("mode", mode, "nearest linear cubic"),
        coordinates=choice("coordinate mode", coordinate_transformation_mode, _COORDINATES),
        rounding=choice("nearest_mode", nearest_mode, _ROUNDINGS),
        cubic_coefficient=cubic_coeff_a,
        antialias=bool(antialias),
        excludes_outside=bool(exclude_outside),
        fill=extrapolation_value,
    )
    chosen = operands.axes_of(axes or range(x.ndim), x.ndim)
    lengths = [x.shape[axis] for axis in chosen]
    given = [operand for operand in (scales, sizes) if operand is not None and operand.size != 0]
    if len(given) != 1:
        raise ArgumentError("it needs either scales or sizes")
    require_equal(given[0].size, len(chosen), "it needs a scale or a size for each axis")
    if given[0] is scales:
        stretches = list(map(_by_scale, lengths, operands.fixed_list(scales, "scales")))
    else:
        stretches = _by_sizes(lengths, operands.sizes(given[0], "sizes"), keep_aspect_ratio_policy)
    if options.coordinates == "tf_crop_and_resize":
        stretches = _with_regions(stretches, roi)
    return resize(x, dict(zip(chosen, stretches, strict=True)), options)


@translates("Upsample", "Resize")
def upsample(
    x: Value, given: Value | None = None, *, scales: Sequence[float] = (), mode: str = "nearest"
) -> Value:
    factors = operands.fixed_list(given or scales, "scales")
    require_equal(len(factors), x.ndim, "it needs a scale for each axis")
    options = Resizing(choice("mode", mode, "nearest linear"), "asymmetric", "away")
    return resize(x, dict(enumerate(map(_by_scale, x.shape, factors))), options)
