"""The search, on made-up programs whose true times are known, under a clock that they advance."""

import numpy as np
import pytest

from lanewise.codegen.choices import Choices, Knob, TuningSite
from lanewise.tuning import measure, search

TIMES = {"large": {"a": 8, "b": 9, "c": 5, "wrong": 1}, "small": {"a": 2, "b": 1}}


class Clock:
    now = 0.0

    def perf_counter(self):
        return self.now


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in (measure, search):
        monkeypatch.setattr(module, "time", clock)
    return clock


class Program:
    """Its layers take so many milliseconds."""

    def __init__(self, picked, clock, times=TIMES, times_layers=True, noise=None):
        choices = Choices(picked)
        self.options = {
            name: TuningSite(name, choices).choose("kind", "a", options.keys)
            for name, options in times.items()
        }
        self.clock, self.times, self.noise = clock, times, noise
        self.offered, self.times_layers = choices.offered, times_layers

    def results(self):
        return [np.array([1.0, float("wrong" in self.options.values())])]

    def costs(self):
        scale = 1 if self.noise is None else self.noise.uniform(0.8, 1.2)
        return {name: scale * self.times[name][x] / 1000 for name, x in self.options.items()}

    def run(self):
        self.clock.now += sum(self.costs().values())


@pytest.mark.parametrize("times_layers", [True, False])
def test_it_finds_the_fastest_right_options(clock, times_layers):
    outcome = search.search(lambda picked: Program(picked, clock, TIMES, times_layers), 60)
    assert outcome.picked == {Knob("large", "kind"): "c", Knob("small", "kind"): "b"}
    assert outcome.gain == pytest.approx(10 / 6)


def test_a_clock_may_give_a_short_layer_no_time(clock):
    class Coarse(Program):
        ticks = 0

        def costs(self):
            self.ticks += 1
            costs = super().costs()
            return costs | {"small": costs["small"] * (self.ticks % 2)}

    outcome = search.search(lambda picked: Coarse(picked, clock), 60)
    assert outcome.picked[Knob("large", "kind")] == "c"


def test_the_costliest_layer_comes_first(clock):
    tried = []

    def prepare(picked):
        tried.extend(knob.layer for knob in picked)
        return Program(picked, clock, times_layers=False)

    search.search(prepare, 60)
    assert tried.index("small") >= 3


def test_a_layers_gain_is_dropped_if_the_whole_loses(clock):
    class Spoiling(Program):
        def run(self):
            super().run()
            self.clock.now += 0.02 * (set(self.options.values()) != {"a"})

    assert search.search(lambda picked: Spoiling(picked, clock), 60).picked == {}


def test_noise_alone_seldom_changes_anything(clock):
    rng, times = np.random.default_rng(0), {"only": dict.fromkeys("abcde", 5)}
    outcomes = [
        search.search(lambda picked: Program(picked, clock, times, noise=rng), 60)
        for _ in range(50)
    ]
    assert sum(bool(outcome.picked) for outcome in outcomes) <= 2


def test_it_keeps_to_its_time(clock):
    times = {"only": {"a": 100, **{str(n): 99 - n for n in range(0, 90, 3)}}}
    outcome = search.search(lambda picked: Program(picked, clock, times, False), 20)
    assert outcome.gain > 1
    assert 10 < clock.now <= 22


def test_an_interruption_keeps_what_was_found(clock):
    def prepare(picked):
        if "wrong" in picked.values():
            raise KeyboardInterrupt
        return Program(picked, clock)

    assert search.search(prepare, 60).picked[Knob("large", "kind")] == "c"


@pytest.mark.parametrize(
    ("result", "wanted", "agrees"),
    [
        (np.float32([1, np.nan, 2.00001]), np.float32([1, np.nan, 2]), True),
        (np.float32([1, np.nan]), np.float32([1, 2]), False),
        (np.float32([1, np.inf]), np.float32([1, -np.inf]), False),
        (np.float64([1.00001]), np.float64([1]), False),
        (np.int32([100_000]), np.int32([100_001]), False),
        (np.float32([[1]]), np.float32([1]), False),
    ],
)
def test_agreement(result, wanted, agrees):
    assert measure.agree([result], [wanted]) == agrees
