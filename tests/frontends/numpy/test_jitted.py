"""Calling a jitted function: its arguments, its results, threads and pickling."""

import contextlib
import dataclasses
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

import lanewise as lw
from tests.support.fourier import signal
from tests.support.fusion import (
    agree,
    agree_in_effects,
    assert_same,
    both_ways,
    only_replays,
    with_effect,
)


def weights(x, mask, scale=0.125, *, beta=2.0):
    return lw.softmax(x * scale / x.shape[-1] + mask**scale, beta=beta)


def test_new_floats_and_sizes_compile_nothing():
    jitted, x = lw.jit(weights), abs(signal((30, 900), "f4"))
    jitted(x, x[0], 2.0, beta=1.0)
    for rows, length, number in [(30, 900, 0.5), (11, 701, -3.0), (20, 333, 1.0), (9, 800, 0.0)]:
        corner, before = x[:rows, :length].copy(), lw.cache_info()
        result = jitted(corner, corner[0] + 1, number, beta=number)
        assert lw.cache_info() == before
        assert_same(result, weights(corner, corner[0] + 1, number, beta=number))


def test_an_exponent_that_varies_compiles_once():
    norm, x = lw.jit(lambda x, p: (x**p).sum(1) ** (1 / p)), np.full((2, 9), 2.0)
    norm(x, 0.3)
    before = lw.cache_info()
    assert [norm(x, p)[0] for p in (2.0, 1.0, 0.5)] == pytest.approx([6, 18, 162])
    assert lw.cache_info() == before


def test_arguments_and_results():
    inner = lw.jit(lambda x, y=1: x + y)

    def outer(pair, *, flag, scale):
        y = inner(pair[0], y=pair[1])
        y *= scale
        return {"value": y if flag else -y, "size": [len(y), y.sum()]}

    result = lw.jit(outer)((np.ones(2), np.arange(2)), flag=False, scale=np.float32(2))
    assert result["value"].tolist() == [-2, -4] and result["size"] == [2, 6]
    assert lw.jit(outer).__name__ == "outer"


def test_threads_share_a_function():
    jitted, inputs = (
        lw.jit(weights),
        [abs(signal((40, 300 + seed % 3), "f4", seed)) for seed in range(24)],
    )
    with ThreadPoolExecutor(4) as pool:
        for x, result in zip(inputs, pool.map(lambda x: jitted(x, x[0]), inputs), strict=True):
            assert_same(result, weights(x, x[0]))


class Pair(NamedTuple):
    first: object
    second: object


@dataclasses.dataclass
class Box:
    value: object


@dataclasses.dataclass(frozen=True, slots=True)
class SlottedBox:
    value: object


@both_ways
def test_named_tuples(variant):
    agree(
        variant(lambda pair: Pair(pair.second * 2, [pair.first + 1])),
        Pair(np.ones(2), np.arange(3)),
    )


@pytest.mark.parametrize("kind", [Box, SlottedBox])
def test_dataclasses(kind):
    jitted = lw.jit(lambda x, box: kind(x + box.value))
    for number in (1.0, 2.0):
        assert_same(jitted(np.ones(2), kind(np.full(2, number))).value, np.full(2, number + 1))
    reader = lw.jit(lambda box: box.value * 2)
    reader(kind(np.ones(2)))
    with only_replays():
        assert reader(kind(np.zeros(2))).tolist() == [0, 0]


def test_generators_and_closures_that_are_returned():
    def doubling(x):
        for _ in range(3):
            yield x
            x = x * 2

    x = np.ones(2)
    assert_same(list(lw.jit(doubling)(x)), list(doubling(x)))
    assert_same(list(lw.jit(lambda x: (row + 1 for row in x * 2))(x)), [np.float64(3)] * 2)
    assert_same(lw.jit(lambda x: (lambda y: lambda: y)(x + 1))(x)(), x + 1)
    agree(lambda x: sum(doubling(x)), x)


