"""The four-step kernel, for one transform at a time, which it takes as a matrix of `height` rows.

Lanes lie across the columns for the first transforms. After twiddles and a transpose they lie
across the rows for the second, whose results come out in order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

from lanewise import kernel as k
from lanewise.kernel.trace import scalar_parameter
from lanewise.ops.fourier.codelets import Complex, untangle
from lanewise.ops.fourier.job import LINES_AHEAD, Chirps, Form, FourierJob, TransformSide
from lanewise.ops.fourier.passes import ComplexSlots, Planes
from lanewise.ops.fourier.plan import FourierPlan
from lanewise.ops.launch import row_ranges

Source: TypeAlias = Callable[[k.Chunk], Complex]
Sink: TypeAlias = Callable[[k.Chunk, Complex], None]

PANEL_VECTORS = 4
MOST_PARTS = 32  # Of a transform that threads share. Each has a work area, touched only if used.


def as_matrices(job: FourierJob, plan: FourierPlan) -> None:
    shape, lanes = _Shape(job, plan), k.lanes(job.dtype)
    roots, chirps = job.tables(plan.chirps)
    for begin, end in row_ranges(job.outer, job.cost, shareable=k.constant(plan.in_panels)):
        matrix = _Matrix(job, plan, shape)
        padded = _row_buffer(job, job.inner) if plan.chirps else None
        buffer = _row_buffer(job, job.points + 1 if job.form is not Form.plain else k.constant(0))

        def mirrored(chunk: k.Chunk) -> Complex:
            """The buffer read backwards: element `points - i`, for each `i` of the chunk."""
            value = buffer[k.chunk(job.points - chunk.start - (lanes - 1), lanes)]
            return Complex(*(k.shuffle([part], reversed(range(lanes))) for part in value))

        def untangled(chunk: k.Chunk) -> Complex:
            assert roots is not None
            return untangle(buffer[chunk], mirrored(chunk), roots[chunk])[0]

        for row in k.loop(begin, end, name="row"):
            transform = partial(matrix.transform, row)
            if padded and chirps:
                transform = partial(_convolve, job, transform, padded, chirps)
            load, store = partial(job.source.load, (row,)), partial(job.result.store, (row,))
            if job.form is Form.plain:
                if job.source.is_real:
                    store = partial(_store_with_real_start, job, store, k.constant(True))
                elif job.must_find_real_rows(plan.chirps):
                    store = partial(_store_with_real_start, job, store, _is_real(job, load))
                transform(load, store)
            elif job.form is Form.from_real:
                transform(load, buffer.__setitem__)
                buffer[k.chunk(job.points, 1)] = buffer[k.constant(0)]
                for chunk in _chunks(job.points, lanes, plan):
                    store(chunk, untangled(chunk))
                # The ends are real. Storing the first one again keeps a test out of that loop.
                sums = buffer[k.constant(0)]
                for end in k.loop(0, job.points + 1, job.points, name="end"):
                    re = 2 * (sums.re + k.where(end == 0, sums.im, -sums.im))
                    store(k.chunk(end, 1), Complex(re, job.real_zero))
            else:
                count = job.source.points
                for chunk in _chunks(count, lanes, plan):
                    buffer[chunk] = load(chunk)
                for chunk in k.partial_loop(count, job.points + 1, lanes=lanes):
                    buffer[chunk] = Complex.zero(job.dtype, lanes)
                for edge in (0, job.points):
                    buffer.memory[buffer.offsets[1] + edge] = 0
                if job.form is Form.to_real:
                    transform(untangled, store)
                else:
                    transform(lambda chunk: buffer[chunk].plus(mirrored(chunk).conjugate), store)


def _is_real(job: FourierJob, load: Source) -> k.Expr:
    """Whether a row has no imaginary parts. For most rows, the first vector settles it."""
    lanes = k.lanes(job.dtype)
    start, is_real = k.Variable(0, "start"), k.Variable(True, "is_real")
    for _ in k.while_loop(lambda: is_real.get() & (start.get() < job.points)):
        chunk = k.chunk(start.get(), lanes, job.points - start.get())
        is_real.set(~k.any_lane(chunk.fill(load(chunk).im, 0) != 0))
        start.set(chunk.start + lanes)
    return is_real.get()


def _store_with_real_start(
    job: FourierJob, store: Sink, is_real: k.Expr, chunk: k.Chunk, value: Complex
) -> None:
    """Only one vector holds the first bin, so a branch costs less than a mask on every vector."""
    im = k.Variable(value.im, "im")
    with k.when((chunk.start == 0) & is_real):
        im.set(k.where(k.iota(chunk.lanes) == 0, job.real_zero, value.im))
    store(chunk, value._replace(im=im.get()))


def _row_buffer(job: FourierJob, length: k.Expr) -> Planes:
    """With a vector of zeros on each side, so that whole vectors can be read anywhere in it."""
    lanes = k.lanes(job.dtype)
    pitch = (length + 3 * lanes) & -lanes
    planes = Planes(k.allocate(job.dtype, 2 * pitch, "row"), k.constant(lanes), pitch + lanes)
    for start in (-lanes, length):
        planes[k.chunk(start, lanes)] = Complex.zero(job.dtype, lanes)
    return planes


def _chunks(length: k.Expr, lanes: int, plan: FourierPlan) -> Iterator[k.Chunk]:
    """A vector loop, which threads share if the transform is long."""
    if not plan.in_panels:
        yield from k.vector_loop(length, lanes=lanes)
        return
    for first, last in k.parallel_ranges((length + 1023) >> 10, cost=400):
        yield from k.vector_loop(first << 10, k.minimum(last << 10, length), lanes=lanes)


def _convolve(
    job: FourierJob,
    transform: Callable[[Source, Sink], None],
    buffer: Planes,
    tables: Chirps,
    source: Source,
    sink: Sink,
) -> None:
    """Bluestein's method. The inverse transform is the forward one, between conjugates."""
    chirp, kernel = tables

    def within(chunk: k.Chunk) -> k.Chunk:
        remaining = job.points - chunk.start
        active = remaining if chunk.active is None else k.minimum(chunk.active, remaining)
        return chunk._replace(active=active)

    def chirped(chunk: k.Chunk) -> Complex:
        parts = [k.Variable(k.constant(0, job.dtype, chunk.lanes)) for _ in range(2)]
        with k.when(chunk.start < job.points):
            product = source(within(chunk)).times(chirp[chunk])
            for variable, part in zip(parts, product, strict=True):
                variable.set(within(chunk).fill(part, 0))
        return Complex(*(variable.get() for variable in parts))

    def keep(chunk: k.Chunk, value: Complex) -> None:
        buffer[chunk] = value.times(kernel[chunk]).conjugate

    def finish(chunk: k.Chunk, value: Complex) -> None:
        with k.when(chunk.start < job.points):
            sink(within(chunk), value.conjugate.times(chirp[chunk]))

    transform(chirped, keep)
    transform(buffer.__getitem__, finish)


