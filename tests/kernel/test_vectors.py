"""Transposes, reductions and elementary functions, by their reference semantics."""

from operator import add

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Var
from lanewise.ir.interpreter import evaluate
from lanewise.kernel import elementary

lane_counts = st.sampled_from([2, 4, 8, 16])


def variables(rows):
    return {Var("v", DType(row.dtype.name), len(row)): row for row in rows}


@given(lane_counts, st.integers(1, 33))
def test_transposes(lanes, length):
    matrix = np.arange(lanes * length).reshape(lanes, length)
    known = variables(matrix.reshape(length, lanes))
    columns = k.to_columns(list(known))
    assert np.array_equal([evaluate(column, known) for column in columns], matrix.T)
    assert np.array_equal(
        [evaluate(row, known) for row in k.to_rows(columns)], list(known.values())
    )


@given(lane_counts, st.integers(0, 4))
def test_reductions_agree_to_the_bit(lanes, power):
    count = min(2**power, lanes)
    known = variables(np.random.default_rng(power).random((count, lanes), np.float32))
    for var, total in zip(known, k.spread(k.across_each(add, list(known)), count), strict=True):
        alone = evaluate(k.across_lanes(add, var), known)
        assert (evaluate(total, known) == alone).all()
        np.testing.assert_allclose(alone, known[var].sum(), 1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["exp", "log"])
def test_within_two_units_in_the_last_place(dtype, name):
    limits = np.finfo(dtype)
    x = np.linspace(np.log(limits.smallest_subnormal), np.log(limits.max) - 1e-3, 20001).astype(
        dtype
    )
    x = np.concatenate([x, x / 1000])
    known = variables([np.exp(x) if name == "log" else x])
    ((var, x),) = known.items()
    exact = getattr(np, name)(x.astype(np.longdouble))
    error = np.abs(evaluate(getattr(elementary, name)(var), known) - exact)
    assert (error <= 2 * np.abs(np.spacing(exact.astype(dtype)))).all()


def test_decay_never_gives_a_subnormal():
    known = variables([np.linspace(-200, 0, 4001, dtype=np.float32)])
    weights = evaluate(elementary.decay(*known, bits=32), known)
    assert (weights[0], weights[-1]) == (0, 1)
    assert weights[weights > 0].min() > 1e-31