@both_ways
def test_results_alias_as_they_do_undecorated(variant):
    def function(x):
        y, items = x * 2, [x]
        return x, x[1:], y, y, y[::2], items, items

    jitted = lw.jit(variant(function))
    for _ in range(2):
        same, view, first, second, stepped, items, again = jitted(x := np.ones(4))
        assert same is x is items[0] and first is second and items is again
        assert np.shares_memory(view, x) and np.shares_memory(stepped, first)


def test_a_view_is_read_only_when_its_argument_is():
    jitted = lw.jit(lambda x: x[1:])
    for is_writable in (False, True, False):
        x = np.ones(3)
        x.flags.writeable = is_writable
        assert jitted(x).flags.writeable == is_writable


@both_ways
@pytest.mark.parametrize(
    "x",
    [np.float32(2), np.array(2.0), np.ones((0, 3)), np.ones((1,) * 33), np.arange(3).astype(">f8")],
    ids=["scalar", "0-d", "empty", "rank 33", "big-endian"],
)
def test_unusual_arrays(variant, x):
    agree(variant(lambda x: (x * 2 + 1, x.sum(), x[...], x.T, np.exp(x), x.copy(), x.dtype)), x)


def test_an_array_that_kernels_cannot_reach_is_still_changed():
    def make():
        return np.arange(3).astype(">i4"), np.zeros(3, "f8,u1")["f0"]

    def function(swapped, field):
        swapped += 1
        field[1:] += swapped[1:]

    agree_in_effects(function, make)


def test_nested_jitted_functions_and_bound_methods():
    class Scaler:
        def __init__(self):
            self.gain = np.full(2, 2.0)

        @lw.jit
        def scaled(self, pair):
            return pair[0] * self.gain + pair[1]

    scaler = Scaler()
    method = scaler.scaled
    for outer in (lambda x: method([x, x]) + 1, with_effect(lambda x: method([x, x]) + 1)):
        jitted = lw.jit(outer, fullgraph=True)
        for gain in (2.0, 5.0):
            scaler.gain = np.full(2, gain)
            assert jitted(np.ones(2)).tolist() == [gain + 2] * 2
        assert len(jitted.report(np.ones(2)).programs) == 1


def test_a_keyword_may_be_called_self():
    assert lw.jit(lambda self: self + 1)(self=np.ones(1)) == 2


@lw.jit(fullgraph=True)
def decorated(x):
    return x + 1


def test_pickling():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    jitted, x = lw.jit(weights, fullgraph=True), np.ones((2, 3))
    jitted(x, x[0])
    restored = pickle.loads(pickle.dumps(jitted))
    assert restored.fullgraph
    assert_same(restored(x, x[0]), weights(x, x[0]))


def test_threads_share_a_function_with_effects():
    jitted = lw.jit(with_effect(lambda x: x.cumsum() + 1))
    inputs = [np.full(20 + number % 3, number) for number in range(60)]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(jitted, inputs)), [x.cumsum() + 1 for x in inputs])


def test_an_array_that_is_handed_to_another_thread_is_real():
    shared, is_stored, is_used = [], threading.Lock(), threading.Lock()

    def function(x):
        shared.append(x * 2)
        is_stored.release()
        is_used.acquire()

    def use():
        is_stored.acquire()
        try:
            return type(shared[0]), np.sum(shared[0])
        finally:
            is_used.release()

    is_stored.acquire()
    is_used.acquire()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(use)
        lw.jit(function)(np.ones(3))
        assert future.result() == (np.ndarray, 6)


def test_a_thread_that_races_cannot_use_pending_work():
    shared, used = [], []

    def function(x):
        shared.append(x * 2)
        while not used:
            time.sleep(0.001)

    def use():
        while not shared:
            time.sleep(0.001)
        try:
            return np.sum(shared[0])
        finally:
            used.append(True)

    with ThreadPoolExecutor(1) as pool, pytest.raises(TypeError, match="another thread"):
        future = pool.submit(use)
        with contextlib.suppress(TypeError):  # The other thread may still hold the array.
            lw.jit(function)(np.ones(3))
        future.result()


def test_a_function_that_starts_threads_runs_undecorated():
    def function(x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(np.sum, x * 2).result()

    assert lw.jit(function)(np.ones(3)) == 6
