"""The matrix product of two arrays, and the product or convolution with packed weights."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise import kernel as k
from lanewise.codegen.choices import TuningSite
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.sizes import Size, estimate
from lanewise.ir.statements import Function
from lanewise.kernel.trace import buffer_parameter, scalar_parameter, tracing
from lanewise.ops.geometry import Geometry
from lanewise.ops.layout import Layout, Structure, runs_of
from lanewise.ops.products.blocks import BlockedProduct, Left, ProductSizes
from lanewise.ops.products.dots import MOST_THIN_LINES, DotsRecipe
from lanewise.ops.products.images import Image, has_channels_last
from lanewise.ops.products.lines import Lines, can_share_lines
from lanewise.ops.products.one_row import multiply_row
from lanewise.ops.products.operands import Columns, DirectRows, Panels, Windows
from lanewise.ops.products.regimes import Regime, launches_by_rows
from lanewise.ops.products.scaled_rows import LEAST_ROW_BYTES, MOST_ROWS, ScaledRowsRecipe
from lanewise.ops.products.tile import Tile
from lanewise.ops.sliding import Sliding
from lanewise.runtime.cores import cache_bytes
from lanewise.runtime.launch import Launch

# Restarting the sums after so many terms also keeps a long one accurate.
_BLOCK_TERMS = 512
_STREAMED_BYTES = 128 << 10
# So many vectors of columns repay whole copies of the windows, which are quicker to address.
_LEAST_VECTORS_FOR_WINDOWS = 16


def layout_of(array: Geometry, *groups: Sequence[int]) -> Layout:
    """Each group of the array's axes is one axis of the kernel."""
    moving = ([axis for axis in group if array.shape[axis] != 1] for group in groups)
    return Layout(tuple(runs_of([array], axes) for axes in moving), (array,))


def arguments_of(**layouts: Layout) -> dict[str, Any]:
    """For structures that are each declared with their name as a prefix."""
    return {
        f"{prefix}_{name}": value
        for prefix, layout in layouts.items()
        for name, value in layout.arguments.items()
    }


def is_multiple(size: Size, unit: int) -> bool:
    return size % unit == 0


def describe_product(kind: str, rows: Size, depth: Size, columns: Size) -> str:
    return f"{kind} of {rows} by {depth} by {columns}"


def blocking_arguments(layer: TuningSite) -> dict[str, int]:
    """How much of the cache a block may fill, and how many terms are summed in registers."""
    share = layer.choose("cache share", 1.0, lambda: (0.5, 2.0, 0.25))
    terms = layer.choose("terms in a block", _BLOCK_TERMS, lambda: (256, 1024, 128))
    return {"cache_bytes": int(share * cache_bytes()), "block_terms": terms}


def split_batch(right: Geometry) -> tuple[list[int], list[int]]:
    """The axes of a product's batch and of its rows. One that shares a matrix is just more rows."""
    *outer, down, _ = range(len(right.shape))
    batch = [axis for axis in outer if any(member.strides[axis] for member in right.members)]
    return batch, [*(axis for axis in outer if axis not in batch), down]


