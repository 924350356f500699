"""What is fused into the operators, and that it stays right on each of their plans."""

import tracemalloc

import numpy as np
import pytest

import lanewise as lw
from lanewise.runtime import workspaces
from tests.support.devices import cpu_only, on_every_device
from tests.support.fourier import signal
from tests.support.fusion import agree

pytestmark = on_every_device


def assert_one_kernel(plan):
    assert "kernel 2" not in plan and "no temporaries" in plan, plan


@pytest.mark.parametrize(
    "shape", [(50, 4), (9, 100), (12, 700), (2, 70_000), (3, 70, 9), (3, 9, 40)]
)
def test_softmax(shape):
    x, row = signal(shape, "f4"), signal(shape[-1:], "f4", 1)
    assert_one_kernel(agree(lambda x: lw.softmax(x * 0.125 + 1, 1).astype("f8") > -1, x))
    plan = agree(lambda x, row, column: lw.softmax(x * column + row, 1) * row, x, row, x[..., :1])
    assert_one_kernel(plan)
    assert "load: multiply, add" in plan and "store: multiply" in plan


@pytest.mark.parametrize("shape, axis", [((40, 30), 1), ((30, 40), 0), ((2, 5000), 1)])
def test_ordering(shape, axis):
    x, bias = signal(shape, "f4"), signal(shape[1:], "f4", 1)

    def best(x, bias):
        values, indices = lw.topk(x + bias, 5, axis)
        return values * 2, indices.astype("i4") + 1

    assert_one_kernel(agree(best, x, bias))
    assert_one_kernel(agree(lambda x, bias: lw.sort(abs(x), axis) - bias, x, bias))
    assert_one_kernel(agree(lambda x: lw.argsort(-x[:, 1:], axis) % 7, x))
    agree(lambda x: np.multiply(*lw.topk(x, 3, axis)), x)


@pytest.mark.parametrize(
    "shape, axis", [((20, 48), 1), ((21, 20), 0), ((1, 2000), 1), ((2, 211), 1), ((1, 30_000), 1)]
)
def test_transforms(shape, axis):
    x, z = signal(shape, "f4"), signal(shape, "c8", 1)
    for function in (
        lambda x, z: abs(lw.fft.rfft(x + 1, shape[axis] + 3 & -2, axis)) ** 2,
        lambda x, z: lw.fft.ifft(z.conj() * x, axis=axis) * z,
        lambda x, z: lw.fft.irfft(z * 2, shape[axis], axis) - x,
    ):
        assert_one_kernel(agree(function, x, z, of_largest=True))


def test_short_time_transforms():
    audio, window, bands = signal((2, 5000), "f4"), np.hanning(400), abs(signal((80, 201), "f4"))

    def log_mel(audio, window):
        spectrum = lw.fft.stft(audio[:, 1:] - 0.97 * audio[:, :-1], 400, 160, window=window)
        return np.log10(bands @ abs(spectrum) ** 2 + 1)

    plan = agree(log_mel, audio, window)
    assert "kernel 2, matmul" in plan and "kernel 3" not in plan
    agree(lambda x: lw.fft.istft(lw.fft.stft(x, 64) * 0.5, 64) + 1, audio, of_largest=True)


@cpu_only
def test_the_other_operators():
    x, boxes, steps = signal((6, 40), "f4"), abs(signal((40, 4), "f4")), lw.Quantization(0.1, 3)
    agree(lambda x: lw.quantize(x * 2, steps, "int8") // 2, x)
    agree(lambda x: lw.sample(x * 2, top_k=5, rng=1) + 1, x)
    agree(lambda x, boxes: lw.nms(boxes * 10, -x[0], 0.3) * 2, x, boxes)
    agree(lambda x: lw.sort_by_key(-x, x > 0), x)
    agree(lambda x: lw.argsort(x, valid_count=(x > 0).sum(1)), x)
    agree(lambda x: (lw.sort(x, None), lw.logsumexp(x, None) + 1), x)
    agree(lambda x: (*lw.fft.dft(x, x * 2), lw.fft.irfft2(lw.fft.rfft2(x))), x, of_largest=True)


def peak_bytes(function, *arguments):
    function(*arguments)
    workspaces.clear()
    tracemalloc.start()
    function(*arguments)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize("keywords", [{}, {"beta": 0.5}, {"beta": -2.0}])
@cpu_only
def test_top_k_of_log_softmax_stores_no_row(keywords):
    x, beams = signal((6, 50_000), "f4"), signal((6, 1), "f4")
    x[0, :100], x[1], x[2, 7], x[3], x[4, 9] = -np.inf, -np.inf, np.nan, 3e8, np.inf

    def best(x, beams):
        return lw.topk(lw.log_softmax(x, **keywords) + beams, 5)

    agree(best, x, beams)
    assert peak_bytes(lw.jit(best), x, beams) < x[0].nbytes // 4


def test_softmax_of_dequantize_stores_no_floats():
    q = np.random.default_rng(0).integers(0, 256, (64, 1000), np.uint8)
    assert_one_kernel(agree(lambda q: lw.softmax(lw.dequantize(q, lw.Quantization(0.1, 9))), q))


@cpu_only
def test_temporaries_are_reused():
    def chain(x):
        for _ in range(6):
            x = lw.softmax(x, 0) * 3
        return x

    x = signal((100, 1000), "f4")
    assert "temporaries: 800,000 bytes" in agree(chain, x)
    assert peak_bytes(lw.jit(chain), x) < 3.2 * x.nbytes


@cpu_only
def test_a_result_that_is_read_twice_is_not_fused_away():
    def both(x):
        y = lw.softmax(x)
        return y * 2, y, y.T, y[0] + y

    results = lw.jit(both)(x := signal((5, 5), "f8"))
    assert np.shares_memory(results[1], results[2]) and not np.shares_memory(*results[:2])
    agree(both, x)


def test_a_long_chain_is_cut_into_kernels():
    def chain(x):
        for step in range(200):
            x = x * 0.99 + step
        return x

    agree(chain, signal((100,), "f8"))
