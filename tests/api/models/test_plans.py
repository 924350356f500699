"""Which calls need a new plan. `plans.made` counts the translations of a model."""

import numpy as np

import lanewise as lw
from lanewise.frontends.models import plans
from tests.support.model_text import model_of, refused

ADD = "(float[n] x, float[m] y) => (z) { z = Add(x, y) }"
SUM = "(float[n, 2, 3] x, int64[1] axes) => (y) { y = ReduceSum <keepdims = 0> (x, axes) }"


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def test_new_sizes_need_no_plan():
    model = lw.compile(model_of(ADD))
    for length in (5, 0, 1, 300):
        assert np.array_equal(model(counting(length), counting(length)), 2 * counting(length))
    assert model.plans.made == 1


def test_a_size_that_broadcasts_needs_one_plan():
    model = lw.compile(model_of(ADD))
    for length in (5, 9, 300):
        assert np.array_equal(model(counting(length), [1]), counting(length) + 1)
    assert model.plans.made == 2


def test_a_name_that_is_wrongly_shared_needs_one_plan():
    model = lw.compile(model_of("(float[n, n] x) => (y) { y = Transpose(x) }"))
    for shape in [(2, 3), (4, 4), (9, 5), (6, 7)]:
        assert np.array_equal(model(counting(*shape)), counting(*shape).T)
    assert model.plans.made == 2


def test_sizes_that_fit_only_by_broadcasting():
    text = "(float[n] x) => (y) { long = Concat <axis = 0> (x, one) y = Add(long, x) }"
    assert lw.compile(model_of(text, one=np.float32([1])))([3]).tolist() == [6, 4]


def test_an_open_rank():
    model = lw.compile(model_of("(float[] x) => (y) { y = Neg(x) }"))
    for shape in [(2,), (2, 3), (), (5,), (4, 1)]:
        assert np.array_equal(model(np.ones(shape, np.float32)), -np.ones(shape))
    assert model.plans.made == 3


def test_a_steering_input_gets_a_plan_for_each_value():
    model, axes = lw.compile(model_of(SUM)), np.zeros(1, np.int64)
    for batch in (4, 4, 7):
        for axes[0] in (0, 1, 2, -1):
            assert np.array_equal(
                model(counting(batch, 2, 3), axes), counting(batch, 2, 3).sum(*axes)
            )
        with refused(ValueError, "axis 3"):
            model(counting(4, 2, 3), [3])
        assert model.plans.made == 1 + 4 + 3


def test_a_shape_that_is_data():
    model = lw.compile(model_of("(float[n] x, int64[2] shape) => (y) { y = Reshape(x, shape) }"))
    for turn in range(2):
        made = model.plans.made
        for shape, expected in [((3, 4), (3, 4)), ((-1, 2), (6, 2)), ((0, 1), (12, 1))]:
            assert np.array_equal(model(counting(12), shape), counting(*expected))
        with refused(ValueError, "Reshape"):
            model(counting(12), (5, 5))
        assert not turn or model.plans.made == made


def test_a_failing_call_leaves_the_open_plan_in_use():
    model = lw.compile(model_of(ADD))
    with refused(ValueError, "Add"):
        model(counting(2), counting(3))
    binding = model.binding_for(model.prepared([counting(3), counting(3)]))
    assert binding.plan is model.plans.open_plan


def test_old_plans_are_dropped(monkeypatch):
    monkeypatch.setattr(plans, "_MOST_KEPT_NODES", 200)
    model, x = lw.compile(model_of(SUM)), counting(4, 2, 3)
    for axis in 2 * [0, 1, 2, -1, -2]:
        assert np.array_equal(model(x, np.array([axis])), x.sum(axis))
    assert model.plans.made > 1 + 5
