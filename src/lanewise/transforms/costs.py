"""The arithmetic and the memory traffic that a kernel stands for, as a profile reports them."""

from __future__ import annotations

import math
from collections.abc import Iterable

from lanewise.ir.sizes import Size
from lanewise.ops.formulas import Formula
from lanewise.runtime.executable import Cost
from lanewise.transforms.tasks import KernelTask, Map, RowTask


def cost_of(task: KernelTask) -> Cost:
    """A product counts by its definition, however few operations its kernel really needs."""
    if isinstance(task, RowTask):
        costs = list(map(cost_of, task.members))
        return Cost(sum(cost.flops for cost in costs), max(costs, key=_roughly).bytes)
    if isinstance(task, Map):
        size = math.prod(task.formula.shape)
        written = task.formula.dense().numpy.itemsize
        stored = size * written if task.destination else 0
        return Cost(size * len(task.formula.steps), stored + _bytes_read([task.formula]))
    sources = [source.dense() for source in task.sources]
    results = [result.geometry for result in task.results]
    counts = getattr(task.operator, "flops", None)
    flops = counts([*sources, *results]) if counts else sources[0].size
    extra = _bytes_read((epilogue.formula for epilogue in task.epilogues.values()), task.results)
    written = sum(result.size * result.numpy.itemsize for result in results)
    return Cost(flops, _bytes_read(task.sources) + extra + written)


def _roughly(cost: Cost) -> int:
    return cost.bytes if isinstance(cost.bytes, int) else cost.bytes.typical


def _bytes_read(formulas: Iterable[Formula], skipped: Iterable[object] = ()) -> Size:
    total: Size = 0
    for formula in formulas:
        for window in formula.windows:
            if window.storage is not None and window.storage not in skipped:
                moving = (
                    size for size, step in zip(formula.shape, window.strides, strict=False) if step
                )
                total += math.prod(moving) * window.storage.geometry.numpy.itemsize
    return total
