"""Kernels for rows that are too long for registers."""

from __future__ import annotations

from operator import add

from lanewise import kernel as k
from lanewise.kernel.views import Indices
from lanewise.ops.launch import row_ranges, streaming
from lanewise.ops.softmax.job import SoftmaxJob
from lanewise.ops.softmax.software_pipeline import SoftwarePipeline

BLOCK_BYTES = 8 << 10
MOST_BLOCKS = 4096
_FEWEST_SHARED_BLOCKS = 12  # Threads share a row only if it has this many.


def pipelined(job: SoftmaxJob, unroll: int) -> None:
    """One loop stores a row, exponentiates the next, and loads the one after."""
    formula, lanes = job.formula, job.formula.lanes
    cost = streaming(job.length * formula.dtype.bytes)
    for begin, end in k.parallel_ranges(job.outer, cost=cost):
        pipeline = SoftwarePipeline(formula, job.length, lanes)
        kept_size = job.length + lanes if formula.keeps_elements else 0
        kept = k.allocate(formula.dtype, kept_size, "kept")
        factor = k.Variable(k.constant(0, formula.dtype, lanes), "factor")
        for row in pipeline.steps(begin, end, storing=formula.keeps_elements):
            for chunk in k.vector_loop(job.length, lanes=lanes, unroll=unroll):
                if formula.keeps_elements:
                    with k.when(pipeline.stores):
                        factors = k.concatenate([factor.get()] * (chunk.lanes // lanes))
                        job.store((row - 1,), chunk, formula.finish(kept[chunk.whole], factors))
                with k.when(pipeline.exponentiates):
                    to_keep = pipeline.exponentiate(chunk)
                    if formula.keeps_elements:
                        kept[chunk.whole] = to_keep
                with k.when(pipeline.loads):
                    pipeline.put(chunk, job.load((row + 1,), chunk))
            factor.set(formula.factor(*pipeline.advance(across_lanes=True)))
            if not formula.keeps_elements:
                with k.when(pipeline.exponentiates):
                    job.store((), k.chunk(row, 1), k.lane(factor.get(), 0))


def in_blocks(job: SoftmaxJob, unroll: int, keeps_exponentials: bool) -> None:
    """Find a maximum and a total for each block of a row, and then merge them.

    With `keeps_exponentials`, the last pass only rescales them. They wait in the output if it can
    hold them exactly, and otherwise in scratch memory.
    """
    formula, lanes = job.formula, job.formula.lanes
    smallest_block = BLOCK_BYTES // formula.dtype.bytes
    block = smallest_block * ((job.length - 1) // (smallest_block * MOST_BLOCKS) + 1)
    count = (job.length + block - 1) // block
    cost = streaming(block * formula.dtype.bytes)
    for begin, end in row_ranges(job.outer, count * cost, shareable=count >= _FEWEST_SHARED_BLOCKS):
        maxima = k.allocate(formula.key_dtype, count, "maxima")
        totals = k.allocate(formula.dtype, count, "totals")
        keep, reload = (job.store, job.reload) if keeps_exponentials else (None, None)
        if keeps_exponentials and job.reload is None:
            keep, reload = _scratch_row(job)
        for row in k.loop(begin, end, name="row"):
            for blocks in k.parallel_ranges(count, cost=cost):
                _reduce_blocks(job, row, blocks, block, unroll, keep, maxima, totals)
            maximum, factor = _merge(job, maxima, totals)
            if not formula.keeps_elements:
                job.store((), k.chunk(row, 1), factor)
                continue
            for index in k.parallel_loop(count, cost=cost, name="block"):
                block_factor = formula.exponential(maxima[index], maximum) * factor
                stop = k.minimum((index + 1) * block, job.length)
                for chunk in k.vector_loop(index * block, stop, lanes=lanes, unroll=unroll):
                    if reload is None:
                        kept = formula.kept(job.load((row,), chunk), maximum)
                        result = formula.finish(kept, factor)
                    else:
                        result = reload((row,), chunk) * block_factor
                    job.store((row,), chunk, result)


def _scratch_row(job: SoftmaxJob) -> tuple[k.Store, k.Load]:
    """A store and a load for one row of scratch memory."""
    exponentials = k.allocate(job.formula.dtype, job.length, "exponentials")

    def store(_: Indices, chunk: k.Chunk, value: k.Expr) -> None:
        exponentials[chunk] = value

    def load(_: Indices, chunk: k.Chunk) -> k.Expr:
        return exponentials[chunk]

    return store, load


def _reduce_blocks(
    job: SoftmaxJob,
    row: k.Expr,
    blocks: tuple[k.Expr, k.Expr],
    block: k.Expr,
    unroll: int,
    keep: k.Store | None,
    maxima: k.Array,
    totals: k.Array,
) -> None:
    """Fill in `maxima` and `totals` for a range of a row's blocks."""
    lanes = job.formula.lanes
    first, last = blocks
    pipeline = SoftwarePipeline(job.formula, block, lanes)
    whole_end = k.minimum(last, job.length // block)
    # A pipeline's problems all have one size, so a last, shorter block gets a second run.
    for is_short in k.loop(1 + (whole_end < last).astype("int64"), name="is_short"):
        begin = k.where(is_short == 0, first, whole_end)
        end = k.where(is_short == 0, whole_end, last)
        size = k.where(is_short == 0, block, job.length % block)
        for index in pipeline.steps(begin, end, storing=False):
            for chunk in k.vector_loop(size, lanes=lanes, unroll=unroll):
                with k.when(pipeline.exponentiates):
                    exponentials = pipeline.exponentiate(chunk)
                    if keep is not None:
                        keep((row,), chunk.moved(index * block), exponentials)
                with k.when(pipeline.loads):
                    pipeline.put(chunk, job.load((row,), chunk.moved((index + 1) * block)))
            maximum, total = pipeline.advance(across_lanes=True)
            with k.when(pipeline.exponentiates):
                maxima[index], totals[index] = k.lane(maximum, 0), k.lane(total, 0)


def _merge(job: SoftmaxJob, maxima: k.Array, totals: k.Array) -> tuple[k.Expr, k.Expr]:
    """A row's maximum and factor, from its blocks' maxima and totals."""
    formula, lanes = job.formula, job.formula.lanes
    (count,) = maxima.shape
    running_maximum = k.Variable(formula.lowest(lanes), "running_maximum")
    total = k.Sum(formula.dtype, lanes)
    for chunk in k.partial_loop(count, lanes=lanes):
        so_far = running_maximum.get()
        running_maximum.set(k.maximum(so_far, chunk.fill(maxima[chunk], formula.lowest(lanes))))
    maximum = k.let(k.across_lanes(k.maximum, running_maximum.get()), "maximum")
    for chunk in k.partial_loop(count, lanes=lanes):
        total.add(chunk.fill(formula.exponential(maxima[chunk], maximum) * totals[chunk], 0))
    return maximum, k.let(formula.factor(maximum, k.across_lanes(add, total.get())), "factor")
