"""Winograd's convolution, in two dimensions or in one, for a stride of 1.

The result is cut into *patches*. Each patch's input is transformed to a few *points*, each point is
a matrix product over the channels, and the products are transformed back. Along a dilated axis, a
patch's elements lie as far apart as the taps do.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.sizes import is_at_least
from lanewise.ir.statements import Function
from lanewise.kernel.trace import buffer_parameter, scalar_parameter, tracing
from lanewise.ops.geometry import Geometry
from lanewise.ops.layout import Structure
from lanewise.ops.products.cook_toom import CookToom
from lanewise.ops.products.images import Image
from lanewise.ops.products.operator import PackedProduct, arguments_of, is_multiple, layout_of
from lanewise.ops.products.tile import (
    Lookahead,
    Tile,
    chunks_covering,
    even_block,
    multiply_tile,
)
from lanewise.runtime.cores import cache_bytes
from lanewise.runtime.launch import Launch

SINGLE = DType.float32


class Winograd(NamedTuple):
    """Takes (batch, height, width, channels) and two forms of the weights.

    One is packed as for the direct kernel, which serves small images, and patches that must be done
    again. The other is transformed, and packed as (panels, points, channels, width).
    """

    direct: PackedProduct
    schemes: tuple[CookToom, CookToom]
    least_positions: int  # Of the result. With fewer, the direct kernel is faster.
    title: str = "convolution"

    def accepts(self, number: int, array: Geometry) -> bool:
        return self.direct.accepts(number, array)

    def results(self, x: Geometry, *others: Geometry) -> list[Geometry]:
        return self.direct.results(x)

    def flops(self, arrays: Sequence[Geometry]) -> Any:
        return self.direct.flops(arrays)

    def variants(self, arrays: Sequence[Geometry], target: Target) -> list[Launch]:
        spare = math.prod(arrays[-1].shape[:-1]) - self.least_positions
        if is_at_least(spare, 0):
            return [self.launch(arrays, target)]
        if is_at_least(-1, spare):
            return [self.direct.launch(arrays, target)]
        return [
            self.launch(arrays, target)._replace(condition=spare + 1),
            self.direct.launch(arrays, target)._replace(condition=-spare),
        ]

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        x, result, tile = arrays[0], arrays[-1], self.direct.tile
        layout = layout_of(result, [0], [1], [2], [3])
        is_whole = is_multiple(result.shape[-1], tile.lanes)
        recipe = WinogradRecipe(tile, self.schemes, is_whole, layout.structure)
        scalars = Image.arguments(x, self.direct.axes) | arguments_of(out=layout)
        layer = target.layer(self.direct.layer)
        tiles = layer.choose("tiles in a block", 0, lambda: (3, 12, 2, 20))
        scalars |= {"channels": x.shape[-1], "cache_bytes": cache_bytes(), "block_tiles": tiles}
        return Launch(recipe, scalars, (), self.flops(arrays) // 4, layer=layer.description)


class WinogradRecipe(NamedTuple):
    tile: Tile
    schemes: tuple[CookToom, CookToom]
    is_whole: bool  # The filters are whole vectors.
    out: Structure

    @property
    def plan(self) -> str:
        schemes = " by ".join(str(scheme) for scheme in self.schemes if scheme.taps > 1)
        return f"Winograd's {schemes}, in tiles of {self.tile}"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes) as trace:
            _Kernel(self).run()
        return trace.kernel("winograd")


class _Patch(NamedTuple):
    example: k.Expr
    row: k.Expr  # Of its first result.
    column: k.Expr


def _first_result(patch: k.Expr, dilation: k.Expr, results: int) -> k.Expr:
    """Along one axis. As many patches as the dilation are interleaved."""
    return patch // dilation * results * dilation + patch % dilation


class _Kernel:
    def __init__(self, recipe: WinogradRecipe) -> None:
        self.recipe, self.tile, self.image = recipe, recipe.tile, Image(2, SINGLE)
        self.plain = k.Array(buffer_parameter("plain", SINGLE))
        self.packed = k.Array(buffer_parameter("packed", SINGLE))
        (*_, self.filters), (self.out,) = recipe.out.declare("out_", out=SINGLE)
        self.channels = scalar_parameter("channels")
        self.down, self.across = recipe.schemes
        self.points = self.down.points * self.across.points
        self.counts = [
            k.let(-(-axis.windows // (scheme.results * axis.dilation)) * axis.dilation, "patches")
            for axis, scheme in zip(self.image.axes, recipe.schemes, strict=True)
        ]

    def run(self) -> None:
        tile, channels = self.tile, self.channels
        patches = self.image.batch * self.counts[0] * self.counts[1]
        panels = (self.filters + tile.width - 1) // tile.width
        self.pitch = k.let((channels + tile.lanes - 1) & -tile.lanes, "pitch")
        fitting = scalar_parameter("cache_bytes") // (8 * self.points * (channels + tile.width))
        most = k.minimum(k.maximum(fitting, 5 * tile.rows), 8 * tile.rows)
        tuned = scalar_parameter("block_tiles") * tile.rows
        block = even_block(patches, k.where(tuned > 0, tuned, most), tile.rows)
        # One more vector keeps the points from falling into one set of the cache.
        self.plane = k.let(block * self.pitch + tile.lanes, "plane")
        cost = self.points * block * (channels + 16) * tile.vectors >> 3
        for begin, end in k.parallel_ranges((patches + block - 1) // block * panels, cost=cost):
            self.inputs = k.allocate(SINGLE, self.points * self.plane, "inputs")
            self.products = k.allocate(SINGLE, (block, self.points + 1, tile.width), "products")
            self.origins = k.allocate("int64", (block, 3), "origins")
            for task in k.loop(begin, end, name="task"):
                first, panel = task // panels * block, task % panels
                count = k.minimum(block, patches - first)
                with k.when((task == begin) | (panel == 0)):
                    self._locate(first, count)
                    for number in k.loop(count, name="patch"):
                        self._transform_input(number, self._patch(number))
                self._multiply(count, panel)
                for number in k.loop(count, name="patch"):
                    self._finish(number, panel * tile.width)

    def _locate(self, first: k.Expr, count: k.Expr) -> None:
        """Notes where each patch of a block is. Dividing is slow, so that is done once a line."""
        vertical, horizontal = self.image.axes
        across = self.counts[1]
        for line in k.loop(first // across, (first + count - 1) // across + 1, name="line"):
            example, place = line // self.counts[0], line % self.counts[0]
            row = _first_result(place, vertical.dilation, self.down.results)
            shift = line * across - first
            begin = k.maximum(-shift, 0)
            column = k.Variable(_first_result(begin, horizontal.dilation, self.across.results))
            phase = k.Variable(begin % horizontal.dilation, "phase")
            for number in k.loop(begin + shift, k.minimum(across + shift, count), name="patch"):
                for field, value in enumerate((example, row, column.get())):
                    self.origins[number, field] = value
                wraps = phase.get() + 1 == horizontal.dilation
                leap = k.where(wraps, (self.across.results - 1) * horizontal.dilation, 0)
                column.set(column.get() + 1 + leap)
                phase.set(k.where(wraps, 0, phase.get() + 1))

    def _patch(self, number: k.Expr) -> _Patch:
        return _Patch(*(self.origins[number, field] for field in range(3)))

    def _transform_input(self, number: k.Expr, patch: _Patch) -> None:
        image, lanes = self.image, self.tile.lanes
        vertical, horizontal = image.axes
        origin = patch.example * image.batch_step
        top = vertical.position(patch.row, 0)
        left = horizontal.position(patch.column, 0)
        bottom = vertical.position(patch.row, self.down.points - 1)
        right = horizontal.position(patch.column, self.across.points - 1)
        is_clear = (
            (top >= 0) & (left >= 0) & (bottom < vertical.length) & (right < horizontal.length)
        )
        halfway = k.allocate(SINGLE, (self.down.points, self.across.points, lanes), "halfway")
        whole = k.chunk(0, lanes)

        def along_rows(channel: k.Expr, is_guarded: bool) -> None:
            for row in k.loop(self.down.points, name="row"):
                y = top + row * vertical.dilation
                elements = []
                for column in range(self.across.points):
                    x = left + column * horizontal.dilation
                    is_inside = vertical.holds(y) & horizontal.holds(x)
                    active = k.where(is_inside, self.channels - channel, 0) if is_guarded else None
                    start = origin + y * vertical.step + x * horizontal.step + channel
                    elements.append(image.memory[k.chunk(start, lanes, active)])
                for column, value in enumerate(self.across.transform_input(elements)):
                    halfway[row, column, whole] = value

        for channel in k.loop(0, self.channels, lanes, name="channel"):
            with k.when(is_clear & (channel + lanes <= self.channels)):
                along_rows(channel, is_guarded=False)
            with k.otherwise():
                along_rows(channel, is_guarded=True)
            for column in k.loop(self.across.points, name="column"):
                elements = [halfway[row, column, whole] for row in range(self.down.points)]
                for row, value in enumerate(self.down.transform_input(elements)):
                    plane = (row * self.across.points + column) * self.plane
                    self.inputs[whole.moved(plane + number * self.pitch + channel)] = value

    def _multiply(self, count: k.Expr, panel: k.Expr) -> None:
        tile, channels = self.tile, self.channels
        size = channels * tile.width
        for point in k.loop(self.points, name="point"):
            block = panel * self.points + point
            for top in k.loop(0, count, tile.rows, name="top"):

                def line(row: Any) -> Any:
                    start = k.let(point * self.plane + (top + row) * self.pitch, "line")
                    return lambda term: self.inputs[start + term]

                def weights(term: k.Expr, place: int) -> k.Expr:
                    return self.packed[tile.place(place).moved(block * size + term * tile.width)]

                def keep(row: int, place: int, total: k.Expr) -> None:
                    self.products[top + row, point, tile.place(place)] = total

                ahead = Lookahead.share(self.packed, tile, block * size, channels, top, count)
                multiply_tile(tile, SINGLE, count - top, channels, line, weights, keep, ahead)

    def _finish(self, number: k.Expr, start: k.Expr) -> None:
        tile = self.tile
        down = self.down
        across = self.across
        patch = self._patch(number)
        vertical, horizontal = self.image.axes
        width = k.minimum(tile.width, self.filters - start)
        results = k.allocate(SINGLE, (down.results, across.results, tile.width), "results")
        halfway = k.allocate(SINGLE, (down.results, across.points, tile.lanes), "halfway")
        whole = k.chunk(0, tile.lanes)
        # Every product reaches the first or the last result of a row, and so shows in this sum.
        probe = k.Variable(k.constant(0, SINGLE, tile.lanes), "probe")
        for first in k.loop(0, width, tile.lanes, name="first"):
            chunk = whole.moved(first)
            for column in k.loop(across.points, name="column"):
                points = (row * across.points + column for row in range(down.points))
                products = [self.products[number, point, chunk] for point in points]
                for line, value in enumerate(down.transform_output(products)):
                    halfway[line, column, whole] = value
            for row in k.loop(down.results, name="row"):
                line_values = [halfway[row, point, whole] for point in range(across.points)]
                values = across.transform_output(line_values)
                probe.set(probe.get() + (values[0] + values[-1]))
                for place, value in enumerate(values):
                    results[row, place, chunk] = value
        with k.when(k.any_lane(~(abs(probe.get()) < math.inf))):
            self._redo(patch, start, results)
        for row in k.loop(down.results, name="row"):
            for column in k.loop(across.results, name="column"):
                y = patch.row + row * vertical.dilation
                x = patch.column + column * horizontal.dilation
                with k.when((y < vertical.windows) & (x < horizontal.windows)):
                    for chunk in chunks_covering(width, tile.lanes, self.recipe.is_whole):
                        value = results[row, column, chunk.whole]
                        self.out.store((patch.example, y, x), chunk.moved(start), value)

    def _redo(self, patch: _Patch, start: k.Expr, results: k.Array) -> None:
        """By the definition, since the transforms spread what is not finite over a whole patch."""
        image, tile = self.image, self.tile
        vertical, horizontal = image.axes
        taps, columns = self.down.taps * self.across.taps, self.across.results
        for result in k.loop(self.down.results * columns * tile.vectors, name="result"):
            row = result // tile.vectors // columns
            column = result // tile.vectors % columns
            chunk = k.chunk(result % tile.vectors * tile.lanes, tile.lanes)
            total = k.Variable(k.constant(0, SINGLE, tile.lanes), "total")
            for tap in k.loop(taps, name="tap"):
                y = vertical.position(patch.row, row + tap // self.across.taps)
                x = horizontal.position(patch.column, column + tap % self.across.taps)
                pixel = patch.example * image.batch_step + y * vertical.step + x * horizontal.step
                first = (start * taps + tap * tile.width) * self.channels
                with k.when(vertical.holds(y) & horizontal.holds(x)):
                    for channel in k.loop(self.channels, name="channel"):
                        weight = self.plain[chunk.moved(first + channel * tile.width)]
                        element = image.memory[pixel + channel]
                        total.set(k.multiply_add(element, weight, total.get()))
            results[row, column, chunk] = total.get()
