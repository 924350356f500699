"""Any function of a byte, as a table of 256 bytes that stays in registers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.statements import Function
from lanewise.kernel.trace import buffer_parameter, tracing
from lanewise.ops.geometry import Geometry
from lanewise.ops.launch import streaming
from lanewise.ops.layout import Structure, elementwise
from lanewise.runtime.launch import Launch

ENTRIES = 256
_TILE = 16384  # Bytes in a task.


class Lookup(NamedTuple):
    """Takes the table, and bytes whose bits are the indices."""

    title: str = "table"
    fuses_stores: bool = False

    def accepts(self, number: int, array: Geometry) -> bool:
        is_table = number == 0
        return not is_table or array.is_row_major

    def results(self, table: Geometry, *others: Geometry) -> list[Geometry]:
        return [Geometry.dense(others[0].shape, table.dtype, others[0].order)]

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        _, x, result = arrays
        layout = elementwise(x, result)
        return Launch(
            LookupRecipe(x.dtype, result.dtype, layout.structure), layout.arguments, (), x.size
        )


class LookupRecipe(NamedTuple):
    source: DType
    result: DType
    structure: Structure

    @property
    def plan(self) -> str:
        return "one pass, with the table in registers"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes) as trace:
            entries = k.Array(buffer_parameter("table", self.result))
            (rows, length), (x, out) = self.structure.declare(x=self.source, out=self.result)
            tiles = (length + _TILE - 1) // _TILE
            cost = streaming(k.minimum(length, _TILE)) + 4
            for first, last in k.parallel_ranges(rows * tiles, cost=cost):
                table = entries[k.chunk(0, ENTRIES)]
                for task in k.loop(first, last, name="task"):
                    row, start = (task // tiles,), task % tiles * _TILE
                    end = k.minimum(start + _TILE, length)
                    for chunk in k.vector_loop(start, end, lanes=target.vector_bytes):
                        out.store(row, chunk, k.lookup(table, x.load(row, chunk).view(DType.uint8)))
        return trace.kernel("table")
