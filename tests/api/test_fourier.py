import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lanewise as lw
from tests.support.devices import IS_THOROUGH, cpu_only, on_every_device
from tests.support.fourier import assert_close, exact, has_large_factor, signal

pytestmark = on_every_device

PRECISIONS = ["complex64", "complex128"]


def check_all_four(x, axis):
    length = x.shape[axis]
    half = x.take(range(length // 2 + 1), axis)
    for name, source in (("fft", x), ("ifft", x), ("rfft", x.real.copy()), ("irfft", half)):
        result = getattr(lw.fft, name)(source, length, axis)
        assert result.real.dtype == x.real.dtype
        assert_close(result, exact(name, source, length, axis), 1 + has_large_factor(length))


@pytest.mark.costly
@pytest.mark.parametrize(
    "dtype, batch, axis, step",
    [*itertools.product(PRECISIONS, [2, 17], [0, 1], [1])]
    if IS_THOROUGH
    else [("complex64", 2, 1, 1), ("complex128", 9, 1, 7), ("complex64", 17, 0, 11)],
)
@cpu_only
def test_every_length(dtype, batch, axis, step):
    for length in range(1, 1101, step):
        check_all_four(signal((batch, length) if axis else (length, batch), dtype, length), axis)


LONG = [4096, 4099, 13**4, 30030, 2 * 32771, 7**6, 3**11, 5**8, 10**6, 1048573, 2**20, 2**22]


@pytest.mark.costly
@pytest.mark.parametrize(
    "dtype, length",  # The reference for double precision is slow.
    [
        (dtype, length)
        for dtype, length in itertools.product(PRECISIONS, LONG)
        if dtype == "complex64" or length in (4096, 4099, 7**6, 3**11) or IS_THOROUGH
    ],
)
def test_long_transforms(each_device, dtype, length):
    if each_device.kind != "cpu" and not IS_THOROUGH:
        length = 5120
    check_all_four(signal((length,), dtype), 0)
    if length < 100_000:
        check_all_four(signal((length, 3), dtype), 0)


LAYOUTS = [
    lambda x: x,
    np.asfortranarray,
    lambda x: x[::-1, :, ::-1].copy()[::-1, :, ::-1],
    lambda x: np.repeat(x, 2, -1)[..., ::2],
    lambda x: np.pad(x, 1)[1:-1, 1:-1, 1:-1],
    lambda x: x.astype(x.dtype.newbyteorder()),
    lambda x: np.broadcast_to(x[:1], x.shape),
]


@cpu_only
@settings(max_examples=40)
@given(
    st.sampled_from(["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]),
    st.tuples(*[st.sampled_from([2, 3, 8, 20])] * 3),
    st.integers(-3, 2),
    st.sampled_from([None, 1, 4, 9, 32]),
    st.sampled_from([None, "backward", "ortho", "forward"]),
    st.sampled_from(LAYOUTS),
)
def test_any_axis_length_norm_and_layout(name, shape, axis, n, norm, layout):
    x = layout(signal(shape, "f8" if name in ("rfft", "ihfft") else "c16"))
    assert_close(getattr(lw.fft, name)(x, n, axis, norm), exact(name, x, n, axis, norm))


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize(
    "suffix, keywords",
    [("2", {}), ("n", {"norm": "ortho"}), ("n", {"s": (8, 5), "axes": (2, 0)})],
)
def test_several_axes(name, suffix, keywords):
    x = signal((6, 10, 12), "f4" if name == "rfft" else "c8")
    before, expected = x.copy(), exact(name + suffix, x, **keywords)
    assert_close(result := getattr(lw.fft, name + suffix)(x, **keywords), expected)
    out = np.empty_like(result)
    assert getattr(lw.fft, name + suffix)(x, **keywords, out=out) is out
    assert_close(out, expected)
    assert np.array_equal(x, before)
    if name == "rfft":
        assert_close(lw.fft.rfftn(x, axes=(0, 0)), np.fft.rfftn(x.astype(float), axes=(0, 0)))


@pytest.mark.parametrize("dtype", ["bool", "int16", "float16", "float32", "float64"])
def test_real_input_has_numpys_result_type(dtype):
    x = (np.arange(24) % 5).astype(dtype)
    for name in ("fft", "rfft"):
        result = getattr(lw.fft, name)(x)
        assert result.dtype == getattr(np.fft, name)(x).dtype
        assert_close(result, exact(name, x))


@pytest.mark.parametrize("shape", [(21, 16), (3, 1000), (21, 17), (2, 50_000), (2, 5003)])
def test_out_may_be_the_input_or_overlap_it(shape):
    x = signal(shape, "c8")
    expected, memory = exact("fft", x), np.zeros(x.size + 3, "c8")
    for shift in (0, 3, 0, 3):
        source, out = (memory[start : start + x.size].reshape(shape) for start in (0, shift))
        source[...] = x
        assert_close(lw.fft.fft(source, out=out), expected, 2)
    wide = np.zeros((shape[0], 2 * shape[1]), "c8")
    assert_close(lw.fft.fft(x, out=wide[:, ::2]), expected, 2)
    assert not wide[:, 1::2].any()


@pytest.mark.parametrize("length", [16, 17, 400, 1001, 1009, 20_000])
@pytest.mark.parametrize("name, dtype", [("fft", "c8"), ("rfft", "f4"), ("irfft", "c8")])
def test_one_row_never_changes_another(name, dtype, length):
    for order in "CF":
        x = np.asarray(signal((19, length), dtype), order=order)
        clean = getattr(lw.fft, name)(x, length)
        x[0, 1], x[7], x[16, 2] = np.nan, 3e38, np.inf
        others = np.delete(np.arange(19), [0, 7, 16])
        assert np.array_equal(getattr(lw.fft, name)(x, length)[others], clean[others])


@pytest.mark.parametrize("shape", [(500, 64), (40, 3000), (1, 2**17), (1, 40_009)])
@cpu_only
def test_threads_change_no_bit(threads, shape):
    x, results = signal(shape, "f4"), []
    for count in (1, 3):
        threads(count)
        results.append(lw.fft.irfft(lw.fft.rfft(x)))
    assert np.array_equal(*results)


def test_imaginary_edges_do_not_leak_and_the_input_is_kept():
    spectrum = np.complex64([4 + 9j, 0, 7j])
    spectrum.flags.writeable = False
    assert lw.fft.irfft(spectrum, n=4).tolist() == [1, 1, 1, 1]
    assert spectrum.tolist() == [4 + 9j, 0, 7j]


def test_twiddles_have_exact_phases():
    impulse = np.float32(np.arange(400) == 399)
    expected = np.exp(2j * np.pi * np.arange(201) / 400)
    assert np.abs(lw.fft.rfft(impulse) - expected).max() < 1e-6


@pytest.mark.parametrize("dtype, error", [("f2", 1e-3), ("f4", 5e-7), ("f8", 2e-15)])
@pytest.mark.parametrize("shape", [(7,), (3, 5, 64), (2, 1500)])
def test_split_transform(dtype, error, shape):
    re, im = signal(shape, dtype, 1), signal(shape, dtype, 2)
    for name in ("fft", "ifft"):
        parts, expected = lw.fft.dft(re, im, name == "ifft"), exact(name, re + 1j * im)
        assert [part.dtype for part in parts] == [dtype] * 2
        difference = parts[0] + 1j * parts[1] - expected
        assert np.linalg.norm(difference) <= error * np.linalg.norm(expected)


def test_empty_batches_and_bad_arguments():
    assert lw.fft.rfft(np.zeros((0, 8))).shape == (0, 5)
    x = np.ones((2, 4))
    for error, words, call in [
        (ValueError, "n, is 0", lambda: lw.fft.fft(x, 0)),
        (ValueError, "2\\*\\*30", lambda: lw.fft.fft(x, 2**40)),
        (TypeError, "n is 2.5", lambda: lw.fft.fft(x, 2.5)),
        (ValueError, "norm", lambda: lw.fft.fft(x, norm="both")),
        (np.exceptions.AxisError, "axis 2", lambda: lw.fft.fft(x, axis=2)),
        (TypeError, "complex", lambda: lw.fft.rfft(x + 1j)),
        (TypeError, "dtype of out", lambda: lw.fft.fft(x, out=x)),
        (ValueError, "shape of im", lambda: lw.fft.dft(x, x[:1])),
    ]:
        with pytest.raises(error, match=words):
            call()


@cpu_only
def test_it_stands_in_for_numpy():
    assert set(np.fft.__all__) <= set(lw.fft.__all__)


@cpu_only
def test_new_lengths_reuse_kernels():
    before = lw.cache_info()
    for length in range(1, 2001):
        lw.fft.fft(np.zeros((1 + length % 23, length), "c8"))
    assert sum(lw.cache_info()) - sum(before) <= 30


@cpu_only
def test_tables_are_bounded(monkeypatch):
    monkeypatch.setattr("lanewise.runtime.launch.MOST_TABLE_BYTES", 2 << 20)
    lw.fft.fft(np.zeros(10_007, "c8"))
    tracemalloc.start()
    for length in range(10_001, 10_100, 2):  # Each has about 400 KiB.
        lw.fft.fft(np.zeros(length, "c8"))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 10 << 20


@pytest.mark.parametrize(
    "name, given, wanted",
    [("fft", "f4", "c16"), ("ifft", "c16", "c8"), ("irfft", "c8", "f8"), ("fft2", "c8", "c16")],
)
def test_out_may_have_another_precision(name, given, wanted):
    x = signal((3, 10), given)
    expected = getattr(np.fft, name)(x)
    out = np.empty(expected.shape, wanted)
    assert getattr(lw.fft, name)(x, out=out) is out
    np.testing.assert_allclose(out, expected, atol=1e-5)
