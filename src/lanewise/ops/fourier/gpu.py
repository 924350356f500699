"""The transform on a GPU: Stockham passes in a block's shared memory.

A longer one goes through global memory in stages. A stage is one more Stockham pass, whose radix is
so large that each of its butterflies is a transform in shared memory.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.kernel.grids import divided
from lanewise.kernel.trace import scalar_parameter
from lanewise.ops.fourier.codelets import Complex, transform
from lanewise.ops.fourier.gpu_ends import Ends
from lanewise.ops.fourier.job import FourierJob
from lanewise.ops.fourier.passes import Planes
from lanewise.ops.fourier.plan import FINE_BITS, MOST_STAGES, FourierAlgorithm, FourierPlan


class Point(NamedTuple):
    row: k.Expr
    position: k.Expr
    origin: k.Expr  # What `slot` needs to find the row's points.


def on_gpu(job: FourierJob, plan: FourierPlan) -> None:
    ends = Ends(job, plan.chirps)
    is_shared = plan.algorithm is FourierAlgorithm.shared
    spaces = _in_shared(job, plan) if is_shared else [_Global(job, plan)]
    for space in spaces:
        if ends.is_complex is not None:
            for row, _, _ in space.points(k.constant(1)):
                with k.when(row < job.outer):
                    ends.is_complex[row] = 0
        for row, position, origin in space.points(job.inner):
            place = k.chunk(space.slot(origin, position), 1)
            space.planes[place] = Complex.zero(job.dtype)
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
    """A batch of transforms in shared memory. Point i of number j is at `base + i * batch + j`."""

    def __init__(self, job: FourierJob, plan: FourierPlan, thread: k.Expr, batch: k.Expr) -> None:
        self.job, self.plan, self.thread, self.batch = job, plan, thread, batch
        memory = k.shared(job.dtype, 4 * plan.capacity, "work")
        self.planes = Planes(memory, k.constant(0), k.constant(2 * plan.capacity))
        self.base = k.constant(0)

    def slot(self, number: k.Expr, position: k.Expr) -> k.Expr:
        return self.base + position * self.batch + number

    def spread(self, count: k.Expr, across: k.Expr | bool) -> Iterator[tuple[k.Expr, k.Expr]]:
        """Loop over (transform, position). Neighbouring threads go `across` or along transforms."""
        for index in k.loop(self.thread, count * self.batch, k.group().usual):
            slow, fast = divided(index, k.where(across, self.batch, count))
            yield k.where(across, fast, slow), k.where(across, slow, fast)
        k.barrier()

    def run_passes(self, passes: k.Expr) -> None:
        """Run the passes that the table lists at `passes`. Each swaps the halves of the memory."""
        table, twiddles, capacity = self.job.twiddles.passes, self.job.twiddles, self.plan.capacity
        run, base = k.Variable(self.batch, "run"), k.Variable(self.base, "base")
        for entry in k.loop(passes + 1, passes + 1 + 3 * table[passes], 3, name="pass"):
            radix, sets, offset = (table[entry + field] for field in range(3))
            length, source = run.get(), base.get()
            for index in k.loop(self.thread, sets * length, k.group().usual):
                number, _ = divided(index, length)
                for unrolled in self.plan.radices:
                    with k.when(radix == unrolled):
                        first = capacity - source + index + number * (unrolled - 1) * length
                        inputs = lambda j: self.planes[source + index + j * sets * length]  # noqa: E731
                        for j, value in transform(inputs, range(unrolled)):
                            place = offset + number * (2 * unrolled - 2) + (2 * j - 2)
                            twiddled = value.times(twiddles.pair(place)) if j else value
                            self.planes[k.chunk(first + j * length, 1)] = twiddled
            k.barrier()
            run.set(length * radix)
            base.set(capacity - source)
        self.base = base.get()


class _Shared(_Block):
    """The space of transforms that fit in one block's shared memory."""

    first_row: k.Expr
    passes: k.Expr

    def points(self, count: k.Expr) -> Iterator[Point]:
        for number, position in self.spread(count, self.plan.across):
            yield Point(self.first_row + number, position, number)

    def transform(self) -> None:
        self.run_passes(self.passes)


def _in_shared(job: FourierJob, plan: FourierPlan) -> Iterator[_Shared]:
    passes = scalar_parameter("passes")
    batch = k.let(k.minimum(plan.capacity // job.inner, job.outer))
    for block, thread in k.grid((job.outer + batch - 1) // batch, k.group().usual):
        space = _Shared(job, plan, thread, batch)
        space.first_row, space.passes = block * batch, passes
        yield space


class _Global:
    """The space of longer transforms. Each stage moves them to the other half of the memory."""

    def __init__(self, job: FourierJob, plan: FourierPlan) -> None:
        self.job, self.plan = job, plan
        self.half, self.base = job.outer * job.inner, k.constant(0)
        memory = k.allocate(job.dtype, 4 * self.half, "work")
        self.planes = Planes(memory, k.constant(0), 2 * self.half)
        self.fine, self.coarse = map(job.twiddles.planes, ("fine", "coarse"))
        self.count = scalar_parameter("stages")
        self.radices, self.runs, self.passes = (
            [scalar_parameter(f"{name}_{stage}") for stage in range(MOST_STAGES)]
            for name in ("length", "run", "passes")
        )

    def slot(self, origin: k.Expr, position: k.Expr) -> k.Expr:
        return self.base + origin + position

    def points(self, count: k.Expr) -> Iterator[Point]:
        for index in k.grid_loop(self.job.outer * count):
            yield Point(index // count, index % count, index // count * self.job.inner)

    def transform(self) -> None:
        job = self.job
        for stage in k.loop(self.count, name="stage"):
            radix = _select(self.radices, stage)
            run = _select(self.runs, stage)
            passes = _select(self.passes, stage)
            source = k.let(k.where(stage % 2 == 0, self.base, self.half - self.base), "source")
            butterflies, batch = k.let(job.inner // radix), k.let(self.plan.capacity // radix)
            groups = k.let((butterflies + batch - 1) // batch, "groups")
            for block, thread in k.grid(job.outer * groups, k.group().usual):
                work = _Block(job, self.plan, thread, batch)
                origin = block // groups * job.inner
                first = block % groups * batch
                for number, position in work.spread(radix, across=True):
                    butterfly = k.minimum(first + number, butterflies - 1)
                    value = self.planes[source + origin + butterfly + position * butterflies]
                    work.planes[k.chunk(work.slot(number, position), 1)] = value
                work.run_passes(passes)
                for number, position in work.spread(radix, across=run > 1):
                    with k.when(first + number < butterflies):
                        group, place = divided(first + number, run)
                        power = group * position * run
                        fine = self.fine[power & (2**FINE_BITS - 1)]
                        twiddle = fine.times(self.coarse[power >> FINE_BITS])
                        target = self.half - source + origin + (group * radix + position) * run
                        value = work.planes[work.slot(number, position)]
                        self.planes[k.chunk(target + place, 1)] = value.times(twiddle)
        self.base = k.let(k.where(self.count % 2 == 0, self.base, self.half - self.base), "base")


def _select(values: Sequence[k.Expr], index: k.Expr) -> k.Expr:
    """`values[index]`, for an index that is known only when the kernel runs."""
    terms = (k.where(index == number, value, 0) for number, value in enumerate(values))
    return k.let(sum(terms, k.constant(0)))
