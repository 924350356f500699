"""The kernel for many short transforms: one to a lane, so that every step is plain vector code."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from lanewise import kernel as k
from lanewise.kernel.trace import scalar_parameter
from lanewise.ops.fourier.codelets import Complex, untangle
from lanewise.ops.fourier.job import LINES_AHEAD, Form, FourierJob, TransformSide
from lanewise.ops.fourier.passes import ComplexSlots
from lanewise.ops.fourier.plan import FourierPlan

_GROUP_BYTES = 4 << 10  # Short transforms go several vectors abreast, up to this much.


def in_lanes(job: FourierJob, plan: FourierPlan, by_columns: bool) -> None:
    lanes, passes = k.lanes(job.dtype), scalar_parameter("passes")
    roots, chirps = job.tables(plan.chirps)
    problems, slot_bytes = job.columns if by_columns else job.outer, 2 * lanes * job.dtype.bytes
    wanted = k.maximum(_GROUP_BYTES // slot_bytes // job.inner, 1 + 3 * by_columns)
    abreast = k.let(k.minimum(wanted, (problems + lanes - 1) // lanes), "abreast")
    across = k.let((problems + abreast * lanes - 1) // (abreast * lanes), "across")
    half = (job.inner + lanes + 1) * abreast
    groups, cost = across * job.outer if by_columns else across, job.cost * abreast * lanes
    for begin, end in k.parallel_ranges(groups, cost=cost):
        work = ComplexSlots(job.dtype, 2 * half, job.twiddles, plan)
        mover = (_Columns if by_columns else _Rows)(job, work, abreast, across)

        def slots(base: k.Expr, first: k.Expr, last: k.Expr) -> Iterator[tuple[k.Expr, k.Expr]]:
            """Each position in a range, with each of its slots."""
            for at in k.loop(first, last, name="point"):
                for slot in k.loop(base + at * abreast, base + (at + 1) * abreast, name="slot"):
                    yield at, slot

        def untangle_all(base: k.Expr) -> None:
            assert roots is not None
            for at, slot in slots(base, zero, job.points // 2 + 1):
                mirror = slot + (job.points - 2 * at) * abreast
                work[slot], work[mirror] = untangle(work[slot], work[mirror], roots[at])

        def make_real(base: k.Expr, point: k.Expr) -> None:
            for _, slot in slots(base, point, point + 1):
                work.memory[work.part(slot, 1)] = k.splat(job.real_zero, lanes)

        real_rows = _RealRows(job, work, abreast) if job.must_find_real_rows(plan.chirps) else None
        for group in k.loop(begin, end, name="group"):
            zero = k.constant(0)
            mover.fill(group)
            if job.form in (Form.to_real, Form.to_odd_real):
                make_real(zero, zero)
            if job.form is Form.to_real:
                make_real(zero, job.points)
                untangle_all(zero)
            elif job.form is Form.to_odd_real:
                for at, slot in slots(zero, job.source.points, job.points):
                    work[slot] = work[slot + (job.points - 2 * at) * abreast].conjugate
            if real_rows:
                real_rows.find()
            if plan.chirps:
                for at, slot in slots(zero, zero, job.points):
                    work[slot] = work[slot].times(chirps[0][at])
                for _, slot in slots(zero, job.points, job.inner):
                    work[slot] = work.zero
            base, spare = work.transform(passes, abreast, 0, half)
            if plan.chirps:
                for at, slot in slots(base, zero, job.inner):
                    work[slot] = work[slot].times(chirps[1][at]).conjugate
                base, _ = work.transform(passes, abreast, base, spare)
                for at, slot in slots(base, zero, job.points):
                    work[slot] = work[slot].conjugate.times(chirps[0][at])
            if job.form is Form.from_real:
                for _, slot in slots(base, zero, zero + 1):
                    work[slot + job.points * abreast] = work[slot]
                untangle_all(base)
                make_real(base, job.points)
            if job.has_real_start:
                make_real(base, zero)
            elif real_rows:
                real_rows.make_first_bins_real(base)
            mover.drain(group, base)


class _RealRows:
    """Remembers which of a group's problems had no imaginary parts."""

    def __init__(self, job: FourierJob, work: ComplexSlots, abreast: k.Expr) -> None:
        self.job, self.work, self.abreast = job, work, abreast
        # For each problem, a sum of the imaginary parts' sizes, which is zero only if all are.
        self.sizes = k.allocate(job.dtype, (abreast, work.lanes), "imaginary")
        self.every_lane = k.chunk(0, work.lanes)

    def find(self) -> None:
        for vector in k.loop(self.abreast, name="vector"):
            point, total = k.Variable(0, "point"), k.Variable(self.work.zero.im, "total")
            for _ in k.while_loop(
                lambda: (point.get() < self.job.points) & k.any_lane(total.get() == 0)
            ):
                total.set(total.get() + abs(self.work[point.get() * self.abreast + vector].im))
                point.set(point.get() + 1)
            self.sizes[vector, self.every_lane] = total.get()

    def make_first_bins_real(self, base: k.Expr) -> None:
        for vector in k.loop(self.abreast, name="vector"):
            place = self.work.part(base + vector, 1)
            is_real = self.sizes[vector, self.every_lane] == 0
            self.work.memory[place] = k.where(is_real, self.job.real_zero, self.work.memory[place])


