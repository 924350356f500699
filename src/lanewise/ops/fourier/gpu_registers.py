"""A GPU's transform of one length, whose passes are all unrolled.

Each thread holds its butterflies in registers. The first pass reads the source and the last one
stores the result, so shared memory is used only between passes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.ops.fourier.codelets import Complex, transform
from lanewise.ops.fourier.gpu_ends import Ends
from lanewise.ops.fourier.job import FourierJob
from lanewise.ops.fourier.passes import Planes
from lanewise.ops.fourier.plan import BANKS, FourierPlan

# Takes a transform's number and a position. The position is given in two parts, since the
# constant one may show that a point is padding.
Load = Callable[[k.Expr, k.Expr, int], Complex]
Store = Callable[[k.Expr, k.Expr, Complex], None]


class _Work(NamedTuple):
    """One of a thread's butterflies or points. A surplus one is a repeat of the last."""

    exists: k.Expr
    number: k.Expr  # Of its transform, in the block.
    position: k.Expr


def in_registers(job: FourierJob, plan: FourierPlan) -> None:
    length = math.prod(plan.unrolled)
    if not plan.chirps:
        job = job._replace(points=k.constant(length))
    ends, batch = Ends(job, plan.chirps), plan.capacity // length
    twiddles = [job.twiddles.planes(f"pass_{n}") for n in range(len(plan.unrolled) - 1)]
    for block, thread in k.grid((job.outer + batch - 1) // batch, plan.threads):
        _Block(ends, plan, twiddles, thread, k.let(block * batch, "first_row")).run()


class _Block:
    def __init__(
        self,
        ends: Ends,
        plan: FourierPlan,
        twiddles: list[Planes],
        thread: k.Expr,
        first_row: k.Expr,
    ) -> None:
        self.ends, self.job, self.plan, self.twiddles = ends, ends.job, plan, twiddles
        self.thread, self.first_row = thread, first_row
        self.length = math.prod(plan.unrolled)
        self.batch = plan.capacity // self.length
        size = plan.capacity + plan.capacity // BANKS  # `_slot` leaves gaps against bank conflicts.
        memory = k.shared(self.job.dtype, 2 * size, "work")
        self.planes = Planes(memory, k.constant(0), k.constant(size))

    def run(self) -> None:
        ends, load = self.ends, self._load_source
        if ends.is_complex is not None:
            for number in k.loop(self.thread, self.batch, self.plan.threads):
                with k.when(self.first_row + number < self.job.outer):
                    ends.is_complex[self.first_row + number] = 0
            k.barrier()
        if ends.chirps:
            self._transform(load, self._store_shared)
            load = self._load_convolved
        if not ends.needs_mirror:
            self._transform(load, self._store_result)
            return
        self._transform(load, self._store_shared)
        for exists, number, position in self._spread(self.length + 1):
            with k.when(exists & self._is_wanted(number, position)):
                ends.store(
                    self.first_row + number, position, lambda x: self._load_shared(number, x, 0)
                )

    def _spread(self, count: int) -> Iterator[_Work]:
        """This thread's share of `count` pieces of work for each transform."""
        total = self.batch * count
        for done in range(0, total, self.plan.threads):
            index, exists = self.thread + done, k.constant(True)
            if done + self.plan.threads > total:
                index, exists = k.minimum(index, total - 1), index < total
            if self.plan.across:
                yield _Work(exists, index % self.batch, index // self.batch)
            else:
                yield _Work(exists, index // count, index % count)

    def _transform(self, load: Load, store: Store) -> None:
        run, last = 1, len(self.plan.unrolled) - 1
        for step, radix in enumerate(self.plan.unrolled):
            count = self.length // radix
            read = self._load_shared if step else load
            write = store if step == last else self._store_shared
            butterflies = list(self._spread(count))
            inputs = [
                [read(work.number, work.position, j * count) for j in range(radix)]
                for work in butterflies
            ]
            if read != self._load_source and write == self._store_shared:
                k.barrier()
            for (exists, number, position), points in zip(butterflies, inputs, strict=True):
                group = position // run
                first = group * (radix - 1) * run + position
                with k.when(exists):
                    for j, value in transform(points.__getitem__, range(radix)):
                        if j and step < last:
                            twiddle = self.twiddles[step][(j - 1) * (count // run) + group]
                            value = value.times(twiddle)
                        write(number, first + j * run, value)
            if write == self._store_shared:
                k.barrier()
            run *= radix

    def _slot(self, number: k.Expr, position: k.Expr) -> k.Chunk:
        across, along = position * self.batch + number, number * self.length + position
        slot = across if self.plan.across else along
        return k.chunk(slot + slot // BANKS, 1)

    def _load_shared(self, number: k.Expr, position: k.Expr, offset: int) -> Complex:
        return self.planes[self._slot(number, position + offset)]

    def _store_shared(self, number: k.Expr, position: k.Expr, value: Complex) -> None:
        self.planes[self._slot(number, position)] = value

    def _load_convolved(self, number: k.Expr, position: k.Expr, offset: int) -> Complex:
        return self.ends.convolved(position + offset, self._load_shared(number, position, offset))

    def _load_source(self, number: k.Expr, position: k.Expr, offset: int) -> Complex:
        """A convolution is at least twice as long as its points, and the rest are zeros."""
        job, zero = self.job, k.constant(0, self.job.dtype)
        row, position = k.minimum(self.first_row + number, job.outer - 1), position + offset
        if not self.plan.chirps:
            return self.ends.point(row, position)
        if 2 * offset > self.length:
            return Complex(zero, zero)
        value = self.ends.point(row, k.minimum(position, job.points - 1))
        return Complex(*(k.where(position < job.points, part, zero) for part in value))

    def _is_wanted(self, number: k.Expr, position: k.Expr) -> k.Expr:
        return (self.first_row + number < self.job.outer) & (position < self.job.result.points)

    def _store_result(self, number: k.Expr, position: k.Expr, value: Complex) -> None:
        with k.when(self._is_wanted(number, position)):
            self.ends.store(self.first_row + number, position, lambda _: value)
