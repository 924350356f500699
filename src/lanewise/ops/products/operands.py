"""Where a product's tiles find its two matrices."""

from __future__ import annotations

import math

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Operand
from lanewise.kernel.trace import scalar_parameter
from lanewise.kernel.views import Strided
from lanewise.ops.fused import View
from lanewise.ops.products.blocks import Block, ProductSizes
from lanewise.ops.products.images import Image
from lanewise.ops.products.tile import LINE_BYTES, Elements, Lookahead, Tile, Vectors, even_block

_STAGED_TERMS = 256
# With few rows the right matrix is streamed, so a block is a few long pieces of its rows.
_THIN_TERMS, _THIN_GROUP_BYTES = 16, 8192


class DirectRows:
    """A left matrix that is read where it is."""

    def __init__(self, view: View) -> None:
        self.view = view

    def allocate(self, most_rows: k.Expr) -> None:
        pass

    def stage(self, matrix: k.Expr, top: k.Expr, rows: k.Expr) -> None:
        pass

    def line(self, matrix: k.Expr, top: k.Expr, row: Operand, first_term: k.Expr) -> Elements:
        view = self.view
        if not isinstance(view, Strided) or len(view.last) > 1:
            return lambda term: view.load((matrix, top + row), k.chunk(first_term + term, 1))
        start = k.let(view.offset((matrix, top + row), first_term), "line")
        return lambda term: view.memory[start + term * view.last[0].stride]


