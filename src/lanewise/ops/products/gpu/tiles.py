"""A GPU block's tile of a matrix product.

The block stages a strip of each matrix in shared memory, while the next strip is on its way to
registers. A small product has too few large tiles to fill the device, so it gets small ones, whose
threads also divide each strip's terms among them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from operator import add
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ir.sizes import Size, ceiling_divide, is_fixed, larger, smaller
from lanewise.kernel.trace import Group
from lanewise.ops.fused import View
from lanewise.ops.products.blocks import ProductSizes
from lanewise.ops.products.tile import add_product

LANES = 4  # That a thread loads or stores at once.
_ENOUGH_BLOCKS = 96


class BlockTile(NamedTuple):
    side: int  # Threads along each side of it.
    held: int  # A thread's results along each side.
    slices: int  # Threads that each sum some of the terms of the same results.

    @property
    def size(self) -> int:
        return self.side * self.held

    @property
    def threads(self) -> int:
        return self.side**2 * self.slices

    @property
    def terms(self) -> int:
        """In a strip."""
        return min(16 * self.slices, 128)

    @property
    def strip_elements(self) -> int:
        """A gap after each line of a strip keeps threads in different banks."""
        return self.size * self.terms + LANES * max(self.size, self.terms)

    @property
    def shared_elements(self) -> int:
        """The sums take the place of the strips."""
        return max(2 * self.strip_elements, self.slices * self.size**2)

    def __str__(self) -> str:
        slices = f" in {self.slices} slices" if self.slices > 1 else ""
        return f"{self.size} by {self.size}{slices}"


def tiles_by_size(
    batch: Size, rows: Size, depth: Size, columns: Size, dtype: DType, group: Group
) -> Iterator[tuple[BlockTile, Size]]:
    """Each tile, with a size that is positive if it is the largest that gives enough blocks."""
    side = 1 << ((group.usual.bit_length() - 1) // 2)
    tiles = [BlockTile(side, held=4, slices=1)]
    if dtype.bytes <= 4:
        tiles.insert(0, BlockTile(side, held=8, slices=1))
    for step in (2, 4):
        sliced = BlockTile(side // step, 4, step**2)
        if sliced.side and not (is_fixed([depth]) and 2 * depth <= sliced.terms):
            tiles.append(sliced)
    tiles = [tile for tile in tiles if tile.shared_elements * dtype.bytes <= group.shared_bytes]
    *choices, smallest = tiles or [BlockTile(side // 2, 4, 1)]
    is_taken: Size = 0
    for tile in choices:
        blocks = batch * ceiling_divide(rows, tile.size) * ceiling_divide(columns, tile.size)
        is_filled = smaller(rows, columns) - tile.size // 2
        suits = smaller(blocks - _ENOUGH_BLOCKS * tile.held // 4, is_filled)
        yield tile, smaller(suits, 1 - is_taken)
        is_taken = larger(is_taken, suits)
    yield smallest, 1 - is_taken


class Matrix(NamedTuple):
    """Its lines are the left matrix's rows, or the right one's columns."""

    # From the number of a matrix, a line and a term, a vector along the terms or along the lines.
    # It is zero past the last term.
    load: Callable[[k.Expr, k.Expr, k.Expr], k.Expr]
    is_along_terms: bool


def matrix_of(view: View, lines: k.Expr, depth: k.Expr, *, is_along_terms: bool) -> Matrix:
    """The view's last axis is the one that vectors lie along."""

    def load(number: k.Expr, line: k.Expr, term: k.Expr) -> k.Expr:
        if is_along_terms:
            row = k.minimum(line, lines - 1)
            chunk = k.chunk(term, LANES, depth - term)
        else:
            row = term
            chunk = k.chunk(line, LANES, k.where(term < depth, lines - line, 0))
        return k.splat(view.load((number, row), chunk), LANES)

    return Matrix(load, is_along_terms)


