"""Cuts a product into blocks that fit the caches, and shares them among threads.

A *panel* is as many columns as a tile is wide. A task takes a block of rows and a group of panels.
It goes through the terms in blocks too, so that a panel's block stays in cache for all its tiles.
Neither the threads nor the size of the cache change the order of any sum.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

from lanewise import kernel as k
from lanewise.ir.expressions import Operand
from lanewise.kernel.trace import scalar_parameter
from lanewise.ops.fused import Fused, View
from lanewise.ops.products.tile import (
    LINE_BYTES,
    Accumulate,
    Earlier,
    Elements,
    FullTileStore,
    Lookahead,
    Tile,
    Vectors,
    add_product,
    chunks_covering,
    even_block,
    multiply_tile,
)

_SHORT_BLOCK = 8192  # Elements of the left matrix and the result.


class ProductSizes(NamedTuple):
    batch: k.Expr
    rows: k.Expr
    depth: k.Expr
    columns: k.Expr


class Block(NamedTuple):
    """Of the right matrix."""

    matrix: k.Expr
    panel: k.Expr
    first_term: k.Expr
    terms: k.Expr


class Left(Protocol):
    def allocate(self, most_rows: k.Expr) -> None:
        """A thread's scratch."""

    def stage(self, matrix: k.Expr, top: k.Expr, rows: k.Expr) -> None:
        """Prepares a block of rows."""

    def line(self, matrix: k.Expr, top: k.Expr, row: Operand, first_term: k.Expr) -> Elements:
        """`row` counts from the top of the block."""


class Right(Protocol):
    def blocking(self, sizes: ProductSizes) -> tuple[k.Expr, k.Expr]:
        """The terms in a block, and the panels in a group."""

    def allocate(self, most_terms: k.Expr) -> None: ...

    def stage(self, block: Block) -> Vectors: ...

    def lookahead(self, block: Block, first: k.Expr, rows: k.Expr) -> Lookahead | None:
        """What one of the block's tiles asks for, to have the next block in cache."""


class _Task(NamedTuple):
    matrix: k.Expr
    top: k.Expr
    rows: k.Expr
    first_panel: k.Expr


class TilePlace(NamedTuple):
    task_top: k.Expr
    task_rows: k.Expr
    first: k.Expr  # Its first row, from the task's top.
    height: k.Expr
    slot: k.Expr  # Of its sums.


