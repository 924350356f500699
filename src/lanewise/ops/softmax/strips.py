"""The kernel for short columns. Lanes lie across the columns, one problem each."""

from __future__ import annotations

from lanewise import kernel as k
from lanewise.ops.launch import streaming
from lanewise.ops.softmax.conveyor import Conveyor
from lanewise.ops.softmax.job import SoftmaxJob


def in_strips(job: SoftmaxJob, vectors: int) -> None:
    """One loop stores a strip, weighs the next, and loads the one after."""
    formula, width = job.formula, job.formula.lanes * vectors
    across = (job.columns + width - 1) // width
    size = job.length * width
    cost = streaming(size * formula.dtype.bytes)
    for begin, end in k.parallel_ranges(job.outer * across, cost=cost):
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
