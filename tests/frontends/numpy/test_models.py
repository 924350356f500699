"""Whole programs: a transformer, a decoder step and a heat equation."""

import functools
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest

import lanewise as lw
from lanewise.frontends.numpy import programs
from tests.support.fourier import signal
from tests.support.fusion import (
    agree,
    agree_in_effects,
    assert_same,
    both_ways,
    only_replays,
)

WIDTH, HEADS = 32, 4


def norm(x, gain, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * gain + bias


def block(x, weights, mask):
    length, normed = len(x), norm(x, weights["gain"], weights["bias"])
    queries, keys, values = (
        (normed @ weights[name]).reshape(length, HEADS, -1).transpose(1, 0, 2) for name in "qkv"
    )
    attended = lw.softmax(queries @ keys.mT * 0.35 + mask) @ values
    x = x + attended.transpose(1, 0, 2).reshape(length, WIDTH) @ weights["o"]
    hidden = norm(x, weights["gain"], weights["bias"]) @ weights["up"]
    return x + np.maximum(hidden, 0) @ weights["down"]


class Transformer:
    def __init__(self, layers):
        random = np.random.default_rng(0)
        shapes = dict.fromkeys("qkvo", (WIDTH, WIDTH)) | {"gain": WIDTH, "bias": WIDTH}
        shapes |= {"up": (WIDTH, 2 * WIDTH), "down": (2 * WIDTH, WIDTH)}
        self.weights = [
            {name: random.standard_normal(shape, "f4") / 6 for name, shape in shapes.items()}
            for _ in range(layers)
        ]

    def forward(self, x):
        mask = np.triu(np.full((len(x), len(x)), -1e9, np.float32), 1)
        for weights in self.weights:
            x = block(x, weights, mask)
        return x

    jitted_forward = lw.jit(forward, fullgraph=True)


def closed_over(model):
    layers = model.weights

    @lw.jit(fullgraph=True)
    def forward(x):
        mask = np.triu(np.full((len(x), len(x)), -1e9, np.float32), 1)
        for weights in layers:
            x = block(x, weights, mask)
        return x

    return forward


def tokens(length):
    return signal((length, WIDTH), "f4", length)


@pytest.mark.parametrize("jitted_of", [closed_over, lambda model: model.jitted_forward])
def test_a_transformer_is_one_call_that_replays(jitted_of):
    model, x = Transformer(12), tokens(24)
    jitted = jitted_of(model)
    jitted(x)
    model.weights[3]["up"] *= 2
    model.weights[5]["o"] = model.weights[5]["o"] * 0.5
    with only_replays():
        assert_same(jitted(x), model.forward(x), of_largest=True)
    plan = lw.explain(jitted, x).plan
    assert plan.count("kernel 1,") == 1 and "break" not in plan
    assert plan.count(", rows: ") == 24


def test_twelve_layers_need_the_kernels_of_two():
    def kernels(layers):
        (program,) = closed_over(Transformer(layers)).report(tokens(24)).programs
        return {launch.identity for _, launch in program.executable.launches(program.sizes)}

    assert kernels(12) == kernels(2)


def test_a_norm_is_one_kernel():
    plan = agree(norm, x := tokens(24), x[0], x[1], of_largest=True)
    assert "kernel 2" not in plan


def test_new_lengths_compile_and_plan_nothing():
    model = Transformer(12)
    jitted = closed_over(model)
    for length in (24, 9, 3, 14, 50, 100, 300):
        jitted(tokens(length))
    before, inputs = lw.cache_info(), list(map(tokens, (11, 23, 47, 90, 280)))
    with mock.patch.object(programs, "compile_graph", side_effect=AssertionError):
        results = list(map(jitted, inputs))
    assert lw.cache_info() == before
    assert_same(results, list(map(model.forward, inputs)), of_largest=True)


TABLE, PROJECTION = signal((50, WIDTH), "f4"), signal((WIDTH, WIDTH), "f4", 1) / 6


def decode(cache, token, position):
    x = TABLE[token]
    cache[position] = x @ PROJECTION
    scores = np.where(np.arange(len(cache)) <= position, cache @ x, -np.inf)
    return lw.softmax(scores) @ cache @ TABLE.T


class Decoder:
    def __init__(self, cache):
        self.cache = cache

    @lw.jit(fullgraph=True)
    def step(self, token, position):
        return decode(self.cache, token, position)


STEPS = {
    "argument": lambda cache: functools.partial(lw.jit(decode, fullgraph=True), cache),
    "closure": lambda cache: lw.jit(lambda *given: decode(cache, *given), fullgraph=True),
    "attribute": lambda cache: Decoder(cache).step,
}


@pytest.mark.parametrize("integer", [int, np.int64, np.array])
@pytest.mark.parametrize("place", STEPS)
def test_a_decoder_step_updates_its_cache(place, integer):
    ours, theirs = np.zeros((2, 16, WIDTH), "f4")
    step = STEPS[place](ours)
    for position, token in enumerate([3, 41, 7, 7, 0, 19]):
        given = integer(token), integer(position)
        if position == 4:
            before = lw.cache_info()
        with only_replays() if position and integer is np.array else nullcontext():
            result = step(*given)
        assert_same((result, ours), (decode(theirs, *given), theirs), of_largest=True)
    assert lw.cache_info() == before


def test_a_decoder_step_that_slices_its_cache():
    def step(cache, x, position):
        cache[position] = x
        return lw.softmax(cache[: position + 1] @ x) @ cache[: position + 1]

    jitted, (ours, theirs) = lw.jit(step, fullgraph=True), np.zeros((2, 12, WIDTH), "f4")
    for position, x in enumerate(tokens(12)):
        assert_same(jitted(ours, x, position), step(theirs, x, position), of_largest=True)


@both_ways
def test_the_heat_equation_in_place(variant):
    def heat(u):
        neighbours = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] += 0.1 * (neighbours - 4 * u[1:-1, 1:-1])

    agree_in_effects(variant(heat), lambda: (abs(signal((120, 130), "f8")),), fullgraph=True)
