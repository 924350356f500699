"""The matrix product: tiles of the result stay in registers, beside a packed panel of columns."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.statements import Function
from lanewise.kernel.trace import tracing
from lanewise.kernel.views import Strided
from lanewise.ops.fused import View
from lanewise.ops.geometry import Geometry
from lanewise.ops.layout import Layout, Structure, runs_of
from lanewise.runtime.launch import Launch

_HEIGHT, _TILES = 6, 16  # Rows in a tile, and tiles in a task.
_STRIP = 16  # Terms that a GPU's block stages at a time.
_DEPTH = 512  # Terms that are summed in registers. Restarting also keeps a long sum accurate.


class Product(NamedTuple):
    """Of two stacks of matrices, whose leading axes are the same."""

    def results(self, left: Geometry, *others: Geometry) -> list[Geometry]:
        shape = [*left.shape[:-1], others[0].shape[-1]]
        return [Geometry.dense(shape, left.dtype, range(len(shape)))]

    def flops(self, arrays: Sequence[Geometry]) -> Any:
        return 2 * arrays[0].shape[-1] * arrays[-1].size

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        # To the layout, all three have the shape (..., rows, depth, columns).
        left, right, result = arrays
        shape = (*left.shape, right.shape[-1])
        arrays = [
            left.restrided(shape, lambda steps: [*steps, 0]),
            right.restrided(shape, lambda steps: [*steps[:-2], 0, *steps[-2:]]),
            result.restrided(shape, lambda steps: [*steps[:-1], 0, steps[-1]]),
        ]
        *outer, depth, columns = range(len(arrays[0].shape))
        # A batch that shares its second matrix is just more rows.
        batch = [axis for axis in outer if any(each.strides[axis] for each in arrays[1].members)]
        groups = batch, [axis for axis in outer if axis not in batch], [depth], [columns]
        layout = Layout(tuple(runs_of(arrays, axes) for axes in groups), tuple(arrays))
        is_transposed = not right.arithmetic and right.strides[-2] == 1 != right.strides[-1]
        recipe = ProductRecipe(left.dtype, layout.structure, is_transposed and not target.group)
        return Launch(recipe, layout.arguments, (), math.prod(shape))


class ProductRecipe(NamedTuple):
    dtype: DType
    structure: Structure
    is_transposed: bool  # The second matrix is consecutive down its columns.

    @property
    def plan(self) -> str:
        return "tiles stay in registers, beside a packed strip of the matrices"

    def trace(self, target: Target) -> Function:
        dtype = self.dtype
        with tracing(target.vector_bytes, target.group) as trace:
            sizes, views = self.structure.declare(left=dtype, right=dtype, out=dtype)
            if target.group:
                _on_gpu(sizes, *views)
            else:
                _on_cpu(target, sizes, self.is_transposed, *views)
        return trace.kernel("matmul")


def _pack_transposed(
    panel: k.Array, right: Strided, batch: k.Expr, start: k.Expr, columns: k.Expr, depth: k.Expr
) -> None:
    """Squares of the matrix are transposed in registers. Columns past the last repeat it."""
    side = min(k.lanes(right.dtype), 8)
    for first in k.loop(0, panel.shape[1], side, name="first"):
        places = [k.minimum(start + first + column, columns - 1) for column in range(side)]
        lines = [right.offset((batch, 0, 0), place) for place in places]
        for piece in k.vector_loop(depth, lanes=side):
            square = k.transpose([right.memory[piece.moved(line)] for line in lines])
            for row, vector in enumerate(square):
                panel[piece.start + row, k.chunk(first, side)] = vector


def _on_cpu(
    target: Target, sizes: list[k.Expr], is_transposed: bool, left: View, right: View, out: View
) -> None:
    dtype = left.dtype
    batch, rows, depth, columns = sizes
    width = target.registers // 8 * k.lanes(dtype)
    across, down = (columns - 1) // width + 1, (rows - 1) // (_HEIGHT * _TILES) + 1
    every, one, zero = k.chunk(0, width), k.chunk(0, 1), k.constant(0, dtype, width)
    cost = depth * (k.minimum(rows, _HEIGHT * _TILES) + 8) // 2
    for begin, end in k.parallel_ranges(batch * across * down, cost=cost):
        panel = k.allocate(dtype, (depth + 8, width), "panel")
        tile = k.allocate(dtype, (_HEIGHT, width), "tile")
        for task in k.loop(begin, end, name="task"):
            own, start = task // down // across, task // down % across * width
            strip, first = k.chunk(start, width, columns - start), task % down * _TILES
            with k.when((task == begin) | (first == 0)):
                if is_transposed and isinstance(right, Strided):
                    _pack_transposed(panel, right, own, start, columns, depth)
                else:
                    for term in k.loop(depth):
                        panel[term, every] = right.load((own, 0, term), strip)
            stop = k.minimum((first + _TILES) * _HEIGHT, rows)
            for top in k.loop(first * _HEIGHT, stop, _HEIGHT, name="top"):
                for row in range(_HEIGHT):
                    tile[row, every] = zero
                for block in k.loop(0, depth, _DEPTH, name="block"):
                    sums = [k.Variable(zero, "sum") for _ in range(_HEIGHT)]
                    for at in k.loop(block, k.minimum(block + _DEPTH, depth)):
                        vector = panel[at, every]
                        for row, total in enumerate(sums):
                            place = (own, k.minimum(top + row, rows - 1), at)
                            total.set(add_product(total.get(), left.load(place, one), vector))
                    for row, total in enumerate(sums):
                        tile[row, every] += total.get()
                for line in k.loop(k.minimum(_HEIGHT, rows - top), name="line"):
                    out.store((own, top + line, 0), strip, tile[line, every])


def _on_gpu(sizes: list[k.Expr], left: View, right: View, out: View) -> None:
    """A block stages strips of both matrices in shared memory. Each thread has 4 by 4 results."""
    (batch, rows, depth, columns), dtype = sizes, left.dtype
    side = 1 << (k.group().usual.bit_length() - 1) // 2
    size, own = 4 * side, range(4)
    down, across = ((each + size - 1) // size for each in (rows, columns))
    for block, thread in k.grid(batch * down * across, side * side):
        number, top, start = (
            block // across // down,
            block // across % down * size,
            block % across * size,
        )
        first, second = (k.shared(dtype, _STRIP * (size + 1), "strip") for _ in range(2))
        sums = [[k.Variable(k.constant(0, dtype), "sum") for _ in own] for _ in own]
        row, column = thread // side, thread % side
        for strip in k.loop(0, depth, _STRIP, name="strip"):
            for at in k.loop(thread, _STRIP * size, side * side):
                line, term = k.minimum(top + at // _STRIP, rows - 1), strip + at % _STRIP
                value = left.load((number, line, term), k.chunk(0, 1, depth - term))
                first[at % _STRIP * (size + 1) + at // _STRIP] = value
                place, term = k.minimum(start + at % size, columns - 1), strip + at // size
                second[at] = right.load((number, 0, term), k.chunk(place, 1, depth - term))
            k.barrier()
            for term in k.loop(_STRIP):
                terms = [second[term * size + column + j * side] for j in own]
                for i, totals in enumerate(sums):
                    factor = first[term * (size + 1) + row + i * side]
                    for total, other in zip(totals, terms, strict=True):
                        total.set(add_product(total.get(), factor, other))
            k.barrier()
        results = k.allocate(dtype, (4, 4), "results")
        for i, j in itertools.product(own, own):
            results[i, j] = sums[i][j].get()
        for at in k.loop(16):
            line, place = top + row + at // 4 * side, start + column + at % 4 * side
            with k.when((line < rows) & (place < columns)):
                out.store((number, line, 0), k.chunk(place, 1), results[at // 4, at % 4])


def add_product(total: k.Expr, first: k.Expr, second: k.Expr) -> k.Expr:
    return k.multiply_add(first, second, total) if total.dtype.is_float else total + first * second
