"""Softmax on a GPU. Threads share a row or a column, and combine their maxima and totals."""

from __future__ import annotations

from operator import add

from lanewise import kernel as k
from lanewise.ops.softmax.job import SoftmaxJob
from lanewise.ops.spread import Share, Spread


def on_gpu(job: SoftmaxJob, plan: Spread) -> None:
    if plan.held:
        _in_registers(job, plan)
    else:
        _in_parts(job, plan)


def _store_factor(job: SoftmaxJob, share: Share, factor: k.Expr) -> None:
    with k.when(share.leads):
        job.store((), k.chunk(share.problem, 1), factor)


def _in_registers(job: SoftmaxJob, plan: Spread) -> None:
    """Each thread loads its elements once, and keeps them until it stores the results."""
    formula, lowest = job.formula, job.formula.lowest(plan.lanes)
    for share in plan.shares(job.outer, job.length, job.columns):
        loaded = [
            (indices, chunk, chunk.fill(job.load(indices, chunk), lowest))
            for indices, chunk in share.held()
        ]
        thread_maximum = k.tree(k.maximum, [lowest, *(keys for _, _, keys in loaded)])
        maximum = share.across(k.maximum, thread_maximum)
        exponentials = [
            chunk.fill(formula.exponential(keys, maximum), 0) for _, chunk, keys in loaded
        ]
        factor = formula.factor(maximum, share.across(add, k.tree(add, exponentials)))
        if not formula.keeps_elements:
            _store_factor(job, share, factor)
            continue
        with k.when(share.exists):
            for indices, chunk, keys in loaded:
                job.store(indices, chunk, formula.finish(formula.kept(keys, maximum), factor))


def _in_parts(job: SoftmaxJob, plan: Spread) -> None:
    """One grid finds a maximum and a total for each part. A second merges those, and stores."""
    formula, problems = job.formula, job.outer * job.columns
    parts, sizes = plan.parts(problems, job.length), (job.outer, job.length, job.columns)
    maxima = k.allocate(formula.key_dtype, (parts, problems), "maxima")
    totals = k.allocate(formula.dtype, (parts, problems), "totals")
    for share in plan.shares(*sizes, parts):
        running_maximum = k.Variable(formula.lowest(plan.lanes), "running_maximum")
        total = k.Sum(formula.dtype, 1)
        for indices, chunk in share.places():
            so_far = running_maximum.get()
            keys = chunk.fill(job.load(indices, chunk), running_maximum.get())
            running_maximum.set(k.maximum(so_far, keys))
        maximum = share.across(k.maximum, running_maximum.get())
        for indices, chunk in share.places():
            total.add(chunk.fill(formula.exponential(job.load(indices, chunk), maximum), 0))
        part_total = share.across(add, total.get())
        with k.when(share.leads):
            maxima[share.part, share.problem] = maximum
            totals[share.part, share.problem] = part_total

    for share in plan.shares(*sizes, parts if formula.keeps_elements else 1):
        running_maximum = k.Variable(formula.lowest(1), "running_maximum")
        total = k.Sum(formula.dtype, 1)
        for part in k.loop(share.rank, parts, plan.width):
            running_maximum.set(k.maximum(running_maximum.get(), maxima[part, share.problem]))
        maximum = share.across(k.maximum, running_maximum.get())
        for part in k.loop(share.rank, parts, plan.width):
            rescale = formula.exponential(maxima[part, share.problem], maximum)
            total.add(rescale * totals[part, share.problem])
        factor = k.let(formula.factor(maximum, share.across(add, total.get())), "factor")
        if not formula.keeps_elements:
            _store_factor(job, share, factor)
            continue
        with k.when(share.exists):
            for indices, chunk in share.places():
                kept = formula.kept(job.load(indices, chunk), maximum)
                job.store(indices, chunk, formula.finish(kept, factor))
