"""The kernel for long 8-bit rows, on targets that permute bytes.

A byte differs from the maximum by one of 256 values, so exponentials and results are looked up.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import add

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ops.launch import streaming
from lanewise.ops.softmax.job import SoftmaxJob

# Exponentials are summed in fixed point, with a table (a plane) for each of their bytes. Each is
# off by at most 2**-24, so the total of 2**15 is off by 2**-9, which is half a step of the result.
_PLANES, _ONE = 3, 2**23
_BYTE = DType.uint8


def by_table(job: SoftmaxJob, narrow: Callable[[k.Expr], k.Expr]) -> None:
    """`job` loads and stores the raw integers. `narrow` quantizes a floating result."""
    formula, lanes, float_lanes = job.formula, k.lanes(_BYTE), job.formula.lanes
    entries = k.chunk(0, 256)
    kept = k.allocate(formula.dtype, 256, "kept")
    planes = k.allocate(_BYTE, (_PLANES, 256), "planes")
    for start in k.loop(0, 256, float_lanes):
        key = -(start.astype(formula.dtype) + k.iota(float_lanes, formula.dtype))
        maximum = k.constant(0.0)
        kept[k.chunk(start, float_lanes)] = formula.kept(key, maximum)
        fixed = k.multiply_add(formula.exponential(key, maximum), _ONE, 0.5).astype(DType.int32)
        for plane in range(_PLANES):
            planes[plane, k.chunk(start, float_lanes)] = (fixed >> 8 * plane).astype(_BYTE)

    for begin, end in k.parallel_ranges(job.outer, cost=streaming(job.length)):
        exponentials = [planes[plane, entries] for plane in range(_PLANES)]
        for row in k.loop(begin, end, name="row"):
            # Every row of this plan has a first whole vector.
            running_maximum = k.Variable(job.load((row,), k.chunk(0, lanes)), "running_maximum")
            for chunk in k.vector_loop(job.length, lanes=lanes):
                so_far = running_maximum.get()
                elements = chunk.fill(job.load((row,), chunk), running_maximum.get())
                running_maximum.set(k.maximum(so_far, elements))
            maximum = k.across_each(k.maximum, [running_maximum.get()])
            total = k.Variable(k.constant(0, DType.uint64, lanes // 8), "total")
            for chunk in k.vector_loop(job.length, lanes=lanes):
                differences = (maximum - job.load((row,), chunk)).view(_BYTE)
                sums = [
                    k.byte_sums(chunk.fill(k.lookup(table, differences), 0))
                    for table in exponentials
                ]
                shifted = [plane_sum << 8 * plane for plane, plane_sum in enumerate(sums)]
                total.set(total.get() + k.tree(add, shifted))
            fixed_total = k.across_lanes(add, total.get()).view(DType.int64)
            row_total = fixed_total.astype(formula.dtype) / _ONE
            # Only log-sum-exp reads the first argument, and it never takes this kernel.
            factor = formula.factor(row_total, row_total)
            parts = (kept[k.chunk(start, lanes)] for start in range(0, 256, lanes))
            results = k.concatenate([narrow(formula.finish(part, factor)) for part in parts])
            for chunk in k.vector_loop(job.length, lanes=lanes):
                differences = (maximum - job.load((row,), chunk)).view(_BYTE)
                job.store((row,), chunk, k.lookup(results, differences))
