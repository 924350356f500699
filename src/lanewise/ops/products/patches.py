"""The loops of Winograd's convolution, which floats and integers share.

The result is cut into *patches*. Each patch's input is transformed to a few *points*, each point is
a matrix product over the channels, and the products are transformed back. Along a dilated axis, a
patch's elements lie as far apart as the taps do.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Operand
from lanewise.kernel.trace import scalar_parameter
from lanewise.ops.geometry import Geometry
from lanewise.ops.layout import Structure
from lanewise.ops.products.cook_toom import CookToom
from lanewise.ops.products.images import Image
from lanewise.ops.products.operator import PackedProduct, arguments_of, is_multiple, layout_of
from lanewise.ops.products.tile import (
    Accumulate,
    Elements,
    Lookahead,
    Tile,
    chunks_covering,
    even_block,
    multiply_tile,
)
from lanewise.runtime.cores import cache_bytes

Schemes = tuple[CookToom, CookToom]


class Patching(NamedTuple):
    tile: Tile
    schemes: Schemes
    is_whole: bool  # The filters are whole vectors.
    out: Structure

    def __str__(self) -> str:
        schemes = " by ".join(str(scheme) for scheme in self.schemes if scheme.taps > 1)
        return f"Winograd's {schemes}, in tiles of {self.tile}"


def plan_patches(
    product: PackedProduct, schemes: Schemes, x: Geometry, result: Geometry, target: Target
) -> tuple[Patching, dict[str, Any]]:
    """What a `PatchKernel` is traced from, and its arguments."""
    layout = layout_of(result, [0], [1], [2], [3])
    is_whole = is_multiple(result.shape[-1], product.tile.lanes)
    tiles = target.layer(product.layer).choose("tiles in a block", 0, lambda: (3, 12, 2, 20))
    scalars = Image.arguments(x, product.axes) | arguments_of(out=layout)
    scalars |= {"channels": x.shape[-1], "cache_bytes": cache_bytes(), "block_tiles": tiles}
    return Patching(product.tile, schemes, is_whole, layout.structure), scalars


class Patch(NamedTuple):
    example: k.Expr
    row: k.Expr  # Of its first result.
    column: k.Expr


def _first_result(patch: k.Expr, dilation: k.Expr, results: int) -> k.Expr:
    """Along one axis. As many patches as the dilation are interleaved."""
    return patch // dilation * results * dilation + patch % dilation


class PatchKernel(ABC):
    def __init__(
        self, patching: Patching, image: Image, packed: k.Array, dtype: DType, add: Accumulate
    ) -> None:
        """`dtype` is that of the sums. A *term* is as many channels as fill one of those.

        The transformed weights are `packed` as (panels, points, terms, width, a term's channels).
        """
        self.patching, self.tile, self.image = patching, patching.tile, image
        self.packed, self.dtype, self.add = packed, dtype, add
        self.term_channels = dtype.bytes // packed.dtype.bytes
        self.lanes = self.tile.lanes * self.term_channels  # Of a vector of inputs or weights.
        (*_, self.filters), (self.out,) = patching.out.declare("out_", out=dtype)
        self.channels = scalar_parameter("channels")
        self.down, self.across = patching.schemes
        self.points = self.down.points * self.across.points
        self.counts = [
            k.let(-(-axis.windows // (scheme.results * axis.dilation)) * axis.dilation, "patches")
            for axis, scheme in zip(image.axes, patching.schemes, strict=True)
        ]

    @abstractmethod
    def load(self, chunk: k.Chunk) -> k.Expr:
        """Channels of the image, in the weights' type. A chunk with no lanes active is padding."""

    @abstractmethod
    def compute_results(self, number: k.Expr, start: k.Expr, results: k.Array) -> None:
        """Fills (rows, columns, width) from `transformed_back`, for the filters from `start`."""

    def run(self) -> None:
        tile, lanes = self.tile, self.lanes
        patches = self.image.batch * self.counts[0] * self.counts[1]
        panels = (self.filters + tile.width - 1) // tile.width
        self.terms = k.let((self.channels + self.term_channels - 1) // self.term_channels, "terms")
        self.pitch = k.let((self.channels + lanes - 1) & -lanes, "pitch")
        fitting = scalar_parameter("cache_bytes") // (8 * self.points * (self.terms + tile.width))
        most = k.minimum(k.maximum(fitting, 5 * tile.rows), 8 * tile.rows)
        tuned = scalar_parameter("block_tiles") * tile.rows
        block = even_block(patches, k.where(tuned > 0, tuned, most), tile.rows)
        # One more vector keeps the points from falling into one set of the cache.
        self.plane = k.let(block * self.pitch + lanes, "plane")
        cost = self.points * block * (self.terms + 16) * tile.vectors >> 3
        for begin, end in k.parallel_ranges((patches + block - 1) // block * panels, cost=cost):
            self.inputs = k.allocate(self.packed.dtype, self.points * self.plane, "inputs")
            self.products = k.allocate(self.dtype, (block, self.points + 1, tile.width), "products")
            self.origins = k.allocate("int64", (block, 3), "origins")
            for task in k.loop(begin, end, name="task"):
                first, panel = task // panels * block, task % panels
                count = k.minimum(block, patches - first)
                with k.when((task == begin) | (panel == 0)):
                    self._locate(first, count)
                    for number in k.loop(count, name="patch"):
                        self._transform_input(number, self.patch(number))
                self._multiply(count, panel)
                for number in k.loop(count, name="patch"):
                    self._store(number, panel * tile.width)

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

    def patch(self, number: k.Expr) -> Patch:
        return Patch(*(self.origins[number, field] for field in range(3)))

    def _transform_input(self, number: k.Expr, patch: Patch) -> None:
        image, lanes = self.image, self.lanes
        vertical, horizontal = image.axes
        origin = patch.example * image.batch_step
        top = vertical.position(patch.row, 0)
        left = horizontal.position(patch.column, 0)
        bottom = vertical.position(patch.row, self.down.points - 1)
        right = horizontal.position(patch.column, self.across.points - 1)
        is_clear = (
            (top >= 0) & (left >= 0) & (bottom < vertical.length) & (right < horizontal.length)
        )
        shape = self.down.points, self.across.points, lanes
        halfway = k.allocate(self.packed.dtype, shape, "halfway")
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
                    elements.append(self.load(k.chunk(start, lanes, active)))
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
        tile, channels = self.tile, self.term_channels
        # Each of a term's channels is one more column of the weights.
        wide_tile = tile._replace(lanes=self.lanes)
        size = self.terms * wide_tile.width
        for point in k.loop(self.points, name="point"):
            block = (panel * self.points + point) * size
            for top in k.loop(0, count, tile.rows, name="top"):

                def line(row: Operand) -> Elements:
                    start = k.let(point * self.plane + (top + row) * self.pitch, "line")
                    first = k.chunk(start, channels)
                    return lambda term: self.inputs[first.moved(term * channels)].view(self.dtype)

                def weights(term: k.Expr, place: int) -> k.Expr:
                    return self.packed[wide_tile.place(place).moved(block + term * wide_tile.width)]

                def keep(row: int, place: int, total: k.Expr) -> None:
                    self.products[top + row, point, tile.place(place)] = total

                multiply_tile(
                    tile,
                    self.dtype,
                    rows=count - top,
                    terms=self.terms,
                    left=line,
                    right=weights,
                    finish=keep,
                    lookahead=Lookahead.share(
                        self.packed, wide_tile, block, self.terms, top, count
                    ),
                    accumulate=self.add,
                )

    def transformed_back(
        self, number: k.Expr, start: k.Expr
    ) -> Iterator[tuple[k.Expr, k.Chunk, Sequence[k.Expr]]]:
        """Loops over a patch's rows and a panel's vectors, and gives the values along that row."""
        down, across, lanes = self.down, self.across, self.tile.lanes
        halfway = k.allocate(self.dtype, (down.results, across.points, lanes), "halfway")
        whole = k.chunk(0, lanes)
        width = k.minimum(self.tile.width, self.filters - start)
        for first in k.loop(0, width, lanes, name="first"):
            chunk = whole.moved(first)
            for column in k.loop(across.points, name="column"):
                points = (row * across.points + column for row in range(down.points))
                products = [self.products[number, point, chunk] for point in points]
                for line, value in enumerate(down.transform_output(products)):
                    halfway[line, column, whole] = value
            for row in k.loop(down.results, name="row"):
                line_values = [halfway[row, point, whole] for point in range(across.points)]
                yield row, chunk, across.transform_output(line_values)

    def _store(self, number: k.Expr, start: k.Expr) -> None:
        tile, patch = self.tile, self.patch(number)
        vertical, horizontal = self.image.axes
        shape = self.down.results, self.across.results, tile.width
        results = k.allocate(self.dtype, shape, "results")
        self.compute_results(number, start, results)
        width = k.minimum(tile.width, self.filters - start)
        for row in k.loop(self.down.results, name="row"):
            for column in k.loop(self.across.results, name="column"):
                y = patch.row + row * vertical.dilation
                x = patch.column + column * horizontal.dilation
                with k.when((y < vertical.windows) & (x < horizontal.windows)):
                    for chunk in chunks_covering(width, tile.lanes, self.patching.is_whole):
                        value = results[row, column, chunk.whole]
                        self.out.store((patch.example, y, x), chunk.moved(start), value)
