import ctypes
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from lanewise.frontends.numpy import jitted as jit
from tests.support.fourier import signal
from tests.support.fusion import agree, assert_same
from tests.support.tools import need_module, need_program


def weights(x, mask, scale=0.125, *, beta=2.0):
    return lw.softmax(x * scale / x.shape[-1] + mask**scale, beta=beta)


def test_new_floats_and_sizes_compile_nothing():
    jitted, x = lw.jit(weights), abs(signal((30, 900), "f4"))
    jitted(x, x[0], 2.0, beta=1.0)
    for rows, length, number in [(30, 900, 0.5), (11, 701, -3.0), (20, 333, 1.0), (9, 800, 0.0)]:
        own, before = x[:rows, :length].copy(), lw.cache_info()
        result = jitted(own, own[0] + 1, number, beta=number)
        assert lw.cache_info() == before
        assert_same(result, weights(own, own[0] + 1, number, beta=number))


def test_nothing_is_stale():
    class Model:
        scale, small, large = 2.0, np.ones(3), np.ones((10_000, 3))

        @lw.jit
        def __call__(self, x):
            return x * self.scale + self.small + self.large if options["on"] else x * 0

    model, options, x = Model(), {"on": True}, np.ones(3)
    assert model(x)[0, 0] == 4
    model.scale = 3.0
    model.small[0], model.large[0, 0] = 10, 100
    assert model(x)[0, 0] == 113
    options["on"] = False
    assert model(x).tolist() == [0, 0, 0]


GAIN = 2


def amplified(x):
    return x * GAIN


def test_a_pure_function_is_replayed_until_a_name_changes(monkeypatch):
    offset, x = 1.0, np.ones(2)
    jitted = lw.jit(lambda x, zero: np.copysign(amplified(x) + offset, zero))
    assert [jitted(x * at, 0.0)[0] for at in range(3)] == [1, 3, 5]
    with monkeypatch.context() as patch:
        patch.setattr(jit, "_Call", None)
        assert jitted(x, 0.0)[0] == 3
    assert jitted(x, -0.0)[0] == -3
    offset = 10.0
    assert jitted(x, 0.0)[0] == 12
    monkeypatch.setitem(globals(), "GAIN", 5)
    assert jitted(x, 0.0)[0] == 15


def test_hidden_state_is_seen():
    count, numbers = 0, itertools.count()

    def counting(x):
        nonlocal count
        count += 1
        return x + count

    def importing(x):
        import time

        return x + time.perf_counter_ns()

    noisy, stepping = lambda x: x + np.random.rand(), lambda x: x + next(numbers)
    for jitted in map(lw.jit, (counting, importing, noisy, stepping)):
        assert len({jitted(np.zeros(1))[0] for _ in range(3)}) == 3
    jitted, count = lw.jit(counting), 0
    jitted(np.zeros(1))
    count = 0
    assert [jitted(np.zeros(1))[0] for _ in range(2)] == [1, 2]


def test_an_array_that_changes_during_the_call_is_seen_or_refused():
    def accumulate(x):
        step = np.zeros(len(x))
        for _ in range(3):
            step += 1
            x = x + step
        return x

    agree(accumulate, np.ones(5))
    agree(accumulate, np.ones(100_000))

    def through_a_helper(x):
        y = x + (ones := np.ones(len(x)))
        clear(ones)
        return y

    def clear(array):
        array[:] = 0

    jitted = lw.jit(through_a_helper)
    for _ in range(2):
        with pytest.raises(ValueError, match="changed an array"):
            jitted(np.ones(100_000))


def test_changes_in_place():
    def running(x):
        total, totals = x[0, 0], []
        for row in x:
            total += row.mean()
            totals.append(total)
        y = lw.logsumexp(x)
        y *= 2
        return *totals, y

    agree(running, np.arange(6).reshape(3, 2))


def test_an_exponent_that_varies_compiles_once():
    norm, x = lw.jit(lambda x, p: (x**p).sum(1) ** (1 / p)), np.full((2, 9), 2.0)
    norm(x, 0.3)
    before = lw.cache_info()
    assert [norm(x, p)[0] for p in (2.0, 1.0, 0.5)] == pytest.approx([6, 18, 162])
    assert lw.cache_info() == before


