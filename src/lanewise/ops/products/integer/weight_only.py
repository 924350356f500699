"""The product of floats with weights of 4 or 8 bits, which have a scale for each block of terms.

The activations are never quantized. One row streams the weights, and unpacks them in registers.
More rows share a panel that has been unpacked to floats.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import add
from typing import Any, NamedTuple

import numpy as np

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import from_lanes
from lanewise.ir.sizes import is_fixed
from lanewise.ir.statements import Function
from lanewise.kernel.trace import buffer_parameter, scalar_parameter, tracing
from lanewise.ops.fused import View
from lanewise.ops.geometry import Geometry
from lanewise.ops.layout import Structure
from lanewise.ops.products.blocks import Block, BlockedProduct, Sizes
from lanewise.ops.products.operands import Rows
from lanewise.ops.products.operator import PackedProduct, is_multiple
from lanewise.ops.products.tile import LINE_BYTES, Lookahead, Tile, Vectors, even_block, pieces
from lanewise.runtime.launch import Launch

WORD_BITS = 32
_STAGED_TERMS, _AHEAD_BYTES = 128, 4096
_FLOAT = DType.float32


class WeightOnlyProduct(NamedTuple):
    """Takes `x`, int32 words as (panels, words, width), and scales as (panels, blocks, width).

    A word holds the signed weights of consecutive terms, from its lowest bits up. Offsets may
    follow the scales, and are subtracted from the weights.
    """

    product: PackedProduct
    bits: int
    block: int

    @property
    def title(self) -> str:
        return f"{self.bits}-bit matmul"

    def accepts(self, number: int, array: Geometry) -> bool:
        return self.product.accepts(number, array)

    def results(self, x: Geometry, *others: Geometry) -> list[Geometry]:
        return self.product.results(x)

    def flops(self, arrays: Sequence[Geometry]) -> Any:
        return 2 * arrays[0].shape[-1] * arrays[-1].size

    def variants(self, arrays: Sequence[Geometry], target: Target) -> list[Launch]:
        rows = math.prod(arrays[-1].shape[:-1])
        if is_fixed([rows]):
            return [self.launch(arrays, target, rows == 1)]
        return [
            self.launch(arrays, target, True)._replace(condition=2 - rows),
            self.launch(arrays, target, False)._replace(condition=rows - 1),
        ]

    def launch(
        self, arrays: Sequence[Geometry], target: Target, is_one_row: bool = False
    ) -> Launch:
        x, _, *factors, result = arrays
        source, out, scalars = self.product.described(x, result, 1)
        assert isinstance(source, Structure)
        tile, dtypes = self.product.tile, tuple(array.dtype for array in factors)
        is_whole = is_multiple(self.product.columns, tile.lanes)
        recipe = WeightOnlyRecipe(
            self.bits, self.block, dtypes, tile, source, out, is_whole, is_one_row
        )
        return Launch(recipe, scalars | {"depth": x.shape[-1]}, (), self.flops(arrays) // 2)


class WeightOnlyRecipe(NamedTuple):
    bits: int
    block: int
    factors: tuple[DType, ...]  # Of the scales, and of any offsets.
    tile: Tile
    source: Structure
    out: Structure
    is_whole: bool
    is_one_row: bool

    @property
    def plan(self) -> str:
        weights = f"{self.bits}-bit weights in blocks of {self.block}"
        if self.is_one_row:
            return f"one row, with {weights} that are unpacked in registers"
        return f"tiles of {self.tile}, with {weights} that are unpacked a panel at a time"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes) as trace:
            _, (x,) = self.source.declare("x_", x=_FLOAT)
            weights = _Weights(self, depth := scalar_parameter("depth"))
            (batch, rows, columns), (out,) = self.out.declare("out_", out=_FLOAT)
            sizes = Sizes(batch, rows, depth, columns)
            if self.is_one_row:
                _multiply_row(self, sizes, x, weights, out)
            else:
                BlockedProduct(self.tile, sizes, Rows(x), weights, out, self.is_whole).run()
        return trace.kernel("weight_only_matmul")


class _Weights:
    """Making it adds the kernel's parameters. It is also the right matrix of a blocked product."""

    def __init__(self, recipe: WeightOnlyRecipe, depth: k.Expr) -> None:
        self.bits, self.block, self.tile = recipe.bits, recipe.block, recipe.tile
        self.words = k.Array(buffer_parameter("words", DType.int32))
        self.factors = [k.Array(buffer_parameter("factors", dtype)) for dtype in recipe.factors]
        self.blocks = k.let((depth + self.block - 1) // self.block, "blocks")
        self.terms = WORD_BITS // self.bits  # In a word.
        self.block_words = self.block // self.terms
        self.places = [self.tile.place(place) for place in range(self.tile.vectors)]

    def load_words(self, panel: k.Expr, block: k.Expr, word: k.Expr) -> list[k.Expr]:
        start = ((panel * self.blocks + block) * self.block_words + word) * self.tile.width
        for byte in range(0, self.tile.width * DType.int32.bytes, LINE_BYTES):
            self.words.prefetch(start + (_AHEAD_BYTES + byte) // DType.int32.bytes)
        return [self.words[place.moved(start)] for place in self.places]

    def load_factors(self, panel: k.Expr, block: k.Expr, place: k.Chunk) -> list[k.Expr]:
        """A scale, and an offset if there is one."""
        piece = place.moved((panel * self.blocks + block) * self.tile.width)
        return [memory[piece].astype(_FLOAT) for memory in self.factors]

    def unpacked(self, words: k.Expr, term: int) -> k.Expr:
        if 1 << self.bits == words.lanes:  # One permutation then does the work of two instructions.
            table = from_lanes(np.roll(np.arange(words.lanes, dtype="f4") - 8, 8))
            return k.lookup(table, words.view(DType.uint32) >> term * self.bits)
        highest = words << WORD_BITS - (term + 1) * self.bits
        return (highest >> WORD_BITS - self.bits).astype(_FLOAT)

    def blocking(self, sizes: Sizes) -> tuple[k.Expr, k.Expr]:
        return even_block(sizes.depth, k.constant(_STAGED_TERMS), self.block), k.constant(1)

    def allocate(self, most_terms: k.Expr) -> None:
        self._staged = k.allocate(_FLOAT, (most_terms, self.tile.width), "panel")

    def stage(self, block: Block) -> Vectors:
        for done in k.loop(0, block.terms, self.block, name="done"):
            number = (block.first_term + done) // self.block
            factors = [self.load_factors(block.panel, number, place) for place in self.places]
            for word in k.loop(self.block_words, name="word"):
                vectors = self.load_words(block.panel, number, word)
                for place, words, (scale, *offsets) in zip(
                    self.places, vectors, factors, strict=True
                ):
                    for term in range(self.terms):
                        steps = self.unpacked(words, term)
                        centred = steps - offsets[0] if offsets else steps
                        self._staged[done + word * self.terms + term, place] = centred * scale
        return lambda term, place: self._staged[term, self.places[place]]

    def lookahead(self, block: Block, first: k.Expr, rows: k.Expr) -> Lookahead | None:
        return None


def _multiply_row(
    recipe: WeightOnlyRecipe, sizes: Sizes, x: View, weights: _Weights, out: View
) -> None:
    tile, block = recipe.tile, recipe.block
    panels = (sizes.columns + tile.width - 1) // tile.width
    zero = k.constant(0, _FLOAT, tile.lanes)
    for begin, end in k.parallel_ranges(panels, cost=sizes.depth * tile.vectors >> 2):
        row, row_sums = _padded_row(recipe, x, sizes.depth, weights.blocks)
        results = k.allocate(_FLOAT, tile.width, "results")
        for panel in k.loop(begin, end, name="panel"):
            totals = [k.Variable(zero, "total") for _ in weights.places]
            for number in k.loop(weights.blocks, name="block"):
                # Even and odd terms have sums of their own, so that neither waits for the other.
                sums = [[k.Variable(zero, "sum") for _ in range(2)] for _ in totals]
                for word in k.loop(weights.block_words, name="word"):
                    vectors = weights.load_words(panel, number, word)
                    for term in range(weights.terms):
                        factor = row[number * block + word * weights.terms + term]
                        for pair, words in zip(sums, vectors, strict=True):
                            total, weight = pair[term % 2], weights.unpacked(words, term)
                            total.set(k.multiply_add(factor, weight, total.get()))
                for total, (even, odd), place in zip(totals, sums, weights.places, strict=True):
                    scale, *offsets = weights.load_factors(panel, number, place)
                    steps = even.get() + odd.get()
                    for offset in offsets:
                        steps = k.multiply_add(-row_sums[number], offset, steps)
                    total.set(k.multiply_add(steps, scale, total.get()))
            for total, place in zip(totals, weights.places, strict=True):
                results[place] = total.get()
            width = k.minimum(tile.width, sizes.columns - panel * tile.width)
            for piece in pieces(width, tile.lanes, recipe.is_whole):
                out.store((0, 0), piece.moved(panel * tile.width), results[piece.whole])


def _padded_row(
    recipe: WeightOnlyRecipe, x: View, depth: k.Expr, blocks: k.Expr
) -> tuple[k.Array, k.Array]:
    """The row with zeros up to a whole block, and for the offsets the sum of each block."""
    lanes = min(recipe.tile.lanes, recipe.block)
    row, sums = k.allocate(_FLOAT, blocks * recipe.block, "row"), k.allocate(_FLOAT, blocks, "sums")
    for piece in k.vector_loop(depth, lanes=lanes):
        row[piece.whole] = x.load((0, 0), piece)
    for start in k.loop((depth + lanes - 1) & -lanes, blocks * recipe.block, lanes):
        row[k.chunk(start, lanes)] = 0
    for number in k.loop(blocks, name="block") if len(recipe.factors) > 1 else ():
        starts = range(0, recipe.block, lanes)
        parts = [row[k.chunk(number * recipe.block + start, lanes)] for start in starts]
        sums[number] = k.across_lanes(add, k.tree(add, parts))
    return row, sums
