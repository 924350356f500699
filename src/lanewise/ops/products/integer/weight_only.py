"""The product of floats with weights of 4 or 8 bits, which have a scale for each block of terms.

One row streams the weights, and unpacks them in registers. More rows share an unpacked panel. The
weights become floats, or bytes if the file allows the activations to be rounded.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.statements import Function
from lanewise.kernel.trace import scalar_parameter, tracing
from lanewise.ops.geometry import Geometry
from lanewise.ops.layout import Structure
from lanewise.ops.products.blocks import BlockedProduct, ProductSizes
from lanewise.ops.products.integer.dots import DotForm
from lanewise.ops.products.integer.narrow_row import multiply_narrow_row
from lanewise.ops.products.integer.narrow_weights import NarrowForm, NarrowWeights
from lanewise.ops.products.integer.rounded import RoundedProduct
from lanewise.ops.products.operands import DirectRows
from lanewise.ops.products.operator import PackedProduct, is_multiple
from lanewise.ops.products.regimes import Regime, launches_by_rows
from lanewise.ops.products.tile import Tile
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
    rounding: DotForm | None = None  # How the rows are multiplied, if not as floats.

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
        recipe = WeightOnlyRecipe(form, tile, source, out, is_whole, is_one_row, self.rounding)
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
        unpacked = "bytes, as the rows are rounded to" if self.rounding else "floats"
        if self.is_one_row:
            return f"one row, with {self.form} that are unpacked in registers to {unpacked}"
        return f"tiles of {self.tile}, with {self.form} that are unpacked to {unpacked}"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes) as trace:
            _, (x,) = self.source.declare("x_", x=_FLOAT)
            depth = scalar_parameter("depth")
            weights = NarrowWeights(self.form, self.tile, depth)
            (batch, rows, columns), (out,) = self.out.declare("out_", out=_FLOAT)
            sizes = ProductSizes(batch, rows, depth, columns)
            if self.is_one_row:
                multiply_narrow_row(self.rounding, sizes, x, weights, out, self.is_whole)
            elif self.rounding:
                RoundedProduct(self.rounding, sizes, x, weights, out, self.is_whole).run()
            else:
                BlockedProduct(self.tile, sizes, DirectRows(x), weights, out, self.is_whole).run()
        return trace.kernel("weight_only_matmul")