class BlockedProduct:
    def __init__(
        self,
        tile: Tile,
        sizes: ProductSizes,
        left: Left,
        right: Right,
        out: View,
        is_whole: bool,
        accumulate: Accumulate = add_product,
        *,
        has_quick_sums: bool = False,
        packs_columns: bool = False,
    ) -> None:
        """`is_whole` says that the columns are whole vectors.

        Quick sums take about as long as their epilogue, which is then unrolled for a whole tile.
        If each block of rows packs the columns again, it is as tall as one block of terms allows.
        """
        self.has_quick_sums = has_quick_sums
        self.result_bytes = (out.operands[0].memory if isinstance(out, Fused) else out).dtype.bytes
        self.tile, self.sizes, self.is_whole = tile, sizes, is_whole
        self.left, self.right, self.out, self.accumulate = left, right, out, accumulate
        self.block_terms, self.group = right.blocking(sizes)
        room = scalar_parameter("cache_bytes") // out.dtype.bytes
        cached_terms = self.block_terms if packs_columns else sizes.depth
        self.block_rows = _rows_in_a_block(tile, sizes, room, cached_terms)
        self.panels = (sizes.columns + tile.width - 1) // tile.width
        # Whether the result is too large to be in cache already.
        half_cache = (room * out.dtype.bytes) >> 1
        self.is_result_far = sizes.rows * sizes.columns * self.result_bytes > half_cache
        # With one block of terms, a tile is finished at once, so all can share one place.
        self.spacing = k.let((sizes.depth > self.block_terms).astype("int64"), "spacing")

    def run(self) -> None:
        batch, rows, depth, _ = self.sizes
        tile, block_rows = self.tile, self.block_rows
        down = (rows + block_rows - 1) // block_rows
        across = (self.panels + self.group - 1) // self.group
        cost = (depth + 16) * (block_rows + 6) * self.group * tile.vectors >> 3
        # Beside quick sums, moving their operands to another core is dear, so they share later.
        cost >>= int(self.has_quick_sums)
        for begin, end in k.parallel_ranges(batch * down * across, cost=cost):
            slots = self.spacing * self.group * block_rows + tile.rows
            self.sums = k.allocate(self.out.dtype, (slots, tile.width), "sums")
            self.left.allocate(block_rows)
            self.right.allocate(self.block_terms)
            for number in k.loop(begin, end, name="task"):
                top = number // across % down * block_rows
                count = k.minimum(block_rows, rows - top)
                first_panel = number % across * self.group
                task = _Task(number // across // down, top, count, first_panel)
                with k.when((number == begin) | (first_panel == 0)):
                    self.left.stage(task.matrix, top, count)
                self._run_task(task)

    def _run_task(self, task: _Task) -> None:
        depth = self.sizes.depth
        last_panel = k.minimum(task.first_panel + self.group, self.panels)
        # With no terms, one empty block still stores the zeros.
        for first_term in k.loop(0, k.maximum(depth, 1), self.block_terms, name="first_term"):
            terms = k.minimum(self.block_terms, depth - first_term)
            for panel in k.loop(task.first_panel, last_panel, name="panel"):
                block = Block(task.matrix, panel, first_term, terms)
                vectors = self.right.stage(block)
                for first in k.loop(0, task.rows, self.tile.rows, name="first"):
                    self._run_tile(task, block, first, vectors)

    def _run_tile(self, task: _Task, block: Block, first: k.Expr, vectors: Vectors) -> None:
        tile, start = self.tile, block.panel * self.tile.width
        height, top = k.minimum(tile.rows, task.rows - first), task.top + first
        slot = self.spacing * ((block.panel - task.first_panel) * self.block_rows + first)
        # The result's lines, and what its epilogue reads, then arrive during the arithmetic.
        with k.when(self._is_last(block) & self.is_result_far):
            for row in k.loop(top, top + height, name="row"):
                for column in range(0, tile.width, LINE_BYTES // self.result_bytes):
                    self.out.touch((task.matrix, row), start + column, write=True)
        where = TilePlace(task.top, task.rows, first, height, slot)
        is_stored = self.add_terms(where, block, vectors)
        with k.when(self._is_last(block) & ~is_stored):
            width = k.minimum(tile.width, self.sizes.columns - start)
            for row in k.loop(height, name="row"):
                for chunk in chunks_covering(width, tile.lanes, self.is_whole):
                    total = self.sums[slot + row, chunk.whole]
                    self.out.store((task.matrix, top + row), chunk.moved(start), total)

    def _is_last(self, block: Block) -> k.Expr:
        return block.first_term + block.terms == self.sizes.depth

    def add_terms(self, where: TilePlace, block: Block, vectors: Vectors) -> k.Expr:
        """Adds a block to a tile's `sums`. Gives whether it has stored the result instead."""
        tile, sums, start = self.tile, self.sums, block.panel * self.tile.width

        def line(row: Operand) -> Elements:
            return self.left.line(block.matrix, where.task_top, where.first + row, block.first_term)

        def keep(row: int, place: int, total: k.Expr) -> None:
            sums[where.slot + row, tile.place(place)] = total

        def store(row: int, place: int, total: k.Expr) -> None:
            number = where.task_top + where.first + row
            self.out.store((block.matrix, number), tile.place(place).moved(start), total)

        def earlier_sums(row: int, place: int) -> k.Expr:
            return sums[where.slot + row, tile.place(place)]

        is_full = (where.height == tile.rows) & (start + tile.width <= self.sizes.columns)
        whole = None
        if self.has_quick_sums:
            whole = FullTileStore(self._is_last(block) & is_full, store)
        multiply_tile(
            tile,
            sums.dtype,
            rows=where.height,
            terms=block.terms,
            left=line,
            right=vectors,
            finish=keep,
            lookahead=self.right.lookahead(block, where.first, where.task_rows),
            earlier=Earlier(block.first_term > 0, earlier_sums),
            accumulate=self.accumulate,
            whole=whole,
        )
        return whole.applies if whole else k.constant(False)


def _rows_in_a_block(tile: Tile, sizes: ProductSizes, room: k.Expr, cached_terms: k.Expr) -> k.Expr:
    """If the whole right matrix stays in cache, short blocks write the result nearly in order."""
    fitting = k.minimum(k.maximum(room // 2 // cached_terms, 8 * tile.rows), 64 * tile.rows)
    # Narrow rows come in longer blocks, to repay what a task costs to set up.
    tiles = k.minimum(k.maximum(_SHORT_BLOCK // (sizes.depth + sizes.columns) // tile.rows, 4), 32)
    most = k.where(sizes.depth * sizes.columns <= room // 4, tiles * tile.rows, fitting)
    return even_block(sizes.rows, most, tile.rows)
