"""A product with a few rows, as a sum of the right matrix's rows, each scaled by one element.

The right matrix is read once and in order, a few rows side by side. A tile would first copy it.
"""

from __future__ import annotations

from typing import NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.statements import Function
from lanewise.kernel.trace import tracing
from lanewise.ops.fused import View
from lanewise.ops.layout import Structure
from lanewise.ops.products.tile import add_product, even_block

MOST_ROWS = 4
LEAST_ROW_BYTES = 256  # Of the right matrix. The sums of shorter rows are better kept in registers.
_SUMS_BYTES = 16 << 10
# They are added in registers first. More rows than this can overfill one set of the cache.
_TERMS = 4


class ScaledRowsRecipe(NamedTuple):
    """The arrays are laid out as (batch, rows, columns).

    With `is_swapped` all three are transposed, so the second operand is the one with few rows.
    """

    dtype: DType
    structures: tuple[Structure, ...]
    rows: int
    is_swapped: bool

    @property
    def plan(self) -> str:
        return "a sum of the larger matrix's lines, which are read in place"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes) as trace:
            (batch, _, depth), (left,) = self.structures[0].declare("left_", left=self.dtype)
            (_, _, terms), (right,) = self.structures[1].declare("right_", right=self.dtype)
            (_, _, columns), (out,) = self.structures[2].declare("out_", out=self.dtype)
            if self.is_swapped:
                left, right, depth = right, left, terms
            _ScaledRows(left, right, out, self.rows, depth).run(batch, columns)
        return trace.kernel("matmul")


class _ScaledRows(NamedTuple):
    left: View
    right: View
    out: View
    rows: int
    depth: k.Expr

    def run(self, batch: k.Expr, columns: k.Expr) -> None:
        dtype, lanes = self.out.dtype, k.lanes(self.out.dtype)
        # At least two strips of columns, so that two threads have work.
        most = k.minimum(_SUMS_BYTES // (self.rows * dtype.bytes), (columns + 1) >> 1)
        width = even_block(columns, k.maximum(most, 16 * lanes), 2 * lanes)
        strips = (columns + width - 1) // width
        cost = (self.depth + 16) * width * (self.rows + 1) // lanes >> 2
        for begin, end in k.parallel_ranges(batch * strips, cost=cost):
            sums = k.allocate(dtype, (self.rows, width), "sums")
            for task in k.loop(begin, end, name="task"):
                matrix, start = task // strips, task % strips * width
                count = k.let(k.minimum(width, columns - start), "count")
                for row in k.loop(self.rows, name="row"):
                    for first in k.loop(0, width, lanes, name="first"):
                        sums[row, k.chunk(first, lanes)] = 0
                whole = self.depth - self.depth % _TERMS
                for term in k.loop(0, whole, _TERMS, name="term"):
                    self._add(sums, matrix, [term + step for step in range(_TERMS)], start, count)
                for term in k.loop(whole, self.depth, name="term"):
                    self._add(sums, matrix, [term], start, count)
                for row in k.loop(self.rows, name="row"):
                    for chunk in k.vector_loop(count, lanes=lanes):
                        self.out.store((matrix, row), chunk.moved(start), sums[row, chunk.whole])

    def _add(
        self, sums: k.Array, matrix: k.Expr, terms: list[k.Expr], start: k.Expr, count: k.Expr
    ) -> None:
        factors = [
            [k.let(self.left.load((matrix, row), k.chunk(term, 1)), "factor") for term in terms]
            for row in range(self.rows)
        ]
        for chunk in k.vector_loop(count, lanes=k.lanes(sums.dtype)):
            vectors = [k.let(self.right.load((matrix, term), chunk.moved(start))) for term in terms]
            for row, row_factors in enumerate(factors):
                total = k.splat(row_factors[0] * vectors[0], chunk.lanes)
                for factor, vector in zip(row_factors[1:], vectors[1:], strict=True):
                    total = add_product(total, factor, vector)
                sums[row, chunk.whole] = sums[row, chunk.whole] + total
