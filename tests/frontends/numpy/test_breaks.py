"""Where Python needs a value, it is computed and the function goes on."""

import numpy as np
import pytest

import lanewise as lw
from tests.support.fusion import (
    assert_same,
    both_ways,
    with_effect,
)

BREAKS = {
    "a branch": lambda x: x if x.sum() > 0 else -x,
    "item": lambda x: x * x.max().item(),
    "tolist": lambda x: x * x.tolist()[0],
    "a Python number": lambda x: x * float(x[0]),
    "a Python integer": lambda x: [x, -x][x.argmax() % 2],
    "mask": lambda x: x[x > 0] * 2,
    "numpy.unique": lambda x: np.unique(x * 2) + 1,
    "solve": lambda x: np.linalg.solve(np.diag(x), x + 1) * 2,
    "lw.nms": lambda x: lw.nms(np.outer(x, np.arange(4.0)), x, 0.5).sum(),
}


@both_ways
@pytest.mark.parametrize("words", BREAKS)
def test_a_break_goes_on_unless_it_is_forbidden(variant, words):
    function = variant(BREAKS[words])
    jitted = lw.jit(function)
    for x in (np.array([1.0, -2, 3]), np.array([-4.0, 2, -3])):
        assert_same(jitted(x), function(x))
    with pytest.raises(TypeError, match=rf'(?s)fullgraph.*{words}.*test_breaks.py", line \d+'):
        lw.jit(function, fullgraph=True)(x)


@both_ways
def test_explain_lists_each_break_with_its_line(variant):
    def function(x):
        if x.sum() > 0:
            x += 1
        return np.unique(x)

    x, first = np.ones(3), function.__code__.co_firstlineno
    plan = lw.explain(lw.jit(variant(function), fullgraph=True), x).plan
    assert plan.count("break: ") == 2
    assert f"line {first + 1}\n    if x.sum() > 0:" in plan
    assert f"line {first + 3}\n    return np.unique(x)" in plan
    assert x.tolist() == [1, 1, 1]


def test_explain_changes_no_argument_even_through_a_break():
    x = np.ones(3)
    lw.explain(lw.jit(lambda x: np.put(x, 0, 5)), x)
    assert x.tolist() == [1, 1, 1]


def test_explain_says_why_python_runs_each_time():
    plan = lw.explain(lw.jit(with_effect(np.negative)), np.ones(3)).plan
    assert "Python runs the function on every call: it changes a list" in plan


def test_explain_shows_what_was_fused():
    jitted = lw.jit(lambda x, mask: lw.softmax(x * 0.125 + mask))
    listing = lw.explain(jitted, x := np.ones((4, 300), "f4"), mask=x[0])
    assert "softmax: pipelined" in listing.plan and "load: multiply, add" in listing.plan
    assert "softmax" in listing.graph and listing.ir and listing.assembly


@both_ways
def test_a_loop_over_single_elements_is_refused(variant):
    def total(x):
        result = 0.0
        for element in x:
            result = result + element
        return result

    with pytest.raises(TypeError, match=r"at most 50,000 array operations.*lw\.kernel"):
        lw.jit(variant(total))(np.ones(10_000_000, "f4"))
