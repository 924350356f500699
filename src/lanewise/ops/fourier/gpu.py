"""The transform on a GPU: Stockham passes in a block's shared memory.

A longer one goes through global memory in stages. A stage is one more Stockham pass, whose radix is
so large that each of its butterflies is a transform in shared memory.
"""

from __future__ import annotations

from collections.abc import Iterator

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX, DType
from lanewise.kernel.trace import scalar_parameter
from lanewise.ops.fourier.codelets import Complex, transform, untangle
from lanewise.ops.fourier.job import Form, Job
from lanewise.ops.fourier.passes import Planes
from lanewise.ops.fourier.plan import FINE_BITS, MOST_STAGES, Algorithm, Plan

Point = tuple[k.Expr, k.Expr, k.Expr]  # A row, a position in it, and where the row's points start.


def on_gpu(job: Job, plan: Plan) -> None:
    roots, chirps = job.tables(plan.chirps)

    def given(row: k.Expr, at: k.Expr) -> Complex:
        value = job.source.load((row,), k.chunk(at, 1))
        if job.form in (Form.plain, Form.from_real):
            return value
        return value._replace(im=k.where((at == 0) | (at == job.points), 0, value.im))

    def source(row: k.Expr, at: k.Expr) -> Complex:
        if job.form is Form.to_real and roots:
            return untangle(given(row, at), given(row, job.points - at), roots[at])[0]
        if job.form is Form.to_odd_real:
            value = given(row, k.minimum(at, job.points - at))
            return value._replace(im=k.where(2 * at < job.points, value.im, -value.im))
        return given(row, at)

    finds_real_rows = job.must_find_real_rows(plan.chirps)
    is_complex = k.allocate("int32", job.outer, "is_complex") if finds_real_rows else None

    def is_real_bin(row: k.Expr, position: k.Expr) -> k.Expr:
        if job.form is Form.from_real:
            return (position == 0) | (position == job.points)
        if is_complex is not None:
            return (position == 0) & (is_complex[row] == 0)
        return (position == 0) & job.has_real_start

    for space in (
        _in_shared(job, plan) if plan.algorithm is Algorithm.shared else [_Global(job, plan)]
    ):

        def spectrum(origin: k.Expr, at: k.Expr) -> Complex:
            value = space.planes[space.slot(origin, at)]
            return value.conjugate.times(chirps[0][at]) if chirps else value

        if is_complex is not None:
            for row, _, _ in space.points(k.constant(1)):
                with k.when(row < job.outer):
                    is_complex[row] = 0
        for row, at, origin in space.points(job.inner):
            place = k.chunk(space.slot(origin, at), 1)
            space.planes[place] = Complex(*[k.constant(0, job.dtype)] * 2)
            with k.when((at < job.points) & (row < job.outer)):
                value = source(row, at)
                if is_complex is not None:
                    with k.when(value.im != 0):  # Threads that race here store the same value.
                        is_complex[row] = 1
                space.planes[place] = value.times(chirps[0][at]) if chirps else value
        space.transform()
        if chirps:
            for _, at, origin in space.points(job.inner):
                slot = space.slot(origin, at)
                space.planes[k.chunk(slot, 1)] = space.planes[slot].times(chirps[1][at]).conjugate
            space.transform()
        for row, at, origin in space.points(job.result.points):
            with k.when(row < job.outer):
                value = spectrum(origin, k.where(at < job.points, at, 0))
                if job.form is Form.from_real and roots:
                    mirror = spectrum(origin, k.where(at > 0, job.points - at, 0))
                    value = untangle(value, mirror, roots[at])[0]
                value = value._replace(im=k.where(is_real_bin(row, at), job.real_zero, value.im))
                job.result.store((row,), k.chunk(at, 1), value)


