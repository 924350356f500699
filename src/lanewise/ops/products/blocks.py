"""Cuts a product into blocks that fit the caches, and shares them among threads.

A *panel* is as many columns as a tile is wide. A task takes a block of rows and a group of panels.
It goes through the terms in blocks too, so that a panel's block stays in cache for all its tiles.
Neither the threads nor the size of the cache change the order of any sum.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, Protocol

from lanewise import kernel as k
from lanewise.ir.expressions import Operand
from lanewise.kernel.trace import scalar_parameter
from lanewise.ops.fused import View
from lanewise.ops.products.tile import (
    LINE_BYTES,
    Elements,
    Tile,
    Vectors,
    even_block,
    multiply_tile,
    pieces,
)


class Sizes(NamedTuple):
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
    def blocking(self, sizes: Sizes) -> tuple[k.Expr, k.Expr]:
        """The terms in a block, and the panels in a group."""

    def allocate(self, most_terms: k.Expr) -> None: ...

    def stage(self, block: Block) -> Vectors: ...

    def lookahead(self, block: Block, tile: k.Expr, tiles: k.Expr) -> Callable[[k.Expr], None]:
        """What one of the block's tiles does at each term, to have the next block in cache."""


def multiply_blocks(
    tile: Tile, sizes: Sizes, left: Left, right: Right, out: View, is_whole: bool
) -> None:
    """`is_whole` says that the columns are whole vectors."""
    (batch, rows, depth, columns), dtype = sizes, out.dtype
    block_terms, group = right.blocking(sizes)
    block_rows = _rows_in_a_block(tile, sizes, dtype.bytes)
    panels = (columns + tile.width - 1) // tile.width
    down, across = (rows + block_rows - 1) // block_rows, (panels + group - 1) // group
    cost = (depth + 16) * (block_rows + 6) * group * tile.vectors >> 3
    for begin, end in k.parallel_ranges(batch * down * across, cost=cost):
        # With one block of terms, a tile is finished at once, so all can share one place.
        spacing = k.let((depth > block_terms).astype("int64"), "spacing")
        sums = k.allocate(dtype, (spacing * group * block_rows + tile.rows, tile.width), "sums")
        left.allocate(block_rows)
        right.allocate(block_terms)
        for task in k.loop(begin, end, name="task"):
            matrix, top = task // across // down, task // across % down * block_rows
            first_panel, count = task % across * group, k.minimum(block_rows, rows - top)
            tiles = (count + tile.rows - 1) // tile.rows
            with k.when((task == begin) | (first_panel == 0)):
                left.stage(matrix, top, count)
            # With no terms, one empty block still stores the zeros.
            for first_term in k.loop(0, k.maximum(depth, 1), block_terms, name="first_term"):
                terms = k.minimum(block_terms, depth - first_term)
                is_last = first_term + terms == depth
                for panel in k.loop(first_panel, k.minimum(first_panel + group, panels)):
                    block, start = Block(matrix, panel, first_term, terms), panel * tile.width
                    vectors, width = right.stage(block), k.minimum(tile.width, columns - start)
                    for number in k.loop(tiles, name="tile"):
                        first = number * tile.rows
                        height = k.minimum(tile.rows, count - first)
                        slot = spacing * ((panel - first_panel) * block_rows + first)

                        def accumulate(row: int, place: int, total: k.Expr) -> None:
                            before = sums[slot + row, tile.place(place)]
                            later = k.where(first_term == 0, total, before + total)
                            sums[slot + row, tile.place(place)] = later

                        with k.when(is_last):
                            _request_results(tile, out, matrix, top + first, height, start)
                        multiply_tile(
                            tile,
                            dtype,
                            height,
                            terms,
                            lambda row: left.line(matrix, top, first + row, first_term),
                            vectors,
                            accumulate,
                            right.lookahead(block, number, tiles),
                        )
                        with k.when(is_last):
                            for row in k.loop(height, name="row"):
                                place = (matrix, top + first + row)
                                for piece in pieces(width, tile.lanes, is_whole):
                                    total = sums[slot + row, piece.whole]
                                    out.store(place, piece.moved(start), total)


def _rows_in_a_block(tile: Tile, sizes: Sizes, element_bytes: int) -> k.Expr:
    """If the whole right matrix stays in cache, short blocks write the result nearly in order."""
    room = scalar_parameter("cache_bytes") // element_bytes
    fitting = k.minimum(k.maximum(room // 2 // sizes.depth, 8 * tile.rows), 32 * tile.rows)
    most = k.where(sizes.depth * sizes.columns <= room // 4, 4 * tile.rows, fitting)
    return even_block(sizes.rows, most, tile.rows)


def _request_results(
    tile: Tile, out: View, matrix: k.Expr, top: k.Expr, rows: k.Expr, start: k.Expr
) -> None:
    """The result's lines, and what its epilogue reads, then arrive during the arithmetic."""
    for row in k.loop(top, top + rows, name="row"):
        for column in range(0, tile.width, LINE_BYTES // out.dtype.bytes):
            out.touch((matrix, row), start + column, write=True)
