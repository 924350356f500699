"""A copy, whose load and store functions may do anything else."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.statements import Function
from lanewise.kernel.trace import current, tracing
from lanewise.kernel.views import Indices, doubled
from lanewise.ops.geometry import Geometry, spans_in_place
from lanewise.ops.launch import streaming
from lanewise.ops.layout import Structure, elementwise
from lanewise.runtime.launch import Launch

_TILE, _NARROW = 4096, 128


def tiles(
    structure: Structure, rows: k.Expr, length: k.Expr, lanes: int
) -> Iterator[tuple[Indices, k.Chunk]]:
    """Every chunk, in tiles that threads share. Narrow ones keep a transposed array in cache."""
    if current().group:
        chunks = k.let((length + lanes - 1) // lanes, "chunks")
        for index in k.grid_loop(rows * chunks):
            start = index % chunks * lanes
            yield (index // chunks,), k.chunk(start, lanes, length - start)
        return
    width = k.minimum(length, _TILE if all(structure.contiguous) else _NARROW)
    height, across = k.let(_TILE // width, "height"), k.let((length - 1) // width + 1, "across")
    for task in k.parallel_loop(((rows - 1) // height + 1) * across, cost=streaming(8 * _TILE)):
        top, left = task // across * height, task % across * width
        for row in k.loop(top, k.minimum(top + height, rows), name="row"):
            for piece in k.vector_loop(
                left, k.minimum(left + width, length), lanes=lanes, unroll=2
            ):
                yield (row,), piece


class Copy(NamedTuple):
    dtype: DType | None = None  # Of the result's parts, if it is not the source's.
    takes_complex: bool = True

    def results(self, source: Geometry, *others: Geometry) -> list[Geometry]:
        result = Geometry.dense(source.shape, self.dtype or source.dtype, source.order)
        return [result._replace(is_complex=source.is_complex)]

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        (source, result), layout = arrays, elementwise(*arrays)
        recipe = CopyRecipe(source.dtype, result.dtype, source.is_complex, layout.structure)
        return Launch(recipe, layout.arguments, spans_in_place(source, result), 8 * source.size)


class CopyRecipe(NamedTuple):
    source: DType
    result: DType
    is_complex: bool
    structure: Structure

    @property
    def plan(self) -> str:
        return "elementwise: one pass, in tiles"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes, target.group) as trace:
            sizes, views = self.structure.declare(x=self.source, out=self.result)
            source, result = (view.in_pairs() if self.is_complex else view for view in views)
            for at, piece in tiles(self.structure, sizes[0], sizes[1], k.lanes(DType.float32)):
                floats = doubled(piece) if self.is_complex else piece
                result.store(at, floats, source.load(at, floats).astype(self.result))
        return trace.kernel("elementwise")
