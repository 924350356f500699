"""The kernels for a GPU. Some threads share a row or a column, and combine its peak and total."""

from __future__ import annotations

from operator import add

from lanewise import kernel as k
from lanewise.ops.softmax.job import SoftmaxJob
from lanewise.ops.spread import Share, Spread


def on_gpu(job: SoftmaxJob, plan: Spread) -> None:
    (_in_registers if plan.held else _in_parts)(job, plan)


def _store_factor(job: SoftmaxJob, share: Share, factor: k.Expr) -> None:
    with k.when(share.leads):
        job.store((), k.chunk(share.problem, 1), factor)


def _in_registers(job: SoftmaxJob, plan: Spread) -> None:
    formula, lowest = job.formula, job.formula.lowest(plan.lanes)
    for share in plan.shares(job.outer, job.length, job.columns):
        loaded = [
            (at, piece, piece.fill(job.load(at, piece), lowest)) for at, piece in share.held()
        ]
        peak = share.across(k.maximum, k.tree(k.maximum, [lowest, *(keys for *_, keys in loaded)]))
        weights = [piece.fill(formula.weight(keys, peak), 0) for _, piece, keys in loaded]
        factor = formula.factor(peak, share.across(add, k.tree(add, weights)))
        if not formula.keeps_elements:
            _store_factor(job, share, factor)
            continue
        with k.when(share.exists):
            for at, piece, keys in loaded:
                job.store(at, piece, formula.finish(formula.kept(keys, peak), factor))


def _in_parts(job: SoftmaxJob, plan: Spread) -> None:
    """Each part gets a peak and a total. A second grid merges those, and stores."""
    formula, problems = job.formula, job.outer * job.columns
    parts, sizes = plan.parts(problems, job.length), (job.outer, job.length, job.columns)
    peaks = k.allocate(formula.key_dtype, (parts, problems), "peaks")
    totals = k.allocate(formula.dtype, (parts, problems), "totals")
    for share in plan.shares(*sizes, parts):
        rising, total = k.Variable(formula.lowest(plan.lanes), "rising"), k.Sum(formula.dtype, 1)
        for at, piece in share.places():
            rising.set(k.maximum(rising.get(), piece.fill(job.load(at, piece), rising.get())))
        peak = share.across(k.maximum, rising.get())
        for at, piece in share.places():
            total.add(piece.fill(formula.weight(job.load(at, piece), peak), 0))
        whole = share.across(add, total.get())
        with k.when(share.leads):
            peaks[share.part, share.problem], totals[share.part, share.problem] = peak, whole

    for share in plan.shares(*sizes, parts if formula.keeps_elements else 1):
        rising, total = k.Variable(formula.lowest(1), "rising"), k.Sum(formula.dtype, 1)
        for part in k.loop(share.rank, parts, plan.width):
            rising.set(k.maximum(rising.get(), peaks[part, share.problem]))
        peak = share.across(k.maximum, rising.get())
        for part in k.loop(share.rank, parts, plan.width):
            total.add(
                formula.weight(peaks[part, share.problem], peak) * totals[part, share.problem]
            )
        factor = k.let(formula.factor(peak, share.across(add, total.get())), "factor")
        if not formula.keeps_elements:
            _store_factor(job, share, factor)
            continue
        with k.when(share.exists):
            for at, piece in share.places():
                job.store(
                    at, piece, formula.finish(formula.kept(job.load(at, piece), peak), factor)
                )
