"""The FFT cases."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from lanewise.api import fourier
from lanewise.bench.cases import Call, Case, Contest
from lanewise.bench.peers import torch_peer
from lanewise.runtime.devices import Array


def _aligned(array: Any) -> Any:
    """FFTW asks for this, so every contender gets it."""
    return Array.empty(array.nbytes, "uint8").data.view(array.dtype).reshape(array.shape)


def transforming(shape: tuple[int, ...], dtype: str = "complex64", axis: int = -1) -> Contest:
    """Real input is given to `rfft`."""
    parts = np.random.default_rng(0).standard_normal((2, *shape))
    name = "fft" if dtype.startswith("complex") else "rfft"
    x = (parts[0] + 1j * parts[1] if name == "fft" else parts[0]).astype(dtype)
    expected = getattr(np.fft, name)(x.astype(np.result_type(x, float)), axis=axis)
    template = expected.astype(np.result_type(x, 1j), order="C")

    def arrays() -> tuple[Any, Any]:
        source = _aligned(x)
        np.copyto(source, x)
        return source, _aligned(template)

    def ours() -> Call:
        source, out = arrays()
        return partial(getattr(fourier, name), source, None, axis, None, out)

    def with_mkl(threads: int) -> Call:
        import mkl_fft
        from threadpoolctl import threadpool_limits

        source, out = arrays()
        threadpool_limits(threads, "blas")
        return partial(getattr(mkl_fft, name), source, axis=axis, out=out)

    def with_fftw(threads: int) -> Call:
        import pyfftw

        source, out = arrays()
        plan = pyfftw.FFTW(source, out, (axis,), flags=("FFTW_MEASURE",), threads=threads)
        np.copyto(source, x)  # Measuring overwrote it.
        return lambda: plan.execute() or out

    def with_torch(torch: Any) -> Call:
        return partial(getattr(torch.fft, name), torch.from_numpy(arrays()[0]), dim=axis)

    def with_scipy(threads: int) -> Call:
        import scipy.fft

        return partial(getattr(scipy.fft, name), arrays()[0], axis=axis, workers=threads)

    def check(result: Any) -> None:
        error = np.linalg.norm(np.asarray(result) - expected) / np.linalg.norm(expected)
        np.testing.assert_array_less(error, 10 * np.finfo(dtype).eps)

    peers = {
        "pyfftw": with_fftw,  # First: MKL has functions of FFTW's names, which it would link to.
        "mkl_fft": with_mkl,
        "torch": torch_peer(with_torch),
        "scipy": with_scipy,
    }
    return Contest(x, ours, peers, check)


_PLAIN = [(4096, 16), (1024, 64), (256, 1024), (1, 1024), (1, 65536), (1, 2**20), (256, 1009)]
CASES = [
    *(Case("fft", str(shape), partial(transforming, shape)) for shape in _PLAIN),
    Case("fft", "(256, 1000) complex128", partial(transforming, (256, 1000), "complex128")),
    Case("fft", "(256, 1024) axis 0", partial(transforming, (256, 1024), axis=0)),
    *(
        Case("fft", f"{shape} real", partial(transforming, shape, "float32"))
        for shape in [(3000, 400), (1000, 512)]
    ),
]
