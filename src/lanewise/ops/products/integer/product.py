"""The product or convolution of bytes with packed weights. Its results are the exact int32 sums."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Operand
from lanewise.ir.statements import Function
from lanewise.kernel.trace import buffer_parameter, scalar_parameter, tracing
from lanewise.kernel.views import Strided
from lanewise.ops.geometry import Geometry
from lanewise.ops.layout import Structure
from lanewise.ops.products.blocks import BlockedProduct, Left, ProductSizes
from lanewise.ops.products.images import Image
from lanewise.ops.products.integer.dots import DotForm
from lanewise.ops.products.lines import Lines
from lanewise.ops.products.one_row import multiply_row
from lanewise.ops.products.operands import DirectRows, Panels, Windows
from lanewise.ops.products.operator import PackedProduct, Windowed, is_multiple, rows_of
from lanewise.ops.products.regimes import Regime, launches_by_rows
from lanewise.ops.products.tile import Elements, Tile
from lanewise.runtime.launch import Launch


class IntegerProduct(NamedTuple):
    """Takes `x`, and weights as (groups, panels, words, width, the terms of a word).

    With axes it also takes the value of the padding, and the terms along each line of a window
    are filled up to whole words. Without them the rows are read in place, so they must be whole
    words of the form's own type.
    """

    product: PackedProduct
    form: DotForm
    depth: int

    @property
    def title(self) -> str:
        return "int8 convolution" if self.product.has_windows else "int8 matmul"

    def accepts(self, number: int, array: Geometry) -> bool:
        return self.product.accepts(number, array)

    def results(self, x: Geometry, *others: Geometry) -> list[Geometry]:
        return self.product.results(x._replace(dtype=DType.int32))

    def flops(self, arrays: Sequence[Geometry]) -> Any:
        return 2 * self.depth * arrays[-1].size

    def variants(self, arrays: Sequence[Geometry], target: Target) -> list[Launch]:
        limits = self.product.row_limits(arrays[1])
        return launches_by_rows(arrays[-1], limits, functools.partial(self.launch, arrays, target))

    def launch(
        self, arrays: Sequence[Geometry], target: Target, regime: Regime = Regime.many_rows
    ) -> Launch:
        x, groups = arrays[0], arrays[1].shape[0]
        columns, layer = self.product.columns, self.product.layer
        source, out, scalars = self.product.described(x, arrays[-1], groups, target)
        tile = self.product.tile_for(source, target)
        is_whole = is_multiple(columns // groups, tile.lanes)
        recipe = IntegerRecipe(x.dtype, self.form, tile, source, out, regime, is_whole)
        scalars["words"] = arrays[1].shape[2]
        return Launch(recipe, scalars, (), self.flops(arrays) // 4, layer=layer)


class IntegerRecipe(NamedTuple):
    dtype: DType
    form: DotForm
    tile: Tile
    source: Windowed | Structure
    out: Structure
    regime: Regime
    is_whole: bool

    @property
    def plan(self) -> str:
        if self.regime is Regime.one_row:
            return f"one row, with several streams of weights and {self.form}"
        return f"tiles of {self.tile}, from {rows_of(self.source)}, with {self.form}"

    def trace(self, target: Target) -> Function:
        form, tile, terms = self.form, self.tile, self.form.terms
        with tracing(target.vector_bytes) as trace:
            left: Left
            if isinstance(self.source, Windowed):
                image = Image(self.source.rank, self.dtype)
                weights = k.Array(buffer_parameter("weights", form.stored))
                padding = k.Array(buffer_parameter("padding", self.dtype))[0].astype(form.x)
                kind = Lines if self.source.shares_lines else Windows
                left = kind(image, scalar_parameter("channels"), padding, DType.int32)
            else:
                left = _WordRows(self.source.declare("x_", x=self.dtype)[1][0])
                weights = k.Array(buffer_parameter("weights", form.stored))
            (groups, rows, columns), (out,) = self.out.declare("out_", out=DType.int32)
            sizes = ProductSizes(groups, rows, scalar_parameter("words"), columns)
            # To the panels, each term of a word is one more column.
            wide_tile = tile._replace(lanes=tile.lanes * terms)
            wide_sizes = sizes._replace(columns=columns * terms)
            right = Panels(weights, wide_tile, wide_sizes, form.weights, is_staged=False)
            parts = tile, sizes, left, right, out, self.is_whole, form.add_word
            if self.regime is Regime.one_row:
                multiply_row(*parts)
            else:
                BlockedProduct(*parts, has_quick_sums=True).run()
        return trace.kernel(
            "int8_convolution" if isinstance(self.source, Windowed) else "int8_matmul"
        )


class _WordRows(DirectRows):
    def line(self, matrix: k.Expr, top: k.Expr, row: Operand, first_term: k.Expr) -> Elements:
        view, count = self.view, DType.int32.bytes
        assert isinstance(view, Strided)
        start = k.let(view.offset((matrix, top + row), first_term * count), "line")
        return lambda word: view.memory[k.chunk(start + word * count, count)].view(DType.int32)
