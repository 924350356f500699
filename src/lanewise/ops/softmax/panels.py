"""The kernel for long columns: three passes down a panel that is wide enough to stream.

Lanes lie across the columns. A *panel* is a run of neighbouring columns, a *strip* is as many of
them as are loaded at once, and a *band* is a range of positions down the panel, for one thread.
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


def in_panels(job: SoftmaxJob, vectors: int, keeps_exponentials: bool, folds: bool) -> None:
    """With `folds`, several positions are read as one wide one. They must lie end to end."""
    formula = job.formula
    lanes, element_bytes = formula.lanes * vectors, formula.dtype.bytes
    problems = job.columns
    copies = lanes if folds else 1
    if folds:
        job = _folded(job, copies)
        width = job.columns
    else:
        fitting = k.maximum(PANEL_BYTES // job.length // 256 * 256, NARROWEST_BYTES)
        all_columns = (problems + lanes - 1) & -lanes
        width = k.minimum(k.minimum(fitting, WIDEST_BYTES) // element_bytes, all_columns)
    panels_across = (job.columns + width - 1) // width
    band_length = k.maximum(LEAST_BAND // copies, (job.length + MOST_BANDS - 1) // MOST_BANDS)
    bands, panels = (job.length + band_length - 1) // band_length, job.outer * panels_across
    cost = streaming(k.minimum(band_length, job.length) * width * element_bytes)
    for first, last in row_ranges(panels, bands * cost, shareable=bands > panels):
        maxima = k.allocate(formula.key_dtype, (bands, width), "maxima")
        # `excesses` holds the rounding errors of compensated summation.
        totals, excesses = (
            k.allocate(formula.dtype, (bands, width), name) for name in ("totals", "excesses")
        )
        for index in k.loop(first, last, name="panel"):
            left = index % panels_across * width
            panel = _Panel(
                job,
                index // panels_across,
                left,
                k.minimum(width, job.columns - left),
                lanes,
                band_length,
            )
            for band in k.parallel_loop(bands, cost=cost, name="band"):
                panel.find_maxima(band, maxima)
            panel.merge(k.maximum, maxima, problems, copies)
            for band in k.parallel_loop(bands, cost=cost, name="band"):
                panel.find_totals(band, maxima, totals, excesses, keeps_exponentials)
            panel.merge(add, totals, problems, copies)
            for strip in k.partial_loop(panel.width, lanes=lanes):
                slot = (0, strip.whole)
                factor = formula.factor(maxima[slot], totals[slot])
                totals[slot] = factor  # From here on, the first band of `totals` holds the factors.
                if not formula.keeps_elements:
                    start = left + strip.start
                    results = k.chunk(panel.outer * problems + start, lanes, problems - start)
                    job.store((), results, factor)
            if formula.keeps_elements:
                for band in k.parallel_loop(bands, cost=cost, name="band"):
                    panel.finish(band, maxima, totals, keeps_exponentials)


def _folded(job: SoftmaxJob, copies: int) -> SoftmaxJob:
    """The same memory with `copies` times the columns, so that a few columns fill whole vectors."""

    def place(indices: Indices, chunk: k.Chunk) -> tuple[Indices, k.Chunk]:
        outer, position = indices[0], indices[1] * copies
        remaining = (job.length - position) * job.columns - chunk.start
        return (outer, position), chunk._replace(active=remaining)

    def load(indices: Indices, chunk: k.Chunk) -> k.Expr:
        indices, chunk = place(indices, chunk)
        return chunk.fill(job.load(indices, chunk), -math.inf)

    def store(indices: Indices, chunk: k.Chunk, value: k.Expr) -> None:
        job.store(*place(indices, chunk), value)

    reload = job.reload
    return job._replace(
        load=load,
        store=store if job.formula.keeps_elements else job.store,
        reload=None if reload is None else lambda indices, chunk: reload(*place(indices, chunk)),
        length=(job.length + copies - 1) // copies,
        columns=job.columns * copies,
    )


class _Panel:
    """The passes over the `width` columns that start at `left`."""

    def __init__(
        self,
        job: SoftmaxJob,
        outer: k.Expr,
        left: k.Expr,
        width: k.Expr,
        lanes: int,
        band_length: k.Expr,
    ) -> None:
        self.job, self.formula = job, job.formula
        self.outer, self.left, self.width, self.lanes, self.band_length = (
            outer,
            left,
            width,
            lanes,
            band_length,
        )

    def strips(self) -> Iterator[k.Chunk]:
        """Loop over the strips of the scratch arrays, which are padded to whole vectors."""
        return (k.chunk(start, self.lanes) for start in k.loop(0, self.width, self.lanes))

    def tiles(self, band: k.Expr) -> Iterator[tuple[k.Chunk, Iterator[k.Expr]]]:
        """Loop over a band in tiles. Each is a strip, with a loop over `TILE` positions of it."""
        end = k.minimum((band + 1) * self.band_length, self.job.length)
        for top in k.loop(band * self.band_length, end, TILE, name="top"):
            for strip in k.vector_loop(self.width, lanes=self.lanes):
                yield strip, k.loop(top, k.minimum(top + TILE, end), name="position")

    def load(self, position: k.Expr, strip: k.Chunk) -> k.Expr:
        return self.job.load((self.outer, position), strip.moved(self.left))

    def store(self, position: k.Expr, strip: k.Chunk, value: k.Expr) -> None:
        self.job.store((self.outer, position), strip.moved(self.left), value)

    def merge(self, combine: Combine, partials: k.Array, problems: k.Expr, copies: int) -> None:
        """Combine the partial results of all bands, and of a folded column's copies, in band 0."""
        for strip in self.strips():
            for band in k.loop(1, partials.shape[0], name="band"):
                partials[0, strip] = combine(partials[0, strip], partials[band, strip])
        if copies > 1:
            for problem in k.loop(problems, name="problem"):
                places = problem + problems * k.iota(copies)
                partials[0, places] = k.across_lanes(combine, partials[0, places])

    def find_maxima(self, band: k.Expr, maxima: k.Array) -> None:
        for strip in self.strips():
            maxima[band, strip] = self.formula.lowest(self.lanes)
        for strip, positions in self.tiles(band):
            maximum = k.Variable(maxima[band, strip.whole], "maximum")
            for position in positions:
                maximum.set(k.maximum(maximum.get(), self.load(position, strip)))
            maxima[band, strip.whole] = maximum.get()

    def find_totals(
        self, band: k.Expr, maxima: k.Array, totals: k.Array, excesses: k.Array, keep: bool
    ) -> None:
        for strip in self.strips():
            totals[band, strip] = excesses[band, strip] = 0
        for strip, positions in self.tiles(band):
            slot, maximum = (band, strip.whole), maxima[0, strip.whole]
            subtotal = k.Variable(k.constant(0, self.formula.dtype, self.lanes), "subtotal")
            for position in positions:
                exponential = self.formula.exponential(self.load(position, strip), maximum)
                subtotal.set(subtotal.get() + exponential)
                if keep:
                    self.store(position, strip, exponential)
            totals[slot], excesses[slot] = compensated(totals[slot], excesses[slot], subtotal.get())

    def finish(
        self, band: k.Expr, maxima: k.Array, factors: k.Array, kept_exponentials: bool
    ) -> None:
        for strip, positions in self.tiles(band):
            maximum, factor = maxima[0, strip.whole], factors[0, strip.whole]
            for position in positions:
                if kept_exponentials and self.job.reload is not None:
                    kept = self.job.reload((self.outer, position), strip.moved(self.left))
                else:
                    kept = self.formula.kept(self.load(position, strip), maximum)
                self.store(position, strip, self.formula.finish(kept, factor))
