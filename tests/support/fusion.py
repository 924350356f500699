"""Compares a jitted function with its undecorated self."""

import numpy as np

import lanewise as lw


def assert_same(result, expected, of_largest=False, name=""):
    """Up to rounding: of each element, or of the largest."""
    assert type(result) is type(expected), name
    if isinstance(expected, tuple):
        for pair in zip(result, expected, strict=True):
            assert_same(*pair, of_largest, name)
        return
    assert (result.shape, result.dtype.name) == (expected.shape, expected.dtype.name), name
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(result, expected, name)
        return
    error = {2: 2e-3, 4: 1e-5, 8: 1e-12}[expected.real.dtype.itemsize]
    largest = np.abs(np.asarray(expected)[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(result, expected, error, error * largest * of_largest, err_msg=name)


def agree(function, *arguments, of_largest=False, **keywords):
    """Gives the plan."""
    jitted, expected = lw.jit(function), function(*arguments, **keywords)
    for _ in range(2):  # The second call is remembered.
        assert_same(jitted(*arguments, **keywords), expected, of_largest, function.__name__)
    programs = jitted.report(*arguments, **keywords).programs
    return "\n".join(program.executable.describe(program.sizes) for program in programs)
