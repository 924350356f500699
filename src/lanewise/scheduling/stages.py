"""Inlines the stages that do not repay their memory, and describes those that are left."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from lanewise.codegen.choices import TuningSite
from lanewise.codegen.targets import Target
from lanewise.scheduling.analysis import TypicalSizes, Work, scan_cells
from lanewise.scheduling.script import Script
from lanewise.te.computes import ComputeOp
from lanewise.te.inlining import inlined_computes
from lanewise.te.reassociation import Rearrangement, rearranged
from lanewise.te.stages import Stage

_CHEAP_OPERATIONS, _MOST_CHEAP_REPEATS = 2, 9
_MOST_REPEATS = 32  # Beyond this, inlining is not even measured.


class Computation(NamedTuple):
    """A stage that was not inlined, with what the schedulers need to know of it."""

    stage: Stage
    work: Work
    layer: TuningSite
    reader: Stage | None  # Its only reader, if it may be computed inside that one's loops.
    can_factor: bool  # Its terms may be regrouped.


def computations(script: Script, target: Target, sizes: TypicalSizes) -> dict[Stage, Computation]:
    """Inlines what it should, and describes the stages that remain, consumers first."""
    schedule = script.schedule
    stages, cells = schedule.stages, scan_cells(schedule)
    layers = {stage: target.layer(f"{n}: {stage.name}") for n, stage in enumerate(stages)}
    needed_whole = {stage for stage in stages if stage.is_output}
    for stage in stages:
        if not isinstance(stage.op, ComputeOp):
            needed_whole.update(schedule[tensor] for tensor in stage.op.input_tensors)
    _inline(script, sizes, layers, needed_whole)

    ops = inlined_computes(schedule, stages)
    works = {
        stage: Work(op, sizes, stage.op in cells)
        for stage, op in ops.items()
        if not stage.is_inlined
    }
    readers: dict[Stage, set[Stage]] = defaultdict(set)
    for stage, work in works.items():
        for access in work.accesses:
            readers[schedule[access.tensor]].add(stage)
    result = {}
    for stage, work in reversed(works.items()):
        reader = next(iter(readers[stage]), None)
        is_free = len(readers[stage]) == 1 and stage not in needed_whole and not work.is_in_scan
        if not is_free or reader is None or works[reader].is_in_scan:
            reader = None
        result[stage] = Computation(stage, work, layers[stage], reader, _can_factor(stage, work))
    return result


def _can_factor(stage: Stage, work: Work) -> bool:
    if not work.reduce_axes or not work.is_box or work.is_in_scan or stage.op.num_outputs > 1:
        return False
    assert isinstance(stage.op, ComputeOp)
    free = rearranged(stage.op, Rearrangement.arbitrary)
    return free is not None and free.num_outputs == 1


def _inline(
    script: Script, sizes: TypicalSizes, layers: dict[Stage, TuningSite], needed_whole: set[Stage]
) -> None:
    # How many times each stage's body would run, if it were inlined.
    evaluations: dict[Stage, int] = defaultdict(int)
    for stage in reversed(layers):
        if not isinstance(stage.op, ComputeOp):
            continue
        work = Work(stage.op, sizes)
        repeats = evaluations[stage] / work.elements
        if stage not in needed_whole and stage.op.reduction is None and repeats <= _MOST_REPEATS:
            is_cheap = len(work.accesses) <= 1 and work.arithmetic <= _CHEAP_OPERATIONS
            most = _MOST_CHEAP_REPEATS if is_cheap and not work.has_condition else 1
            if layers[stage].choose("inlining", repeats <= most, lambda: (True, False)):
                script.apply(stage, "compute_inline")
        runs = evaluations[stage] if stage.is_inlined else work.elements * work.terms
        for access in work.accesses:
            evaluations[script.schedule[access.tensor]] += runs
