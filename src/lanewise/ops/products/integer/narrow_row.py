"""The product of one row with weights of 4 or 8 bits, which it unpacks in registers."""

from __future__ import annotations

from operator import add

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ops.fused import View
from lanewise.ops.products.blocks import ProductSizes
from lanewise.ops.products.integer.dots import DotForm
from lanewise.ops.products.integer.narrow_weights import NarrowWeights
from lanewise.ops.products.integer.rounded import RoundedRows, unsigned_halves
from lanewise.ops.products.tile import chunks_covering

_FLOAT, _WORD = DType.float32, DType.int32


def multiply_narrow_row(
    rounding: DotForm | None,
    sizes: ProductSizes,
    x: View,
    weights: NarrowWeights,
    out: View,
    is_whole: bool,
) -> None:
    tile = weights.tile
    panels = (sizes.columns + tile.width - 1) // tile.width
    zero = k.constant(0, _FLOAT, tile.lanes)
    cost = sizes.depth * tile.vectors >> (3 if rounding else 2)
    for begin, end in k.parallel_ranges(panels, cost=cost):
        depth = sizes.depth
        row = _ByteRow(x, depth, weights, rounding) if rounding else _FloatRow(x, depth, weights)
        results = k.allocate(_FLOAT, tile.width, "results")
        for panel in k.loop(begin, end, name="panel"):
            totals = [k.Variable(zero, "total") for _ in weights.places]
            for block in k.loop(weights.blocks, name="block"):
                products = row.times_block(panel, block)
                for total, steps, place in zip(totals, products, weights.places, strict=True):
                    scale, *offsets = weights.load_factors(panel, block, place)
                    for offset in offsets:
                        steps = k.multiply_add(-row.sums[block], offset, steps)
                    total.set(k.multiply_add(steps, scale, total.get()))
            for total, place in zip(totals, weights.places, strict=True):
                results[place] = total.get()
            width = k.minimum(tile.width, sizes.columns - panel * tile.width)
            for chunk in chunks_covering(width, tile.lanes, is_whole):
                out.store((0, 0), chunk.moved(panel * tile.width), results[chunk.whole])


class _FloatRow:
    """The row with zeros up to a whole block, and for the offsets the sum of each block."""

    def __init__(self, x: View, depth: k.Expr, weights: NarrowWeights) -> None:
        self.weights, size, blocks = weights, weights.block, weights.blocks
        lanes = min(weights.tile.lanes, size)
        self.elements = k.allocate(_FLOAT, blocks * size, "row")
        self.sums = k.allocate(_FLOAT, blocks, "sums")
        for chunk in k.vector_loop(depth, lanes=lanes):
            self.elements[chunk.whole] = x.load((0, 0), chunk)
        for start in k.loop((depth + lanes - 1) & -lanes, blocks * size, lanes):
            self.elements[k.chunk(start, lanes)] = 0
        for block in k.loop(blocks, name="block") if len(weights.factors) > 1 else ():
            chunks = (k.chunk(block * size + done, lanes) for done in range(0, size, lanes))
            parts = [self.elements[chunk] for chunk in chunks]
            self.sums[block] = k.across_lanes(add, k.tree(add, parts))

    def times_block(self, panel: k.Expr, block: k.Expr) -> list[k.Expr]:
        """The products with a block of each of a panel's vectors, before its scale and offset."""
        weights, zero = self.weights, k.constant(0, _FLOAT, self.weights.tile.lanes)
        # Even and odd terms have sums of their own, so that neither waits for the other.
        sums = [[k.Variable(zero, "sum") for _ in range(2)] for _ in weights.places]
        for word in k.loop(weights.block_words, name="word"):
            vectors = weights.load_words(panel, block, word)
            for term in range(weights.terms):
                factor = self.elements[block * weights.block + word * weights.terms + term]
                for pair, words in zip(sums, vectors, strict=True):
                    total = pair[term % 2]
                    total.set(k.multiply_add(factor, weights.unpacked(words, term), total.get()))
        return [even.get() + odd.get() for even, odd in sums]


class _ByteRow:
    """The row as signed bytes. The weights are then the operand that x86 wants unsigned."""

    def __init__(self, x: View, depth: k.Expr, weights: NarrowWeights, form: DotForm) -> None:
        self.weights, self.form, origin = weights, form, k.constant(0)
        self.rounded = RoundedRows(x, form._replace(x=DType.int8), depth, weights)
        self.rounded.allocate(k.constant(1))
        self.rounded.stage(origin, origin, k.constant(1))
        self.sums = k.allocate(_FLOAT, weights.blocks, "sums")
        self.starts = k.allocate(_WORD, weights.blocks, "starts")
        for block in k.loop(weights.blocks, name="block"):
            steps = self.rounded.steps[0, k.chunk(block * weights.block, weights.block)]
            total = k.let(k.across_lanes(add, steps.astype(_WORD)), "total")
            self.sums[block] = total.astype(_FLOAT) * self.rounded.scales[0, block]
            # This takes off the 8 that makes each weight unsigned.
            self.starts[block] = total * -8

    def times_block(self, panel: k.Expr, block: k.Expr) -> list[k.Expr]:
        weights, lanes, origin = self.weights, self.weights.tile.lanes, k.constant(0)
        line = self.rounded.line(origin, origin, 0, block * weights.block)
        sums = [k.Variable(k.splat(self.starts[block], lanes), "sum") for _ in weights.places]
        for word in k.loop(weights.block_words, name="word"):
            factors = [k.splat(line(2 * word + half), lanes).view(DType.int8) for half in range(2)]
            for total, words in zip(sums, weights.load_words(panel, block, word), strict=True):
                for factor, half in zip(factors, unsigned_halves(words), strict=True):
                    total.set(self.form.add(total.get(), half.view(self.form.x), factor))
        return [total.get().astype(_FLOAT) * self.rounded.scales[0, block] for total in sums]
