"""The product of floats with weights of 4 or 8 bits, which have a scale for each block of terms.

One row streams the weights, and unpacks them in registers. More rows share a panel that has been
unpacked to floats, or to bytes if the file allows their activations to be rounded.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from operator import add
from typing import Any, NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.statements import Function
from lanewise.kernel.trace import scalar_parameter, tracing
from lanewise.ops.fused import View
from lanewise.ops.geometry import Geometry
from lanewise.ops.layout import Structure
from lanewise.ops.products.blocks import BlockedProduct, ProductSizes
from lanewise.ops.products.integer.dots import DotForm
from lanewise.ops.products.integer.narrow_weights import NarrowForm, NarrowWeights
from lanewise.ops.products.integer.rounded import RoundedProduct
from lanewise.ops.products.operands import DirectRows
from lanewise.ops.products.operator import PackedProduct, is_multiple
from lanewise.ops.products.regimes import Regime, launches_by_rows
from lanewise.ops.products.tile import Tile, chunks_covering
from lanewise.runtime.launch import Launch

_FLOAT = DType.float32


class WeightOnlyProduct(NamedTuple):
    """Takes `x`, int32 words as (panels, words, width), and scales as (panels, blocks, width).

    A word holds the signed weights of consecutive terms, from its lowest bits up. Offsets may
    follow the scales, and are subtracted from the weights.
    """

    product: PackedProduct
    bits: int
    block: int
    rounding: DotForm | None = None  # How several rows are multiplied, if not as floats.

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
        launch = functools.partial(self.launch, arrays, target)
        return launches_by_rows(arrays[-1], {Regime.one_row: 1}, launch)

    def launch(
        self, arrays: Sequence[Geometry], target: Target, regime: Regime = Regime.many_rows
    ) -> Launch:
        is_one_row = regime is Regime.one_row
        x, _, *factors, result = arrays
        source, out, scalars = self.product.described(x, result, 1, target)
        assert isinstance(source, Structure)
        tile, dtypes = self.product.tile, tuple(array.dtype for array in factors)
        is_whole = is_multiple(self.product.columns, tile.lanes)
        form = NarrowForm(self.bits, self.block, dtypes)
        rounding = None if is_one_row else self.rounding
        recipe = WeightOnlyRecipe(form, tile, source, out, is_whole, is_one_row, rounding)
        scalars["depth"] = x.shape[-1]
        return Launch(recipe, scalars, (), self.flops(arrays) // 2, layer=self.product.layer)


class WeightOnlyRecipe(NamedTuple):
    form: NarrowForm
    tile: Tile
    source: Structure
    out: Structure
    is_whole: bool
    is_one_row: bool
    rounding: DotForm | None

    @property
    def plan(self) -> str:
        if self.is_one_row:
            return f"one row, with {self.form} that are unpacked in registers"
        unpacked = "bytes, as the rows are rounded to" if self.rounding else "floats"
        return f"tiles of {self.tile}, with {self.form} that are unpacked to {unpacked}"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes) as trace:
            _, (x,) = self.source.declare("x_", x=_FLOAT)
            depth = scalar_parameter("depth")
            weights = NarrowWeights(self.form, self.tile, depth)
            (batch, rows, columns), (out,) = self.out.declare("out_", out=_FLOAT)
            sizes = ProductSizes(batch, rows, depth, columns)
            if self.is_one_row:
                _multiply_row(self, sizes, x, weights, out)
            elif self.rounding:
                RoundedProduct(self.rounding, sizes, x, weights, out, self.is_whole).run()
            else:
                BlockedProduct(self.tile, sizes, DirectRows(x), weights, out, self.is_whole).run()
        return trace.kernel("weight_only_matmul")


def _multiply_row(
    recipe: WeightOnlyRecipe, sizes: ProductSizes, x: View, weights: NarrowWeights, out: View
) -> None:
    tile, block = recipe.tile, recipe.form.block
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
                            total = pair[term % 2]
                            weight = weights.unpacked(words, term)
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
            for chunk in chunks_covering(width, tile.lanes, recipe.is_whole):
                out.store((0, 0), chunk.moved(panel * tile.width), results[chunk.whole])


def _padded_row(
    recipe: WeightOnlyRecipe, x: View, depth: k.Expr, blocks: k.Expr
) -> tuple[k.Array, k.Array]:
    """The row with zeros up to a whole block, and for the offsets the sum of each block."""
    lanes = min(recipe.tile.lanes, recipe.form.block)
    row = k.allocate(_FLOAT, blocks * recipe.form.block, "row")
    sums = k.allocate(_FLOAT, blocks, "sums")
    for chunk in k.vector_loop(depth, lanes=lanes):
        row[chunk.whole] = x.load((0, 0), chunk)
    for start in k.loop((depth + lanes - 1) & -lanes, blocks * recipe.form.block, lanes):
        row[k.chunk(start, lanes)] = 0
    for number in k.loop(blocks, name="block") if len(recipe.form.factors) > 1 else ():
        starts = range(0, recipe.form.block, lanes)
        parts = [row[k.chunk(number * recipe.form.block + start, lanes)] for start in starts]
        sums[number] = k.across_lanes(add, k.tree(add, parts))
    return row, sums
