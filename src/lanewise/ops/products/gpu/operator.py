"""The matrix product and the convolution, as operators for a GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.sizes import Size, is_fixed
from lanewise.ir.statements import Function
from lanewise.kernel.trace import scalar_parameter, tracing
from lanewise.ops.geometry import Geometry
from lanewise.ops.layout import Layout, Structure
from lanewise.ops.products.blocks import ProductSizes
from lanewise.ops.products.gpu.tiles import LANES, BlockTile, matrix_of, multiply, tiles_by_size
from lanewise.ops.products.gpu.windows import windows_of
from lanewise.ops.products.images import Image
from lanewise.ops.products.operator import (
    PackedProduct,
    Product,
    arguments_of,
    by_groups,
    is_multiple,
    layout_of,
    split_batch,
)
from lanewise.runtime.launch import Launch, Recipe


def _launches(
    recipe_for: Callable[[BlockTile], Recipe],
    scalars: dict[str, Any],
    choices: Iterable[tuple[BlockTile, Size]],
) -> list[Launch]:
    return [
        Launch(recipe_for(tile), scalars, (), 0, condition=1 if is_fixed([suits]) else suits)
        for tile, suits in choices
        if not is_fixed([suits]) or suits > 0
    ]


def _choices(out: Layout, depth: Size, target: Target) -> Iterable[tuple[BlockTile, Size]]:
    assert target.group is not None
    batch, rows, columns = out.sizes
    return tiles_by_size(batch, rows, depth, columns, out.arrays[0].dtype, target.group)


class GpuProduct(Product):
    def variants(self, arrays: Sequence[Geometry], target: Target) -> list[Launch]:
        left, right, result = arrays
        batch, rows = split_batch(right)
        down, across = len(left.shape) - 2, len(left.shape) - 1
        is_transposed = right.order[-1] == down
        inner = ([across], [down]) if is_transposed else ([down], [across])
        layouts = {
            "left": layout_of(left, batch, rows, [across]),
            "right": layout_of(right, batch, *inner),
            "out": layout_of(result, batch, rows, [across]),
        }
        structures = tuple(layout.structure for layout in layouts.values())
        return _launches(
            lambda tile: GpuProductRecipe(left.dtype, structures, is_transposed, tile),
            arguments_of(**layouts),
            _choices(layouts["out"], left.shape[-1], target),
        )


class GpuProductRecipe(NamedTuple):
    dtype: DType
    structures: tuple[Structure, ...]  # Of the two matrices and the result.
    is_transposed: bool  # The second matrix is consecutive down its columns.
    tile: BlockTile

    @property
    def plan(self) -> str:
        return f"tiles of {self.tile}, beside a shared strip of each matrix"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes, target.group) as trace:
            (batch, rows, depth), (left,) = self.structures[0].declare("left_", left=self.dtype)
            _, (right,) = self.structures[1].declare("right_", right=self.dtype)
            (_, _, columns), (out,) = self.structures[-1].declare("out_", out=self.dtype)
            first = matrix_of(left, rows, depth, is_along_terms=True)
            second = matrix_of(right, columns, depth, is_along_terms=self.is_transposed)
            multiply(self.tile, ProductSizes(batch, rows, depth, columns), first, second, out)
        return trace.kernel("matmul")


class GpuConvolution(PackedProduct):
    """Each group's weights are one panel, and no window is ever stored."""

    def variants(self, arrays: Sequence[Geometry], target: Target) -> list[Launch]:
        x, weights, result = arrays
        groups, _, depth, _ = weights.shape
        rank = len(x.shape)
        layouts = {
            "weights": layout_of(weights, [0], [2], [3]),
            "out": layout_of(by_groups(result, groups), [0], range(1, rank), [rank]),
        }
        channels = x.shape[-1] // groups
        scalars = {"channels": channels, **Image.arguments(x, self.axes), **arguments_of(**layouts)}
        structures = tuple(layout.structure for layout in layouts.values())
        is_whole = is_multiple(channels, LANES)
        return _launches(
            lambda tile: ConvolutionRecipe(x.dtype, len(self.axes), structures, is_whole, tile),
            scalars,
            _choices(layouts["out"], depth, target),
        )


class ConvolutionRecipe(NamedTuple):
    dtype: DType
    rank: int
    structures: tuple[Structure, ...]  # Of the weights and the result.
    is_whole: bool  # No vector of terms spans two taps.
    tile: BlockTile

    @property
    def plan(self) -> str:
        return f"tiles of {self.tile}, beside shared strips of the windows and the weights"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes, target.group) as trace:
            image = Image(self.rank, self.dtype)
            channels = scalar_parameter("channels")
            (_, depth, _), (weights,) = self.structures[0].declare("weights_", weights=self.dtype)
            (groups, rows, columns), (out,) = self.structures[-1].declare("out_", out=self.dtype)
            sizes = ProductSizes(groups, rows, depth, columns)
            first = windows_of(image, channels, sizes, is_whole=self.is_whole)
            second = matrix_of(weights, columns, depth, is_along_terms=False)
            multiply(self.tile, sizes, first, second, out)
        return trace.kernel("convolution")
