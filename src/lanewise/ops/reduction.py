"""Sums, products, maxima and minima along any axes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.statements import Function
from lanewise.kernel.trace import tracing
from lanewise.ops.fused import View
from lanewise.ops.geometry import Geometry
from lanewise.ops.launch import row_ranges, streaming
from lanewise.ops.layout import Structure, along
from lanewise.ops.spread import Share, Spread
from lanewise.runtime.launch import Launch

# A float sum goes in short runs, which are added up in float64. Kahan's way would turn inf to NaN.
_RUN = 2048  # Along a row.
_TILE = 8  # Down a column.
_LONGEST_SHORT_ROW, _SHORT_ROWS = 256, 4  # Such rows go several at a time.
_STRIP_VECTORS = 4  # Of neighbouring columns, which go down a tile together.
_PANEL = 512  # Columns that are reduced together.
_LEAST_BAND, _MOST_BANDS = 1 << 15, 64  # Threads share one long problem in bands.


class Reduce(NamedTuple):
    """The result keeps the axes, with a size of 1."""

    kind: str  # sum, product, max or min.
    axes: tuple[int, ...]

    def results(self, source: Geometry, *others: Geometry) -> list[Geometry]:
        shape = [1 if axis in self.axes else size for axis, size in enumerate(source.shape)]
        return [Geometry.dense(shape, source.dtype, source.order)]

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        source, result = arrays
        # With a stride of 0 along the reduced axes, the result has the source's shape.
        broadcast = result.restrided(
            source.shape,
            lambda strides: [0 if axis in self.axes else step for axis, step in enumerate(strides)],
        )
        layout = along(self.axes, source, broadcast)
        sizes = layout.estimates
        spread = target.group and Spread.of(sizes, source.dtype, source.dtype, target.group)
        in_bands = not spread and math.prod(sizes[1:]) >= 2 * _LEAST_BAND
        length = math.prod(source.shape[axis] for axis in self.axes)
        is_short = not spread and len(sizes) == 2 and length in range(_LONGEST_SHORT_ROW + 1)
        is_narrow = len(sizes) == 3 and sizes[2] * source.dtype.bytes <= target.vector_bytes
        recipe = ReduceRecipe(
            self.kind, source.dtype, layout.structure, in_bands, spread, is_short, is_narrow
        )
        spans = source.span(False), result.span(True)
        return Launch(recipe, layout.arguments, spans, 4 * source.size)


@dataclass
class ReductionRule:
    """Combines two values when it is called. A maximum or a minimum passes on a NaN."""

    kind: str
    dtype: DType

    @property
    def total(self) -> DType:
        """The dtype in which runs are combined."""
        return DType.float64 if self.kind == "sum" and self.dtype.is_float else self.dtype

    def identity(self, lanes: int) -> k.Expr:
        low, high = (-math.inf, math.inf) if self.dtype.is_float else self._limits
        identities = {"sum": 0, "product": 1, "max": low, "min": high}
        return k.constant(identities[self.kind], self.dtype, lanes)

    @property
    def _limits(self) -> tuple[float, float]:
        return self.dtype.lowest, self.dtype.highest

    def __call__(self, first: k.Expr, second: k.Expr) -> k.Expr:
        if self.kind == "sum":
            return first + second
        if self.kind == "product":
            return first * second
        extreme = (k.maximum if self.kind == "max" else k.minimum)(first, second)
        return k.where(first != first, first, extreme)


def reduce_row(
    combine: ReductionRule, source: View, row: k.Expr, begin: k.Expr, end: k.Expr
) -> k.Expr:
    """Reduce a range of a row to one scalar, of the rule's `total` dtype."""
    lanes = k.lanes(combine.dtype)
    total = k.Variable(combine.identity(1).astype(combine.total))
    for start in k.loop(begin, end, _RUN, name="run"):
        run = k.Variable(combine.identity(lanes), "run")
        for chunk in k.vector_loop(start, k.minimum(start + _RUN, end), lanes=lanes, unroll=4):
            source.prefetch((row,), chunk)
            terms = chunk.fill(source.load((row,), chunk), combine.identity(1))
            run.set(combine(run.get(), k.fold(combine, terms, lanes)))
        total.set(combine(total.get(), k.across_lanes(combine, run.get()).astype(combine.total)))
    return total.get()


