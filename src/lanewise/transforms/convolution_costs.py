"""A model of a convolution's time, in cycles, that chooses between direct and Winograd kernels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from lanewise.ir.sizes import Shape, Size
from lanewise.ops.products.cook_toom import CookToom
from lanewise.ops.products.tile import Tile
from lanewise.ops.sliding import Sliding

_PRODUCTS_PER_CYCLE = 2  # Of vectors.
_BYTES_PER_CYCLE = 8  # Of weights that come from beyond the core's own cache.
_CYCLES_PER_POINT = 5  # To transform one vector, on the way in or out.
_CYCLES_PER_COPY = 2.5  # For one vector of a window.
# Nets give their widest layers their smallest maps: ResNet's 512 channels have 49 positions.
_POSITIONS_BY_CHANNELS_SQUARED = 49 * 512**2


def cheapest_schemes(
    shape: Shape, filters: int, axes: Sequence[Sliding], tile: Tile
) -> tuple[CookToom, CookToom] | None:
    """For an input of (batch, height, width, channels). None if the direct kernel is cheapest."""
    channels = int(shape[-1])
    typical = _POSITIONS_BY_CHANNELS_SQUARED / (channels * filters)
    open_axes = sum(not isinstance(axis.windows, int) for axis in axes)
    lengths = [_or_else(axis.windows, typical ** (1 / max(open_axes, 1))) for axis in axes]
    batch, vectors_in = _or_else(shape[0], 1), math.ceil(channels / tile.lanes)
    vectors_out = math.ceil(filters / tile.width) * tile.vectors

    def product_cycles(rows: float, terms: int) -> float:
        arithmetic = rows * terms * vectors_out / _PRODUCTS_PER_CYCLE
        streaming = terms * vectors_out * tile.lanes * 4 / _BYTES_PER_CYCLE
        return math.hypot(arithmetic, streaming)  # They overlap, but not fully.

    def winograd_cycles(schemes: tuple[CookToom, CookToom]) -> float:
        counts = (
            math.ceil(length / (scheme.results * axis.dilation)) * axis.dilation
            for length, scheme, axis in zip(lengths, schemes, axes, strict=True)
        )
        patches, points = batch * math.prod(counts), math.prod(x.points for x in schemes)
        transforms = patches * points * (vectors_in + vectors_out) * _CYCLES_PER_POINT
        return product_cycles(patches, points * channels) + transforms

    rows, taps = batch * math.prod(lengths), math.prod(axis.taps for axis in axes)
    copies = rows * taps * channels / tile.lanes * _CYCLES_PER_COPY
    is_planar = all(axis.taps > 1 for axis in axes)
    candidates = itertools.product(*(_schemes(axis.taps, is_planar) for axis in axes))
    best = min(((down, across) for down, across in candidates), key=winograd_cycles, default=None)
    is_cheaper = best and winograd_cycles(best) < product_cycles(rows, taps * channels) + copies
    return best if is_cheaper and taps > 1 else None


def _schemes(taps: int, is_planar: bool) -> list[CookToom]:
    """The errors of two axes multiply, so eight points are accurate enough for one axis only."""
    if taps == 1:
        return [CookToom(1, 1)]
    counts = (4, 6) if is_planar else (4, 6, 8)
    return [CookToom(points + 1 - taps, taps) for points in counts if points > taps]


def _or_else(size: Size, typical: float) -> int:
    return size if isinstance(size, int) else math.ceil(typical)
