"""The kernel for argmax and argmin, on every target, against a guard page."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.ops.extremes import FirstExtreme
from tests.support.machines import EVERY_SHAPE, name_of, run_operators


def hard_rows(length, dtype):
    """With ties, infinities alone, zeros of both signs, NaNs, and extremes at each end."""
    random = np.random.default_rng(length)
    rows = random.standard_normal((9, length)).astype(dtype)
    rows[1] = rows[1].round()
    rows[2], rows[3] = -np.inf, np.inf
    rows[4] = np.where(rows[4] > 0, 0.0, -0.0)
    rows[5, random.integers(length, size=2)] = np.nan
    rows[6, -1], rows[6, 0] = 9, -9
    rows[7, -1], rows[7, 0] = -9, 9
    rows[8, -1], rows[8, :2] = np.nan, (np.inf, -np.inf)
    return rows


@pytest.mark.parametrize("machine", EVERY_SHAPE, ids=name_of)
@pytest.mark.parametrize(("kind", "dtype"), [("max", "float32"), ("min", "float64")])
def test_it_finds_what_numpy_finds(machine, kind, dtype):
    inputs = [hard_rows(length, dtype) for length in [*range(64, 200, 3), 5001]]
    outputs, _ = run_operators(machine, [(FirstExtreme(kind), x) for x in inputs])
    for x, (result,) in zip(inputs, outputs, strict=True):
        assert np.array_equal(result, getattr(np, f"arg{kind}")(x, 1, keepdims=True))


def test_views_and_fused_sources():
    x = hard_rows(300, "float32")

    def positions(x):
        return np.argmax(x[:, ::-2], 1), np.argmin(x * 2, -1), x.argmax(), np.argmax(x.T, 0)

    for result, wanted in zip(lw.jit(positions, fullgraph=True)(x), positions(x), strict=True):
        assert np.array_equal(result, wanted)
