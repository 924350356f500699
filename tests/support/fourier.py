"""Signals, and their transforms in extended precision."""

import numpy as np
import scipy.fft


def signal(shape, dtype, seed=0):
    re, im = np.random.default_rng(seed).standard_normal((2, *shape))
    return (re + 1j * im if np.dtype(dtype).kind == "c" else re).astype(dtype)


def exact(name, x, *arguments, **keywords):
    single = x.real.dtype.itemsize <= 4 and x.dtype.kind in "fc"
    wide = np.result_type(x, np.float64 if single else np.longdouble)
    return getattr(scipy.fft, name)(x.astype(wide), *arguments, **keywords)


def has_large_factor(length):
    for prime in (2, 3, 5, 7, 11, 13):
        while length % prime == 0:
            length //= prime
    return length > 1


def assert_close(result, expected, slack=1):
    """Within the stated relative L2 error."""
    assert result.shape == expected.shape
    bound = 5e-7 if result.real.dtype == np.float32 else 2e-15
    assert np.linalg.norm(result - expected) <= slack * bound * np.linalg.norm(expected)