def test_arguments_and_results():
    inner = lw.jit(lambda x, y=1: x + y)

    def outer(pair, *, flag, scale):
        y = inner(pair[0], y=pair[1])
        y *= scale
        return {"value": y if flag else -y, "size": [len(y), y.sum()]}

    result = lw.jit(outer)((np.ones(2), np.arange(2)), flag=False, scale=np.float32(2))
    assert result["value"].tolist() == [-2, -4] and result["size"] == [2, 6]
    assert lw.jit(outer).__name__ == "outer"


def test_tensors_give_tensors():
    torch = need_module("torch")
    x, bias = torch.randn(4, 9), torch.randn(9)
    result = lw.jit(lambda x: lw.softmax(bias + x))(x)
    torch.testing.assert_close(result, torch.softmax(bias + x, -1))
    torch.testing.assert_close(lw.jit(lambda x: x * x)(x.bfloat16()), x.bfloat16() ** 2)
    with pytest.raises(ValueError, match="requires grad"):
        lw.jit(lambda x: x + 1)(x.requires_grad_())


def test_a_branch_points_at_its_line():
    @lw.jit
    def function(x):
        if x.sum() > 0:
            return x
        return -x

    with pytest.raises(TypeError, match=r'(?s)branch.*test_jitted.py", line \d+.*if x.sum\(\) > 0'):
        function(np.ones(3))


@pytest.mark.parametrize(
    "function, words",
    [
        (np.cumsum, "numpy.cumsum"),
        (np.fft.fft, "numpy.fft.fft: use lanewise's"),
        (np.cbrt, "numpy.cbrt"),
        (np.add.accumulate, "add.accumulate"),
        (np.asarray, "as a NumPy array"),
        (lambda x: x.tolist(), "tolist"),
        (lambda x: float(x[0]), "Python number"),
        (lambda x: x[x > 0], "advanced indexing"),
        (lambda x: x.__setitem__(0, 1), "assignment"),
        (lambda x: x.__iadd__(1), "in place"),
        (lambda x: np.add(x, 1, out=x), "out="),
        (lambda x: x.sum(where=x > 0), "where="),
        (lambda x: lw.softmax(x, out=np.ones(3)), "out must be None"),
        (lambda x: lw.softmax(x * 1j), "complex"),
        (lambda x: x + np.ma.ones(3), "masked"),
        (lambda x: iter([x]), "returned"),
    ],
)
def test_anything_else_is_named(function, words):
    with pytest.raises((TypeError, AttributeError), match=words):
        lw.jit(function)(np.ones(3))


def test_a_kept_value_is_refused():
    kept = []
    function = lw.jit(lambda x: kept.append(x) or x + kept[0])
    function(np.ones(2))
    with pytest.raises(TypeError, match="another call"):
        function(np.ones(2))


def test_threads_share_a_function():
    jitted, inputs = (
        lw.jit(weights),
        [abs(signal((40, 300 + at % 3), "f4", at)) for at in range(24)],
    )
    with ThreadPoolExecutor(4) as pool:
        for x, result in zip(inputs, pool.map(lambda x: jitted(x, x[0]), inputs), strict=True):
            assert_same(result, weights(x, x[0]))


def test_explain():
    listing = lw.explain(lw.jit(weights), x := np.ones((4, 300), "f4"), mask=x[0])
    assert "softmax: pipelined" in listing.plan and "fused into its load" in listing.plan
    assert listing.ir and listing.assembly


def test_export(tmp_path):
    need_program("cc")
    bands = abs(signal((33, 20), "f4"))[::-1].T

    def features(audio, gain, floor):
        spectrum = lw.fft.stft(audio * gain, 64, 16)
        return np.log(bands @ abs(spectrum) + floor), spectrum

    audio, gain = signal((2, 500), "f4"), np.array(2, "f4")
    expected, path = features(audio, gain * 2, 0.5), tmp_path / "features.so"
    lw.jit(features).export_library(path, audio, gain, floor=0.5)
    results = tuple(np.empty(each.shape, each.dtype) for each in expected)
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
