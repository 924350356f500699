"""Compares a jitted function with its undecorated self."""

import sys
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

import lanewise as lw
from lanewise.api.jit import Jitted


def assert_same(result, expected, of_largest=False, name=""):
    """Up to rounding: of each element, or of the largest."""
    assert type(result) is type(expected), name
    if isinstance(expected, dict):
        assert list(result) == list(expected), name
        result, expected = list(result.values()), list(expected.values())
    if isinstance(expected, tuple | list):
        for pair in zip(result, expected, strict=True):
            assert_same(*pair, of_largest, name)
        return
    if type(expected).__module__ == "torch":
        sys.modules["torch"].testing.assert_close(result, expected, equal_nan=True)
        return
    if not isinstance(expected, np.ndarray | np.generic):
        assert result == expected, name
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


@contextmanager
def only_replays():
    """Inside it, a jitted function that would be traced fails instead."""
    with mock.patch.object(Jitted, "_trace", side_effect=AssertionError("the call was traced")):
        yield


def with_effect(function):
    """The same function, but one that cannot be proved pure."""
    calls = []

    def counted(*arguments):
        calls.append(None)
        return function(*arguments)

    return counted


both_ways = pytest.mark.parametrize(
    "variant", [lambda function: function, with_effect], ids=["pure", "with effects"]
)


def agree_in_effects(function, make_arguments, calls=3, **options):
    """Each side gets its own arguments, which must also be the same after each call."""
    jitted, ours, theirs = lw.jit(function, **options), make_arguments(), make_arguments()
    for _ in range(calls):
        assert_same(jitted(*ours), function(*theirs))
        assert_same(ours, theirs)
