"""Changes reach the caller, and each array is read as it was at that line."""

import itertools

import numpy as np
import pytest

import lanewise as lw
from tests.support.fourier import signal
from tests.support.fusion import (
    agree,
    agree_in_effects,
    assert_same,
    both_ways,
    with_effect,
)


def test_changes_in_place():
    def running(x):
        total, totals = x[0, 0], []
        for row in x:
            total += row.mean()
            totals.append(total)
        y = lw.logsumexp(x)
        y *= 2
        return *totals, y

    agree(running, np.arange(6).reshape(3, 2))


def test_a_container_argument_is_changed():
    @lw.jit
    def centred(state, x):
        state["mean"] = 0.9 * state["mean"] + 0.1 * x
        return x - state["mean"]

    state = {"mean": np.zeros(1)}
    assert [centred(state, np.ones(1))[0] for _ in range(3)] == pytest.approx([0.9, 0.81, 0.729])
    assert type(state["mean"]) is np.ndarray


def test_lists_and_dicts_are_changed_and_returned():
    def function(x, history, counts):
        history.append(x * 2)
        counts["calls"] = counts.get("calls", 0) + 1
        return history

    agree_in_effects(function, lambda: (np.ones(2), [], {}))
    state = {"total": np.zeros(2)}
    jitted = lw.jit(lambda state, x: (state["total"].__iadd__(x), state)[1])
    assert jitted(state, np.ones(2)) is jitted(state, np.ones(2)) is state
    assert state["total"].tolist() == [2, 2]


@pytest.mark.parametrize("size", [3, 20_000])
def test_an_array_is_read_before_a_helper_refills_it(size):
    buffer, numbers = np.zeros(size), itertools.count(1)

    def refill():
        buffer[:] = next(numbers)

    @lw.jit
    def function(x):
        y = x + buffer
        refill()
        return y

    assert [function(np.zeros(size))[-1] for _ in range(3)] == [0, 1, 2]
    assert [function(buffer)[-1] for _ in range(3)] == [6, 8, 10]


@both_ways
@pytest.mark.parametrize("size", [5, 100_000])
def test_new_arrays_change_in_place(variant, size):
    def accumulate(x):
        total, step = np.zeros(size), np.zeros(size)
        for row in x:
            step += 1
            total += row * step
        return total

    agree(variant(accumulate), np.ones((3, size)))


def test_an_array_is_read_before_a_break_changes_it():
    def function(x):
        y = x * 2
        float(y[0])
        z = y + 1
        np.put(y, 0, 100)
        return y, z

    agree(function, np.ones(3))
    agree(with_effect(function), np.ones(3))


def test_a_stored_array_is_the_running_value():
    class Meter:
        level = 0.0

        @lw.jit
        def update(self, x):
            self.level = self.level * 0.5 + x
            return self.level

    meter = Meter()
    assert [meter.update(np.ones(2))[0] for _ in range(3)] == [1, 1.5, 1.75]
    assert type(meter.level) is np.ndarray


def test_an_update_of_an_attribute_goes_through_the_class():
    class Counted:
        assignments = 0

        def __setattr__(self, name, value):
            Counted.assignments += 1
            super().__setattr__(name, value)

    class Shared:
        total = np.zeros(2)

    @lw.jit
    def add(holder, x):
        holder.total += x

    counted, shared = Counted(), Shared()
    counted.total = np.zeros(2)
    for _ in range(2):
        add(counted, np.ones(2))
        add(shared, np.ones(2))
    assert Counted.assignments == 3 and vars(shared)["total"].tolist() == [2, 2]


@both_ways
def test_arguments_that_come_to_overlap(variant):
    def function(a, b):
        a += 1
        return b * 2

    jitted = lw.jit(variant(function))
    for parts in [(0, 4), (0, 1), (0, 0), (1, 0), (4, 0)]:
        ours, theirs = np.arange(8.0), np.arange(8.0)
        expected = function(*(theirs[start : start + 4] for start in parts))
        assert_same(
            (jitted(*(ours[start : start + 4] for start in parts)), ours), (expected, theirs)
        )
    assert_same(jitted(ours[:4], ours[:4]), function(theirs[:4], theirs[:4]))


@both_ways
def test_a_read_only_argument_is_not_changed(variant):
    jitted, x = lw.jit(variant(lambda x: x.fill(1))), np.zeros(2)
    jitted(np.zeros(2))
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        jitted(x)
    assert not x.any()


@both_ways
def test_an_exception_leaves_the_changes_before_it(variant):
    def function(x):
        x += 1
        raise KeyError("midway")

    x = np.zeros(2)
    with pytest.raises(KeyError, match="midway"):
        lw.jit(variant(function))(x)
    assert x.tolist() == [1, 1]


@both_ways
def test_a_bad_index_stops_the_function_at_its_line(variant):
    def function(before, target, after, indices):
        before += 1
        target[indices] = 5
        after += 1

    jitted = lw.jit(variant(function))
    for _ in range(2):
        arrays = [np.zeros(3) for _ in range(3)]
        with pytest.raises(IndexError):
            jitted(*arrays, np.array([0, 7]))
        assert [array.tolist() for array in arrays] == [[1, 1, 1], [0, 0, 0], [0, 0, 0]]
        jitted(*arrays, np.array([0, 1]))


def test_a_bad_index_can_be_caught():
    def function(x, indices):
        y = x * 2
        float(y[0])
        y += 1
        for attempt in (lambda: y[indices], lambda: y.__setitem__(indices, 0)):
            try:
                attempt()
            except IndexError:
                y += 10
        return y

    agree(function, np.ones(3), np.array([0, 7]))


@both_ways
def test_operators_write_through_out(variant):
    def function(x, out, spectrum):
        before = out * 1
        lw.softmax(x, out=out)[0] += 1
        lw.log_softmax(x[0], out=x[1])
        np.fft.fft2(x, out=spectrum)
        return before, spectrum.real.sum()

    def make():
        return signal((2, 4), "f8"), np.zeros((2, 4)), np.zeros((2, 4), complex)

    agree_in_effects(variant(function), make, fullgraph=True)
    closed_over = np.zeros(3)
    lw.jit(variant(lambda x: lw.softmax(x, out=closed_over)))(np.ones(3))
    assert closed_over == pytest.approx(1 / 3)


@pytest.mark.parametrize("dtypes", [("f4", "i8"), ("i1", "f8"), ("f8", "f4"), ("i4", "?")])
def test_totals_into_another_dtype(dtypes):
    def function(x, out):
        return np.cumsum(x, 0, out=out[:3]), np.sum(x, 0, out=out[3])

    def make():
        x = np.array([[1.5, 100], [-2.25, 100], [1.75, 100]])
        return x.astype(dtypes[0]), np.zeros((4, 2), dtypes[1])

    agree_in_effects(function, make)


def test_methods_with_effects_beyond_the_elements(tmp_path):
    path = str(tmp_path / "table")

    @lw.jit
    def function(x):
        np.ones(2).tofile(path)
        x.setflags(write=False)

    for _ in range(2):
        function(x := np.zeros(2))
        assert not x.flags.writeable
        (tmp_path / "table").unlink()


def test_trapped_floating_point_errors_are_raised():
    def guarded(x):
        try:
            with np.errstate(divide="raise"):
                return 1 / x
        except FloatingPointError:
            return x

    agree(guarded, np.zeros(2))
    jitted = lw.jit(lambda x: 1 / x)
    jitted(np.zeros(2))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        jitted(np.zeros(2))
