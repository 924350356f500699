"""Kernels for an axis that is not innermost. Lanes lie across the columns, one problem each."""

from __future__ import annotations

from collections.abc import Iterator

from lanewise import kernel as k
from lanewise.kernel.reductions import compensated
from lanewise.ops.launch import GRAIN_BYTES
from lanewise.ops.softmax.conveyor import Conveyor
from lanewise.ops.softmax.formula import Job

TILE = 8  # Positions that are read side by side, and summed without compensation.
PANEL_BYTES = 256 << 10
NARROWEST_BYTES, WIDEST_BYTES = 1024, 4096
LEAST_BAND, MOST_BANDS = 512, 32
FEW_PANELS = 8  # With fewer, threads share each panel.


def in_strips(job: Job, vectors: int) -> None:
    """For short columns. One loop stores a strip, weighs the next, and loads the one after."""
    formula, width = job.formula, job.formula.lanes * vectors
    across = (job.columns + width - 1) // width
    size = job.length * width
    grain = GRAIN_BYTES // formula.dtype.bytes // size
    for begin, end in k.parallel_ranges(job.outer * across, grain=grain):
        conveyor = Conveyor(formula, size, width)
        kept = k.allocate(formula.dtype, size, "kept")
        factor = k.Variable(k.constant(0, formula.dtype, width), "factor")
        # The place of each strip in hand. Counting is much cheaper than dividing.
        outers = [k.Variable(begin // across, "outer") for _ in range(3)]
        starts = [k.Variable(begin % across * width, "start") for _ in range(3)]
        for _ in conveyor.steps(begin, end, finishing=formula.keeps_elements):
            outer, start = [each.get() for each in outers], [each.get() for each in starts]
            strip = [k.chunk(at, width, job.columns - at) for at in start]
            for position in k.loop(job.length, name="position"):
                slot = k.chunk(position * width, width)
                if formula.keeps_elements:
                    with k.when(conveyor.finishes):
                        result = formula.finish(kept[slot], factor.get())
                        job.store((outer[0], position), strip[0], result)
                with k.when(conveyor.weighs):
                    kept[slot] = conveyor.weigh(slot)
                with k.when(conveyor.takes):
                    conveyor.take(slot, job.load((outer[2], position), strip[2]))
            factor.set(formula.factor(*conveyor.advance(across_lanes=False)))
            if not formula.keeps_elements:
                with k.when(conveyor.weighs):
                    job.store((), strip[1].moved(outer[1] * job.columns), factor.get())
            wraps = start[2] + width >= job.columns
            outer.append(outer[2] + wraps.astype("int64"))
            start.append(k.where(wraps, 0, start[2] + width))
            for variable, value in zip(outers + starts, outer[1:] + start[1:], strict=True):
                variable.set(value)


def in_panels(job: Job, vectors: int, keeps_weights: bool) -> None:
    """For long columns: three passes down a panel that is wide enough to stream.

    A panel is cut into bands of positions, which threads can share.
    """
    formula, lanes, element = job.formula, job.formula.lanes * vectors, job.formula.dtype.bytes
    fitting = k.maximum(PANEL_BYTES // job.length // 256 * 256, NARROWEST_BYTES)
    width = k.minimum(k.minimum(fitting, WIDEST_BYTES) // element, job.columns + lanes - 1 & -lanes)
    across = (job.columns + width - 1) // width
    band = k.maximum(LEAST_BAND, (job.length + MOST_BANDS - 1) // MOST_BANDS)
    bands, panels = (job.length + band - 1) // band, job.outer * across
    grain = GRAIN_BYTES // element // (k.minimum(band, job.length) * width)
    panel_grain = k.where((panels < FEW_PANELS) & (bands > panels), FEW_PANELS, grain // bands)
    for first, last in k.parallel_ranges(panels, grain=panel_grain):
        peaks = k.allocate(formula.key_dtype, (bands, width), "peaks")
        totals, excesses = (
            k.allocate(formula.dtype, (bands, width), name) for name in ("totals", "excesses")
        )
        for index in k.loop(first, last, name="panel"):
            left = index % across * width
            panel = _Panel(
                job, index // across, left, k.minimum(width, job.columns - left), lanes, band
            )
            for each in k.parallel_loop(bands, grain=grain, name="band"):
                panel.find_peaks(each, peaks)
            for strip in panel.strips():
                for each in k.loop(1, bands, name="band"):
                    peaks[0, strip.whole] = k.maximum(
                        peaks[0, strip.whole], peaks[each, strip.whole]
                    )
            for each in k.parallel_loop(bands, grain=grain, name="band"):
                panel.find_totals(each, peaks, totals, excesses, keeps_weights)
            for strip in panel.strips():
                total = k.Sum(formula.dtype, lanes)
                for each in k.loop(bands, name="band"):
                    total.add(totals[each, strip.whole])
                totals[0, strip.whole] = factor = formula.factor(peaks[0, strip.whole], total.get())
                if not formula.keeps_elements:
                    job.store((), strip.moved(panel.outer * job.columns + left), factor)
            if formula.keeps_elements:
                for each in k.parallel_loop(bands, grain=grain, name="band"):
                    panel.finish(each, peaks, totals, keeps_weights)


class _Panel:
    def __init__(
        self, job: Job, outer: k.Expr, left: k.Expr, width: k.Expr, lanes: int, band: k.Expr
    ) -> None:
        self.job, self.formula = job, job.formula
        self.outer, self.left, self.width, self.lanes, self.band = outer, left, width, lanes, band

    def strips(self) -> Iterator[k.Chunk]:
        return k.partial_loop(self.width, lanes=self.lanes)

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

    def find_peaks(self, band: k.Expr, peaks: k.Array) -> None:
        for strip in self.strips():
            peaks[band, strip.whole] = self.formula.lowest(self.lanes)
        for strip, positions in self.tiles(band):
            peak = k.Variable(peaks[band, strip.whole], "peak")
            for position in positions:
                peak.set(k.maximum(peak.get(), self.load(position, strip)))
            peaks[band, strip.whole] = peak.get()

    def find_totals(
        self, band: k.Expr, peaks: k.Array, totals: k.Array, excesses: k.Array, keep: bool
    ) -> None:
        for strip in self.strips():
            totals[band, strip.whole] = excesses[band, strip.whole] = 0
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