class Windows:
    """A left matrix whose rows are a convolution's windows. A block of them is copied out."""

    def __init__(self, image: Image, channels: k.Expr, padding: k.Expr, term: DType) -> None:
        """`channels` are those of one group, and each group is one matrix of the batch.

        The copies have the type of the `padding`. A `term` may be a word of several of those, and
        the taps along a line are then filled up to whole words.
        """
        self._image, self._channels, self._padding, self._term = image, channels, padding, term
        self._dtype, self._lanes = padding.dtype, k.lanes(padding.dtype)
        self._elements = term.bytes // padding.dtype.bytes  # In a term.
        *outer, last = image.axes
        self._run = k.let((last.taps * channels + self._elements - 1) & -self._elements, "run")
        depth = math.prod([axis.taps for axis in outer], start=self._run)
        # Each copy writes whole vectors, and so may run on into what is written after it.
        self._pitch = k.let((depth + 2 * self._lanes - 1) & -self._lanes, "pitch")

    def allocate(self, most_rows: k.Expr) -> None:
        self._rows = k.allocate(self._dtype, most_rows * self._pitch, "windows")

    def line(self, matrix: k.Expr, top: k.Expr, row: Operand, first_term: k.Expr) -> Elements:
        count = self._elements
        start = k.let(row * self._pitch + first_term * count, "line")
        return lambda term: self._rows[k.chunk(start + term * count, count)].view(self._term)

    def stage(self, matrix: k.Expr, top: k.Expr, rows: k.Expr) -> None:
        image, channels, last = self._image, self._channels, self._image.axes[-1]
        # Taps that are neighbours in memory are copied as one run.
        run = k.let(k.where(last.dilation * last.step == channels, last.taps, 1), "run")
        for line in k.loop(top // last.windows, (top + rows - 1) // last.windows + 1, name="line"):
            shift = line * last.windows - top
            begin, end = k.maximum(-shift, 0), k.minimum(rows - shift, last.windows)
            for source in image.lines_under(line):
                for tap in k.loop(0, last.taps, run, name="tap"):
                    start = source.offset + matrix * channels
                    place = source.number * self._run + tap * channels + shift * self._pitch
                    self._copy_runs(start, place, tap, run, begin, end, source.is_inside)

    def _copy_runs(
        self,
        start: k.Expr,
        place: k.Expr,
        tap: k.Expr,
        run: k.Expr,
        begin: k.Expr,
        end: k.Expr,
        is_inside: k.Expr,
    ) -> None:
        """One run of taps, for the windows of a line. Only those at its ends meet any padding."""
        memory, last, lanes = self._image.memory, self._image.axes[-1], self._lanes
        low = -(last.position(0, tap) // last.stride)
        high = (last.length - 1 - last.position(0, tap + run - 1)) // last.stride + 1
        low = k.let(k.where(is_inside, k.minimum(k.maximum(low, begin), end), end), "low")
        high = k.let(k.minimum(k.maximum(high, low), end), "high")
        count = run * self._channels
        source = start + last.position(0, tap) * last.step
        whole = k.let(count & -lanes, "whole")
        step = k.let(last.stride * last.step, "step")
        with k.when(whole > 0):
            for window in k.loop(low, high, name="window"):
                for done in k.loop(0, whole, lanes, name="done"):
                    chunk = k.chunk(done, lanes)
                    vector = memory[chunk.moved(source + window * step)].astype(self._dtype)
                    self._rows[chunk.moved(place + window * self._pitch)] = vector
        with k.when(whole < count):
            rest = k.chunk(whole, lanes, count - whole)
            for window in k.loop(low, high, name="window"):
                vector = memory[rest.moved(source + window * step)].astype(self._dtype)
                self._rows[rest.whole.moved(place + window * self._pitch)] = vector
        for number in k.loop(begin, end - (high - low), name="edge"):
            window = k.where(number < low, number, number + (high - low))
            first, target = last.position(window, tap), place + window * self._pitch
            self._copy_padded(start, first, run, is_inside, target)

    def _copy_padded(
        self, start: k.Expr, first: k.Expr, run: k.Expr, is_inside: k.Expr, target: k.Expr
    ) -> None:
        memory = self._image.memory
        channels = self._channels
        last = self._image.axes[-1]
        for tap in k.loop(run, name="tap"):
            position = first + tap * last.dilation
            count = k.where(is_inside & last.holds(position), channels, 0)
            for done in k.loop(0, channels, self._lanes, name="done"):
                chunk = k.chunk(start + position * last.step + done, self._lanes, count - done)
                vector = k.where(count > 0, memory[chunk].astype(self._dtype), self._padding)
                self._rows[k.chunk(target + tap * channels + done, self._lanes)] = vector


class Panels:
    """A right matrix that was packed as (batch, panels, depth, width), perhaps in a narrow type."""

    def __init__(
        self, memory: k.Array, tile: Tile, sizes: ProductSizes, dtype: DType, is_staged: bool
    ) -> None:
        """With `is_staged` a block is widened once, and otherwise by each tile."""
        self._memory, self._tile, self._sizes = memory, tile, sizes
        self._dtype, self._is_staged = dtype, is_staged

    def blocking(self, sizes: ProductSizes) -> tuple[k.Expr, k.Expr]:
        return even_block(sizes.depth, scalar_parameter("block_terms"), 1), k.constant(1)

    def allocate(self, most_terms: k.Expr) -> None:
        if self._is_staged:
            self._staged = k.allocate(self._dtype, (most_terms, self._tile.width), "panel")

    def _start(self, block: Block) -> k.Expr:
        panels = (self._sizes.columns + self._tile.width - 1) // self._tile.width
        first = (block.matrix * panels + block.panel) * self._sizes.depth + block.first_term
        return first * self._tile.width

    def stage(self, block: Block) -> Vectors:
        tile, start = self._tile, k.let(self._start(block), "panel")

        def widened(term: k.Expr, place: int) -> k.Expr:
            chunk = tile.place(place).moved(start + term * tile.width)
            return self._memory[chunk].astype(self._dtype)

        if not self._is_staged:
            return widened
        for term in k.loop(block.terms, name="term"):
            for place in range(tile.vectors):
                self._staged[term, tile.place(place)] = widened(term, place)
        return lambda term, place: self._staged[term, tile.place(place)]

    def lookahead(self, block: Block, first: k.Expr, rows: k.Expr) -> Lookahead | None:
        start = self._start(block)
        return Lookahead.share(self._memory, self._tile, start, block.terms, first, rows)


class Columns:
    """A right matrix in any layout. Each block is packed when it is reached."""

    def __init__(self, view: View, tile: Tile, sizes: ProductSizes, is_transposed: bool) -> None:
        self._view, self._tile, self._sizes, self._is_transposed = view, tile, sizes, is_transposed

    def blocking(self, sizes: ProductSizes) -> tuple[k.Expr, k.Expr]:
        tile = self._tile
        if self._is_transposed:
            return even_block(sizes.depth, scalar_parameter("block_terms"), 8), k.constant(1)
        group = _THIN_GROUP_BYTES // (tile.width * self._view.dtype.bytes)
        is_thin = (sizes.rows <= 3 * tile.rows) & (sizes.columns > 2 * tile.width)
        panels = (sizes.columns + tile.width - 1) // tile.width
        # At least two groups, so that two threads have work.
        most = k.minimum(k.where(is_thin, group, 4), (panels + 1) >> 1)
        terms = k.where(is_thin, _THIN_TERMS, _STAGED_TERMS)
        return even_block(sizes.depth, terms, 1), even_block(panels, most, 1)

    def allocate(self, most_terms: k.Expr) -> None:
        self._staged = k.allocate(self._view.dtype, (most_terms + 8, self._tile.width), "panel")

    def stage(self, block: Block) -> Vectors:
        tile, view, start = self._tile, self._view, block.panel * self._tile.width
        if self._is_transposed and isinstance(view, Strided):
            self._stage_transposed(view, block, start)
        else:
            for term in k.loop(block.terms, name="term"):
                row = (block.matrix, block.first_term + term)
                for column in range(0, tile.width, LINE_BYTES // view.dtype.bytes):
                    view.touch(row, start + tile.width + column)
                for place in range(tile.vectors):
                    first = start + place * tile.lanes
                    chunk = k.chunk(first, tile.lanes, self._sizes.columns - first)
                    self._staged[term, tile.place(place)] = view.load(row, chunk)
        return lambda term, place: self._staged[term, tile.place(place)]

    def _stage_transposed(self, view: Strided, block: Block, start: k.Expr) -> None:
        """Squares of the matrix are transposed in registers. Columns past the last repeat it."""
        side, last = min(self._tile.lanes, 8), self._sizes.columns - 1
        for first in k.loop(0, self._tile.width, side, name="first"):
            places = [k.minimum(start + first + column, last) for column in range(side)]
            lines = [view.offset((block.matrix, block.first_term), place) for place in places]
            for chunk in k.vector_loop(block.terms, lanes=side):
                square = k.transpose([view.memory[chunk.moved(line)] for line in lines])
                for row, vector in enumerate(square):
                    self._staged[chunk.start + row, k.chunk(first, side)] = vector

    def lookahead(self, block: Block, first: k.Expr, rows: k.Expr) -> Lookahead | None:
        return None
