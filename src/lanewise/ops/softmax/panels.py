"""The kernel for long columns: three passes down a panel that is wide enough to stream.

Lanes lie across the columns. A panel is cut into bands of positions, which threads can share.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from operator import add

from lanewise import kernel as k
from lanewise.kernel.reductions import Combine, compensated
from lanewise.kernel.views import Indices
from lanewise.ops.launch import row_ranges, streaming
from lanewise.ops.softmax.job import SoftmaxJob

TILE = 8  # Positions that are read side by side, and summed without compensation.
PANEL_BYTES = 256 << 10
NARROWEST_BYTES, WIDEST_BYTES = 1024, 4096
LEAST_BAND, MOST_BANDS = 512, 32


def in_panels(job: SoftmaxJob, vectors: int, keeps_weights: bool, folds: bool) -> None:
    """With `folds`, positions must lie end to end, and several are taken as one wide position."""
    formula, lanes, element = job.formula, job.formula.lanes * vectors, job.formula.dtype.bytes
    problems, copies = job.columns, lanes if folds else 1
    if folds:
        job = _folded(job, copies)
        width = job.columns
    else:
        fitting = k.maximum(PANEL_BYTES // job.length // 256 * 256, NARROWEST_BYTES)
        width = k.minimum(
            k.minimum(fitting, WIDEST_BYTES) // element, problems + lanes - 1 & -lanes
        )
    across = (job.columns + width - 1) // width
    band = k.maximum(LEAST_BAND // copies, (job.length + MOST_BANDS - 1) // MOST_BANDS)
    bands, panels = (job.length + band - 1) // band, job.outer * across
    cost = streaming(k.minimum(band, job.length) * width * element)
    for first, last in row_ranges(panels, bands * cost, shareable=bands > panels):
        peaks = k.allocate(formula.key_dtype, (bands, width), "peaks")
        totals, excesses = (
            k.allocate(formula.dtype, (bands, width), name) for name in ("totals", "excesses")
        )
        for index in k.loop(first, last, name="panel"):
            left = index % across * width
            panel = _Panel(
                job, index // across, left, k.minimum(width, job.columns - left), lanes, band
            )
            for each in k.parallel_loop(bands, cost=cost, name="band"):
                panel.find_peaks(each, peaks)
            panel.merge(k.maximum, peaks, problems, copies)
            for each in k.parallel_loop(bands, cost=cost, name="band"):
                panel.find_totals(each, peaks, totals, excesses, keeps_weights)
            panel.merge(add, totals, problems, copies)
            for strip in k.partial_loop(panel.width, lanes=lanes):
                at = (0, strip.whole)
                totals[at] = factor = formula.factor(peaks[at], totals[at])
                if not formula.keeps_elements:
                    start = left + strip.start
                    job.store(
                        (), k.chunk(panel.outer * problems + start, lanes, problems - start), factor
                    )
            if formula.keeps_elements:
                for each in k.parallel_loop(bands, cost=cost, name="band"):
                    panel.finish(each, peaks, totals, keeps_weights)


def _folded(job: SoftmaxJob, copies: int) -> SoftmaxJob:
    """The same memory with `copies` times the columns, so that a few columns fill whole vectors."""

    def place(at: Indices, piece: k.Chunk) -> tuple[Indices, k.Chunk]:
        outer, position = at[0], at[1] * copies
        left = (job.length - position) * job.columns - piece.start
        return (outer, position), piece._replace(active=left)

    def load(at: Indices, piece: k.Chunk) -> k.Expr:
        at, piece = place(at, piece)
        return piece.fill(job.load(at, piece), -math.inf)

    def store(at: Indices, piece: k.Chunk, value: k.Expr) -> None:
        job.store(*place(at, piece), value)

    reload = job.reload
    return job._replace(
        load=load,
        store=store if job.formula.keeps_elements else job.store,
        reload=None if reload is None else lambda at, piece: reload(*place(at, piece)),
        length=(job.length + copies - 1) // copies,
        columns=job.columns * copies,
    )


class _Panel:
    def __init__(
        self, job: SoftmaxJob, outer: k.Expr, left: k.Expr, width: k.Expr, lanes: int, band: k.Expr
    ) -> None:
        self.job, self.formula = job, job.formula
        self.outer, self.left, self.width, self.lanes, self.band = outer, left, width, lanes, band

    def strips(self) -> Iterator[k.Chunk]:
        """For the panel's own arrays, which are padded to whole vectors."""
        return (k.chunk(start, self.lanes) for start in k.loop(0, self.width, self.lanes))

    def tiles(self, band: k.Expr) -> Iterator[tuple[k.Chunk, Iterator[k.Expr]]]:
        """Each strip of each few positions in a band, with a loop over those positions."""
        end = k.minimum((band + 1) * self.band, self.job.length)
        for top in k.loop(band * self.band, end, TILE, name="top"):
            for strip in k.vector_loop(self.width, lanes=self.lanes):
                yield strip, k.loop(top, k.minimum(top + TILE, end), name="position")

    def load(self, position: k.Expr, strip: k.Chunk) -> k.Expr:
        return self.job.load((self.outer, position), strip.moved(self.left))

    def store(self, position: k.Expr, strip: k.Chunk, value: k.Expr) -> None:
        self.job.store((self.outer, position), strip.moved(self.left), value)

    def merge(self, combine: Combine, figures: k.Array, problems: k.Expr, copies: int) -> None:
        """Gather the figures of every band, and of a folded column's copies, in the first band."""
        for strip in self.strips():
            for band in k.loop(1, figures.shape[0], name="band"):
                figures[0, strip] = combine(figures[0, strip], figures[band, strip])
        if copies > 1:
            for problem in k.loop(problems, name="problem"):
                places = problem + problems * k.iota(copies)
                figures[0, places] = k.across_lanes(combine, figures[0, places])

    def find_peaks(self, band: k.Expr, peaks: k.Array) -> None:
        for strip in self.strips():
            peaks[band, strip] = self.formula.lowest(self.lanes)
        for strip, positions in self.tiles(band):
            peak = k.Variable(peaks[band, strip.whole], "peak")
            for position in positions:
                peak.set(k.maximum(peak.get(), self.load(position, strip)))
            peaks[band, strip.whole] = peak.get()

    def find_totals(
        self, band: k.Expr, peaks: k.Array, totals: k.Array, excesses: k.Array, keep: bool
    ) -> None:
        for strip in self.strips():
            totals[band, strip] = excesses[band, strip] = 0
        for strip, positions in self.tiles(band):
            at, peak = (band, strip.whole), peaks[0, strip.whole]
            subtotal = k.Variable(k.constant(0, self.formula.dtype, self.lanes), "subtotal")
            for position in positions:
                weight = self.formula.weight(self.load(position, strip), peak)
                subtotal.set(subtotal.get() + weight)
                if keep:
                    self.store(position, strip, weight)
            totals[at], excesses[at] = compensated(totals[at], excesses[at], subtotal.get())

    def finish(self, band: k.Expr, peaks: k.Array, factors: k.Array, kept_weights: bool) -> None:
        for strip, positions in self.tiles(band):
            peak, factor = peaks[0, strip.whole], factors[0, strip.whole]
            for position in positions:
                if kept_weights and self.job.reload is not None:
                    kept = self.job.reload((self.outer, position), strip.moved(self.left))
                else:
                    kept = self.formula.kept(self.load(position, strip), peak)
                self.store(position, strip, self.formula.finish(kept, factor))
