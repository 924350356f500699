"""A product with a few rows or a few columns, as dot products whose terms lie along the lanes.

The *thin* operand has the few lines, and the *broad* one the many. A tile would leave most of its
lanes empty, or would first transpose the whole of the broad one.
"""

from __future__ import annotations

from operator import add
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.statements import Function
from lanewise.kernel.trace import tracing
from lanewise.ops.fused import View
from lanewise.ops.layout import Structure
from lanewise.ops.products.tile import add_product

MOST_THIN_LINES = 6
_THIN_TOGETHER = 3


class DotsRecipe(NamedTuple):
    """The operands are laid out as (batch, lines, depth), the result as (batch, thin, broad)."""

    dtype: DType
    structures: tuple[Structure, ...]
    thin_lines: int
    is_left_thin: bool

    @property
    def plan(self) -> str:
        return "dot products, with the terms along the lanes"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes) as trace:
            declared = [
                structure.declare(f"{name}_", **{name: self.dtype})
                for name, structure in zip(("left", "right", "out"), self.structures, strict=True)
            ]
            left, right, out = (view for _, (view,) in declared)
            thin, broad = (left, right) if self.is_left_thin else (right, left)
            (batch, _, depth), lines = declared[0][0], declared[2][0][-1]
            # Each pair of lines has its sums in a register.
            share = 2 if self.thin_lines == 1 else 4
            together = min(target.registers // share, k.lanes(self.dtype), 8)
            _Dots(thin, broad, out, self.thin_lines, depth, together).run(batch, lines)
        return trace.kernel("matmul")


class _Dots(NamedTuple):
    thin: View
    broad: View
    out: View
    thin_lines: int
    depth: k.Expr
    together: int  # Lines of the broad operand.

    def run(self, batch: k.Expr, lines: k.Expr) -> None:
        lanes, groups = k.lanes(self.out.dtype), (lines + self.together - 1) // self.together
        cost = (self.depth + 64) * self.together * (self.thin_lines + 2) >> 6
        for begin, end in k.parallel_ranges(batch * groups, cost=cost):
            pitch = (self.depth + lanes) & -lanes
            staged = k.allocate(self.out.dtype, (self.thin_lines, pitch), "thin")
            for matrix in k.loop(begin // groups, (end - 1) // groups + 1, name="matrix"):
                for line in k.loop(self.thin_lines, name="line"):
                    for chunk in k.vector_loop(self.depth, lanes=lanes):
                        staged[line, chunk.whole] = chunk.fill(
                            self.thin.load((matrix, line), chunk), 0
                        )
                first = k.maximum(begin - matrix * groups, 0)
                last = k.minimum(end - matrix * groups, groups)
                for group in k.loop(first, last, name="group"):
                    start = group * self.together
                    for top in range(0, self.thin_lines, _THIN_TOGETHER):
                        thin_lines = range(top, min(top + _THIN_TOGETHER, self.thin_lines))
                        self._tile(staged, matrix, thin_lines, start, lines)

    def _tile(
        self, staged: k.Array, matrix: k.Expr, thin_lines: range, start: k.Expr, lines: k.Expr
    ) -> None:
        """Lines past the last repeat it, and are not stored."""
        dtype, lanes = self.out.dtype, k.lanes(self.out.dtype)
        broad_lines = [k.let(k.minimum(start + line, lines - 1)) for line in range(self.together)]
        zero = k.constant(0, dtype, lanes)
        sums = [[k.Variable(zero, "sum") for _ in broad_lines] for _ in thin_lines]
        for chunk in k.vector_loop(self.depth, lanes=lanes):
            factors = [staged[line, chunk.whole] for line in thin_lines]
            for place, broad_line in enumerate(broad_lines):
                terms = k.let(chunk.fill(self.broad.load((matrix, broad_line), chunk), 0))
                for row, factor in zip(sums, factors, strict=True):
                    row[place].set(add_product(row[place].get(), factor, terms))
        for line, row in zip(thin_lines, sums, strict=True):
            runs = k.across_each(add, [total.get() for total in row])
            totals = k.shuffle([runs], range(0, lanes, lanes // self.together))
            self.out.store((matrix, line), k.chunk(start, self.together, lines - start), totals)
