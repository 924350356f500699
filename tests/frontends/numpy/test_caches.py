"""What a jitted function keeps between calls, and what it does not."""

import gc
import tracemalloc
import weakref
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

import lanewise as lw
from lanewise.frontends.numpy import programs, tape
from lanewise.runtime import launch, workspaces
from tests.support.fusion import (
    assert_same,
    both_ways,
    with_effect,
)


@contextmanager
def without_collection():
    """Arrays must be freed at once, and not when the collector next looks for cycles."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@both_ways
def test_no_argument_or_result_is_kept(variant):
    class Model:
        def __init__(self):
            self.weights = [np.ones(3)]

        def forward(self, x):
            return (x * self.weights[0])[1:], x + 1

    jitted = lw.jit(variant(Model.forward))
    with without_collection():
        for _ in range(2):
            model, x = Model(), np.ones(3)
            references = list(map(weakref.ref, (model, model.weights[0], x, *jitted(model, x))))
            del model, x
            assert [reference() for reference in references] == [None] * 5


@both_ways
def test_a_constant_that_is_dropped_is_freed(variant):
    jitted, x = lw.jit(variant(lambda x, table: x * table)), np.ones(100_000)
    jitted(x, lw.constant(x))
    tracemalloc.start()
    for _ in range(8):
        jitted(x, lw.constant(x))
    gc.collect()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 2 * x.nbytes


@both_ways
def test_a_closed_over_array_is_not_copied(variant):
    matrix = np.eye(1000, dtype="f4")

    def function(x):
        for _ in range(20):
            x = x @ matrix
        return x

    jitted, x = lw.jit(variant(function)), np.ones((1, 1000), "f4")
    jitted(x)
    tracemalloc.start()
    assert_same(jitted(x), x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < matrix.nbytes / 2


def test_a_long_function_with_effects_is_planned_once():
    def chain(x):
        for _ in range(2500):
            x = x * 0.99 + 1
        return x

    jitted, x = lw.jit(with_effect(chain)), np.ones(100)
    jitted(x)
    with mock.patch.object(programs, "compile_graph", side_effect=AssertionError):
        with mock.patch.object(tape, "building", side_effect=AssertionError):
            assert_same(jitted(x), chain(x))


def test_fft_tables_stay_within_their_budget(monkeypatch):
    monkeypatch.setattr(launch, "MOST_TABLE_BYTES", budget := 4 << 20)
    jitted = lw.jit(lambda x: abs(np.fft.fft(x)))
    jitted(np.ones(30_011, "c16"))
    tracemalloc.start()
    for length in (30_013, 30_029, 30_047, 30_059, 30_071, 30_089, 30_091, 30_097, 30_103, 30_109):
        assert jitted(np.ones(length, "c16"))[0] == pytest.approx(length)
    workspaces.clear()
    gc.collect()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 2 * budget