def _divided(dividend: k.Expr, divisor: k.Expr) -> tuple[k.Expr, k.Expr]:
    """For small numbers. A GPU divides far faster in 32 bits."""
    quotient = (dividend.astype(DType.uint32) // divisor.astype(DType.uint32)).astype(INDEX)
    return quotient, dividend - quotient * divisor


class _Block:
    """Some transforms abreast: point i of number j is in slot `base + i * abreast + j`."""

    def __init__(self, job: Job, plan: Plan, thread: k.Expr, abreast: k.Expr) -> None:
        self.job, self.plan, self.thread, self.abreast = job, plan, thread, abreast
        memory = k.shared(job.dtype, 4 * plan.capacity, "work")
        self.planes, self.base = (
            Planes(memory, k.constant(0), k.constant(2 * plan.capacity)),
            k.constant(0),
        )

    def slot(self, number: k.Expr, at: k.Expr) -> k.Expr:
        return self.base + at * self.abreast + number

    def each(self, count: k.Expr, across: k.Expr | bool) -> Iterator[tuple[k.Expr, k.Expr]]:
        """Each number and position. Neighbours go `across` the transforms, or along one."""
        for index in k.loop(self.thread, count * self.abreast, k.group().usual):
            slow, fast = _divided(index, k.where(across, self.abreast, count))
            yield k.where(across, fast, slow), k.where(across, slow, fast)
        k.barrier()

    def run_passes(self, passes: k.Expr) -> None:
        table, twiddles, capacity = self.job.twiddles.passes, self.job.twiddles, self.plan.capacity
        run, base = k.Variable(self.abreast, "run"), k.Variable(self.base, "base")
        for entry in k.loop(passes + 1, passes + 1 + 3 * table[passes], 3, name="pass"):
            radix, sets, offset = (table[entry + field] for field in range(3))
            length, source = run.get(), base.get()
            for index in k.loop(self.thread, sets * length, k.group().usual):
                number, _ = _divided(index, length)
                for own in self.plan.radices:
                    with k.when(radix == own):
                        first = capacity - source + index + number * (own - 1) * length
                        inputs = lambda j: self.planes[source + index + j * sets * length]  # noqa: E731
                        for j, value in transform(inputs, range(own)):
                            place = offset + number * (2 * own - 2) + (2 * j - 2)
                            turned = value.times(twiddles.pair(place)) if j else value
                            self.planes[k.chunk(first + j * length, 1)] = turned
            k.barrier()
            run.set(length * radix)
            base.set(capacity - source)
        self.base = base.get()


class _Shared(_Block):
    first_row: k.Expr
    passes: k.Expr

    def points(self, count: k.Expr) -> Iterator[Point]:
        for number, at in self.each(count, self.plan.across):
            yield self.first_row + number, at, number

    def transform(self) -> None:
        self.run_passes(self.passes)


def _in_shared(job: Job, plan: Plan) -> Iterator[_Shared]:
    passes, abreast = (
        scalar_parameter("passes"),
        k.let(k.minimum(plan.capacity // job.inner, job.outer)),
    )
    for block, thread in k.grid((job.outer + abreast - 1) // abreast, k.group().usual):
        space = _Shared(job, plan, thread, abreast)
        space.first_row, space.passes = block * abreast, passes
        yield space


class _Global:
    def __init__(self, job: Job, plan: Plan) -> None:
        self.job, self.plan, self.half, self.base = job, plan, job.outer * job.inner, k.constant(0)
        self.planes = Planes(
            k.allocate(job.dtype, 4 * self.half, "work"), k.constant(0), 2 * self.half
        )
        self.fine, self.coarse = map(job.twiddles.planes, ("fine", "coarse"))
        self.count = scalar_parameter("stages")
        self.stages = [
            [scalar_parameter(f"{name}_{stage}") for stage in range(MOST_STAGES)]
            for name in ("length", "run", "passes")
        ]

    def slot(self, origin: k.Expr, at: k.Expr) -> k.Expr:
        return self.base + origin + at

    def points(self, count: k.Expr) -> Iterator[Point]:
        for index in k.grid_loop(self.job.outer * count):
            yield index // count, index % count, index // count * self.job.inner

    def transform(self) -> None:
        job = self.job
        for stage in k.loop(self.count, name="stage"):
            radix, run, passes = (
                k.let(
                    sum(
                        (k.where(stage == at, each, 0) for at, each in enumerate(own)),
                        k.constant(0),
                    )
                )
                for own in self.stages
            )
            source = k.let(k.where(stage % 2 == 0, self.base, self.half - self.base), "source")
            butterflies, abreast = k.let(job.inner // radix), k.let(self.plan.capacity // radix)
            groups = k.let((butterflies + abreast - 1) // abreast, "groups")
            for block, thread in k.grid(job.outer * groups, k.group().usual):
                work, origin = (
                    _Block(job, self.plan, thread, abreast),
                    block // groups * job.inner,
                )
                first = block % groups * abreast
                for number, at in work.each(radix, across=True):
                    own = k.minimum(first + number, butterflies - 1)
                    value = self.planes[source + origin + own + at * butterflies]
                    work.planes[k.chunk(work.slot(number, at), 1)] = value
                work.run_passes(passes)
                for number, at in work.each(radix, across=run > 1):
                    with k.when(first + number < butterflies):
                        group, place = _divided(first + number, run)
                        power = group * at * run
                        twiddle = self.fine[power & 2**FINE_BITS - 1].times(
                            self.coarse[power >> FINE_BITS]
                        )
                        target = self.half - source + origin + (group * radix + at) * run + place
                        self.planes[k.chunk(target, 1)] = work.planes[work.slot(number, at)].times(
                            twiddle
                        )
        self.base = k.let(k.where(self.count % 2 == 0, self.base, self.half - self.base), "base")