class Product(NamedTuple):
    """Of two stacks of matrices, whose leading axes are the same."""

    def results(self, left: Geometry, *others: Geometry) -> list[Geometry]:
        shape = [*left.shape[:-1], others[0].shape[-1]]
        return [Geometry.dense(shape, left.dtype, range(len(shape)))]

    def flops(self, arrays: Sequence[Geometry]) -> Any:
        return 2 * arrays[0].shape[-1] * arrays[-1].size

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        if (thin := self._as_dots(arrays, target) or self._as_scaled_rows(arrays)) is not None:
            return thin
        left, right, result = arrays
        batch, rows = split_batch(right)
        down, across = len(left.shape) - 2, len(left.shape) - 1
        layouts = {
            "left": layout_of(left, batch, rows, [across]),
            "right": layout_of(right, batch, [down], [across]),
            "out": layout_of(result, batch, rows, [across]),
        }
        layer = describe_product(
            f"{left.dtype} matmul", math.prod(left.shape[:-1]), *right.shape[-2:]
        )
        tile = Tile.choose(result.shape[-1], left.dtype, target, layer)
        recipe = ProductRecipe(
            dtype=left.dtype,
            structures=tuple(layout.structure for layout in layouts.values()),
            tile=tile,
            is_transposed=not right.arithmetic and right.strides[-2] == 1 != right.strides[-1],
            is_whole=is_multiple(result.shape[-1], tile.lanes),
        )
        scalars = arguments_of(**layouts) | blocking_arguments(target.layer(layer))
        return Launch(recipe, scalars, (), self.flops(arrays) // 2, layer=layer)

    def _as_dots(self, arrays: Sequence[Geometry], target: Target) -> Launch | None:
        """If one operand has few lines, and the other's terms are consecutive."""
        left, right, result = arrays
        (batch, rows), down, across = split_batch(right), len(left.shape) - 2, len(left.shape) - 1
        lanes = target.vector_bytes // left.dtype.bytes
        if lanes < 2 or estimate(left.shape[-1]) < lanes:
            return None
        row_count, columns = math.prod(left.shape[axis] for axis in rows), right.shape[-1]
        if row_count in range(1, MOST_THIN_LINES + 1) and _is_consecutive(right, down):
            is_left_thin, out = True, layout_of(result, batch, rows, [across])
        elif columns in range(1, min(MOST_THIN_LINES, lanes // 2) + 1) and _is_consecutive(
            left, across
        ):
            is_left_thin, out = False, layout_of(result, batch, [across], rows)
        else:
            return None
        layouts = {
            "left": layout_of(left, batch, rows, [across]),
            "right": layout_of(right, batch, [across], [down]),
            "out": out,
        }
        structures = tuple(layout.structure for layout in layouts.values())
        thin_lines = int(row_count if is_left_thin else columns)
        recipe = DotsRecipe(left.dtype, structures, thin_lines, is_left_thin)
        return Launch(recipe, arguments_of(**layouts), (), self.flops(arrays) * 2)

    def _as_scaled_rows(self, arrays: Sequence[Geometry]) -> Launch | None:
        """If one operand has few lines, and the other's lines are consecutive with each other."""
        left, right, result = arrays
        (batch, rows), down, across = split_batch(right), len(left.shape) - 2, len(left.shape) - 1
        row_count, columns = math.prod(left.shape[axis] for axis in rows), right.shape[-1]
        least = LEAST_ROW_BYTES // left.dtype.bytes
        few = range(1, MOST_ROWS + 1)
        if row_count in few and estimate(columns) >= least and _is_consecutive(right, across):
            count, is_swapped = row_count, False
            layouts = {
                "left": layout_of(left, batch, rows, [across]),
                "right": layout_of(right, batch, [down], [across]),
                "out": layout_of(result, batch, rows, [across]),
            }
        elif columns in few and estimate(left.shape[down]) >= least and _is_consecutive(left, down):
            count, is_swapped = columns, True
            layouts = {
                "left": layout_of(left, batch, [across], rows),
                "right": layout_of(right, batch, [across], [down]),
                "out": layout_of(result, batch, [across], rows),
            }
        else:
            return None
        structures = tuple(layout.structure for layout in layouts.values())
        recipe = ScaledRowsRecipe(left.dtype, structures, int(count), is_swapped)
        return Launch(recipe, arguments_of(**layouts), (), self.flops(arrays) * 2)


def _is_consecutive(array: Geometry, axis: int) -> bool:
    return all(member.strides[axis] in (0, 1) for member in array.members)


class ProductRecipe(NamedTuple):
    dtype: DType
    structures: tuple[Structure, ...]
    tile: Tile
    is_transposed: bool  # The second matrix is consecutive down its columns.
    is_whole: bool

    @property
    def plan(self) -> str:
        return f"tiles of {self.tile}, beside a block of columns that is packed on the way"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes) as trace:
            (batch, rows, depth), (left,) = self.structures[0].declare("left_", left=self.dtype)
            _, (right,) = self.structures[1].declare("right_", right=self.dtype)
            (_, _, columns), (out,) = self.structures[2].declare("out_", out=self.dtype)
            sizes = ProductSizes(batch, rows, depth, columns)
            source = Columns(right, self.tile, sizes, self.is_transposed)
            BlockedProduct(
                self.tile, sizes, DirectRows(left), source, out, self.is_whole, packs_columns=True
            ).run()
        return trace.kernel("matmul")


class Windowed(NamedTuple):
    """How a convolution's kernel finds its windows."""

    rank: int
    shares_lines: bool

    def __str__(self) -> str:
        return "copied lines" if self.shares_lines else "copied windows"


def rows_of(source: Windowed | Structure) -> str:
    return str(source) if isinstance(source, Windowed) else "rows"


class PackedProduct(NamedTuple):
    """Takes (..., channels), and weights that are packed as (groups, panels, depth, width).

    With axes it is a convolution, whose depth goes through the taps and then a group's channels.
    """

    tile: Tile
    columns: int  # Of all the groups.
    axes: tuple[Sliding, ...] = ()
    layer: str = ""  # What a tuning calls it.

    @property
    def title(self) -> str:
        return "convolution" if self.axes else "matmul"

    @property
    def has_windows(self) -> bool:
        return any(axis.taps > 1 for axis in self.axes)

    def accepts(self, number: int, array: Geometry) -> bool:
        if number == 0:
            return has_channels_last(array)
        return array.is_row_major and array.origin == 0

    def results(self, x: Geometry, *others: Geometry) -> list[Geometry]:
        rows = (x.shape[0], *(axis.windows for axis in self.axes)) if self.axes else x.shape[:-1]
        return [Geometry.dense((*rows, self.columns), x.dtype, range(len(x.shape)))]

    def flops(self, arrays: Sequence[Geometry]) -> Any:
        return 2 * arrays[1].shape[2] * arrays[-1].size

    def variants(self, arrays: Sequence[Geometry], target: Target) -> list[Launch]:
        """Narrow weights are widened in registers for a few tiles, and in memory for more."""
        limits = self.row_limits(arrays[1])
        if arrays[1].dtype is not arrays[0].dtype:
            limits = {**limits, Regime.few_rows: 4 * self.tile.rows}
        return launches_by_rows(arrays[-1], limits, functools.partial(self.launch, arrays, target))

    def row_limits(self, packed: Geometry) -> dict[Regime, int]:
        """One row has a kernel of its own, if the weights are too large to stay in cache."""
        is_large = packed.size * packed.dtype.bytes >= _STREAMED_BYTES
        is_matrix = packed.shape[0] == 1 and not self.has_windows
        return {Regime.one_row: 1} if is_large and is_matrix else {}

    def launch(
        self, arrays: Sequence[Geometry], target: Target, regime: Regime = Regime.many_rows
    ) -> Launch:
        """Any other forms of the weights, between the first and the result, are not read."""
        x, packed, *unread, result = arrays
        groups, _, depth, _ = packed.shape
        source, out, scalars = self.described(x, result, groups, target)
        stored = tuple(array.dtype for array in (packed, *unread))
        is_whole = is_multiple(self.columns // groups, self.tile.lanes)
        tile = self.tile_for(source, target)
        recipe = PackedRecipe(x.dtype, stored, tile, source, out, regime, is_whole)
        scalars["depth"] = depth
        return Launch(recipe, scalars, (), self.flops(arrays) // 2, layer=self.layer)

    def tile_for(self, source: Windowed | Structure, target: Target) -> Tile:
        """With 32 registers, LLVM loads a shared line's element for every row at once."""
        tile = self.tile
        if isinstance(source, Windowed) and source.shares_lines and target.registers >= 32:
            fitting = (target.registers - tile.vectors) // (tile.vectors + 1)
            return tile._replace(rows=min(tile.rows, fitting))
        return tile

    def described(
        self, x: Geometry, result: Geometry, groups: int, target: Target
    ) -> tuple[Windowed | Structure, Structure, dict[str, Any]]:
        """What a recipe calls its source and its `out`, and the arguments for those."""
        rank = len(x.shape)
        layouts = {"out": layout_of(by_groups(result, groups), [0], range(1, rank), [rank])}
        scalars = {
            "channels": x.shape[-1] // groups,
            **blocking_arguments(target.layer(self.layer)),
        }
        source: Windowed | Structure
        if self.axes:
            scalars |= Image.arguments(x, self.axes)
            is_narrow = self.columns < _LEAST_VECTORS_FOR_WINDOWS * self.tile.lanes
            source = Windowed(len(self.axes), is_narrow and can_share_lines(x, self.axes, groups))
        else:
            layouts["x"] = layout_of(by_groups(x, groups), [0], range(1, rank), [rank])
            source = layouts["x"].structure
        return source, layouts["out"].structure, scalars | arguments_of(**layouts)


def by_groups(array: Geometry, groups: int) -> Geometry:
    """From (..., channels) to (groups, ..., a group's channels)."""
    *outer, channels = array.shape
    share = channels // groups
    return array.restrided((groups, *outer, share), lambda steps: [steps[-1] * share, *steps])


class PackedRecipe(NamedTuple):
    dtype: DType
    stored: tuple[DType, ...]  # Of each form of the weights.
    tile: Tile
    source: Windowed | Structure
    out: Structure
    regime: Regime
    is_whole: bool

    @property
    def plan(self) -> str:
        weights = f"packed {self.stored[0]} weights"
        if self.regime is Regime.one_row:
            return f"one row, with several streams of {weights}"
        return f"tiles of {self.tile}, from {rows_of(self.source)} and {weights}"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes) as trace:
            depth = scalar_parameter("depth")
            left: Left
            if isinstance(self.source, Windowed):
                kind = Lines if self.source.shares_lines else Windows
                image = Image(self.source.rank, self.dtype)
                zero = k.constant(0, self.dtype)
                left = kind(image, scalar_parameter("channels"), zero, self.dtype)
            else:
                _, (x,) = self.source.declare("x_", x=self.dtype)
                left = DirectRows(x)
            weights, *_ = (k.Array(buffer_parameter("weights", dtype)) for dtype in self.stored)
            (groups, rows, columns), (out,) = self.out.declare("out_", out=self.dtype)
            sizes = ProductSizes(groups, rows, depth, columns)
            is_staged = self.regime is Regime.many_rows and weights.dtype is not self.dtype
            right = Panels(weights, self.tile, sizes, self.dtype, is_staged)
            if self.regime is Regime.one_row:
                multiply_row(self.tile, sizes, left, right, out, self.is_whole)
            else:
                BlockedProduct(self.tile, sizes, left, right, out, self.is_whole).run()
        return trace.kernel("convolution" if isinstance(self.source, Windowed) else "matmul")
