"""A call sees every change to whatever the function reads."""

import collections
import functools
import itertools
import types
from typing import NamedTuple

import numpy as np
import pytest

import lanewise as lw
from tests.support.fusion import (
    agree,
    assert_same,
    only_replays,
)


def test_nothing_is_stale():
    class Model:
        scale, small, large = 2.0, np.ones(3), np.ones((10_000, 3))

        @lw.jit
        def __call__(self, x):
            return x * self.scale + self.small + self.large if options["on"] else x * 0

    model, options, x = Model(), {"on": True}, np.ones(3)
    assert model(x)[0, 0] == 4
    model.scale = 3.0
    model.small[0], model.large[0, 0] = 10, 100
    assert model(x)[0, 0] == 113
    options["on"] = False
    assert model(x).tolist() == [0, 0, 0]


GAIN = 2


def amplified(x):
    return x * GAIN


def test_a_pure_function_is_replayed_until_a_name_changes(monkeypatch):
    offset, x = 1.0, np.ones(2)
    jitted = lw.jit(lambda x, zero: np.copysign(amplified(x) + offset, zero))
    assert [jitted(x * number, 0.0)[0] for number in range(3)] == [1, 3, 5]
    with only_replays():
        assert jitted(x, 0.0)[0] == 3
    assert jitted(x, -0.0)[0] == -3
    offset = 10.0
    assert jitted(x, 0.0)[0] == 12
    monkeypatch.setitem(globals(), "GAIN", 5)
    assert jitted(x, 0.0)[0] == 15


def test_hidden_state_is_seen():
    count, numbers = 0, itertools.count()

    def counting(x):
        nonlocal count
        count += 1
        return x + count

    def importing(x):
        import time

        return x + time.perf_counter_ns()

    noisy, stepping = lambda x: x + np.random.rand(), lambda x: x + next(numbers)
    for jitted in map(lw.jit, (counting, importing, noisy, stepping)):
        assert len({jitted(np.zeros(1))[0] for _ in range(3)}) == 3
    jitted, count = lw.jit(counting), 0
    jitted(np.zeros(1))
    count = 0
    assert [jitted(np.zeros(1))[0] for _ in range(2)] == [1, 2]


def assert_follows(function, *changes):
    jitted, x = lw.jit(function), np.arange(1.0, 4.0)
    seen = []
    for change in (lambda: None, *changes):
        change()
        seen.append(function(x).tolist())
        for _ in range(2):
            assert_same(jitted(x), function(x))
    assert all(before != after for before, after in itertools.pairwise(seen))


def test_containers():
    layers, table = [{"gain": 2.0}], {(0, 1): 3.0}
    assert_follows(
        lambda x: x * sum(layer.get("gain", 7) for layer in layers),
        lambda: layers[0].update(gain=np.full(3, 3.0)),
        lambda: layers[0]["gain"].fill(4),
        lambda: layers.append({}),
        lambda: layers[1].update(gain=1),
    )
    assert_follows(lambda x: x * table[0, 1], lambda: table.update({(0, 1): 4.0}))
    ordered, chosen = collections.OrderedDict(a=1), {1}
    assert_follows(
        lambda x: x * ordered["a"] + (2 in chosen),
        lambda: ordered.update(a=2),
        lambda: chosen.add(2),
    )


def test_classes_and_descriptors():
    class Base:
        gain = 1.0

        @property
        def shift(self):
            return self.gain * 10

        def apply(self, x):
            return x * self.gain + self.shift

    class Model(Base):
        pass

    model = Model()
    assert_follows(
        lambda x: model.apply(x),
        lambda: setattr(Base, "gain", 2.0),
        lambda: setattr(Model, "gain", 3.0),
        lambda: setattr(model, "gain", 4.0),
        lambda: setattr(Model, "shift", property(lambda self: 0)),
        lambda: setattr(Model, "apply", staticmethod(lambda x: -x)),
        lambda: setattr(model, "apply", lambda x: x),
    )


def test_functions_and_modules(monkeypatch):
    def helper(x, gain=1.0, *, shift=0.0):
        return x * gain + shift

    module = types.ModuleType("settings")
    module.helper = partial = functools.partial(helper)
    assert_follows(
        lambda x: np.tanh(module.helper(x)),
        lambda: setattr(helper, "__defaults__", (2.0,)),
        lambda: helper.__kwdefaults__.update(shift=1.0),
        lambda: partial.keywords.update(gain=0.1),
        lambda: setattr(helper, "__code__", (lambda x, gain, *, shift: x - gain).__code__),
        lambda: setattr(module, "helper", np.negative),
        lambda: monkeypatch.setattr(np, "tanh", np.exp),
    )


def test_code_that_python_or_numpy_calls_is_watched_too():
    state, table = {"gain": 1.0}, np.ones(3)

    class Record(NamedTuple):
        value: float

        def __neg__(self):
            return self.value * state["gain"]

    class Members:
        def __iter__(self):
            return iter([1])

        def __contains__(self, item):
            return item == state["gain"]

    record, members = Record(2.0), Members()
    assert_follows(lambda x: x * -record, lambda: state.update(gain=2.0))
    assert_follows(lambda x: x * (3 in members), lambda: state.update(gain=3.0))
    assert_follows(
        lambda x: x + np.apply_along_axis(lambda row: row * table, 0, np.ones(3)),
        lambda: table.fill(5),
    )


def test_an_array_that_is_given_another_layout_in_place():
    table = np.arange(3.0)
    assert_follows(
        lambda x: x + table,
        lambda: table.resize((3, 1), refcheck=False),
    )


def test_constants():
    source = np.ones(3)
    holder = [lw.constant(source)]
    source[:] = 7
    assert holder[0].tolist() == [1, 1, 1]
    with pytest.raises(ValueError):
        holder[0].flags.writeable = True
    assert_follows(
        lambda x: x * np.exp(holder[0]),
        lambda: holder.__setitem__(0, lw.constant(source * 0)),
        lambda: holder.__setitem__(0, source),
        lambda: source.fill(2),
    )
    with pytest.raises(ValueError, match="read-only"):
        lw.jit(lambda x: x.fill(0))(lw.constant(source))


def test_work_on_a_constant_is_done_once():
    table = lw.constant(np.linspace(0, 1, 500))
    plan = agree(lambda x: x * np.exp(table), np.ones(500))
    assert "exp" not in plan and "kernel 2" not in plan
