"""Kernels for rows that fit in registers."""

from __future__ import annotations

from collections.abc import Sequence
from operator import add

from lanewise import kernel as k
from lanewise.ops.launch import streaming
from lanewise.ops.softmax.job import SoftmaxJob


def transposed(job: SoftmaxJob, length: int, block: int, groups: int) -> None:
    """One row a lane, so that nothing is reduced across lanes. Rows must lie end to end.

    Each run of `block` lanes is transposed on its own, and `groups` vectors go abreast.
    """
    formula = job.formula
    lanes = formula.lanes * groups
    cost = streaming(lanes * length * formula.dtype.bytes)
    for group in k.parallel_loop(job.outer // lanes, cost=cost, name="group"):
        first = (group * lanes,)
        places = [
            [k.chunk(row * length + at * block, block) for row in range(0, lanes, block)]
            for at in range(length)
        ]
        loaded = [k.concatenate([job.load(first, piece) for piece in place]) for place in places]
        keys = k.to_columns(loaded, block)
        peak = k.maximum(formula.lowest(lanes), k.tree(k.maximum, keys))
        factor = formula.factor(peak, k.tree(add, [formula.weight(key, peak) for key in keys]))
        if not formula.keeps_elements:
            job.store((), k.chunk(first[0], lanes), factor)
            continue
        results = [formula.finish(formula.kept(key, peak), factor) for key in keys]
        for place, vector in zip(places, k.to_rows(results, block), strict=True):
            for piece, part in zip(place, k.split(vector, block), strict=True):
                job.store(first, piece, part)

    pieces = [k.chunk(at, formula.lanes, length - at) for at in range(0, length, formula.lanes)]
    for row in k.loop(job.outer - job.outer % lanes, job.outer, name="row"):
        _normalise(job, [row], pieces)


def in_registers(job: SoftmaxJob, vectors: int, rows: int) -> None:
    """Several rows at once, which hides the latency of reducing each across its lanes."""
    lanes = job.formula.lanes
    pieces = [k.chunk(at * lanes, lanes) for at in range(vectors - 1)]
    fresh = None
    if pieces:  # The last vector overlaps the one before it, which is cheaper than a mask.
        pieces.append(k.chunk(job.length - lanes, lanes))
        counter = job.formula.dtype.signed
        fresh = k.iota(lanes, counter) >= (vectors * lanes - job.length).astype(counter)
    else:
        pieces.append(k.chunk(0, lanes, job.length))
    cost = streaming(rows * vectors * lanes * job.formula.dtype.bytes)
    for group in k.parallel_loop((job.outer + rows - 1) // rows, cost=cost, name="group"):
        members = [k.minimum(group * rows + row, job.outer - 1) for row in range(rows)]
        _normalise(job, members, pieces, fresh)


def _normalise(
    job: SoftmaxJob, rows: Sequence[k.Expr], pieces: Sequence[k.Chunk], fresh: k.Expr | None = None
) -> None:
    """Loads all before it stores any, so rows and pieces may repeat even in place.

    Of the last piece, only the `fresh` lanes count toward the total.
    """
    formula, count = job.formula, len(rows)
    lowest = formula.lowest(formula.lanes)
    keys = [[piece.fill(job.load((row,), piece), lowest) for piece in pieces] for row in rows]
    peaks = k.maximum(lowest, k.across_each(k.maximum, [k.tree(k.maximum, row) for row in keys]))
    sums = []
    for row_keys, peak in zip(keys, k.spread(peaks, count), strict=True):
        *weights, last = (formula.weight(key, peak) for key in row_keys)
        last = pieces[-1].fill(last, 0) if fresh is None else k.where(fresh, last, 0)
        sums.append(k.tree(add, [*weights, last]))
    factors = formula.factor(peaks, k.across_each(add, sums))
    for row, row_keys, peak, factor in zip(
        rows, keys, k.spread(peaks, count), k.spread(factors, count), strict=True
    ):
        if not formula.keeps_elements:
            job.store((), k.chunk(row, 1), k.lane(factor, 0))
            continue
        for piece, key in zip(pieces, row_keys, strict=True):
            job.store((row,), piece, formula.finish(formula.kept(key, peak), factor))
