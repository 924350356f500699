"""The first and the Nyquist bin of a real signal are real, with the zero that NumPy gives."""

import numpy as np
import pytest

import lanewise as lw
from tests.support.devices import on_every_device
from tests.support.fourier import assert_close, exact, signal

pytestmark = on_every_device

# Passes and convolutions, of odd and even lengths: in lanes, as a matrix, in panels and in stages.
SHAPES = [(33, 17), (33, 34), (33, 15), (33, 12), (1, 67), (1, 134), (1, 450), (1, 9001), (1, 9002)]
every_float = pytest.mark.parametrize("dtype", ["f4", "f8"])


def assert_same_zeros(result, expected):
    assert not expected.any()
    assert result.tobytes() == expected.astype(result.dtype).tobytes()


def ends(length):
    return [0] if length % 2 else [0, -1]


@every_float
@pytest.mark.parametrize("name", ["rfft", "ihfft"])
def test_one_axis(name, dtype):
    for shape in SHAPES:
        x, bins = signal(shape, dtype) - 1, ends(shape[1])
        result = getattr(lw.fft, name)(x)
        assert_close(result, exact(name, x), 2)
        assert_same_zeros(result.imag[:, bins], getattr(np.fft, name)(x).imag[:, bins])
        x[0, 1] = np.nan
        assert not getattr(lw.fft, name)(x).imag[:, bins].any()


@every_float
def test_several_axes(dtype):
    for shape in [(17, 34), (19, 17, 6), (67, 2), (9001, 2), (6, 17)]:
        x, corner = signal(shape, dtype) - 1, (0,) * (len(shape) - 1)
        result = lw.fft.rfftn(x)
        assert_close(result, exact("rfftn", x), 3)
        bins = ends(shape[-1])
        assert_same_zeros(result.imag[corner][bins], np.zeros(len(bins)))


@pytest.mark.parametrize("name", ["fft", "ifft"])
def test_the_first_bin_of_a_complex_transform(name):
    for shape in [(33, 17), (3, 67), (3, 9001)]:
        x = signal(shape, "f4") - 1
        assert_same_zeros(getattr(lw.fft, name)(x).imag[:, 0], np.zeros(len(x)))
        z = x.astype("c8")
        z[1, -1] += 100j
        result = getattr(lw.fft, name)(z)
        assert_close(result, exact(name, z), 2)
        assert_same_zeros(result.imag[::2, 0], np.zeros(len(x))[::2])


@pytest.mark.parametrize("size", [17, 34, 64])
def test_frames(size):
    result = lw.fft.stft(signal((300,), "f4") - 1, size).imag[ends(size)]
    assert_same_zeros(result, np.zeros(result.shape))


@pytest.mark.parametrize("name", ["irfft", "hfft"])
def test_the_inverse_ignores_the_imaginary_parts_of_the_ends(name):
    for rows, length in SHAPES:
        z = signal((rows, length // 2 + 1), "c8")
        expected = exact(name, z, length)
        z.imag[:, ends(length)] = np.nan
        assert_close(getattr(lw.fft, name)(z, length), expected, 2)
