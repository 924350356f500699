"""Compares `lw.nn` with `torch.nn.functional` in float64."""

import numpy as np

import lanewise as lw
from tests.support.tools import need_module

torch = need_module("torch")


def normal(*shape, dtype=np.float32):
    return np.random.default_rng([len(shape), *shape]).standard_normal(shape).astype(dtype)


def channels_last(x):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)


def _exact(value):
    if not isinstance(value, np.ndarray):
        return value
    return torch.tensor(value.astype(np.float64) if value.dtype.kind == "f" else value)


def reference(name, *arguments, **keywords):
    named = {key: _exact(value) for key, value in keywords.items()}
    return getattr(torch.nn.functional, name)(*map(_exact, arguments), **named)


def assert_close(result, expected, tolerance=2e-5):
    if isinstance(expected, tuple):
        assert isinstance(result, tuple)
        for pair in zip(result, expected, strict=True):
            assert_close(*pair, tolerance)
        return
    assert tuple(result.shape) == tuple(expected.shape)
    np.testing.assert_allclose(np.asarray(result), np.asarray(expected), tolerance, tolerance)


def compare(name, *arguments, tolerance=2e-5, **keywords):
    """Alone, alone again on the quick path, and jitted with no break."""
    function, expected = getattr(lw.nn, name), reference(name, *arguments, **keywords)
    jitted = lw.jit(lambda *given: function(*given, **keywords), fullgraph=True)
    assert_close(jitted(*arguments), expected, tolerance)
    for _ in range(2):
        result = function(*arguments, **keywords)
        assert_close(result, expected, tolerance)
    return result
