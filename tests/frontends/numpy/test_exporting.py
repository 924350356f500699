"""A jitted function as a module and as a shared library."""

import ctypes

import numpy as np
import pytest

import lanewise as lw
from tests.support.fourier import signal
from tests.support.fusion import (
    assert_same,
    both_ways,
)
from tests.support.tools import need_program


def test_export(tmp_path):
    need_program("cc")
    bands = abs(signal((33, 20), "f4"))[::-1].T

    def features(audio, gain, floor):
        spectrum = lw.fft.stft(audio * gain, 64, 16)
        return np.log(bands @ abs(spectrum) + floor), spectrum

    audio, gain = signal((2, 500), "f4"), np.array(2, "f4")
    expected, path = features(audio, gain * 2, 0.5), tmp_path / "features.so"
    lw.jit(features).export_library(path, audio, gain, floor=0.5)
    results = tuple(np.empty(array.shape, array.dtype) for array in expected)
    arrays = audio, np.array(4, "f4"), results[0], results[1][..., None].view("f4")
    for call in (
        lambda: ctypes.CDLL(path).lw_features(*(ctypes.c_void_p(a.ctypes.data) for a in arrays)),
        lambda: lw.load(path)(*arrays),
    ):
        results[0][...] = results[1][...] = 0
        assert not call()
        assert_same(results, expected, of_largest=True)
    with pytest.raises(ValueError, match="sample"):
        lw.jit(lw.sample).build(audio)


@both_ways
def test_a_module_changes_its_argument(variant):
    def step(total, x):
        total += x * 2
        return total.sum(keepdims=True)

    total, x, out = np.ones(3), np.arange(3.0), np.empty(1)
    lw.jit(variant(step)).build(total, x)(total, x, out)
    assert (total.tolist(), out.tolist()) == ([1, 3, 5], [9])


def test_what_cannot_be_exported_is_named():
    state = np.zeros(3)

    def accumulate(x):
        state[:] += x
        return x + 1

    for function, words in [
        (lambda x: x if x.any() else -x, r"(?s)a branch.*line \d+"),
        (accumulate, "not an argument"),
        (lambda x: len(x), "returns no array"),
    ]:
        with pytest.raises(ValueError, match=words):
            lw.jit(function).build(np.ones(3))
    assert not state.any()
