"""One kernel for several passes along each row, such as a norm's. The row stays in cache."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.statements import Function
from lanewise.kernel.trace import tracing
from lanewise.ops.fused import View
from lanewise.ops.geometry import Geometry
from lanewise.ops.launch import streaming
from lanewise.ops.layout import Structure, by_rows
from lanewise.ops.reduction import ReductionRule, reduce_row
from lanewise.ops.spread import Share, Spread
from lanewise.runtime.launch import Launch

# A pass is a kind of reduction, or a map over each element of the row, or a map of one value.
EACH_ELEMENT, ONCE = "each element", "once"


def launch_rows(
    kinds: Sequence[str], axes: Sequence[int], arrays: Sequence[Geometry], target: Target
) -> Launch:
    """Each pass has a source and a result. All have one shape, and `axes` make up its rows.

    An array with one element for each row has a stride of 0 along the row.
    """
    layout = by_rows(axes, *arrays)
    spread = target.group and Spread.for_passes(layout.estimates[1], target.group)
    dtypes = tuple(array.dtype for array in arrays)
    recipe = RowsRecipe(tuple(kinds), dtypes, layout.structure, spread)
    return Launch(recipe, layout.arguments, (), 4 * len(kinds) * arrays[0].size)


class RowsRecipe(NamedTuple):
    kinds: tuple[str, ...]
    dtypes: tuple[DType, ...]
    structure: Structure
    spread: Spread | None  # For a GPU.

    @property
    def plan(self) -> str:
        return f"{len(self.kinds)} passes along each row, while it is in cache"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes, target.group) as trace:
            arrays = {f"array_{number}": dtype for number, dtype in enumerate(self.dtypes)}
            (rows, length), views = self.structure.declare(**arrays)
            passes = list(zip(self.kinds, views[::2], views[1::2], strict=True))
            if self.spread:
                for share in self.spread.shares(rows, length, k.constant(1)):
                    for kind, source, result in passes:
                        _one_shared_pass(kind, source, result, share)
            else:
                cost = (streaming(4 * length) + 8) * len(self.kinds)
                for row in k.parallel_loop(rows, cost=cost, name="row"):
                    for kind, source, result in passes:
                        _one_pass(kind, source, result, row, length)
        return trace.kernel("rows")


def _one_pass(kind: str, source: View, result: View, row: k.Expr, length: k.Expr) -> None:
    first = k.chunk(0, 1)
    if kind == EACH_ELEMENT:
        for chunk in k.vector_loop(length, lanes=k.lanes(DType.float32)):
            result.store((row,), chunk, source.load((row,), chunk))
    elif kind == ONCE:
        result.store((row,), first, source.load((row,), first))
    else:
        total = reduce_row(ReductionRule(kind, source.dtype), source, row, k.constant(0), length)
        result.store((row,), first, total.astype(source.dtype))


def _one_shared_pass(kind: str, source: View, result: View, share: Share) -> None:
    """Surplus threads read nothing, since another block may be writing the row that they repeat."""
    row, first = (share.outer,), k.chunk(0, 1)
    if kind == EACH_ELEMENT:
        with k.when(share.exists):
            for _, chunk in share.places():
                result.store(row, chunk, k.splat(source.load(row, chunk), chunk.lanes))
    elif kind == ONCE:
        with k.when(share.leads):
            result.store(row, first, source.load(row, first))
    else:
        combine = ReductionRule(kind, source.dtype)
        partial = k.Variable(combine.identity(share.plan.lanes), "partial")
        with k.when(share.exists):
            for _, chunk in share.places():
                so_far = partial.get()
                elements = chunk.fill(source.load(row, chunk), combine.identity(1))
                partial.set(combine(so_far, elements))
        total = share.across(combine, partial.get())
        with k.when(share.leads):
            result.store(row, first, total)
    k.barrier()
