"""The kernel for long 8-bit rows, on targets that permute bytes.

A gap from the peak has only 256 values, so weights and results are both looked up.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import add

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ops.launch import streaming
from lanewise.ops.softmax.job import SoftmaxJob

# Weights are summed in fixed point, a byte at a time. Each is off by at most 2**-24, so the
# total of a row of 2**15 is off by 2**-9, which is half a step of the result.
_PLANES, _ONE = 3, 2**23
_BYTE = DType.uint8


def by_table(job: SoftmaxJob, narrow: Callable[[k.Expr], k.Expr]) -> None:
    """`job` loads and stores the raw integers. `narrow` makes one of a float result."""
    formula, lanes, floats = job.formula, k.lanes(_BYTE), job.formula.lanes
    entries = k.chunk(0, 256)
    kept, planes = (
        k.allocate(formula.dtype, 256, "kept"),
        k.allocate(_BYTE, (_PLANES, 256), "planes"),
    )
    for at in k.loop(0, 256, floats):
        key, peak = -(at.astype(formula.dtype) + k.iota(floats, formula.dtype)), k.constant(0.0)
        kept[k.chunk(at, floats)] = formula.kept(key, peak)
        fixed = k.multiply_add(formula.weight(key, peak), _ONE, 0.5).astype(DType.int32)
        for plane in range(_PLANES):
            planes[plane, k.chunk(at, floats)] = (fixed >> 8 * plane).astype(_BYTE)

    for begin, end in k.parallel_ranges(job.outer, cost=streaming(job.length)):
        weights = [planes[plane, entries] for plane in range(_PLANES)]
        for row in k.loop(begin, end, name="row"):
            # Every row of this plan has a first whole vector.
            rising = k.Variable(job.load((row,), k.chunk(0, lanes)), "rising")
            for piece in k.vector_loop(job.length, lanes=lanes):
                rising.set(
                    k.maximum(rising.get(), piece.fill(job.load((row,), piece), rising.get()))
                )
            peak = k.across_each(k.maximum, [rising.get()])
            total = k.Variable(k.constant(0, DType.uint64, lanes // 8), "total")
            for piece in k.vector_loop(job.length, lanes=lanes):
                gaps = (peak - job.load((row,), piece)).view(_BYTE)
                sums = [k.byte_sums(piece.fill(k.lookup(table, gaps), 0)) for table in weights]
                total.set(
                    total.get() + k.tree(add, [each << 8 * at for at, each in enumerate(sums)])
                )
            whole = k.across_lanes(add, total.get()).view(DType.int64).astype(formula.dtype) / _ONE
            factor = formula.factor(whole, whole)
            parts = (kept[k.chunk(at, lanes)] for at in range(0, 256, lanes))
            results = k.concatenate([narrow(formula.finish(part, factor)) for part in parts])
            for piece in k.vector_loop(job.length, lanes=lanes):
                job.store(
                    (row,), piece, k.lookup(results, (peak - job.load((row,), piece)).view(_BYTE))
                )
