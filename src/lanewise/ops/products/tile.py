"""The microkernel: a tile of a matrix product, summed in registers.

Each step loads a few vectors of the right matrix, and multiplies them by one element from each of a
few rows of the left. Whoever calls it says where those are, and what becomes of the sums.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Operand
from lanewise.ir.sizes import Size, estimate

LINE_BYTES = 64
_NEAR_BYTES = 4096
_MOST_ROWS = 8  # Each needs a general register for its address.

Elements = Callable[[k.Expr], k.Expr]  # Of one row of the left matrix, by term.
Vectors = Callable[[k.Expr, int], k.Expr]  # Of the right matrix, by term and by place in the tile.
Accumulate = Callable[[k.Expr, k.Expr, k.Expr], k.Expr]  # Takes a sum, an element and a vector.


def lanes_for(columns: Size, dtype: DType, target: Target) -> int:
    """Columns that exactly fill a shorter register get that, and so need no masks."""
    lanes = max(target.vector_bytes // dtype.bytes, 1)
    shorter = (size // dtype.bytes for size in (16, 32) if size < target.vector_bytes)
    return next((count for count in shorter if count == columns), lanes)


class Tile(NamedTuple):
    rows: int
    vectors: int
    lanes: int

    @classmethod
    def choose(
        cls, columns: Size, dtype: DType, target: Target, layer: str, temporaries: int = 0
    ) -> Tile:
        """The one that covers the columns in the fewest cycles, unless a tuning knows better."""
        lanes = lanes_for(columns, dtype, target)
        if dtype.is_float and not target.capabilities.fused_multiply_add:
            temporaries = max(temporaries, 1)
        widths = range(1, max(target.registers // 8, 3) + 1)
        tiles = [cls.of(vectors, lanes, target, temporaries) for vectors in widths]

        def cycles(tile: Tile) -> float:
            # Loads compete with the arithmetic, so a tile with fewer for each product is faster.
            loads = (tile.rows + tile.vectors) / (tile.rows * tile.vectors)
            return -(-estimate(columns) // tile.width) * tile.width * (1 + loads**2 / 2)

        def others() -> list[Tile]:
            # A lower tile may divide the rows evenly, and leaves more registers for the rest.
            lower = [tile._replace(rows=tile.rows - less) for tile in tiles for less in (1, 2)]
            ranked = sorted([*tiles, *(tile for tile in lower if tile.rows > 3)], key=cycles)
            return [tile for tile in ranked if cycles(tile) < 1.25 * cycles(ranked[0])]

        return target.layer(layer).choose("tile", min(tiles, key=cycles), others)

    @classmethod
    def of(cls, vectors: int, lanes: int, target: Target, temporaries: int = 0) -> Tile:
        """The operands and a product's `temporaries` get at least a quarter of the registers.

        One more stays free. Without it LLVM sometimes spills a sum, which halves the speed.
        """
        reserved = max(target.registers // 4, vectors + temporaries + 2)
        return cls(min((target.registers - reserved) // vectors, _MOST_ROWS), vectors, lanes)

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def place(self, vector: int) -> k.Chunk:
        return k.chunk(vector * self.lanes, self.lanes)

    def __str__(self) -> str:
        return f"{self.rows} by {self.width}"


class Lookahead(NamedTuple):
    """Packed weights that will soon be read, which a tile asks for a little at each term."""

    memory: k.Array
    width: int
    current: k.Expr  # Where this tile's block starts.
    start: k.Expr  # Of this tile's share of the next block.
    step: k.Expr

    @classmethod
    def share(
        cls, memory: k.Array, tile: Tile, block: k.Expr, terms: k.Expr, first: k.Expr, rows: k.Expr
    ) -> Lookahead:
        """For the tile at row `first` of `rows`. Shares go by height, to keep the rate even."""
        width, height = tile.width, k.minimum(tile.rows, rows - first)
        quantum = (width << 8) // rows + 1  # In 256ths of an element, for each row and term.
        start = block + terms * width + ((terms * first * quantum) >> 8)
        return cls(memory, width, block, start, k.let(((height * quantum) >> 8) + 1, "step"))

    def request(self, term: k.Expr, height: int) -> None:
        line, size = LINE_BYTES // self.memory.dtype.bytes, self.memory.dtype.bytes
        if height == 1:  # One row only streams the weights, so it wants every line, and soon.
            for column in range(0, self.width, line):
                ahead = self.current + term * self.width + column + _NEAR_BYTES // size
                self.memory.prefetch(ahead)
            return
        for column in range(0, min(self.width, 2 * line), line):
            self.memory.prefetch(self.start + term * self.step + column, is_distant=True)


class Earlier(NamedTuple):
    """The sums of the terms before these."""

    exist: k.Expr
    sums: Callable[[int, int], k.Expr]


class FullTileStore(NamedTuple):
    """Takes a full tile's sums straight from its registers, in place of `finish`."""

    applies: k.Expr
    store: Callable[[int, int, k.Expr], None]


