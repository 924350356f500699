"""Running sums, products, maxima and minima along one axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.statements import Function
from lanewise.kernel.trace import tracing
from lanewise.ops.geometry import Geometry
from lanewise.ops.launch import streaming
from lanewise.ops.layout import Structure, along
from lanewise.ops.reduction import ReductionRule
from lanewise.runtime.launch import Launch

_STRIP_VECTORS = 4


class Scan(NamedTuple):
    kind: str
    axis: int

    def results(self, source: Geometry, *others: Geometry) -> list[Geometry]:
        return [Geometry.dense(source.shape, source.dtype, source.order)]

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        source, layout = arrays[0], along([self.axis], *arrays)
        recipe = ScanRecipe(self.kind, source.dtype, layout.structure)
        return Launch(recipe, layout.arguments, (), 16 * source.size)


class ScanRecipe(NamedTuple):
    """Elements are combined strictly in order, so a float sum rounds as NumPy's does."""

    kind: str
    dtype: DType
    structure: Structure

    @property
    def plan(self) -> str:
        is_across = len(self.structure.runs) == 3
        return "lanes lie across the columns" if is_across else "one element after another"

    def trace(self, target: Target) -> Function:
        combine = ReductionRule(self.kind, self.dtype)
        with tracing(target.vector_bytes, target.group) as trace:
            sizes, (source, result) = self.structure.declare(x=self.dtype, out=self.dtype)
            outer, length = sizes[:2]
            by_columns = len(sizes) == 3
            columns = sizes[2] if by_columns else k.constant(1)
            lanes = _STRIP_VECTORS * k.lanes(self.dtype) if by_columns and not target.group else 1
            strips = (columns + lanes - 1) // lanes
            cost = length + streaming(length * lanes * self.dtype.bytes)
            count = outer * strips
            for task in k.grid_loop(count) if target.group else k.parallel_loop(count, cost=cost):
                first = task % strips * lanes
                strip = k.chunk(first, lanes, columns - first if lanes > 1 else None)
                # A sum starts from -0.0, the only float whose addition keeps the sign of a zero.
                start = combine.identity(lanes)
                total = k.Variable(-start if self.kind == "sum" else start, "total")
                for position in k.loop(length, name="position"):
                    indices = (task // strips, position) if by_columns else (task,)
                    chunk = strip if by_columns else k.chunk(position, 1)
                    total.set(combine(total.get(), source.load(indices, chunk)))
                    result.store(indices, chunk, total.get())
        return trace.kernel(f"running_{self.kind}")
