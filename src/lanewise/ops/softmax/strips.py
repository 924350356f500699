"""The kernel for short columns. Lanes lie across the columns, one problem each."""

from __future__ import annotations

from lanewise import kernel as k
from lanewise.ops.launch import streaming
from lanewise.ops.softmax.job import SoftmaxJob
from lanewise.ops.softmax.software_pipeline import SoftwarePipeline

# The strips that one step of the pipeline works on.
_STORED, _CURRENT, _LOADED = range(3)


def in_strips(job: SoftmaxJob, vectors: int) -> None:
    """One loop stores a strip of columns, exponentiates the next, and loads the one after."""
    formula, width = job.formula, job.formula.lanes * vectors
    strips_across = (job.columns + width - 1) // width
    size = job.length * width
    cost = streaming(size * formula.dtype.bytes)
    for begin, end in k.parallel_ranges(job.outer * strips_across, cost=cost):
        pipeline = SoftwarePipeline(formula, size, width)
        kept = k.allocate(formula.dtype, size, "kept")
        factor = k.Variable(k.constant(0, formula.dtype, width), "factor")
        # Where those three strips are. Counting is much cheaper than dividing.
        outer_counters = [k.Variable(begin // strips_across, "outer") for _ in range(3)]
        start_counters = [k.Variable(begin % strips_across * width, "start") for _ in range(3)]
        for _ in pipeline.steps(begin, end, storing=formula.keeps_elements):
            outers = [counter.get() for counter in outer_counters]
            starts = [counter.get() for counter in start_counters]
            strips = [k.chunk(start, width, job.columns - start) for start in starts]
            for position in k.loop(job.length, name="position"):
                slot = k.chunk(position * width, width)
                if formula.keeps_elements:
                    with k.when(pipeline.stores):
                        result = formula.finish(kept[slot], factor.get())
                        job.store((outers[_STORED], position), strips[_STORED], result)
                with k.when(pipeline.exponentiates):
                    kept[slot] = pipeline.exponentiate(slot)
                with k.when(pipeline.loads):
                    pipeline.put(slot, job.load((outers[_LOADED], position), strips[_LOADED]))
            factor.set(formula.factor(*pipeline.advance(across_lanes=False)))
            if not formula.keeps_elements:
                with k.when(pipeline.exponentiates):
                    results = strips[_CURRENT].moved(outers[_CURRENT] * job.columns)
                    job.store((), results, factor.get())

            # Each strip moves up a stage, and a new one enters.
            wraps = starts[_LOADED] + width >= job.columns
            next_outer = outers[_LOADED] + wraps.astype("int64")
            next_start = k.where(wraps, 0, starts[_LOADED] + width)
            moved = [*outers[1:], next_outer, *starts[1:], next_start]
            for counter, value in zip(outer_counters + start_counters, moved, strict=True):
                counter.set(value)