class _Strip:
    """It lies in shared memory as it does in its matrix, so that no store is transposed."""

    def __init__(
        self, tile: BlockTile, matrix: Matrix, memory: k.Array, start: int, thread: k.Expr
    ) -> None:
        self.tile, self.matrix, self.memory, self.start = tile, matrix, memory, start
        along = tile.terms if matrix.is_along_terms else tile.size
        self.pitch, chunks = along + LANES, along // LANES
        firsts = range(0, tile.size * tile.terms // LANES, tile.threads)
        # Both counts are powers of two, so the thread's part and the constant one never carry.
        pairs = [
            (thread // chunks + first // chunks, (thread % chunks + first % chunks) * LANES)
            for first in firsts
        ]
        # The line and the term of each vector that this thread brings.
        self.places = [pair if matrix.is_along_terms else pair[::-1] for pair in pairs]
        zero = k.constant(0, memory.dtype, LANES)
        self.coming = [k.Variable(zero, "coming") for _ in self.places]

    def index(self, line: k.Expr, term: k.Expr) -> k.Expr:
        outer, inner = (line, term) if self.matrix.is_along_terms else (term, line)
        return self.start + outer * self.pitch + inner

    def fetch(self, number: k.Expr, first_line: k.Expr, first_term: k.Expr) -> None:
        for vector, (line, term) in zip(self.coming, self.places, strict=True):
            vector.set(self.matrix.load(number, first_line + line, first_term + term))

    def stage(self) -> None:
        for vector, (line, term) in zip(self.coming, self.places, strict=True):
            self.memory[k.chunk(self.index(line, term), LANES)] = vector.get()

    def lines_of(self, position: k.Expr) -> list[k.Expr]:
        """Those of one thread. Either way, neighbouring threads read neighbouring banks."""
        side, run = self.tile.side, 1 if self.matrix.is_along_terms else LANES
        return [
            (number // run * side + position) * run + number % run
            for number in range(self.tile.held)
        ]

    def read(self, lines: list[k.Expr], first_term: k.Expr) -> list[list[k.Expr]]:
        """The elements of some lines, for each of a few terms."""
        return [
            [self.memory[self.index(line, first_term + term)] for line in lines]
            for term in range(LANES)
        ]


def multiply(tile: BlockTile, sizes: ProductSizes, left: Matrix, right: Matrix, out: View) -> None:
    size, side, share = tile.size, tile.side, tile.terms // tile.slices
    down, across = ((length + size - 1) // size for length in (sizes.rows, sizes.columns))
    for block, thread in k.grid(sizes.batch * down * across, tile.threads):
        number = k.let(block // (down * across), "number")
        top = k.let(block // across % down * size)
        start = k.let(block % across * size)
        memory = k.shared(out.dtype, tile.shared_elements, "strips")
        first = _Strip(tile, left, memory, 0, thread)
        second = _Strip(tile, right, memory, tile.strip_elements, thread)
        part = thread // side**2
        rows = first.lines_of(thread // side % side)
        columns = second.lines_of(thread % side)
        sums = [[k.Variable(k.constant(0, out.dtype), "sum") for _ in columns] for _ in rows]
        # The first iteration only fetches, so that the loads are traced once.
        for strip in k.loop(-tile.terms, sizes.depth, tile.terms, name="strip"):
            with k.when(strip + tile.terms < sizes.depth):
                first.fetch(number, top, strip + tile.terms)
                second.fetch(number, start, strip + tile.terms)
            with k.when(strip >= 0):
                for step in k.loop(share // LANES, name="step"):
                    term = part * share + step * LANES
                    _add_products(sums, first.read(rows, term), second.read(columns, term))
            k.barrier()
            first.stage()
            second.stage()
            k.barrier()
        for row, totals in zip(rows, sums, strict=True):
            for column, total in zip(columns, totals, strict=True):
                memory[(part * size + row) * size + column] = total.get()
        k.barrier()
        for place in k.loop(thread * LANES, size * size, tile.threads * LANES, name="place"):
            row, column = top + place // size, start + place % size
            with k.when((row < sizes.rows) & (column < sizes.columns)):
                parts = [
                    memory[k.chunk(index * size * size + place, LANES)]
                    for index in range(tile.slices)
                ]
                chunk = k.chunk(column, LANES, sizes.columns - column)
                out.store((number, row), chunk, k.tree(add, parts))


def _add_products(
    sums: list[list[k.Variable]], lefts: list[list[k.Expr]], rights: list[list[k.Expr]]
) -> None:
    for row, totals in enumerate(sums):
        for column, total in enumerate(totals):
            value = total.get()
            for left, right in zip(lefts, rights, strict=True):
                value = add_product(value, left[row], right[column])
            total.set(value)
