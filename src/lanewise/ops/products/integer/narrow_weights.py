"""Weights of 4 or 8 bits, which have a scale for each block of terms, as a kernel reads them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import from_lanes
from lanewise.kernel.trace import buffer_parameter
from lanewise.ops.products.blocks import Block, ProductSizes
from lanewise.ops.products.tile import LINE_BYTES, Lookahead, Tile, Vectors, even_block

WORD_BITS = 32
_STAGED_TERMS, _AHEAD_BYTES = 128, 4096
_FLOAT = DType.float32


class NarrowForm(NamedTuple):
    bits: int
    block: int
    factors: tuple[DType, ...]  # Of the scales, and of any offsets.

    def __str__(self) -> str:
        return f"{self.bits}-bit weights in blocks of {self.block}"


class NarrowWeights:
    """Making it adds the kernel's parameters. It is also the right matrix of a blocked product."""

    def __init__(self, form: NarrowForm, tile: Tile, depth: k.Expr) -> None:
        self.bits, self.block, self.tile = form.bits, form.block, tile
        self.words = k.Array(buffer_parameter("words", DType.int32))
        self.factors = [k.Array(buffer_parameter("factors", dtype)) for dtype in form.factors]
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
        chunk = place.moved((panel * self.blocks + block) * self.tile.width)
        return [memory[chunk].astype(_FLOAT) for memory in self.factors]

    def unpacked(self, words: k.Expr, term: int) -> k.Expr:
        if 1 << self.bits == words.lanes:  # One permutation then does the work of two instructions.
            table = from_lanes(np.roll(np.arange(words.lanes, dtype="f4") - 8, 8))
            return k.lookup(table, words.view(DType.uint32) >> (term * self.bits))
        # Shifting up and then down extends the sign.
        highest = words << (WORD_BITS - (term + 1) * self.bits)
        return (highest >> (WORD_BITS - self.bits)).astype(_FLOAT)

    def blocking(self, sizes: ProductSizes, most: int = _STAGED_TERMS) -> tuple[k.Expr, k.Expr]:
        return even_block(sizes.depth, k.constant(most), self.block), k.constant(1)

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
