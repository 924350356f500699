"""Runs lanewise's search for a count of trials, and makes a record of each."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from lanewise.codegen.choices import Knob
from lanewise.ir.errors import ArgumentError, Error
from lanewise.scheduling.measuring import Examples, ScheduleTrial
from lanewise.te import Schedule, Tensor
from lanewise.tuning.search import Attempt, search
from lanewise.tvm.autotvm.measure import LocalRunner
from lanewise.tvm.autotvm.record import Record, fastest

Picked = Mapping[Knob, str]


class Instance(NamedTuple):
    """A task's schedule, with some options picked."""

    schedule: Schedule
    tensors: list[Tensor]
    offered: Mapping[Knob, Sequence[str]]
    costs: Mapping[str, float]


class SearchProblem(NamedTuple):
    """What a search needs of either kind of task."""

    description: str
    target: str
    instantiate: Callable[[Picked], Instance]
    starts: Iterable[Picked]  # The search begins at the first of these that builds.


class Budget(NamedTuple):
    trials: int
    early_stopping: int | None  # The most trials in a row that may bring no gain.


def run_trials(
    problem: SearchProblem,
    budget: Budget,
    runner: LocalRunner,
    history: Iterable[Record],
    on_record: Callable[[Record], object],
) -> None:
    """Starts from the best of `history`, and does not try the rest of it again."""
    if not isinstance(budget.trials, numbers.Integral) or budget.trials < 0:
        raise ArgumentError(f"the count of trials is {budget.trials!r}, but must be 0 or more")
    if budget.trials:
        _Run(problem, budget, runner, history, on_record).search()


class _Candidate:
    """The search's view of an instance. One that fails has no results, so it is never timed."""

    times_layers = False

    def __init__(self, run: _Run, picked: Picked) -> None:
        self._run, self.picked = run, dict(picked)
        self.error: Error | None = None
        try:
            instance = run.problem.instantiate(picked)
            # One choice can withdraw the options of another.
            self.picked = {
                knob: option
                for knob, option in picked.items()
                if option in instance.offered.get(knob, ())
            }
            examples = Examples(instance.schedule, {}, run.problem.target, instance.tensors)
            self._trial = ScheduleTrial(
                instance.schedule, examples, instance.offered, instance.costs
            )
            self._results = self._trial.results()
        except Error as error:
            self.error, self._results = error, []

    @property
    def offered(self) -> Mapping[Knob, Sequence[str]]:
        """The option in effect comes first. Those that an earlier search tried are left out."""
        if self._run.has_stalled:
            return {}
        offered = {}
        for knob, options in self._trial.offered.items():
            start = self._run.start.get(knob, options[0])
            current = self.picked.get(knob, options[0])
            # The knobs take turns by rank, so an option must keep its rank during a search.
            others = [
                option for option in options if option != start and self._is_new(knob, option)
            ]
            offered[knob] = [current, *others] if current == start else [current, *others, start]
        return offered

    def _is_new(self, knob: Knob, option: str) -> bool:
        picked = {**self.picked, knob: option}
        if option == self._trial.offered[knob][0]:
            del picked[knob]  # A record usually omits a knob that has its default.
        return frozenset(picked.items()) not in self._run.tried_earlier

    def results(self) -> Sequence[NDArray[Any]]:
        return self._results

    def run(self) -> None:
        self._trial.run()

    def costs(self) -> Mapping[str, float]:
        return self._trial.costs()


class _Run:
    def __init__(
        self,
        problem: SearchProblem,
        budget: Budget,
        runner: LocalRunner,
        history: Iterable[Record],
        on_record: Callable[[Record], object],
    ) -> None:
        self.problem, self._budget = problem, budget
        self._runner, self._on_record = runner, on_record
        self._history = [record for record in history if record.task == problem.description]
        self.start: Picked = {}
        self.tried_earlier = {frozenset(record.picked.items()) for record in self._history}
        self._trials_left, self._trials_without_gain = budget.trials, 0

    @property
    def has_stalled(self) -> bool:
        return self._trials_without_gain >= (self._budget.early_stopping or math.inf)

    def search(self) -> None:
        first = self._first_that_builds()
        self.start = first.picked

        def prepare(changes: Picked) -> _Candidate:
            return _Candidate(self, {**first.picked, **changes}) if changes else first

        search(prepare, math.inf, self._trials_left - 1, self._report)

    def _first_that_builds(self) -> _Candidate:
        best = fastest(self._history, self.problem.description)
        error = None
        for picked in [best.picked] if best else self.problem.starts:
            candidate = _Candidate(self, picked)
            if (error := candidate.error) is None:
                return candidate
            self.tried_earlier.add(frozenset(picked.items()))
            self._report(Attempt(candidate, is_right=False, is_kept=False))
            if not self._trials_left:
                break
        raise ArgumentError(
            f"no candidate that was tried for {self.problem.description} builds: {error}"
        ) from error

    def _report(self, attempt: Attempt) -> None:
        candidate = attempt.trial
        assert isinstance(candidate, _Candidate)
        self._trials_left -= 1
        self._trials_without_gain = 0 if attempt.is_kept else self._trials_without_gain + 1
        if attempt.is_right:
            seconds, failure = self._runner.seconds_of(candidate.run), ""
        else:
            seconds, failure = None, str(candidate.error or "its result differs from the first's")
        self._on_record(
            Record(self.problem.description, candidate.picked, seconds, attempt.is_kept, failure)
        )
