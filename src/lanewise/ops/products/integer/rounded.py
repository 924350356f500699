"""The product of 4-bit weights with activations that it first rounds to bytes, a block at a time.

Each block's products are then summed as integers, and only those sums are scaled as floats.
"""

from __future__ import annotations

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Operand
from lanewise.kernel.elementary import rounder
from lanewise.ops.fused import View
from lanewise.ops.products.blocks import Block, BlockedProduct, ProductSizes, TilePlace
from lanewise.ops.products.integer.dots import DotForm
from lanewise.ops.products.integer.narrow_weights import NarrowWeights
from lanewise.ops.products.tile import Elements, Lookahead, Vectors, multiply_tile

_FLOAT, _WORD = DType.float32, DType.int32
_TERMS = 4  # In a word of bytes. One word of weights makes two: its even terms, and its odd ones.
_LOW_FIELDS, _EACH_BYTE = 0x0F0F0F0F, 0x01010101
_LARGEST = 127


def unsigned_halves(words: k.Expr) -> list[k.Expr]:
    """The even terms of 4-bit weights and then the odd ones, each plus 8 in a byte of its own."""
    flipped = words.view(DType.uint32) ^ (0x88 * _EACH_BYTE)
    return [(flipped >> shift) & _LOW_FIELDS for shift in (0, 4)]


class RoundedRows:
    def __init__(self, view: View, form: DotForm, depth: k.Expr, weights: NarrowWeights) -> None:
        self.view, self.form, self.depth = view, form, depth
        self.block, self.blocks = weights.block, weights.blocks
        self.zero_point = 128 if form.x is DType.uint8 else 0

    def allocate(self, most_rows: k.Expr) -> None:
        self.steps = k.allocate(self.form.x, (most_rows, self.blocks * self.block), "steps")
        self.scales = k.allocate(_FLOAT, (most_rows, self.blocks), "scales")

    def stage(self, matrix: k.Expr, top: k.Expr, rows: k.Expr) -> None:
        lanes = min(k.lanes(_FLOAT), self.block)
        order = [
            first + term for first in range(0, self.block, 8) for term in (0, 2, 4, 6, 1, 3, 5, 7)
        ]
        for row in k.loop(rows, name="row"):
            for number in k.loop(self.blocks, name="block"):
                starts = [number * self.block + done for done in range(0, self.block, lanes)]
                chunks = (k.chunk(start, lanes, self.depth - start) for start in starts)
                x = k.concatenate([self.view.load((matrix, top + row), chunk) for chunk in chunks])
                # As an integer a NaN is the largest, so it reaches the scale.
                largest = k.across_lanes(k.maximum, abs(x).view(_WORD)).view(_FLOAT)
                scale = k.let(largest / _LARGEST, "scale")
                self.scales[row, number] = scale
                # Adding the rounder leaves the nearest integer in the float's low bits.
                inverse = k.minimum(1 / scale, _FLOAT.highest)
                steps = x * inverse + (rounder(_FLOAT) + self.zero_point)
                narrow = k.shuffle([steps.view(_WORD).astype(self.form.x)], order)
                self.steps[row, k.chunk(starts[0], self.block)] = narrow

    def line(self, matrix: k.Expr, top: k.Expr, row: Operand, first_term: k.Expr) -> Elements:
        return lambda word: self.steps[row, k.chunk(first_term + word * _TERMS, _TERMS)].view(_WORD)


class _Bytes:
    """Stages the weights less their offsets, and what the rows' zero point adds to each block."""

    def __init__(self, weights: NarrowWeights, form: DotForm, zero_point: int) -> None:
        self.weights, self.form, self.zero_point = weights, form, zero_point

    def blocking(self, sizes: ProductSizes) -> tuple[k.Expr, k.Expr]:
        return self.weights.blocking(sizes, 512)

    def allocate(self, most_terms: k.Expr) -> None:
        width, blocks = self.weights.tile.width, most_terms // self.weights.block
        self.words = k.allocate(_WORD, (most_terms // _TERMS, width), "panel")
        self.excess = k.allocate(_WORD, (blocks, width), "excess")
        self.scales = k.allocate(_FLOAT, (blocks, width), "scales")

    def stage(self, block: Block) -> Vectors:
        weights, lanes = self.weights, self.weights.tile.lanes
        zero_points = k.constant(self.zero_point, self.form.x, _TERMS * lanes)
        for done in k.loop((block.terms + weights.block - 1) // weights.block, name="block"):
            number, zeros = block.first_term // weights.block + done, []
            for place in weights.places:
                scale, *offsets = weights.load_factors(block.panel, number, place)
                self.scales[done, place] = scale
                zero = offsets[0].astype(_WORD) + 8 if offsets else k.constant(8, _WORD, lanes)
                zeros.append(k.let((zero * _EACH_BYTE).view(DType.int8), "zero"))
            totals = [k.Variable(k.constant(0, _WORD, lanes), "excess") for _ in zeros]
            for word in k.loop(weights.block_words, name="word"):
                vectors = weights.load_words(block.panel, number, word)
                for place, words, zero, total in zip(
                    weights.places, vectors, zeros, totals, strict=True
                ):
                    for half, unsigned in enumerate(unsigned_halves(words)):
                        steps = unsigned.view(DType.int8) - zero
                        row = 2 * (done * weights.block_words + word) + half
                        self.words[row, place] = steps.view(_WORD)
                        total.set(self.form.add(total.get(), zero_points, steps))
            for place, total in zip(weights.places, totals, strict=True):
                self.excess[done, place] = total.get()
        return lambda word, place: self.words[word, weights.places[place]].view(DType.int8)

    def lookahead(self, block: Block, first: k.Expr, rows: k.Expr) -> Lookahead | None:
        return None


class RoundedProduct(BlockedProduct):
    def __init__(
        self,
        form: DotForm,
        sizes: ProductSizes,
        x: View,
        weights: NarrowWeights,
        out: View,
        is_whole: bool,
    ) -> None:
        self.rows = RoundedRows(x, form, sizes.depth, weights)
        self.panel = _Bytes(weights, form, self.rows.zero_point)
        super().__init__(weights.tile, sizes, self.rows, self.panel, out, is_whole, form.add_word)

    def add_terms(self, where: TilePlace, block: Block, vectors: Vectors) -> k.Expr:
        tile, sums, size = self.tile, self.sums, self.rows.block
        with k.when(block.first_term == 0):
            for row in k.loop(tile.rows, name="row"):
                sums[where.slot + row, k.chunk(0, tile.width)] = 0
        for done in k.loop((block.terms + size - 1) // size, name="block"):
            first_term, words = block.first_term + done * size, size // _TERMS

            def line(row: Operand) -> Elements:
                return self.rows.line(block.matrix, where.task_top, where.first + row, first_term)

            def columns(word: k.Expr, place: int) -> k.Expr:
                return vectors(done * words + word, place)

            def add_scaled(row: int, place: int, total: k.Expr) -> None:
                chunk = tile.place(place)
                number = where.first + k.minimum(row, where.height - 1)
                steps = (total - self.panel.excess[done, chunk]).astype(_FLOAT)
                scaled = steps * self.panel.scales[done, chunk]
                scale = self.rows.scales[number, first_term // size]
                slot = where.slot + row
                sums[slot, chunk] = k.multiply_add(scaled, scale, sums[slot, chunk])

            terms = k.constant(words)
            multiply_tile(
                tile,
                _WORD,
                where.height,
                terms,
                line,
                columns,
                add_scaled,
                accumulate=self.accumulate,
            )
        return k.constant(False)
