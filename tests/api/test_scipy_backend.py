import numpy as np
import pytest
import scipy.fft
import scipy.signal

import lanewise as lw
from tests.support.fourier import signal

X = signal((6, 20), "f8")


@pytest.mark.parametrize(
    "call",
    [
        lambda: scipy.fft.fft(X, 16, 0, "ortho", True, 2),
        lambda: scipy.fft.ifft(x=X.tolist(), workers=-1),
        lambda: scipy.fft.irfft(X.astype("f2")),
        lambda: scipy.fft.hfft(X * 1j, norm="forward"),
        lambda: scipy.fft.ihfft(X.astype("i4")),
        lambda: scipy.fft.rfft2(X),
        lambda: scipy.fft.fftn(X, 8),
        lambda: scipy.fft.fftn(X, axes=0),
        lambda: scipy.fft.irfftn(X, (-1, 12), [1, 0]),
        lambda: scipy.fft.irfft2(X),
        lambda: scipy.signal.fftconvolve(X, X[:3, :7]),
        lambda: scipy.signal.oaconvolve(X.ravel(), X[0, :4]),
        lambda: scipy.signal.welch(X, nperseg=8)[1],
        lambda: scipy.signal.hilbert(X),
    ],
)
def test_it_alone_gives_what_scipy_does(call):
    expected = call()
    with scipy.fft.set_backend(lw.fft, only=True):
        result = call()
    error = 1e-6 if expected.dtype == "f4" else 1e-12
    np.testing.assert_allclose(result, expected, error, error, strict=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda: scipy.fft.dct(X),
        lambda: scipy.fft.hfft2(X),
        lambda: scipy.fft.fft(X.astype(np.longdouble)),
        lambda: scipy.fft.fftn(X, axes=()),
        lambda: scipy.fft.irfft2(X[:, :1]),
    ],
)
def test_it_declines_what_it_lacks(call):
    with scipy.fft.set_backend(lw.fft, only=True), pytest.raises(NotImplementedError):
        call()
    with scipy.fft.set_backend(lw.fft):
        result = call()
    np.testing.assert_array_equal(result, call(), strict=True)


@pytest.mark.parametrize("keywords", [{"axis": 0}, {"nrom": "ortho"}, {"x": X}])
def test_a_wrong_keyword_is_still_an_error(keywords):
    with scipy.fft.set_backend(lw.fft), pytest.raises(TypeError, match="argument"):
        scipy.fft.fftn(X, **keywords)
