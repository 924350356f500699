"""The random operators. Each has a seed where its distribution is tested."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.frontends.onnx.reading import read_model
from lanewise.frontends.onnx.source import OnnxSource
from tests.support.model_text import model_of, refused
from tests.support.onnx_nodes import Open, node_model, run_node

COUNT = 200_000
ERROR = 5 / COUNT**0.5  # Five standard errors, for a variance of 1.


@pytest.mark.parametrize("dtype", [1, 10, 11])
def test_uniform(dtype):
    (y,) = run_node("RandomUniform", shape=[COUNT], dtype=dtype, seed=1.0)
    assert y.min() >= 0 and y.max() < 1
    shares = np.histogram(y.astype(float), 8, (0, 1))[0] / COUNT
    np.testing.assert_allclose(shares, 1 / 8, atol=ERROR / 3)
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < ERROR


def test_normal():
    like = Open(np.zeros((4, COUNT // 4)), n=1)
    (y,) = run_node("RandomNormalLike", like, mean=3.0, scale=2.0, seed=1.0)
    standard = (y.astype(float) - 3) / 2
    moments = [np.mean(standard**power) for power in range(1, 5)]
    assert np.all(abs(np.array(moments) - [0, 1, 0, 3]) < ERROR * np.sqrt([1, 2, 15, 96]))


def test_bernoulli_and_multinomial():
    chances = np.array([0, 0.1, 0.9, 1])
    (y,) = run_node("Bernoulli", Open(np.tile(chances, (COUNT, 1))), seed=1.0)
    np.testing.assert_allclose(y.mean(0), chances, atol=ERROR / 2)
    assert not y[:, 0].any() and y[:, 3].all()
    logits = [[-np.inf, 100, 100 + np.log(3), -np.inf]]
    (y,) = run_node("Multinomial", Open(logits), sample_size=COUNT, seed=1.0)
    assert y.dtype == np.int32 and set(y.flat) == {1, 2}
    assert np.mean(y == 2) == pytest.approx(0.75, abs=ERROR / 2)


def test_dropout():
    ones = Open(np.ones(COUNT))
    y, mask = run_node("Dropout", ones, 0.75, Open(True), outputs=2, seed=1)
    assert mask.mean() == pytest.approx(0.25, abs=ERROR / 2)
    np.testing.assert_array_equal(y, mask * 4)
    assert run_node("Dropout", ones, 0.75, Open(False))[0].all()
    with refused(ValueError, "ratio"):
        run_node("Dropout", ones, Open(1.0), True)


@pytest.mark.parametrize("shape", [(), (0, 3), (227,), (7, 501)])
def test_dropout_with_a_seed_begins_with_the_mersenne_twister(shape):
    ones = Open(np.ones(shape), **({"n": 0} if shape else {}))
    proto, feeds = node_model("Dropout", ones, 0.25, True, outputs=2, seed=2**32 - 5)
    model = lw.compile(proto)
    first, second = (model.run(feeds)["y1"] for _ in range(2))
    np.testing.assert_array_equal(first, np.random.RandomState(2**32 - 5).random(shape) >= 0.25)
    if first.size > 1000:
        assert np.mean(first & second) == pytest.approx(0.75**2, abs=0.04)


def test_dropout_for_inference_needs_no_entropy():
    model, _ = node_model("Dropout", Open([1.0]), 0.5)
    assert not OnnxSource(read_model(model)).draws_random_numbers


def test_a_seed_gives_the_same_calls_on_any_number_of_threads(threads):
    model, _ = node_model("RandomNormal", shape=[COUNT], seed=7.0)
    calls = []
    for count in (1, 3):
        threads(count)
        compiled = lw.compile(model)
        calls.append([compiled(), compiled()])
    np.testing.assert_array_equal(*calls)
    assert not np.array_equal(*calls[0])


def test_nodes_turns_and_models_all_draw_other_numbers():
    text = """() => (a, b, c) {
        a = RandomUniform<shape = [2], dtype = 11>()
        b = RandomUniform<shape = [2], dtype = 11>()
        c = Loop(three, "") <body = outer(i, going) => (going, rows) {
            rows = Loop(three, "") <body = inner(j, still) => (still, row) {
                row = RandomUniform<shape = [2], dtype = 11>()
            }>
        }>
    }"""
    model = model_of(text, three=np.array(3))
    numbers = [number for _ in range(2) for y in lw.compile(model)() for number in y.flat]
    assert len(set(numbers)) == len(numbers) == 44
