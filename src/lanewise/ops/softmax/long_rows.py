"""Kernels for rows that are too long for registers."""

from __future__ import annotations

from operator import add

from lanewise import kernel as k
from lanewise.ops.launch import row_ranges, streaming
from lanewise.ops.softmax.conveyor import Conveyor
from lanewise.ops.softmax.job import SoftmaxJob

BLOCK_BYTES = 8 << 10
MOST_BLOCKS = 4096


def pipelined(job: SoftmaxJob, unroll: int) -> None:
    """One loop stores a row, weighs the next, and loads the one after."""
    formula, lanes = job.formula, job.formula.lanes
    for begin, end in k.parallel_ranges(
        job.outer, cost=streaming(job.length * formula.dtype.bytes)
    ):
        conveyor = Conveyor(formula, job.length, lanes)
        kept = k.allocate(
            formula.dtype, job.length + lanes if formula.keeps_elements else 0, "kept"
        )
        factor = k.Variable(k.constant(0, formula.dtype, lanes), "factor")
        for row in conveyor.steps(begin, end, finishing=formula.keeps_elements):
            for piece in k.vector_loop(job.length, lanes=lanes, unroll=unroll):
                if formula.keeps_elements:
                    with k.when(conveyor.finishes):
                        factors = k.concatenate([factor.get()] * (piece.lanes // lanes))
                        job.store((row - 1,), piece, formula.finish(kept[piece.whole], factors))
                with k.when(conveyor.weighs):
                    weighed = conveyor.weigh(piece)
                    if formula.keeps_elements:
                        kept[piece.whole] = weighed
                with k.when(conveyor.takes):
                    conveyor.take(piece, job.load((row + 1,), piece))
            factor.set(formula.factor(*conveyor.advance(across_lanes=True)))
            if not formula.keeps_elements:
                with k.when(conveyor.weighs):
                    job.store((), k.chunk(row, 1), k.lane(factor.get(), 0))


def in_blocks(job: SoftmaxJob, unroll: int, keeps_weights: bool) -> None:
    """Each block of a row gets a peak and a total of its own, which are then merged.

    Kept weights need only rescaling. They wait in the output if it can hold them, else in scratch.
    """
    formula, lanes = job.formula, job.formula.lanes
    least = BLOCK_BYTES // formula.dtype.bytes
    block = least * ((job.length - 1) // (least * MOST_BLOCKS) + 1)
    count, cost = (job.length + block - 1) // block, streaming(block * formula.dtype.bytes)
    for begin, end in row_ranges(job.outer, count * cost, shareable=count >= 12):
        peaks = k.allocate(formula.key_dtype, count, "peaks")
        totals = k.allocate(formula.dtype, count, "totals")
        keep, reload = (job.store, job.reload) if keeps_weights else (None, None)
        if keeps_weights and job.reload is None:
            keep, reload = _scratch_row(job)
        for row in k.loop(begin, end, name="row"):
            for blocks in k.parallel_ranges(count, cost=cost):
                _weigh_blocks(job, row, blocks, block, unroll, keep, peaks, totals)
            peak, factor = _merge(job, peaks, totals)
            if not formula.keeps_elements:
                job.store((), k.chunk(row, 1), factor)
                continue
            for index in k.parallel_loop(count, cost=cost, name="block"):
                own_factor = formula.weight(peaks[index], peak) * factor
                stop = k.minimum((index + 1) * block, job.length)
                for piece in k.vector_loop(index * block, stop, lanes=lanes, unroll=unroll):
                    if reload is None:
                        result = formula.finish(formula.kept(job.load((row,), piece), peak), factor)
                    else:
                        result = reload((row,), piece) * own_factor
                    job.store((row,), piece, result)


def _scratch_row(job: SoftmaxJob) -> tuple[k.Store, k.Load]:
    weights = k.allocate(job.formula.dtype, job.length, "weights")
    return lambda _, piece, value: weights.__setitem__(piece, value), lambda _, piece: weights[
        piece
    ]


def _weigh_blocks(
    job: SoftmaxJob,
    row: k.Expr,
    blocks: tuple[k.Expr, k.Expr],
    block: k.Expr,
    unroll: int,
    keep: k.Store | None,
    peaks: k.Array,
    totals: k.Array,
) -> None:
    lanes, (first, last) = job.formula.lanes, blocks
    conveyor = Conveyor(job.formula, block, lanes)
    whole = k.minimum(last, job.length // block)
    # A conveyor's problems are all of one size, so a last, shorter block goes by itself.
    for short in k.loop(1 + (whole < last).astype("int64"), name="short"):
        begin, end = k.where(short == 0, first, whole), k.where(short == 0, whole, last)
        size = k.where(short == 0, block, job.length % block)
        for index in conveyor.steps(begin, end, finishing=False):
            for piece in k.vector_loop(size, lanes=lanes, unroll=unroll):
                with k.when(conveyor.weighs):
                    weights = conveyor.weigh(piece)
                    if keep is not None:
                        keep((row,), piece.moved(index * block), weights)
                with k.when(conveyor.takes):
                    conveyor.take(piece, job.load((row,), piece.moved((index + 1) * block)))
            peak, total = conveyor.advance(across_lanes=True)
            with k.when(conveyor.weighs):
                peaks[index], totals[index] = k.lane(peak, 0), k.lane(total, 0)


def _merge(job: SoftmaxJob, peaks: k.Array, totals: k.Array) -> tuple[k.Expr, k.Expr]:
    """A row's peak and factor, from those of its blocks."""
    formula, lanes, (count,) = job.formula, job.formula.lanes, peaks.shape
    rising, total = k.Variable(formula.lowest(lanes), "rising"), k.Sum(formula.dtype, lanes)
    for piece in k.partial_loop(count, lanes=lanes):
        rising.set(k.maximum(rising.get(), piece.fill(peaks[piece], formula.lowest(lanes))))
    peak = k.let(k.across_lanes(k.maximum, rising.get()), "peak")
    for piece in k.partial_loop(count, lanes=lanes):
        total.add(piece.fill(formula.weight(peaks[piece], peak) * totals[piece], 0))
    return peak, k.let(formula.factor(peak, k.across_lanes(add, total.get())), "factor")