class _Shape:
    """The matrix's sizes. A panel is some vectors of columns or, after the transpose, of rows."""

    def __init__(self, job: FourierJob, plan: FourierPlan) -> None:
        lanes = k.lanes(job.dtype)
        self.height = scalar_parameter("height")
        self.width = scalar_parameter("width")
        # Where each step's passes are in their table, and where the twiddles between them are.
        self.first_passes = scalar_parameter("first_passes")
        self.second_passes = scalar_parameter("second_passes")
        self.fine = scalar_parameter("fine")
        self.coarse = scalar_parameter("coarse") if plan.in_panels else None
        # The width and the height, in vectors.
        self.across = (self.width + lanes - 1) // lanes
        self.down = (self.height + lanes - 1) // lanes
        self.first_batch, self.second_batch = self.across, self.down
        if plan.in_panels:
            self.first_batch = self.second_batch = k.constant(PANEL_VECTORS)
        # The slots that a panel takes, and that a work area does.
        self.second_panel = self.across * lanes * self.second_batch
        first_panel = self.down * lanes * self.first_batch
        # The odd size keeps two areas from lying a multiple of 4 KiB apart, where they would alias.
        self.area = k.let(k.maximum(first_panel, self.second_panel) | 5, "area")


class _Matrix:
    def __init__(self, job: FourierJob, plan: FourierPlan, shape: _Shape) -> None:
        self.job, self.shape, self.in_panels = job, shape, plan.in_panels
        self.second_panels = (
            (shape.down + PANEL_VECTORS - 1) // PANEL_VECTORS if plan.in_panels else 1
        )
        # With panels, the transposed matrix comes first, and then the areas.
        self.areas = self.second_panels * shape.second_panel * plan.in_panels
        slots = self.areas + 2 * shape.area * (MOST_PARTS if plan.in_panels else 1)
        self.work = ComplexSlots(job.dtype, slots, job.twiddles, plan)

    def _panels(self, vectors: k.Expr) -> Iterator[tuple[k.Expr, k.Expr]]:
        """The number of each panel, and the first of two areas that it may use."""
        if not self.in_panels:
            yield k.constant(0), k.constant(0)
            return
        count = (vectors + PANEL_VECTORS - 1) // PANEL_VECTORS
        parts = k.minimum(count, MOST_PARTS)
        for first, last in k.parallel_ranges(parts, cost=self.job.cost // parts):
            for panel in k.loop(first * count // parts, last * count // parts, name="panel"):
                yield panel, self.areas + 2 * first * self.shape.area

    def _cells(
        self,
        side: TransformSide,
        row: k.Expr,
        lines: k.Expr,
        length: k.Expr,
        panel: k.Expr,
        batch: k.Expr,
    ) -> Iterator[tuple[k.Expr, k.Chunk]]:
        """Loop over a panel's slots: each one's offset in floats, and its chunk of the data."""
        lanes = self.work.lanes
        if not self.in_panels:  # Lines of whole vectors follow one another, and make one.
            joined = k.let(k.where(length % lanes == 0, lines, 1), "joined")
            lines = k.where(joined > 1, 1, lines)
            length, batch = length * joined, batch * joined
        left = panel * batch * lanes
        for line in k.loop(lines, name="line"):
            for chunk in k.vector_loop(k.minimum(batch * lanes, length - left), lanes=lanes):
                if self.in_panels:
                    ahead = (line + LINES_AHEAD) * length + left + chunk.start
                    side.prefetch((row,), ahead << side.paired)
                yield 2 * (line * batch * lanes + chunk.start), chunk.moved(line * length + left)

    def transform(self, row: k.Expr, source: Source, sink: Sink) -> None:
        shape, work, lanes = self.shape, self.work, self.work.lanes
        batch = shape.first_batch
        middle = k.constant(0)  # Where the transposed matrix goes.
        for panel, area in self._panels(shape.across):
            used = k.minimum(batch, shape.across - panel * batch)
            cells = self._cells(self.job.source, row, shape.height, shape.width, panel, batch)
            for cell, chunk in cells:
                work.store(2 * lanes * area + cell, source(chunk))
            self._clear(area, shape.height, used, batch)
            base, spare = work.transform(shape.first_passes, batch, area, area + shape.area)
            for slot in k.loop(shape.height * batch, shape.down * lanes * batch):
                work[base + slot] = work.zero
            middle = middle if self.in_panels else spare
            for vector in k.loop(used, name="vector"):
                self._twiddle_and_transpose(base + vector, panel * batch + vector, middle)
        batch = shape.second_batch
        for panel, area in self._panels(shape.down):
            start = middle + panel * shape.second_panel
            used = k.minimum(batch, shape.down - panel * batch)
            self._clear(start, shape.width, used, batch)
            spare = area if self.in_panels else shape.area - middle
            base, _ = work.transform(shape.second_passes, batch, start, spare)
            cells = self._cells(self.job.result, row, shape.width, shape.height, panel, batch)
            for cell, chunk in cells:
                sink(chunk, work.load(2 * lanes * base + cell))

    def _clear(self, start: k.Expr, lines: k.Expr, used: k.Expr, batch: k.Expr) -> None:
        """Zero the vectors that the last panel does not use, if it is narrower than the rest."""
        if self.in_panels:
            for vector in k.loop(used, batch):
                for line in k.loop(lines):
                    self.work[start + line * batch + vector] = self.work.zero

    def _twiddle_and_transpose(self, first: k.Expr, vector: k.Expr, middle: k.Expr) -> None:
        """Twiddle one vector of columns, and transpose it into the second panels."""
        shape, work, twiddles, lanes = self.shape, self.work, self.job.twiddles, self.work.lanes
        batch = shape.second_batch
        for tile in k.loop(shape.down, name="tile"):
            rows = work.series(first + tile * lanes * shape.first_batch, shape.first_batch, lanes)
            entry = (vector * shape.down + tile) * lanes
            fine = shape.fine + 2 * lanes * (entry if shape.coarse is None else tile * lanes)

            def twiddled(row: int) -> Complex:
                twiddle = twiddles.pair(fine + 2 * lanes * row, lanes)
                if shape.coarse is not None:
                    twiddle = twiddle.times(twiddles.pair(shape.coarse + 2 * entry + 2 * row))
                return work.load(rows[row]).times(twiddle)

            place = tile // batch * shape.second_panel + tile % batch if self.in_panels else tile
            columns = work.series(middle + place + vector * lanes * batch, batch, lanes)
            for part in range(2):  # Loading twice costs less than running out of registers.
                vectors = [k.let(twiddled(row)[part]) for row in range(lanes)]
                for start, value in zip(columns, k.transpose(vectors), strict=True):
                    work.memory[k.chunk(start + part * lanes, lanes)] = value
