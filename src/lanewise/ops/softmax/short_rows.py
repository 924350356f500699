"""Kernels for rows that fit in registers."""

from __future__ import annotations

from collections.abc import Sequence
from operator import add

from lanewise import kernel as k
from lanewise.ops.launch import streaming
from lanewise.ops.softmax.job import SoftmaxJob


def transposed(job: SoftmaxJob, length: int, block: int, groups: int) -> None:
    """One row a lane, so that nothing is reduced across lanes. Rows must lie end to end.

    Each run of `block` lanes is transposed separately, and `groups` vectors go side by side.
    """
    formula = job.formula
    lanes = formula.lanes * groups
    cost = streaming(lanes * length * formula.dtype.bytes)
    for group in k.parallel_loop(job.outer // lanes, cost=cost, name="group"):
        first = (group * lanes,)
        places = [
            [k.chunk(row * length + position * block, block) for row in range(0, lanes, block)]
            for position in range(length)
        ]
        loaded = [k.concatenate([job.load(first, chunk) for chunk in place]) for place in places]
        keys = k.to_columns(loaded, block)
        maximum = k.maximum(formula.lowest(lanes), k.tree(k.maximum, keys))
        factor = formula.factor(
            maximum, k.tree(add, [formula.exponential(key, maximum) for key in keys])
        )
        if not formula.keeps_elements:
            job.store((), k.chunk(first[0], lanes), factor)
            continue
        results = [formula.finish(formula.kept(key, maximum), factor) for key in keys]
        for place, vector in zip(places, k.to_rows(results, block), strict=True):
            for chunk, part in zip(place, k.split(vector, block), strict=True):
                job.store(first, chunk, part)

    # The rows that do not fill a group go one at a time.
    starts = range(0, length, formula.lanes)
    chunks = [k.chunk(start, formula.lanes, length - start) for start in starts]
    for row in k.loop(job.outer - job.outer % lanes, job.outer, name="row"):
        _normalise(job, [row], chunks)


def in_registers(job: SoftmaxJob, vectors: int, rows: int) -> None:
    """Several rows at once, which hides the latency of reducing each across its lanes."""
    lanes = job.formula.lanes
    chunks = [k.chunk(vector * lanes, lanes) for vector in range(vectors - 1)]
    unseen = None
    if chunks:  # The last vector overlaps the one before it, which is cheaper than a mask.
        chunks.append(k.chunk(job.length - lanes, lanes))
        counter = job.formula.dtype.signed
        unseen = k.iota(lanes, counter) >= (vectors * lanes - job.length).astype(counter)
    else:
        chunks.append(k.chunk(0, lanes, job.length))
    cost = streaming(rows * vectors * lanes * job.formula.dtype.bytes)
    for group in k.parallel_loop((job.outer + rows - 1) // rows, cost=cost, name="group"):
        members = [k.minimum(group * rows + row, job.outer - 1) for row in range(rows)]
        _normalise(job, members, chunks, unseen)


def _normalise(
    job: SoftmaxJob, rows: Sequence[k.Expr], chunks: Sequence[k.Chunk], unseen: k.Expr | None = None
) -> None:
    """Load everything before any store, so that rows and chunks may overlap even in place.

    If the last chunk overlaps the one before, only its `unseen` lanes count toward the total.
    """
    formula, count = job.formula, len(rows)
    lowest = formula.lowest(formula.lanes)
    keys = [[chunk.fill(job.load((row,), chunk), lowest) for chunk in chunks] for row in rows]
    maxima = k.maximum(lowest, k.across_each(k.maximum, [k.tree(k.maximum, row) for row in keys]))
    sums = []
    for row_keys, maximum in zip(keys, k.spread(maxima, count), strict=True):
        *exponentials, last = (formula.exponential(key, maximum) for key in row_keys)
        last = chunks[-1].fill(last, 0) if unseen is None else k.where(unseen, last, 0)
        sums.append(k.tree(add, [*exponentials, last]))
    factors = formula.factor(maxima, k.across_each(add, sums))
    for row, row_keys, maximum, factor in zip(
        rows, keys, k.spread(maxima, count), k.spread(factors, count), strict=True
    ):
        if not formula.keeps_elements:
            job.store((), k.chunk(row, 1), k.lane(factor, 0))
            continue
        for chunk, key in zip(chunks, row_keys, strict=True):
            job.store((row,), chunk, formula.finish(formula.kept(key, maximum), factor))
