"""Random programs match their undecorated selves in values, dtypes and side effects.

LANEWISE_FUZZ=0:10000 runs that range of seeds in place of the quick slice.
"""

import os
import re

import numpy as np
import pytest

import lanewise as lw
from tests.support.devices import need_device
from tests.support.numpy_programs import random_program

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def seeds(quick):
    return range(*map(int, os.environ.get("LANEWISE_FUZZ", f"0:{quick}").split(":")))


def assert_equal(result, expected, is_exact):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    if is_exact or expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(result, expected)
    else:
        error = 2e-5 if expected.real.dtype == np.float32 else 1e-11
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(result, expected, error, error * scale)


def outcome(function, names, make):
    """The results, and then the arguments and the closed-over array as the call left them."""
    *arguments, names["w"] = make()
    return [*function(*arguments), *arguments, names["w"]]


def aliasing(arrays):
    """For each pair, whether they are one array, and whether they share memory."""
    return [(x is y and x.ndim > 0, np.shares_memory(x, y)) for x in arrays for y in arrays]


@pytest.mark.parametrize("seed", seeds(120))
def test_on_the_cpu(seed):
    program = random_program(seed)
    print(program.source)
    plain = program.function()
    jitted = lw.jit(program.function())
    for make in program.cases:
        ours = outcome(jitted, jitted.function.__globals__, make)
        theirs = outcome(plain, plain.__globals__, make)
        for result, expected in zip(ours, theirs, strict=True):
            assert type(result) is type(expected)
            assert_equal(result, expected, is_exact=expected is not theirs[0])
            assert np.ndim(result) == 0 or result.flags.writeable == expected.flags.writeable
        assert aliasing(ours) == aliasing(theirs)
    if program.mode == "sealed":
        report = jitted.report(*ours[-3:-1])
        assert re.match("$|.* may overlap another|it returns a view whose place", report.objection)
        if "overlap" not in report.objection:
            # The Array API standard gives complex numbers no order, so NumPy sorts them.
            assert all("complex" in reason for reason, _ in report.breaks)
    assert jitted.function.__globals__["log"] == plain.__globals__["log"]


@pytest.mark.parametrize("seed", seeds(12))
def test_on_opencl(seed):
    device, program = need_device("opencl"), random_program(seed, on_device=True)
    print(program.source)
    plain, jitted = program.function(), lw.jit(program.function())
    for make in program.cases:
        expected_arguments = [np.array(array, order="C") for array in make()[:2]]
        arguments = [lw.to_device(array, device) for array in expected_arguments]
        ours = [*jitted(*arguments), *arguments]
        theirs = [*plain(*expected_arguments), *expected_arguments]
        for result, expected in zip(ours, theirs, strict=True):
            assert result.device == device
            assert_equal(result.numpy(), np.asarray(expected), is_exact=expected is not theirs[0])
