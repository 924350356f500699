"""A model of a convolution's time, in cycles, that chooses between direct and Winograd kernels."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise.codegen.choices import TuningSite
from lanewise.ir.sizes import Shape, is_fixed
from lanewise.ops.products.cook_toom import CookToom
from lanewise.ops.products.operator import PackedProduct
from lanewise.ops.products.patches import Schemes
from lanewise.ops.products.winograd import Winograd

_PRODUCTS_PER_CYCLE = 2  # Of vectors.
_BYTES_PER_CYCLE = 10  # Of weights that come from beyond the core's own cache.
_CYCLES_PER_POINT = 5  # To transform one vector, on the way in or out.
_CYCLES_PER_COPY = 2.5  # For one vector of a window.
# Nets give their widest layers their smallest maps: ResNet's 512 channels have 49 positions.
_POSITIONS_BY_CHANNELS_SQUARED = 49 * 512**2


class _Costs(NamedTuple):
    direct: PackedProduct
    channels: int
    is_packed: bool  # Otherwise each call must transform the weights.

    @property
    def vectors_out(self) -> int:
        tile = self.direct.tile
        return math.ceil(self.direct.columns / tile.width) * tile.vectors

    def product_cycles(self, rows: int, terms: int) -> float:
        arithmetic = rows * terms * self.vectors_out / _PRODUCTS_PER_CYCLE
        streaming = terms * self.vectors_out * self.direct.tile.lanes * 4 / _BYTES_PER_CYCLE
        # They overlap, but not fully.
        overlapped = max(arithmetic, streaming) + min(arithmetic, streaming) / 4
        return overlapped + (0 if self.is_packed else 2 * streaming)

    def direct_cycles(self, shape: Sequence[int]) -> float:
        """For a result of (batch, height, width)."""
        terms = math.prod(axis.taps for axis in self.direct.axes) * self.channels
        copies = math.prod(shape) * terms / self.direct.tile.lanes * _CYCLES_PER_COPY
        return self.product_cycles(math.prod(shape), terms) + copies

    def winograd_cycles(self, shape: Sequence[int], schemes: Schemes) -> float:
        patches, points = shape[0], math.prod(scheme.points for scheme in schemes)
        for length, scheme, axis in zip(shape[1:], schemes, self.direct.axes, strict=True):
            patches *= math.ceil(length / (scheme.results * axis.dilation)) * axis.dilation
        vectors = math.ceil(self.channels / self.direct.tile.lanes) + self.vectors_out
        transforms = patches * points * vectors * _CYCLES_PER_POINT
        return self.product_cycles(patches, points * self.channels) + transforms


def choose_winograd(
    shape: Shape, direct: PackedProduct, layer: TuningSite, *, is_packed: bool
) -> Winograd | None:
    """For an input of (batch, height, width, channels). None stands for the direct kernel."""
    costs, axes = _Costs(direct, int(shape[-1]), is_packed), direct.axes
    sizes = (shape[0], *(axis.windows for axis in axes))
    typical = _with_positions(
        sizes, _POSITIONS_BY_CHANNELS_SQUARED / costs.channels / direct.columns
    )
    is_planar = all(axis.taps > 1 for axis in axes)
    candidates: list[Any] = list(
        itertools.product(*(_schemes(axis.taps, is_planar) for axis in axes))
    )
    if not candidates or all(axis.taps == 1 for axis in axes):
        return None
    candidates.sort(key=functools.partial(costs.winograd_cycles, typical))

    def is_cheaper(result: Sequence[int]) -> bool:
        return costs.winograd_cycles(result, candidates[0]) < costs.direct_cycles(result)

    methods = {" by ".join(map(str, schemes)): schemes for schemes in candidates}
    cheapest = next(iter(methods)) if is_cheaper(typical) else "direct"
    method = layer.choose("method", cheapest, lambda: [*methods, "direct"])
    if method == "direct":
        return None
    if method != cheapest:  # It was measured, so it serves every size.
        return Winograd(direct, methods[method], 0)
    trials = (_with_positions(sizes, 1 << bits) for bits in range(32))
    least = next((trial for trial in trials if is_cheaper(trial)), typical)
    return Winograd(direct, methods[method], math.prod(least))


def _with_positions(sizes: Shape, positions: float) -> list[int]:
    """With a batch of 1 and a square or a line of about so many positions, where they are open."""
    open_axes = sum(not is_fixed([size]) for size in sizes[1:])
    side = math.ceil(positions ** (1 / max(open_axes, 1)))
    typical = [1, *[side] * (len(sizes) - 1)]
    return [
        size if isinstance(size, int) else guess for size, guess in zip(sizes, typical, strict=True)
    ]


def _schemes(taps: int, is_planar: bool) -> list[CookToom]:
    """The errors of two axes multiply, so eight points are accurate enough for one axis only."""
    if taps == 1:
        return [CookToom(1, 1)]
    counts = (4, 6) if is_planar else (4, 6, 8)
    return [CookToom(points + 1 - taps, taps) for points in counts if points > taps]
