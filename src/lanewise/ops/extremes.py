"""Where a long row of floats first has its maximum or its minimum, in one pass and a short search.

Each lane keeps its best value, and the number of the block that it came from. Only the first block
that holds the row's best is read again.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from operator import or_
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.statements import Function
from lanewise.kernel.trace import tracing
from lanewise.ops.fused import View
from lanewise.ops.geometry import Geometry
from lanewise.ops.launch import streaming
from lanewise.ops.layout import Structure, by_rows
from lanewise.runtime.launch import Launch

_BLOCK_VECTORS = 4


class FirstExtreme(NamedTuple):
    """Along the last axis, which the result keeps with a size of 1. A NaN counts as both."""

    kind: str  # max or min.

    @property
    def title(self) -> str:
        return f"arg{self.kind}"

    def results(self, source: Geometry, *others: Geometry) -> list[Geometry]:
        return [Geometry.dense([*source.shape[:-1], 1], INDEX, source.order)]

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        source, result = arrays
        broadcast = result.restrided(source.shape, lambda strides: [*strides[:-1], 0])
        layout = by_rows([len(source.shape) - 1], source, broadcast)
        recipe = ExtremeRecipe(self.kind, source.dtype, layout.structure)
        return Launch(recipe, layout.arguments, (), 4 * source.size)


class ExtremeRecipe(NamedTuple):
    kind: str
    dtype: DType
    structure: Structure

    @property
    def plan(self) -> str:
        return "each lane keeps its best and that one's block, which is then searched"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes) as trace:
            (rows, length), (source, result) = self.structure.declare(x=self.dtype, out=INDEX)
            cost = streaming(length * self.dtype.bytes // 2) + 16
            for row in k.parallel_loop(rows, cost=cost, name="row"):
                position, _ = find_extreme(self.kind, source, row, length)
                result.store((row,), k.chunk(0, 1), position)
        return trace.kernel(f"arg{self.kind}")


def find_extreme(kind: str, source: View, row: k.Expr, length: k.Expr) -> tuple[k.Expr, k.Expr]:
    """The first position of a row's max or min, and that value."""
    best, start = _scan(kind, source, row, length)
    return _search(source, row, start, length, best), best


def _scan(kind: str, source: View, row: k.Expr, length: k.Expr) -> tuple[k.Expr, k.Expr]:
    """The best value, and a position at or before its first. A NaN gives itself and 0."""
    dtype, lanes = source.dtype, k.lanes(source.dtype)
    choose, worst = (k.maximum, -math.inf) if kind == "max" else (k.minimum, math.inf)
    best = k.Variable(k.constant(worst, dtype, lanes), "best")
    blocks = k.Variable(k.constant(0, dtype.signed, lanes), "blocks")
    # It is kept as integers, since LLVM would pack and unpack a mask at each step.
    nans = k.Variable(k.constant(0, dtype.signed, lanes), "nans")
    size = _BLOCK_VECTORS * lanes
    for chunk in k.vector_loop(length, lanes=lanes, unroll=_BLOCK_VECTORS):
        source.prefetch((row,), chunk)
        values = chunk.fill(k.splat(source.load((row,), chunk), chunk.lanes), worst)
        has_nan = k.tree(or_, [vector != vector for vector in k.split(values, lanes)])
        nans.set(nans.get() | k.where(has_nan, k.constant(-1, dtype.signed), 0))
        before, found = best.get(), k.let(k.fold(choose, values, lanes))
        is_better = found > before if kind == "max" else found < before
        blocks.set(k.where(is_better, (chunk.start // size).astype(dtype.signed), blocks.get()))
        best.set(choose(before, found))
    overall = k.across_lanes(choose, best.get())
    holders = k.where(best.get() == overall, blocks.get(), dtype.signed.highest)
    start = k.across_lanes(k.minimum, holders).astype(INDEX) * size
    is_nan = k.any_lane(nans.get() != 0)
    return k.where(is_nan, math.nan, overall), k.where(is_nan, 0, start)


def _search(source: View, row: k.Expr, start: k.Expr, length: k.Expr, best: k.Expr) -> k.Expr:
    """A block at a time, since the exit from a loop over its vectors would be mispredicted."""
    size = _BLOCK_VECTORS * k.lanes(best.dtype)
    cursor, hits = k.Variable(start, "cursor"), k.Variable(0, "hits")
    for _ in k.while_loop(lambda: (hits.get() == 0) & (cursor.get() < length)):
        values = k.splat(
            source.load((row,), k.chunk(cursor.get(), size, length - cursor.get())), size
        )
        hits.set(k.mask_bits((values == best) | (values != values)))
        cursor.set(cursor.get() + size)
    trailing_zeros = k.popcount(~hits.get() & (hits.get() - 1))
    # Another thread may have changed the row, and the result must still be one of its positions.
    return k.minimum(cursor.get() - size + trailing_zeros, length - 1)
