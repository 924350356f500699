"""The kernel for many short transforms: one to a lane, so that every step is plain vector code."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.kernel.trace import scalar_parameter
from lanewise.ops.fourier.codelets import Complex, untangle
from lanewise.ops.fourier.job import LINES_AHEAD, Form, FourierJob, TransformSide
from lanewise.ops.fourier.passes import ComplexSlots
from lanewise.ops.fourier.plan import FourierPlan

_CACHED_BYTES = 4 << 20  # For the real parts. With less, prefetching only costs.
_GROUP_BYTES = 4 << 10  # Short transforms go in a batch of several vectors, up to this much.


def in_lanes(job: FourierJob, plan: FourierPlan, by_columns: bool) -> None:
    lanes, passes = k.lanes(job.dtype), scalar_parameter("passes")
    roots, chirps = job.tables(plan.chirps)
    problems = job.columns if by_columns else job.outer
    slot_bytes = 2 * lanes * job.dtype.bytes
    wanted = k.maximum(_GROUP_BYTES // slot_bytes // job.inner, 4 if by_columns else 1)
    batch = k.let(k.minimum(wanted, (problems + lanes - 1) // lanes), "batch")
    across = k.let((problems + batch * lanes - 1) // (batch * lanes), "across")
    half = (job.inner + lanes + 1) * batch
    groups = across * job.outer if by_columns else across
    cost = job.cost * batch * lanes
    for begin, end in k.parallel_ranges(groups, cost=cost):
        work = ComplexSlots(job.dtype, 2 * half, job.twiddles, plan)
        transfer = (_Columns if by_columns else _Rows)(job, work, batch, across)

        def slots(base: k.Expr, first: k.Expr, last: k.Expr) -> Iterator[tuple[k.Expr, k.Expr]]:
            """Loop over a range of points, and over each one's slots in the batch."""
            for point in k.loop(first, last, name="point"):
                for slot in k.loop(base + point * batch, base + (point + 1) * batch, name="slot"):
                    yield point, slot

        def untangle_all(base: k.Expr) -> None:
            assert roots is not None
            for point, slot in slots(base, zero, job.points // 2 + 1):
                mirror = slot + (job.points - 2 * point) * batch
                work[slot], work[mirror] = untangle(work[slot], work[mirror], roots[point])

        def make_real(base: k.Expr, point: k.Expr) -> None:
            for _, slot in slots(base, point, point + 1):
                work.memory[work.part(slot, 1)] = k.splat(job.real_zero, lanes)

        real_rows = _RealRows(job, work, batch) if job.must_find_real_rows(plan.chirps) else None
        for group in k.loop(begin, end, name="group"):
            zero = k.constant(0)
            transfer.gather(group)
            if job.form in (Form.to_real, Form.to_odd_real):
                make_real(zero, zero)
            if job.form is Form.to_real:
                make_real(zero, job.points)
                untangle_all(zero)
            elif job.form is Form.to_odd_real:
                for point, slot in slots(zero, job.source.points, job.points):
                    work[slot] = work[slot + (job.points - 2 * point) * batch].conjugate
            if real_rows:
                real_rows.find()
            if chirps:
                for point, slot in slots(zero, zero, job.points):
                    work[slot] = work[slot].times(chirps.chirp[point])
                for _, slot in slots(zero, job.points, job.inner):
                    work[slot] = work.zero
            base, spare = work.transform(passes, batch, 0, half)
            if chirps:
                for point, slot in slots(base, zero, job.inner):
                    work[slot] = work[slot].times(chirps.kernel[point]).conjugate
                base, _ = work.transform(passes, batch, base, spare)
                for point, slot in slots(base, zero, job.points):
                    work[slot] = work[slot].conjugate.times(chirps.chirp[point])
            if job.form is Form.from_real:
                for _, slot in slots(base, zero, zero + 1):
                    work[slot + job.points * batch] = work[slot]
                untangle_all(base)
                make_real(base, job.points)
            if job.has_real_start:
                make_real(base, zero)
            elif real_rows:
                real_rows.make_first_bins_real(base)
            transfer.scatter(group, base)


class _RealRows:
    """Remembers which of a group's problems had no imaginary parts."""

    def __init__(self, job: FourierJob, work: ComplexSlots, batch: k.Expr) -> None:
        self.job, self.work, self.batch = job, work, batch
        # For each problem, a sum of the imaginary parts' sizes, which is zero only if all are.
        self.sizes = k.allocate(job.dtype, (batch, work.lanes), "imaginary")
        self.every_lane = k.chunk(0, work.lanes)

    def find(self) -> None:
        for vector in k.loop(self.batch, name="vector"):
            point, total = k.Variable(0, "point"), k.Variable(self.work.zero.im, "total")
            for _ in k.while_loop(
                lambda: (point.get() < self.job.points) & k.any_lane(total.get() == 0)
            ):
                total.set(total.get() + abs(self.work[point.get() * self.batch + vector].im))
                point.set(point.get() + 1)
            self.sizes[vector, self.every_lane] = total.get()

    def make_first_bins_real(self, base: k.Expr) -> None:
        for vector in k.loop(self.batch, name="vector"):
            place = self.work.part(base + vector, 1)
            is_real = self.sizes[vector, self.every_lane] == 0
            self.work.memory[place] = k.where(is_real, self.job.real_zero, self.work.memory[place])


class _Strip(NamedTuple):
    """One point of a vector of columns, and the slot that holds it."""

    outer: k.Expr
    point: k.Expr
    columns: k.Chunk
    slot: k.Expr


class _Columns:
    """Moves a batch of columns into the slots and out again.

    Reals that are taken in pairs come from two positions. Complex parts alternate in one.
    """

    def __init__(self, job: FourierJob, work: ComplexSlots, batch: k.Expr, across: k.Expr) -> None:
        self.job, self.work, self.batch, self.across = job, work, batch, across

    def _places(self, group: k.Expr, side: TransformSide, in_pairs: bool) -> Iterator[_Strip]:
        lanes, outer = self.work.lanes, group // self.across
        left = group % self.across * self.batch * lanes
        for point in k.loop(side.points, name="point"):
            for vector in k.loop(self.batch, name="vector"):
                start = left + vector * lanes
                for part in range(1 + in_pairs):
                    line = ((point + LINES_AHEAD) << in_pairs) + part
                    side.prefetch((outer, line), start << (side.paired and not in_pairs))
                columns = k.chunk(start, lanes, self.job.columns - start)
                yield _Strip(outer, point, columns, point * self.batch + vector)

    def gather(self, group: k.Expr) -> None:
        side = self.job.source
        in_pairs = self.job.form is Form.from_real
        for outer, point, strip, slot in self._places(group, side, in_pairs):
            if in_pairs:
                parts = (side.plane(0, (outer, 2 * point + part), strip) for part in range(2))
                self.work[slot] = Complex(*parts)
            else:
                self.work[slot] = side.load((outer, point), strip)

    def scatter(self, group: k.Expr, base: k.Expr) -> None:
        side = self.job.result
        in_pairs = self.job.form is Form.to_real
        for outer, point, strip, slot in self._places(group, side, in_pairs):
            if in_pairs:
                for part, value in enumerate(self.work[base + slot]):
                    side.planes[0]((outer, 2 * point + part), strip, side.scaled(value, part))
            else:
                side.store((outer, point), strip, self.work[base + slot])


class _Rows:
    """Moves a batch of rows into the slots and out again.

    Tiles of floats are transposed, which also splits the real parts from the imaginary.
    Rows whose access is not cheap go through a staging area, so that it is traced only twice.
    """

    def __init__(self, job: FourierJob, work: ComplexSlots, batch: k.Expr, across: k.Expr) -> None:
        self.job, self.work, self.batch, self.lanes = job, work, batch, work.lanes
        is_cheap = job.source.is_cheap and job.result.is_cheap
        width = self.lanes if is_cheap else (2 * job.points + 4 * self.lanes) & -self.lanes
        self.staged = k.allocate(job.dtype, (self.lanes, width), "staged")

    def _vectors(self, group: k.Expr) -> Iterator[tuple[k.Expr, Callable[..., tuple[k.Expr]]]]:
        """Loop over the batch's vectors, each with a function from a lane to its row's indices."""
        for vector in k.loop(self.batch, name="vector"):
            first = (group * self.batch + vector) * self.lanes
            yield vector, lambda lane: (k.minimum(first + lane, self.job.outer - 1),)

    def _tiles(
        self, side: TransformSide, plane: int, base: k.Expr
    ) -> Iterator[tuple[k.Chunk, list[tuple[k.Chunk, int]]]]:
        """Loop over tiles: a chunk of floats, with each one's place in the slots and its part."""
        lanes, floats = self.lanes, side.points << side.paired
        if side.is_cheap:
            chunks = k.vector_loop(floats, lanes=lanes)
        else:  # The staging area is padded to whole vectors.
            chunks = (k.chunk(start, lanes) for start in k.loop(0, floats, lanes))
        for chunk in chunks:
            slot = base + (chunk.start >> side.paired) * self.batch
            places = []
            for column in range(lanes):
                point, part = divmod(column, 2) if side.paired else (column, plane)
                places.append((self.work.part(slot + point * self.batch, part), part))
            yield chunk, places

    def _staging(self, side: TransformSide) -> Iterator[tuple[k.Expr, k.Chunk]]:
        for lane in k.loop(self.lanes, name="lane"):
            for chunk in k.vector_loop(side.points << side.paired, lanes=2 * self.lanes):
                yield lane, chunk

    def _prefetch(
        self, side: TransformSide, row: Callable[..., tuple[k.Expr]], chunk: k.Chunk
    ) -> None:
        """The same tile of the next group. Processors do not follow so many rows at once."""
        if side.is_cheap:
            with k.when(self.job.outer * side.points * self.job.dtype.bytes > _CACHED_BYTES):
                for lane in k.loop(self.lanes, name="lane"):
                    side.prefetch(row(self.batch * self.lanes + lane), chunk.start)

    def gather(self, group: k.Expr) -> None:
        side, lanes = self.job.source, range(self.lanes)
        for vector, row in self._vectors(group):
            for plane in range(1 if side.paired else 2):
                exists = plane < len(side.planes)
                if exists and not side.is_cheap:
                    for lane, chunk in self._staging(side):
                        self.staged[lane, chunk.whole] = side.plane(plane, row(lane), chunk)
                for chunk, places in self._tiles(side, plane, vector):
                    self._prefetch(side, row, chunk)
                    if not exists:
                        columns = [self.work.zero.im] * self.lanes
                    elif side.is_cheap:
                        columns = k.transpose(
                            [side.plane(plane, row(lane), chunk) for lane in lanes]
                        )
                    else:
                        columns = k.transpose([self.staged[lane, chunk] for lane in lanes])
                    for (place, part), column in zip(places, columns, strict=True):
                        self.work.memory[place] = side.scaled(column, part)

    def scatter(self, group: k.Expr, base: k.Expr) -> None:
        side, lanes, all_lanes = self.job.result, self.lanes, k.chunk(0, self.lanes)
        padded = (side.points + lanes - 1) & -lanes
        for point in k.loop(side.points * self.batch, padded * self.batch):
            self.work[base + point] = self.work.zero  # The last tile reads these.
        for vector, row in self._vectors(group):
            for plane, store in enumerate(side.planes):
                for chunk, places in self._tiles(side, plane, base + vector):
                    self._prefetch(side, row, chunk)
                    columns = [side.scaled(self.work.memory[place], part) for place, part in places]
                    for number, values in enumerate(k.transpose(columns)):
                        if side.is_cheap and chunk.active is None:
                            store(row(number), chunk, values)
                        else:
                            self.staged[number, all_lanes if side.is_cheap else chunk] = values
                    if chunk.active is not None:
                        for lane in k.loop(lanes, name="lane"):
                            store(row(lane), chunk, self.staged[lane, all_lanes])
                if not side.is_cheap:
                    for lane, chunk in self._staging(side):
                        store(row(lane), chunk, self.staged[lane, chunk])
