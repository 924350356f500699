"""Tests of type and identity, and arrays that have a meaning of their own."""

import enum
import types
from collections.abc import Iterable

import numpy as np
import pytest

import lanewise as lw
from tests.support.fusion import (
    agree,
    both_ways,
    with_effect,
)
from tests.support.tools import need_module

SHAPE = (2, 3)


class Mode(enum.Enum):
    fast = 1
    exact = 2


TESTS = {
    "isinstance": lambda x, y: (isinstance(x, np.ndarray), isinstance(x.sum(), float | np.ndarray)),
    "isscalar": lambda x, y: (np.isscalar(x), np.isscalar(x.sum()), np.isscalar(x[0, ...])),
    "type": lambda x, y: (type(x) is np.ndarray, type(x[0]), type(x * y)),
    "is": lambda x, y: (x is y, np.asarray(x) is x, x is None, x[:] is x),
    "iterable": lambda x, y: (isinstance(x.sum(), Iterable), np.iterable(x.sum()), np.iterable(x)),
    "hasattr": lambda x, y: (hasattr(x.sum(), "__len__"), hasattr(x, "shape"), hasattr(x, "dim")),
    "bytes": lambda x, y: (bytes(x), x.tobytes()),
    "bytearray": lambda x, y: bytearray(x.astype("i4")),
}


@both_ways
@pytest.mark.parametrize("name", TESTS)
def test_the_answer_is_the_undecorated_one(variant, name):
    jitted, x = lw.jit(variant(TESTS[name])), np.ones(3)
    for y in (x, x.copy(), x):
        assert jitted(x, y) == TESTS[name](x, y)


def test_a_type_test_takes_its_branch():
    agree(lambda x, w: x * w if isinstance(w, np.ndarray) else x, np.ones(2), np.full(2, 3.0))


def test_the_identity_of_tuples_and_enums():
    jitted = lw.jit(lambda x, shape, mode: x * (shape is SHAPE) + 2 * (mode is Mode.fast))
    for _ in range(2):
        assert jitted(np.ones(1), SHAPE, Mode.fast) == 3
        assert jitted(np.ones(1), (*SHAPE,), Mode.fast) == 2
        assert jitted(np.ones(1), SHAPE, Mode.exact) == 1


def test_a_type_test_far_from_a_function_with_effects():
    class Checker:
        def is_plain(self, x):
            return type(x) is np.ndarray

    module = types.ModuleType("helpers")
    module.registry = {"main": types.SimpleNamespace(checker=Checker())}
    function = with_effect(lambda x: x * module.registry["main"].checker.is_plain(x))
    agree(function, np.ones(2))
    assert "is_plain tests types" in lw.explain(lw.jit(function), np.ones(2)).plan
    with pytest.raises(TypeError, match="must run undecorated"):
        lw.jit(function, fullgraph=True)(np.ones(2))


def foreign_pair(kind):
    if kind == "pandas":
        series = need_module("pandas").Series
        return series([1.0, 2.0], ["a", "b"]), series([10.0, 20.0], ["b", "a"])
    if kind == "xarray":
        labelled = need_module("xarray").DataArray
        return labelled([1.0, 2.0], dims="row"), labelled([10.0, 20.0], dims="column")
    if kind == "matrix":
        return np.array([[1.0, 2], [3, 4]]).view(np.matrix), np.ones((2, 2)).view(np.matrix)
    return np.ma.array([1.0, 2.0], mask=[0, 1]), np.ma.array([10.0, 20.0], mask=[0, 0])


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("kind", ["pandas", "xarray", "matrix", "masked"])
def test_other_arrays_keep_their_meaning(kind):
    a, b = foreign_pair(kind)
    w = np.full(a.shape, 2.0)
    for function, arguments in [
        (lambda w, a, b: w * a + b, (w, a, b)),
        (lambda w, pair: w * pair["a"] + pair["b"], (w, {"a": a, "b": b})),
        (lambda w: (w + 1) * a + b, (w,)),
        (lambda w: a * (w + 1) + b, (w,)),
        (lambda w: np.multiply(a, w) + np.array(b), (w,)),
    ]:
        jitted, expected = lw.jit(function), function(*arguments)
        for _ in range(2):
            result = jitted(*arguments)
            assert (type(result), repr(result)) == (type(expected), repr(expected))
    with pytest.raises(TypeError, match="its own meaning"):
        lw.jit(lambda a: a + 1, fullgraph=True)(a)


@both_ways
def test_a_traced_array_becomes_another_kind(variant):
    pandas = need_module("pandas")
    for function in (
        lambda x: pandas.Series(x * 2, ["a", "b"]),
        lambda x: np.ma.masked_less(x * 2, 3) + x,
        lambda x: np.ma.array(x * 2, mask=x > 1).sum(),
        lambda x: (x * 2).view(np.matrix).T * x,
    ):
        x = np.array([1.0, 2.0])
        result, expected = lw.jit(variant(function))(x), function(x)
        assert (type(result), repr(result)) == (type(expected), repr(expected))