def add_product(total: k.Expr, first: k.Expr, second: k.Expr) -> k.Expr:
    return k.multiply_add(first, second, total) if total.dtype.is_float else total + first * second


def multiply_tile(
    tile: Tile,
    dtype: DType,
    rows: k.Expr,
    terms: k.Expr,
    left: Callable[[Operand], Elements],
    right: Vectors,
    finish: Callable[[int, int, k.Expr], None],
    lookahead: Lookahead | None = None,
    earlier: Earlier | None = None,
    accumulate: Accumulate = add_product,
    whole: FullTileStore | None = None,
) -> None:
    """For the first `rows` rows, or a tile of them. `finish` takes a row, a place and its sums.

    It may also be given a few rows past the last, which repeat that one.
    """
    for height, least in _heights(tile, rows):
        lines = [left(row if row < least else k.minimum(row, rows - 1)) for row in range(height)]
        zero = k.constant(0, dtype, tile.lanes)
        sums = [[k.Variable(zero, "sum") for _ in range(tile.vectors)] for _ in lines]
        for term in k.loop(terms, name="term"):
            if lookahead:
                lookahead.request(term, height)
            vectors = [right(term, place) for place in range(tile.vectors)]
            for line, totals in zip(lines, sums, strict=True):
                factor = line(term)
                for total, vector in zip(totals, vectors, strict=True):
                    total.set(accumulate(total.get(), factor, vector))
        places = list(itertools.product(range(height), range(tile.vectors)))
        if earlier:
            with k.when(earlier.exist):
                for row, place in places:
                    sums[row][place].set(sums[row][place].get() + earlier.sums(row, place))
        with ExitStack() as otherwise:
            if whole and height == tile.rows:
                with k.when(whole.applies):
                    for row, place in places:
                        whole.store(row, place, sums[row][place].get())
                otherwise.enter_context(k.otherwise())
            for row, place in places:
                finish(row, place, sums[row][place].get())


def _heights(tile: Tile, rows: k.Expr) -> Iterator[tuple[int, int]]:
    """Traces the caller's loop once for each of three heights, of which the least that fits runs.

    Each comes with the number of rows that are then sure to exist.
    """
    least = 1
    with ExitStack() as taller:
        for height in (1, tile.rows // 2 + tile.rows // 2 % 2):
            with k.when(rows <= height):
                yield height, least
            taller.enter_context(k.otherwise())
            least = height + 1
        yield tile.rows, least


def chunks_covering(count: k.Expr, lanes: int, is_whole: bool) -> Iterator[k.Chunk]:
    """Chunks that cover a count. If it is known to be whole vectors, the body is traced once."""
    if not is_whole:
        return k.vector_loop(count, lanes=lanes)
    return (k.chunk(start, lanes) for start in k.loop(0, count, lanes, name="start"))


def even_block(total: k.Expr, most: k.Expr, unit: int) -> k.Expr:
    """The size, in whole units, of as few equal blocks as keep each within about `most`."""
    total = k.maximum(total, 1)
    blocks = (total + most - 1) // most
    return k.let(((total + blocks - 1) // blocks + unit - 1) // unit * unit, "block")
