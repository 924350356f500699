"""`te.auto_schedule`: the cost model's schedule, or the fastest that a search measures."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from lanewise.codegen.choices import Choices, Knob
from lanewise.codegen.targets import Target
from lanewise.driver.targets import any_target
from lanewise.scheduling.analysis import TypicalSizes
from lanewise.scheduling.cpu import schedule_for_cpu
from lanewise.scheduling.gpu import schedule_for_gpu
from lanewise.scheduling.measuring import Examples, ScheduleTrial
from lanewise.scheduling.script import Script
from lanewise.scheduling.stages import computations
from lanewise.te.schedules import Schedule
from lanewise.tuning.search import checked_seconds, search


class Draft(NamedTuple):
    schedule: Schedule
    costs: dict[str, float]  # An estimate for each stage that has choices.


def auto_schedule(
    outputs: Any,
    seconds: float = 0,
    target: str = "cpu",
    *,
    sizes: Mapping[str, int] | None = None,
) -> Schedule:
    """A good schedule for these tensors. Print it to see its calls.

    Args:
        seconds: How long to measure candidates, on random inputs. At 0, a cost model decides.
        target: The one that `lw.build` will be given.
        sizes: A typical value for each `te.var`, by name. Measuring needs them all.
    """
    machine, typical = any_target(str(target)), TypicalSizes(dict(sizes or {}))
    picked: Mapping[Knob, str] = {}
    budget = checked_seconds(seconds)
    if budget:
        examples = Examples(Schedule(outputs), typical.given, str(target))

        def prepare(picked: Mapping[Knob, str]) -> ScheduleTrial:
            choices = Choices(picked)
            schedule, costs = draft(outputs, machine.with_choices(choices), typical)
            return ScheduleTrial(schedule, examples, choices.offered, costs)

        picked = search(prepare, budget).picked
    tuned = machine.with_choices(Choices(picked) if picked else None)
    return draft(outputs, tuned, typical).schedule


def draft(outputs: Any, target: Target, sizes: TypicalSizes) -> Draft:
    """The schedule that the cost model gives, but for the choices that `target` has picked."""
    script = Script(outputs)
    unscheduled = computations(script, target, sizes)
    schedule_stages = schedule_for_gpu if target.group else schedule_for_cpu
    schedule_stages(script, target, unscheduled)
    costs = {
        computation.layer.description: float(computation.work.elements * computation.work.terms)
        for computation in unscheduled.values()
    }
    return Draft(script.finish(), costs)
