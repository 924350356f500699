"""How models hold reals as integers: `q` stands for `scale * (q - zero_point)`.

An importer spells a quantized operator as its float operator between these two composites. A scale
and a zero point broadcast against the tensor, so they may be for all of it or for each slice.
"""

from __future__ import annotations

from lanewise.graph.definitions import composite
from lanewise.graph.nodes import Value
from lanewise.graph.types import INT32, INT64, part_dtype, working_dtype
from lanewise.ops.composites.activations import clip
from lanewise.ops.primitives.elementwise import cast, elementwise, where


def saturated(steps: Value, zero_point: Value) -> Value:
    """Ties go to even, before the zero point is added. A NaN becomes the zero point."""
    limits, rounded = part_dtype(zero_point.dtype), elementwise("rint", steps)
    moved = where(elementwise("isnan", steps), 0, rounded) + cast(zero_point, steps.dtype)
    return cast(clip(moved, limits.lowest, limits.highest), zero_point.dtype)


@composite
def quantize_linear(x: Value, scale: Value, zero_point: Value) -> Value:
    """The result has the zero point's dtype, and the division is done in the scale's."""
    steps = cast(x, scale.dtype) / scale
    return saturated(cast(steps, working_dtype(steps.dtype)), zero_point)


@composite
def dequantize_linear(q: Value, scale: Value, zero_point: Value) -> Value:
    """The result has the scale's dtype, which is float32 or float64."""
    wide = INT32 if q.dtype.itemsize < 4 else INT64
    return cast(cast(q, wide) - cast(zero_point, wide), scale.dtype) * scale
