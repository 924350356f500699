"""Random programs match their undecorated selves in values, dtypes and side effects.

LANEWISE_FUZZ=0:10000 runs that range of seeds in place of the quick slice.
"""

import os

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


@pytest.mark.parametrize("seed", seeds(120))
def test_on_the_cpu(seed):
    program = random_program(seed)
    print(program.source)
    plain = program.function(None)
    jitted = lw.jit(program.function(None))
    for make in program.cases:
        (*given, jitted.function.__globals__["w"]), (*others, plain.__globals__["w"]) = (
            make(),
            make(),
        )
        ours = [*jitted(*given), *given, jitted.function.__globals__["w"]]
        theirs = [*plain(*others), *others, plain.__globals__["w"]]
        for result, expected in zip(ours, theirs, strict=True):
            assert type(result) is type(expected)
            assert_equal(result, expected, is_exact=expected is not theirs[0])
            assert np.ndim(result) == 0 or result.flags.writeable == expected.flags.writeable
        for relation in (lambda x, y: x is y and np.ndim(x), np.shares_memory):
            shared = [[bool(relation(x, y)) for x in side for y in side] for side in (ours, theirs)]
            assert shared[0] == shared[1]
    if program.mode == "sealed":
        report = jitted.report(*given)
        assert report.objection in ("", "it changes an array that may overlap another")
        # The Array API standard gives complex numbers no order, so NumPy sorts them.
        assert all("complex" in reason for reason, _ in report.breaks)
    assert jitted.function.__globals__["log"] == plain.__globals__["log"]


@pytest.mark.parametrize("seed", seeds(12))
def test_on_opencl(seed):
    device, program = need_device("opencl"), random_program(seed, on_device=True)
    print(program.source)
    plain, jitted = program.function(None), lw.jit(program.function(None))
    for make in program.cases:
        expected_arguments = [np.array(array, order="C") for array in make()[:2]]
        arguments = [lw.to_device(array, device) for array in expected_arguments]
        ours, theirs = (
            [*jitted(*arguments), *arguments],
            [*plain(*expected_arguments), *expected_arguments],
        )
        for result, expected in zip(ours, theirs, strict=True):
            assert result.device == device
            assert_equal(result.numpy(), np.asarray(expected), is_exact=expected is not theirs[0])
