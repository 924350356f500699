"""Each exporter's spelling of attention, GELU and a norm is found, and near misses are not."""

import math

import numpy as np
import pytest
from scipy.special import erf

from lanewise.ops.composites.linear_algebra import matmul
from lanewise.ops.composites.shapes import repeat, squeeze, swap_last_axes
from lanewise.ops.composites.softmax import softmax
from lanewise.ops.composites.statistics import mean
from lanewise.ops.primitives.elementwise import elementwise, where
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import SoftmaxOperator
from lanewise.runtime.host import host_target
from lanewise.transforms.pipeline import optimise
from tests.support.graphs import Compiled, normal

LOWEST = float(np.finfo("f4").min)


def weighed(scores, axis=3):
    return softmax(scores, options=SoftmaxOperator(Kind.softmax, (axis,)))


def products(query, key):
    return matmul(query, swap_last_axes(key))


def guarded(query, key, value, bias):
    weights = weighed(products(query * 0.5, key * 0.5) + where(bias > 1, bias, -math.inf))
    return matmul(where(elementwise("isnan", weights), 0, weights), value)


def with_weights(query, key, value, bias):
    weights = weighed(products(query, key))
    return matmul(weights, value), weights


ATTENTIONS = {
    "divided": (True, lambda q, k, v, b: matmul(weighed(products(q, k) / 4 + b), v)),
    "bias first": (True, lambda q, k, v, b: matmul(weighed((b + products(q, k)) * 0.3), v)),
    "filled": (True, lambda q, k, v, b: matmul(weighed(where(b > 0, LOWEST, products(q, k))), v)),
    "scaled by an argument": (
        True,
        lambda q, k, v, b: matmul(weighed(products(q, k) * squeeze(b, [0, 1]) + b), v),
    ),
    "guarded": (True, guarded),
    "weights wanted": (False, with_weights),
    "other axis": (False, lambda q, k, v, b: matmul(weighed(products(q, k), 2), v)),
    "mild fill": (False, lambda q, k, v, b: matmul(weighed(where(b > 0, -1, products(q, k))), v)),
    "scaled by data": (False, lambda q, k, v, b: matmul(weighed(products(q, k) * b), v)),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention(name):
    is_found, function = ATTENTIONS[name]
    arrays = normal(2, 3, 9, 8), normal(2, 3, 11, 8), normal(2, 3, 11, 6), normal(9, 11)
    compiled = Compiled(function, *arrays, open_sizes=[9, 11])
    compiled.check(*arrays)
    assert ("attention" in compiled.plan(*arrays)) == is_found


def test_grouped_keys_are_not_copied_and_memory_grows_linearly():
    def function(query, key, value):
        return matmul(weighed(products(query, repeat(key, 1, 3))), repeat(value, 1, 3))

    arrays = normal(1, 6, 70, 8), normal(1, 2, 70, 8), normal(1, 2, 70, 8, seed=1)
    compiled = Compiled(function, *arrays)
    compiled.check(*arrays)
    assert [call.title for call in compiled.executable.calls] == ["attention", "copy"]
    assert compiled.executable.arena_bytes == arrays[0].nbytes


def curve(name, x):
    return elementwise(name, x)


RATE = math.sqrt(2 / math.pi)
GELUS = {
    "torch": ("gelu", lambda x: x * (curve("erf", x / 2**0.5) + 1) * 0.5),
    "half first": ("gelu", lambda x: 0.5 * x * (1 + curve("erf", x * 0.5**0.5))),
    "half inside": ("gelu", lambda x: x * ((curve("erf", x / 2**0.5) + 1) / 2)),
    "by power": (
        "expit",
        lambda x: x * 0.5 * (1 + curve("tanh", RATE * (x + 0.044715 * elementwise("power", x, 3)))),
    ),
    "factored": (
        "expit",
        lambda x: 0.5 * x * (1 + curve("tanh", x * RATE * (1 + 0.044715 * x * x))),
    ),
    "other rate": ("erf", lambda x: x * (curve("erf", x / 1.41) + 1) * 0.5),
    "other factor": ("erf", lambda x: (x + 1) * (curve("erf", x / 2**0.5) + 1) * 0.5),
    "other cube": ("tanh", lambda x: x * 0.5 * (1 + curve("tanh", RATE * (x + 0.04 * x * x * x)))),
}


@pytest.mark.parametrize("name", GELUS)
def test_gelu(name):
    wanted, function = GELUS[name]
    x = normal(200) * 3
    compiled = Compiled(lambda x: function(x * 1.5), x)
    compiled.check(x)
    assert wanted in compiled.executable.calls[0].fused["computes"]


def test_gelu_is_accurate_everywhere():
    x = np.float32([*np.linspace(-20, 20, 40001), 1e-30, -1e30, 1e30, np.inf, np.nan])
    (result,) = Compiled(lambda x: elementwise("gelu", x), x)(x)
    np.testing.assert_allclose(result, x * (1 + erf(x.astype("f8") / 2**0.5)) / 2, 3e-7, 3e-7)


def test_a_norm_divides_once_for_each_row():
    x = normal(5, 40)
    compiled = Compiled(lambda x: x / elementwise("sqrt", mean(x * x, [1]) + 1e-5), x)
    compiled.check(x, expected=x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5))
    assert optimise(compiled.graph, host_target()).nodes[-1].attributes["function"] == "multiply"


@pytest.mark.parametrize("queries", [1, 9])
def test_attention_over_no_keys_is_an_empty_sum(queries):
    def function(query, key):
        return matmul(weighed(products(query, key)), key)

    query = normal(1, 2, queries, 8)
    compiled = Compiled(function, query, normal(1, 2, 5, 8), open_sizes=[5])
    assert not compiled(query, normal(1, 2, 0, 8))[0].any()