class ReduceRecipe(NamedTuple):
    kind: str
    dtype: DType
    structure: Structure
    in_bands: bool
    spread: Spread | None
    has_short_rows: bool = False
    is_narrow: bool = False  # One vector holds all the columns.

    @property
    def plan(self) -> str:
        if self.spread:
            return str(self.spread)
        lanes = "across the columns" if len(self.structure.runs) == 3 else "along each row"
        return f"lanes lie {lanes}" + (", in bands that threads share" if self.in_bands else "")

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes, target.group) as trace:
            sizes, (source, result) = self.structure.declare(x=self.dtype, out=self.dtype)
            combine = ReductionRule(self.kind, self.dtype)
            if self.spread:
                self._on_gpu(combine, source, result, sizes)
            elif len(sizes) == 3:
                self._columns(combine, source, result, sizes)
            elif self.has_short_rows:
                self._short_rows(combine, source, result, sizes)
            else:
                self._rows(combine, source, result, sizes)
        return trace.kernel(self.kind)

    def _on_gpu(
        self, combine: ReductionRule, source: View, result: View, sizes: list[k.Expr]
    ) -> None:
        plan = self.spread
        assert plan
        outer, length = sizes[:2]
        columns = sizes[2] if len(sizes) == 3 else k.constant(1)
        parts = 1 if plan.held else plan.parts(outer * columns, length)
        totals = k.allocate(self.dtype, (0 if plan.held else parts, outer * columns), "totals")

        def store(share: Share, total: k.Expr) -> None:
            indices, chunk = share.place(k.constant(0))
            result.store(indices, k.chunk(chunk.start, 1), total)

        for share in plan.shares(outer, length, columns, parts):
            run = k.Variable(combine.identity(plan.lanes), "run")
            for indices, chunk in share.places():
                so_far = run.get()
                terms = chunk.fill(source.load(indices, chunk), combine.identity(1))
                run.set(combine(so_far, terms))
            total = share.across(combine, run.get())
            with k.when(share.leads):
                if plan.held:
                    store(share, total)
                else:
                    totals[share.part, share.problem] = total
        if plan.held:
            return
        for share in plan.shares(outer, length, columns):  # A second grid merges the parts.
            run = k.Variable(combine.identity(1), "run")
            for part in k.loop(share.rank, parts, plan.width):
                run.set(combine(run.get(), totals[part, share.problem]))
            total = share.across(combine, run.get())
            with k.when(share.leads):
                store(share, total)

    def _band_count(self, elements: k.Expr) -> k.Expr:
        bands = k.minimum(elements // _LEAST_BAND + 1, _MOST_BANDS)
        return k.let(bands if self.in_bands else k.constant(1), "bands")

    def _bands(self, bands: k.Expr, length: k.Expr) -> Iterator[tuple[k.Expr, k.Expr, k.Expr]]:
        """Loop over the bands, with the number, start and end of each."""
        for band in k.parallel_loop(bands, name="band") if self.in_bands else [k.constant(0)]:
            yield band, band * length // bands, (band + 1) * length // bands

    def _rows(
        self, combine: ReductionRule, source: View, result: View, sizes: list[k.Expr]
    ) -> None:
        rows, length = sizes
        wide = combine.total
        bands = self._band_count(length)
        for first, last in row_ranges(rows, streaming(4 * length) + 4, shareable=bands > 1):
            totals = k.allocate(wide, _MOST_BANDS, "totals")
            for row in k.loop(first, last, name="row"):
                for band, begin, end in self._bands(bands, length):
                    totals[band] = reduce_row(combine, source, row, begin, end)
                for band in k.loop(1, bands):
                    totals[0] = combine(totals[0], totals[band])
                result.store((row,), k.chunk(0, 1), totals[0].astype(self.dtype))

    def _short_rows(
        self, combine: ReductionRule, source: View, result: View, sizes: list[k.Expr]
    ) -> None:
        """They share the loop's overhead, and the steps across their lanes."""
        rows, length = sizes
        lanes = k.lanes(self.dtype)
        count = min(_SHORT_ROWS, lanes)
        cost = streaming(4 * count * length) + 4
        for group in k.parallel_loop((rows + count - 1) // count, cost=cost, name="group"):
            members = [k.let(k.minimum(group * count + row, rows - 1)) for row in range(count)]
            runs = [k.Variable(combine.identity(lanes), "run") for _ in members]
            for chunk in k.vector_loop(length, lanes=lanes):
                for row, run in zip(members, runs, strict=True):
                    terms = chunk.fill(source.load((row,), chunk), combine.identity(1))
                    run.set(combine(run.get(), terms))
            totals = k.across_each(combine, [run.get() for run in runs])
            for number, row in enumerate(members):
                with k.when(group * count + number < rows):
                    result.store((row,), k.chunk(0, 1), k.lane(totals, number * lanes // count))

    def _columns(
        self, combine: ReductionRule, source: View, result: View, sizes: list[k.Expr]
    ) -> None:
        outer, length, columns = sizes
        lanes = k.lanes(self.dtype) * (1 if self.is_narrow else _STRIP_VECTORS)
        wide = combine.total
        across = (columns - 1) // _PANEL + 1
        size = length * k.minimum(columns, _PANEL)
        bands = self._band_count(size)
        for first, last in row_ranges(outer * across, streaming(4 * size), shareable=bands > 1):
            totals = k.allocate(wide, (bands, _PANEL), "totals")
            for panel in k.loop(first, last, name="panel"):
                outer_index, left = panel // across, panel % across * _PANEL
                width = k.minimum(_PANEL, columns - left)
                for band, begin, end in self._bands(bands, length):
                    for start in k.loop(0, width, lanes):
                        totals[band, k.chunk(start, lanes)] = combine.identity(lanes).astype(wide)
                    for top in k.loop(begin, end, _TILE, name="top"):
                        for strip in k.vector_loop(width, lanes=lanes):
                            run = k.Variable(combine.identity(lanes))
                            slot = (band, strip.whole)
                            for position in k.loop(top, k.minimum(top + _TILE, end)):
                                terms = source.load((outer_index, position), strip.moved(left))
                                run.set(combine(run.get(), terms))
                            totals[slot] = combine(totals[slot], run.get().astype(wide))
                for strip in k.partial_loop(width, lanes=lanes):
                    slot = (k.constant(0), strip.whole)
                    for band in k.loop(1, bands):
                        totals[slot] = combine(totals[slot], totals[band, strip.whole])
                    result.store(
                        (outer_index, 0), strip.moved(left), totals[slot].astype(self.dtype)
                    )