class _Columns:
    """Reals that are taken in pairs come from two positions. Complex parts alternate in one."""

    def __init__(
        self, job: FourierJob, work: ComplexSlots, abreast: k.Expr, across: k.Expr
    ) -> None:
        self.job, self.work, self.abreast, self.across = job, work, abreast, across

    def _places(
        self, group: k.Expr, port: TransformSide, in_pairs: bool
    ) -> Iterator[tuple[k.Expr, k.Expr, k.Chunk, k.Expr]]:
        lanes, outer = self.work.lanes, group // self.across
        left = group % self.across * self.abreast * lanes
        for at in k.loop(port.points, name="point"):
            for vector in k.loop(self.abreast, name="vector"):
                start = left + vector * lanes
                for part in range(1 + in_pairs):
                    line = (at + LINES_AHEAD << in_pairs) + part
                    port.prefetch((outer, line), start << (port.paired and not in_pairs))
                yield (
                    outer,
                    at,
                    k.chunk(start, lanes, self.job.columns - start),
                    at * self.abreast + vector,
                )

    def fill(self, group: k.Expr) -> None:
        port = self.job.source
        in_pairs = self.job.form is Form.from_real
        for outer, at, strip, slot in self._places(group, port, in_pairs):
            if in_pairs:
                parts = (port.plane(0, (outer, 2 * at + part), strip) for part in range(2))
                self.work[slot] = Complex(*parts)
            else:
                self.work[slot] = port.load((outer, at), strip)

    def drain(self, group: k.Expr, base: k.Expr) -> None:
        port = self.job.result
        in_pairs = self.job.form is Form.to_real
        for outer, at, strip, slot in self._places(group, port, in_pairs):
            if in_pairs:
                for part, value in enumerate(self.work[base + slot]):
                    port.planes[0]((outer, 2 * at + part), strip, port.scaled(value, part))
            else:
                port.store((outer, at), strip, self.work[base + slot])


class _Rows:
    """Tiles of floats are transposed, which also splits the real parts from the imaginary.

    Rows whose access is not cheap go through a staging area, so that it is traced only twice.
    """

    def __init__(
        self, job: FourierJob, work: ComplexSlots, abreast: k.Expr, across: k.Expr
    ) -> None:
        self.job, self.work, self.abreast, self.lanes = job, work, abreast, work.lanes
        is_cheap = job.source.is_cheap and job.result.is_cheap
        width = self.lanes if is_cheap else 2 * job.points + 4 * self.lanes & -self.lanes
        self.staged = k.allocate(job.dtype, (self.lanes, width), "staged")

    def _vectors(self, group: k.Expr) -> Iterator[tuple[k.Expr, Callable[..., tuple[k.Expr]]]]:
        """Each vector of problems, and its rows by lane."""
        for vector in k.loop(self.abreast, name="vector"):
            first = (group * self.abreast + vector) * self.lanes
            yield vector, lambda lane: (k.minimum(first + lane, self.job.outer - 1),)

    def _tiles(
        self, port: TransformSide, plane: int, base: k.Expr
    ) -> Iterator[tuple[k.Chunk, list[tuple[k.Chunk, int]]]]:
        """Each tile's chunk of floats, with the place of each column and the part that it is."""
        lanes, floats = self.lanes, port.points << port.paired
        whole = (k.chunk(start, lanes) for start in k.loop(0, floats, lanes))
        for piece in k.vector_loop(floats, lanes=lanes) if port.is_cheap else whole:
            slot = base + (piece.start >> port.paired) * self.abreast
            points = (divmod(at, 2) if port.paired else (at, plane) for at in range(lanes))
            yield piece, [(self.work.part(slot + at * self.abreast, p), p) for at, p in points]

    def _staging(self, port: TransformSide) -> Iterator[tuple[k.Expr, k.Chunk]]:
        for lane in k.loop(self.lanes, name="lane"):
            for piece in k.vector_loop(port.points << port.paired, lanes=2 * self.lanes):
                yield lane, piece

    def fill(self, group: k.Expr) -> None:
        port, lanes = self.job.source, range(self.lanes)
        for vector, row in self._vectors(group):
            for plane in range(1 if port.paired else 2):
                exists = plane < len(port.planes)
                for lane, piece in self._staging(port) if exists and not port.is_cheap else ():
                    self.staged[lane, piece.whole] = port.plane(plane, row(lane), piece)
                for piece, places in self._tiles(port, plane, vector):
                    if not exists:
                        columns = [self.work.zero.im] * self.lanes
                    elif port.is_cheap:
                        columns = k.transpose([port.plane(plane, row(at), piece) for at in lanes])
                    else:
                        columns = k.transpose([self.staged[at, piece] for at in lanes])
                    for (place, part), column in zip(places, columns, strict=True):
                        self.work.memory[place] = port.scaled(column, part)

    def drain(self, group: k.Expr, base: k.Expr) -> None:
        port, lanes, every = self.job.result, self.lanes, k.chunk(0, self.lanes)
        padded = port.points + lanes - 1 & -lanes
        for point in k.loop(port.points * self.abreast, padded * self.abreast):
            self.work[base + point] = self.work.zero  # The last tile reads these.
        for vector, row in self._vectors(group):
            for plane, store in enumerate(port.planes):
                for piece, places in self._tiles(port, plane, base + vector):
                    columns = [port.scaled(self.work.memory[at], part) for at, part in places]
                    for number, values in enumerate(k.transpose(columns)):
                        if port.is_cheap and piece.active is None:
                            store(row(number), piece, values)
                        else:
                            self.staged[number, every if port.is_cheap else piece] = values
                    if piece.active is not None:
                        for lane in k.loop(lanes, name="lane"):
                            store(row(lane), piece, self.staged[lane, every])
                for lane, piece in () if port.is_cheap else self._staging(port):
                    store(row(lane), piece, self.staged[lane, piece])
