"""The transform on a GPU: Stockham passes in a block's shared memory.

A longer one goes through global memory in stages. A stage is one more Stockham pass, whose radix is
so large that each of its butterflies is a transform in shared memory.
"""

from __future__ import annotations

from collections.abc import Iterator

from lanewise import kernel as k
from lanewise.kernel.grids import divided
from lanewise.kernel.trace import scalar_parameter
from lanewise.ops.fourier.codelets import Complex, transform
from lanewise.ops.fourier.gpu_ends import Ends
from lanewise.ops.fourier.job import FourierJob
from lanewise.ops.fourier.passes import Planes
from lanewise.ops.fourier.plan import FINE_BITS, MOST_STAGES, FourierAlgorithm, FourierPlan

Point = tuple[k.Expr, k.Expr, k.Expr]  # A row, a position in it, and where the row's points start.


def on_gpu(job: FourierJob, plan: FourierPlan) -> None:
    ends = Ends(job, plan.chirps)
    spaces = (
        _in_shared(job, plan) if plan.algorithm is FourierAlgorithm.shared else [_Global(job, plan)]
    )
    for space in spaces:
        if ends.is_complex is not None:
            for row, _, _ in space.points(k.constant(1)):
                with k.when(row < job.outer):
                    ends.is_complex[row] = 0
        for row, position, origin in space.points(job.inner):
            place = k.chunk(space.slot(origin, position), 1)
            space.planes[place] = Complex(*[k.constant(0, job.dtype)] * 2)
            with k.when((position < job.points) & (row < job.outer)):
                space.planes[place] = ends.point(row, position)
        space.transform()
        if plan.chirps:
            for _, position, origin in space.points(job.inner):
                place = k.chunk(space.slot(origin, position), 1)
                space.planes[place] = ends.convolved(position, space.planes[place])
            space.transform()
        for row, position, origin in space.points(job.result.points):
            with k.when(row < job.outer):
                ends.store(row, position, lambda x: space.planes[space.slot(origin, x)])


class _Block:
    """Some transforms abreast: point i of number j is in slot `base + i * abreast + j`."""

    def __init__(self, job: FourierJob, plan: FourierPlan, thread: k.Expr, abreast: k.Expr) -> None:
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
            slow, fast = divided(index, k.where(across, self.abreast, count))
            yield k.where(across, fast, slow), k.where(across, slow, fast)
        k.barrier()

    def run_passes(self, passes: k.Expr) -> None:
        table, twiddles, capacity = self.job.twiddles.passes, self.job.twiddles, self.plan.capacity
        run, base = k.Variable(self.abreast, "run"), k.Variable(self.base, "base")
        for entry in k.loop(passes + 1, passes + 1 + 3 * table[passes], 3, name="pass"):
            radix, sets, offset = (table[entry + field] for field in range(3))
            length, source = run.get(), base.get()
            for index in k.loop(self.thread, sets * length, k.group().usual):
                number, _ = divided(index, length)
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


def _in_shared(job: FourierJob, plan: FourierPlan) -> Iterator[_Shared]:
    passes, abreast = (
        scalar_parameter("passes"),
        k.let(k.minimum(plan.capacity // job.inner, job.outer)),
    )
    for block, thread in k.grid((job.outer + abreast - 1) // abreast, k.group().usual):
        space = _Shared(job, plan, thread, abreast)
        space.first_row, space.passes = block * abreast, passes
        yield space


class _Global:
    def __init__(self, job: FourierJob, plan: FourierPlan) -> None:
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
                        group, place = divided(first + number, run)
                        power = group * at * run
                        twiddle = self.fine[power & 2**FINE_BITS - 1].times(
                            self.coarse[power >> FINE_BITS]
                        )
                        target = self.half - source + origin + (group * radix + at) * run + place
                        self.planes[k.chunk(target, 1)] = work.planes[work.slot(number, at)].times(
                            twiddle
                        )
        self.base = k.let(k.where(self.count % 2 == 0, self.base, self.half - self.base), "base")
