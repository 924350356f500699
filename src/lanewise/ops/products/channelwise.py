"""Pools and depthwise convolutions, in which each channel keeps to itself. Lanes lie along them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.statements import Function
from lanewise.ops.fused import View
from lanewise.ops.geometry import Geometry
from lanewise.ops.layout import Structure
from lanewise.ops.products.gpu.windows import WindowRecipe
from lanewise.ops.products.images import Image, has_channels_last
from lanewise.ops.products.operator import arguments_of, is_multiple, layout_of
from lanewise.ops.products.sweep import WEIGHTED, SweepRecipe, can_sweep, trace_channelwise
from lanewise.ops.products.tile import Tile, add_product, chunks_covering, lanes_for
from lanewise.ops.reduction import ReductionRule
from lanewise.ops.sliding import Sliding
from lanewise.runtime.launch import Launch, Recipe

_WINDOWS = 4  # That share each load of the weights.
_SPAN = 256  # The windows of a line that make one task.


class Channelwise(NamedTuple):
    """Takes (batch, *lengths, channels). If it is weighted, also (*taps, channels)."""

    kind: str  # max, sum or weighted.
    axes: tuple[Sliding, ...]

    @property
    def title(self) -> str:
        return "depthwise" if self.kind == WEIGHTED else f"{self.kind} pool"

    def accepts(self, number: int, array: Geometry) -> bool:
        if number == 0:
            return has_channels_last(array)
        return array.is_row_major and array.origin == 0

    def results(self, x: Geometry, *others: Geometry) -> list[Geometry]:
        shape = (x.shape[0], *(axis.windows for axis in self.axes), x.shape[-1])
        return [Geometry.dense(shape, x.dtype, range(len(shape)))]

    def flops(self, arrays: Sequence[Geometry]) -> Any:
        return math.prod(axis.taps for axis in self.axes) * arrays[-1].size * (len(arrays) - 1)

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        x, rank = arrays[0], len(self.axes)
        layout = layout_of(arrays[-1], range(rank), [rank], [rank + 1])
        recipe: Recipe | None = WindowRecipe(self.kind, x.dtype, rank, layout.structure)
        layer = f"{self.title} of {x.shape} to {arrays[-1].shape}"
        if not target.group:
            recipe = self._sweep(x, layout.structure, target, layer)
        if recipe is None:
            tile = Tile.choose(x.shape[-1], x.dtype, target, layer)._replace(rows=_WINDOWS)
            is_whole = is_multiple(x.shape[-1], tile.width)
            recipe = ChannelwiseRecipe(self.kind, x.dtype, rank, tile, is_whole, layout.structure)
        scalars = Image.arguments(x, self.axes) | arguments_of(out=layout)
        return Launch(recipe, scalars, (), self.flops(arrays), layer=layer)

    def _sweep(self, x: Geometry, out: Structure, target: Target, layer: str) -> Recipe | None:
        taps, last = tuple(axis.taps for axis in self.axes), self.axes[-1]
        if not can_sweep(self.axes):
            return None
        lanes = lanes_for(x.shape[-1], x.dtype, target)
        held = last.taps + 1 + (math.prod(taps) if self.kind == WEIGHTED else 0)
        counts = [*(count for count in (4, 3, 2) if is_multiple(x.shape[-1], count * lanes)), 1]
        fitting = next(count for count in counts if count == 1 or count * held <= target.registers)
        vectors = target.layer(layer).choose("vectors", fitting, lambda: counts)
        is_whole = is_multiple(x.shape[-1], lanes)
        return SweepRecipe(self.kind, x.dtype, taps, last.stride, vectors, lanes, is_whole, out)


class ChannelwiseRecipe(NamedTuple):
    kind: str
    dtype: DType
    rank: int
    tile: Tile
    is_whole: bool  # The channels are whole tiles.
    out: Structure

    @property
    def plan(self) -> str:
        return f"tiles of {self.tile} windows and channels, and single windows beside the padding"

    def trace(self, target: Target) -> Function:
        kernel = functools.partial(_Kernel, self)
        return trace_channelwise(kernel, self.kind, self.dtype, self.rank, self.out, target)


class _Kernel:
    def __init__(
        self,
        recipe: ChannelwiseRecipe,
        image: Image,
        weights: k.Array | None,
        channels: k.Expr,
        out: View,
    ) -> None:
        self.recipe, self.image, self.weights = recipe, image, weights
        self.channels, self.out, self.tile = channels, out, recipe.tile
        self.combine = ReductionRule("sum" if weights else recipe.kind, recipe.dtype)

    def run(self, lines: k.Expr) -> None:
        image, tile, last = self.image, self.tile, self.image.axes[-1]
        spans = (last.windows + _SPAN - 1) // _SPAN
        taps = math.prod([axis.taps for axis in image.axes], start=k.constant(1))
        cost = k.minimum(last.windows, _SPAN) * (self.channels // tile.lanes + 1) * taps >> 2
        for task in k.parallel_loop(lines * spans, cost=cost, name="task"):
            results = k.allocate(self.recipe.dtype, (tile.rows, tile.width), "results")
            line, cursor = task // spans, k.Variable(task % spans * _SPAN, "window")
            end = k.minimum(cursor.get() + _SPAN, last.windows)
            place = image.locate(line)
            for _ in k.while_loop(lambda: cursor.get() < end):
                first = cursor.get()
                final = last.position(first + tile.rows - 1, last.taps - 1)
                is_clear = (last.position(first, 0) >= 0) & (final < last.length)
                count = k.let(k.where(is_clear & (first + tile.rows <= end), tile.rows, 1), "count")
                for channel in k.loop(0, self.channels, tile.width, name="channel"):
                    with k.when(count > 1):
                        self._combine_taps(place, first, tile.rows, channel, results)
                    with k.otherwise():
                        self._combine_taps(place, first, 1, channel, results)
                    width = k.minimum(tile.width, self.channels - channel)
                    if self.recipe.is_whole:
                        width = k.constant(tile.width)
                    for row in k.loop(count, name="row"):
                        for chunk in chunks_covering(width, tile.lanes, self.recipe.is_whole):
                            value = results[row, chunk.whole]
                            self.out.store((line, first + row), chunk.moved(channel), value)
                cursor.set(first + count)

    def _combine_taps(
        self,
        place: tuple[k.Expr, list[k.Expr]],
        first: k.Expr,
        count: int,
        channel: k.Expr,
        results: k.Array,
    ) -> None:
        """Only a single window may reach into the last axis's padding."""
        tile, last = self.tile, self.image.axes[-1]
        chunks = [tile.place(vector).moved(channel) for vector in range(tile.vectors)]
        if not self.recipe.is_whole:
            chunks = [chunk._replace(active=self.channels - chunk.start) for chunk in chunks]
        start = self.combine.identity(tile.lanes)
        totals = [[k.Variable(start, "total") for _ in chunks] for _ in range(count)]
        for line in self.image.lines_at(*place):
            with k.when(line.is_inside):
                for tap in k.loop(last.taps, name="tap"):
                    position = last.position(first, tap)
                    with k.when(last.holds(position) if count == 1 else True):
                        number = line.number * last.taps + tap
                        self._add_tap(totals, chunks, line.offset + position * last.step, number)
        for row, variables in enumerate(totals):
            for vector, total in enumerate(variables):
                results[row, tile.place(vector)] = total.get()

    def _add_tap(
        self, totals: list[list[k.Variable]], chunks: list[k.Chunk], offset: k.Expr, tap: k.Expr
    ) -> None:
        last, weights = self.image.axes[-1], self.weights
        for vector, chunk in enumerate(chunks):
            weight = weights[chunk.moved(tap * self.channels)] if weights else None
            for row, variables in enumerate(totals):
                x = self.image.memory[chunk.moved(offset + row * last.stride * last.step)]
                total = variables[vector].get()
                later = self.combine(total, x) if weight is None else add_product(total, x, weight)
                variables[vector].set(later)
