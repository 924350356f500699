"""Each call is made several times with new elements, so that the later ones take a shortcut."""

import gc
import sys
import threading

import numpy as np
import pytest
import scipy.fft
import scipy.special

import lanewise as lw
from lanewise.runtime import launch
from lanewise.runtime.launch_caches import launch_caches
from lanewise.runtime.shortcuts import Shortcuts
from tests.support.tools import need_module

STEPS = lw.Quantization(0.25, 3)
RANDOM = np.random.default_rng(0)


def draw(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def python_calls(function, *arguments):
    calls = []
    sys.setprofile(lambda frame, event, _: calls.append(event))
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return calls.count("call")


def through_scipy(x):
    with scipy.fft.set_backend(lw.fft, only=True):
        return scipy.fft.rfft(x)


def largest(x):
    return -np.sort(-x)[:, :3], np.argsort(-x)[:, :3]


def halves(x):
    doubled = 2 * x
    return doubled[:, 1::2], doubled[1:3]


CASES = {
    "softmax": (lambda x: lw.softmax(x, beta=2.0), lambda x: scipy.special.softmax(2 * x, -1)),
    "a scalar": (lambda x: lw.logsumexp(x, None), scipy.special.logsumexp),
    "two results": (lambda x: lw.topk(x, 3), largest),
    "two kernels": (lw.fft.rfft2, np.fft.rfft2),
    "one array twice": (lambda x: lw.sort_by_key(x, x), lambda x: (np.sort(x), np.sort(x))),
    "a constant": (lambda x: lw.sample(x, temperature=0), lambda x: x.argmax(-1)),
    "quantize": (lambda x: lw.quantize(x, STEPS, "int8"), lambda x: np.rint(4 * x) + 3),
    "jit": (lw.jit(lambda x: (x * 2 + 1, x.max())), lambda x: (x * 2 + 1, x.max())),
    "views": (lw.jit(halves), halves),
    "nn": (lw.nn.relu, lambda x: np.maximum(x, 0)),
}


@pytest.mark.parametrize("kind", ["array", "transposed", "tensor"])
@pytest.mark.parametrize("name", CASES)
def test_a_repeated_call_is_like_the_first_and_runs_hardly_any_python(name, kind):
    ours, reference = CASES[name]
    wrap = need_module("torch").from_numpy if kind == "tensor" else np.asarray
    forms = []
    for _ in range(6):
        x = draw(12, 4).T if kind == "transposed" else draw(4, 12)
        results, wanted = ours(wrap(x)), reference(x)
        if not isinstance(results, tuple):
            results, wanted = [results], [wanted]
        for result, expected in zip(results, wanted, strict=True):
            np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5)
        forms.append([(type(y), y.dtype, np.asarray(y).strides) for y in results])
    assert forms[-1] == forms[0]
    assert python_calls(ours, wrap(x)) <= 6


def test_scipy_takes_a_shortcut():
    for _ in range(4):
        x = draw(3, 16)
        np.testing.assert_allclose(through_scipy(x), np.fft.rfft(x), atol=1e-5)


def test_equal_values_of_other_types_or_signs_are_told_apart():
    x, scaled = draw(3, 5), lw.jit(lambda x, factor: abs(x) * factor)
    for _ in range(4):
        lw.topk(x, 2)
        assert not np.signbit(scaled(x, 0.0)).any()
    assert np.signbit(scaled(x, -0.0)).all()
    with pytest.raises(TypeError):
        lw.topk(x, 2.0)


def test_what_python_copies_is_not_kept():
    for _ in range(5):
        x = draw(4, 6)
        assert np.array_equal(lw.sort(x.T, None), np.sort(x, None))
        assert np.array_equal(lw.sort(x.astype(">f4")), np.sort(x))
        assert np.array_equal(lw.sort(x.tolist()), np.sort(x))
        assert np.array_equal(lw.nn.relu(x.tolist()), np.maximum(x, 0))


def test_views_at_one_address_are_not_confused():
    add = lw.jit(lambda a, b: a - 2 * b)
    x = draw(8)
    for _ in range(4):
        add(x, x[:])
    y = draw(8)
    np.testing.assert_allclose(add(x, y), x - 2 * y)


def test_a_later_out_may_overlap_or_be_read_only():
    for _ in range(4):
        x, out = draw(40), np.empty(40, np.float32)
        assert lw.sort(x, out=out) is out and np.array_equal(out, np.sort(x))
    for _ in range(5):
        both = draw(41)
        wanted = np.sort(both[1:])
        assert np.array_equal(lw.sort(both[1:], out=both[:-1]), wanted)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        lw.sort(x, out=out)


def test_a_later_error_is_raised():
    table = draw(5, 3)
    for _ in range(5):
        assert np.array_equal(lw.nn.embedding(np.array([1, 4]), table), table[[1, 4]])
    with pytest.raises(IndexError, match="outside"):
        lw.nn.embedding(np.array([1, 5]), table)


def test_random_numbers_are_new_at_each_call():
    x = np.zeros((8, 1000), np.float32)
    assert len({tuple(lw.sample(x)) for _ in range(8)}) == 8


def test_a_length_that_depends_on_data_is_not_kept():
    kept = lw.jit(lambda boxes, scores: lw.nms(boxes, scores, 0.5))
    apart, scores = np.float32([[0, 0, 1, 1], [2, 2, 3, 3]]), np.float32([1, 2])
    for _ in range(5):
        assert kept(apart, scores).tolist() == [1, 0]
    assert kept(np.float32([[0, 0, 1, 1]] * 2), scores).tolist() == [1]


def test_other_constant_weights_are_not_mistaken_for_the_first():
    x = draw(3, 24)
    for _ in range(2):
        weights = lw.constant(draw(40, 24))
        for _ in range(6):
            np.testing.assert_allclose(lw.nn.linear(x, weights), x @ weights.T, atol=1e-4)


def test_a_call_keeps_no_reference():
    x = draw(4, 7)
    before = sys.getrefcount(x)
    for _ in range(10):
        values, _ = lw.topk(x, 2)
    assert (sys.getrefcount(x), sys.getrefcount(values)) == (before, 2)


def test_shortcuts_may_be_dropped_while_other_threads_follow_them():
    x, wrong = draw(64, 1024), []
    wanted = np.sort(x)

    def work():
        wrong.extend(not np.array_equal(lw.sort(x), wanted) for _ in range(200))

    threads = [threading.Thread(target=work) for _ in range(2)]
    for thread in threads:
        thread.start()
    while threads[0].is_alive():
        threads[0].join(0.003)
        for cache in list(launch_caches):
            cache.clear()
    threads[1].join()
    assert wrong == [False] * 400


def test_a_shortcut_outlives_the_caches_that_made_its_kernels():
    x, weight = draw(3, 40), draw(40)
    for _ in range(5):
        wanted = lw.nn.rms_norm(x, (40,), weight)
    for cache in list(launch_caches):
        if not isinstance(cache, Shortcuts):
            cache.clear()
    launch._kernel.cache_clear()
    gc.collect()
    assert python_calls(lw.nn.rms_norm, x, (40,), weight) <= 2
    assert np.array_equal(lw.nn.rms_norm(x, (40,), weight), wanted)
