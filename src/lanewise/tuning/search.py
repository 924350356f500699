"""Searches for the options that make a program fastest, costliest layer first.

Where each layer's kernels can be timed inside the program, one compilation tries a new option on
many layers at once. An option that speeds its layer up is *promising*. The promising options are
kept only once the whole program is faster with them, beyond the noise.
"""

from __future__ import annotations

import math
import numbers
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from lanewise.codegen.choices import Knob
from lanewise.ir.errors import ArgumentError
from lanewise.tuning.measure import Verdict, agree, compare
from lanewise.tuning.progress import progress

_LEAST_SHARE = 0.005  # A layer that takes less of the whole time is not worth tuning.
_LEAST_LAYER_GAIN = 1.03
_CLEAR_GAIN = 1.5  # Far beyond the noise, so a slow default need not be timed again.
_MOST_LAYERS, _TURNS = 12, 7  # In one round.


class Trial(Protocol):
    """A program, compiled with some options picked."""

    @property
    def offered(self) -> Mapping[Knob, Sequence[str]]:
        """Each knob's options, likeliest first. The very first is its default."""

    @property
    def times_layers(self) -> bool:
        """Whether `costs` measures a run. Otherwise it only estimates."""

    def results(self) -> Sequence[NDArray[Any]]: ...

    def run(self) -> object: ...

    def costs(self) -> Mapping[str, float]:
        """The cost of each layer, in any one unit."""


class Outcome(NamedTuple):
    picked: dict[Knob, str]
    gain: float  # The default's time, divided by the time with these options.
    tried: int


class Attempt(NamedTuple):
    """A program that the search compiled, and what became of it."""

    trial: Trial
    is_right: bool
    is_kept: bool


class _Candidate(NamedTuple):
    picked: dict[Knob, str]
    trial: Trial


def checked_seconds(given: Any) -> float:
    if not isinstance(given, numbers.Real) or not float(given) >= 0:
        raise ArgumentError(f"seconds is {given!r}, but must be a number that is not negative")
    return float(given)


def search(
    prepare: Callable[[Mapping[Knob, str]], Trial],
    seconds: float,
    most_candidates: float = math.inf,
    report: Callable[[Attempt], object] = lambda attempt: None,
) -> Outcome:
    """The fastest options that it finds in `seconds`. Ctrl-C ends it, and keeps what it has found.

    Args:
        most_candidates: No round starts once this many have been tried, besides the default.
        report: Is called with each attempt, starting with the default.
    """
    deadline = time.perf_counter() + seconds
    with progress("tuning: compiling the default"):
        state = _Search(prepare)
    with suppress(KeyboardInterrupt):
        longest = 0.0
        state.report_attempts(report)
        while state.outcome.tried < most_candidates:
            start = time.perf_counter()
            if start + longest >= deadline:  # Another round might not end in time.
                break
            changes = state.next_changes()
            if not changes:
                break
            found = f"{state.outcome.gain:.2f} times as fast after {state.outcome.tried} candidates"
            left = f", with {deadline - start:.0f} s left" if math.isfinite(deadline) else ""
            with progress(f"tuning: {found}{left}"):
                state.try_changes(changes)
            state.report_attempts(report)
            longest = max(longest / 2, time.perf_counter() - start)
    return state.outcome


class _Search:
    def __init__(self, prepare: Callable[[Mapping[Knob, str]], Trial]) -> None:
        self._prepare = prepare
        self._default = self._kept = self._promising = _Candidate({}, prepare({}))
        self._wanted = self._default.trial.results()
        self._tried: set[tuple[Knob, str]] = set()
        self._pass_began_with = self._kept
        self._unreported = [Attempt(self._default.trial, is_right=True, is_kept=True)]
        self.outcome = Outcome({}, 1.0, 0)

    def report_attempts(self, report: Callable[[Attempt], object]) -> None:
        while self._unreported:
            attempt = self._unreported.pop(0)
            report(attempt._replace(is_kept=attempt.trial is self._kept.trial))

    def next_changes(self) -> dict[Knob, str]:
        """Options depend on each other, so after a pass that gained, all get another chance."""
        changes = self._untried()
        if not changes and self._kept is not self._pass_began_with:
            self._pass_began_with = self._promising = self._kept
            self._tried = set(self._kept.picked.items())
            changes = self._untried()
        return changes

    def _untried(self) -> dict[Knob, str]:
        """An untried option for each of the costliest layers that have one."""
        trial, changes = self._promising.trial, dict[Knob, str]()
        costs = trial.costs()
        least = _LEAST_SHARE * sum(costs.values())
        # Each knob's likelier options come before any knob's less likely ones.
        untried = [
            (-costs.get(knob.layer, 0), rank, knob, option)
            for knob, options in trial.offered.items()
            for rank, option in enumerate(options)
            if (knob, option) not in self._tried
            and (rank or knob in self._promising.picked)
            and costs.get(knob.layer, least) >= least
        ]
        for _, _, knob, option in sorted(untried):
            is_free = all(other.layer != knob.layer for other in changes)
            if is_free and len(changes) < (_MOST_LAYERS if trial.times_layers else 1):
                changes[knob] = option
        return changes

    def try_changes(self, changes: dict[Knob, str]) -> None:
        self._tried.update(changes.items())
        self.outcome = self.outcome._replace(tried=self.outcome.tried + len(changes))
        candidate = self._checked(changes)
        if candidate is None:
            return
        if candidate.trial.times_layers:
            gains = _layer_gains(self._promising.trial, candidate.trial)
            better = {
                knob: option
                for knob, option in changes.items()
                if gains.get(knob.layer, 0) >= _LEAST_LAYER_GAIN
            }
            if better != changes:
                candidate = self._checked(better) if better else None
            if candidate is None:
                return
            self._promising = candidate
        verdict = compare(self._kept.trial.run, candidate.trial.run)
        if not verdict.is_faster:
            return
        if verdict.gain >= _CLEAR_GAIN:
            verdict = Verdict(self.outcome.gain * verdict.gain, is_faster=True)
        else:
            # Among many candidates some win by luck, so a small gain must hold up a second time.
            verdict = compare(self._default.trial.run, candidate.trial.run)
        if verdict.is_faster:
            self._kept = self._promising = candidate
            self.outcome = Outcome(candidate.picked, verdict.gain, self.outcome.tried)

    def _checked(self, changes: Mapping[Knob, str]) -> _Candidate | None:
        """The promising options with these changes, compiled, or None if the results are wrong."""
        picked = {**self._promising.picked, **changes}
        trial = self._prepare(picked)
        is_right = agree(trial.results(), self._wanted)
        self._unreported.append(Attempt(trial, is_right, is_kept=False))
        return _Candidate(picked, trial) if is_right else None


def _layer_gains(incumbent: Trial, challenger: Trial) -> dict[str, float]:
    turns = [(incumbent.costs(), challenger.costs()) for _ in range(_TURNS)]
    # A coarse clock may give a short layer no time in some turns, and then no gain is known.
    layers = [
        layer
        for layer in turns[0][1]
        if all(before.get(layer) and after[layer] for before, after in turns)
    ]
    return {
        layer: statistics.median(before[layer] / after[layer] for before, after in turns)
        for layer in layers
    }
