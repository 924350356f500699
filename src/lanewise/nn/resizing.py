"""`interpolate`, as ONNX's resizing with the options that give torch's results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from lanewise.graph.nodes import Value
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import Shape
from lanewise.nn import planar
from lanewise.nn.adaptive_pools import record_averages
from lanewise.nn.arguments import PerAxis, choice, floats, per_axis, real, reals, spread
from lanewise.nn.recording import traced
from lanewise.nn.spatial import record_spatial, spatial_lengths
from lanewise.ops.composites.resizing import Resizing, Stretch, resize

# The spatial axes that each interpolating mode takes. The other modes take any number.
_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_MODES = ("nearest", "nearest-exact", "area", *_RANKS)
_LARGEST_TERM = 1 << 24  # Of a scale's fraction.


@traced
def interpolate(
    input: Any,
    size: PerAxis | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    """Resizes the axes after the batch and the channels, to `size` or by `scale_factor`.

    Args:
        mode: "nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic" or "trilinear".
        align_corners: The centres of the corner elements stay in place, and not their outer edges.
        recompute_scale_factor: Sample by the ratio of the lengths, and not by `scale_factor`.
        antialias: Widen the filter along an axis that shrinks.
    """
    is_nearest = choice(mode, "mode", _MODES).startswith("nearest")
    x = reals(input, "input", 3) if is_nearest else floats(input, "input", 3)
    rank = x.ndim - 2
    lengths = spatial_lengths(x, rank)
    _check_mode(mode, rank, align_corners, antialias)
    if (size is None) == (scale_factor is None):
        raise ArgumentError("exactly one of size and scale_factor must be given")
    if size is not None:
        counts, factors = per_axis(size, "size", rank, 1), None
    else:
        factors = [
            real(factor, "scale_factor") for factor in spread(scale_factor, "scale_factor", rank)
        ]
        counts = tuple(map(_scaled_length, lengths, factors))
    if mode == "area":
        return record_averages(x, counts)
    if align_corners and antialias:
        scales = list(map(_scale_between_corners, lengths, counts))
    elif factors is None or recompute_scale_factor or align_corners:
        scales = list(zip(counts, lengths, strict=True))
    else:
        scales = list(map(_as_fraction, factors))
        if mode.endswith("linear") and not antialias:  # torch copies an axis that keeps its length.
            triples = zip(scales, lengths, counts, strict=True)
            scales = [(1, 1) if length == count else scale for scale, length, count in triples]
    numerators, denominators = zip(*scales, strict=True)
    options = _resizing(mode, bool(align_corners), bool(antialias))
    return record_spatial(
        _resize,
        rank,
        x,
        (options, planar.is_planar(x, rank)),
        sizes=(counts, numerators, denominators),
    )


def _check_mode(mode: str, rank: int, align_corners: bool | None, antialias: bool) -> None:
    if _RANKS.get(mode, rank) != rank:
        raise ArgumentError(
            f"mode is {mode!r}, which needs an input of {_RANKS[mode] + 2} axes, and not {rank + 2}"
        )
    if align_corners is not None and mode not in _RANKS:
        raise ArgumentError(f"align_corners must be None with mode={mode!r}")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ArgumentError(f"antialias needs the mode 'bilinear' or 'bicubic', and not {mode!r}")


def _scaled_length(length: int, factor: float) -> int:
    if not 0 < factor <= _LARGEST_TERM or length * factor < 1:
        raise ArgumentError(f"scale_factor is {factor}, which cannot resize an axis of {length}")
    return math.floor(length * factor)


def _as_fraction(factor: float) -> tuple[int, int]:
    """So 0.3 is three tenths, and an element on a boundary is not lost to rounding."""
    return Fraction(factor).limit_denominator(_LARGEST_TERM).as_integer_ratio()


def _scale_between_corners(length: int, count: int) -> tuple[int, int]:
    """With antialiasing, `align_corners` changes only torch's scale, and not its origin."""
    return (count - 1, length - 1) if count > 1 else (1, 0)


def _resizing(mode: str, align_corners: bool, antialias: bool) -> Resizing:
    if mode == "nearest":
        return Resizing("nearest", "asymmetric", "floor")
    if mode == "nearest-exact":
        return Resizing("nearest", "tf_half_pixel_for_nn", "floor")
    curve = "cubic" if mode == "bicubic" else "linear"
    if antialias:  # These are Pillow's filters.
        return Resizing(curve, cubic_coefficient=-0.5, antialias=True, excludes_outside=True)
    return Resizing(curve, "align_corners" if align_corners else "half_pixel")


def _resize(
    x: Value,
    options: Resizing,
    is_planar: bool,
    counts: Shape,
    numerators: Shape,
    denominators: Shape,
) -> Value:
    stretches = dict(enumerate(map(Stretch, counts, numerators, denominators), 2))
    return resize(x, stretches, options, is_planar=is_planar)
