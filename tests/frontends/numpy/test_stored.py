"""No traced array outlives its call, wherever the function has put it."""

import collections
import dataclasses
import functools
import gc
import types

import numpy as np
import pytest

import lanewise as lw
from lanewise.frontends.numpy import stored
from tests.support.devices import need_module
from tests.support.fusion import assert_same

Pair = collections.namedtuple("Pair", "first second")
X = np.arange(4.0)


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    value: object


class Log(list):
    pass


def nested(value, wrap, depth):
    for _ in range(depth):
        value = wrap(value)
    return value


def innermost(value):
    while isinstance(value, list | tuple):
        value = value[0]
    return value


def twice(value):
    yield value
    yield value


def started(value):
    generator = twice(value)
    next(generator)
    return generator


def caught(value):
    try:
        raise ValueError(value)
    except ValueError as error:
        return error


# How to put an array in something, and how to get it out again.
HOLDERS = {
    "lists": (lambda y: nested(y, lambda item: [item], 100), innermost),
    "tuples": (lambda y: nested(y, lambda item: (item,), 20), innermost),
    "named tuple": (lambda y: Pair(1, y), lambda pair: pair.second),
    "long list": (lambda y: [y, *range(10_000)], lambda items: items[0]),
    "subclass": (lambda y: Log([y]), lambda items: items[0]),
    "deque": (lambda y: collections.deque([y]), lambda items: items[0]),
    "slots": (Frozen, lambda frozen: frozen.value),
    "namespace": (lambda y: types.SimpleNamespace(value=y), lambda space: space.value),
    "closure": (lambda y: lambda: y, lambda function: function()),
    "default": (lambda y: lambda value=y: value, lambda function: function()),
    "keyword": (lambda y: lambda *, value=y: value, lambda function: function()),
    "partial": (lambda y: functools.partial(innermost, y), lambda function: function()),
    "method": (lambda y: y.copy, lambda method: method()),
    "new generator": (twice, next),
    "started generator": (started, next),
    "generator expression": (lambda y: (y for _ in range(2)), next),
    "list iterator": (lambda y: iter([y]), next),
    "rows": (lambda y: enumerate(y[None]), lambda rows: next(rows)[1]),
    "reversed rows": (lambda y: reversed(y[None]), next),
    "exception": (caught, lambda error: error.args[0]),
    "key": (lambda y: {1.0: 0, y.sum(): 1, 2.0: 2}, lambda table: list(table)[1]),
    "ordered key": (
        lambda y: collections.OrderedDict({(y.sum(),): 1}),
        lambda keys: min(keys)[0],
    ),
    "set": (lambda y: {y.sum()}, min),
    "frozen set": (lambda y: frozenset([y.sum()]), min),
    "slice": (lambda y: slice(y.argmax()), lambda part: part.stop),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_a_stored_or_returned_array_is_real(name):
    put, get = HOLDERS[name]
    kept = []

    def function(x):
        kept.append(put(x * 2))
        return put(x * 2)

    jitted = lw.jit(function)
    expected = get(put(X * 2))
    for holder in jitted(X), kept[0]:
        found = get(holder)
        assert type(found) is type(expected)
        assert_same(found, expected)
    assert jitted.report(X).programs


def test_an_array_is_real_in_a_class():
    class Model:
        last = None

    def function(x):
        Model.last = x * 2
        return Model.last + 1

    lw.jit(function)(X)
    assert type(Model.last) is np.ndarray and type(Model().last) is np.ndarray


def test_the_heap_is_searched_for_what_the_short_search_misses(monkeypatch):
    class Model:
        last = None

    def function(x):
        Model.last = (x * 2,)
        Model.last[0].sum()  # This puts the attribute in the class's cache.
        return {name: put(x * 2) for name, (put, _) in HOLDERS.items()}

    monkeypatch.setattr(stored, "_MOST_ENTRIES", ())
    holders = lw.jit(function)(X)
    assert type(Model.last[0]) is np.ndarray
    for name, holder in holders.items():
        put, get = HOLDERS[name]
        assert type(get(holder)) is type(get(put(X))), name
    assert lw.jit(function).report(X).programs


def test_an_export_stores_what_a_call_would():
    kept = []
    lw.jit(lambda x: kept.append(x * 2) or x + 1).build(X)
    assert type(kept[0]) is np.ndarray
    assert_same(kept[0], X * 2)


def test_an_array_is_real_in_an_object_that_the_function_has_let_go():
    request = types.SimpleNamespace()
    waiting = [request]

    def function(x):
        waiting.pop().answer = x * 2

    lw.jit(function)(X)
    assert type(request.answer) is np.ndarray


def test_an_array_is_real_after_an_exception():
    kept = []

    def function(x):
        kept.append(x * 2)
        raise KeyError(x + 1)

    with pytest.raises(KeyError) as raised:
        lw.jit(function)(X)
    assert type(kept[0]) is np.ndarray and type(raised.value.args[0]) is np.ndarray


def test_what_was_one_object_stays_one():
    kept = []

    def function(x):
        state = (x * 2, x)
        kept.append(state)
        return state

    state = lw.jit(function)(X)
    assert state is kept[0] and state[1] is X


def test_a_stored_tensor_is_real():
    torch = need_module("torch")
    kept = []

    def function(x):
        kept.append(twice(x * 2))

    lw.jit(function)(torch.ones(2))
    assert type(next(kept[0])) is torch.Tensor


def test_the_rows_of_a_ragged_array_are_real():
    rows = lw.jit(lambda x: np.array([x * 2, x[:2] + 1], dtype=object))(X)
    assert [type(row) for row in rows] == [np.ndarray] * 2
    assert_same(rows[1], X[:2] + 1)


@pytest.mark.parametrize(
    "function",
    [lambda x: map(abs, (x * 2, x)), lambda x: (row + 1 for row in (x * 2, x))],
)
def test_a_returned_iterator_over_a_tuple_gives_real_arrays(function):
    jitted = lw.jit(function)
    for _ in range(3):
        for found, expected in zip(jitted(X), function(X), strict=True):
            assert type(found) is np.ndarray
            assert_same(found, expected)


def test_an_array_that_cannot_be_replaced_is_an_error():
    kept = []
    with pytest.raises(TypeError, match="cannot put the real one"):
        lw.jit(lambda x: kept.append(iter((x * 2,))))(X)


def test_ordinary_stores_and_garbage_need_no_search_of_the_heap(monkeypatch):
    history = [{"loss": 0.0}] * 50_000

    def function(x):
        cycle = [x * 3]
        cycle += [cycle]
        history.append({"loss": x.sum()})
        return x * 2

    jitted = lw.jit(function)
    jitted(X)
    gc.collect()
    monkeypatch.delattr(gc, "get_referrers")
    assert_same(jitted(X), X * 2)
    assert type(history[-1]["loss"]) is np.float64
