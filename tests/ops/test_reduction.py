"""Each way to reduce, on every target, against a guard page."""

import numpy as np
import pytest

from lanewise.ops.reduction import Reduce
from tests.support.machines import EVERY_SHAPE, name_of, run_operators

SHORT_ROWS = [(rows, length) for rows in (2, 4, 7) for length in (2, 17, 64, 256)]
OTHERS = [(3, 257), (2, 5000), (2, 19, 3), (2, 19, 70), (2, 9, 600)]


@pytest.mark.parametrize("machine", EVERY_SHAPE, ids=name_of)
@pytest.mark.parametrize(("kind", "dtype"), [("sum", "float32"), ("max", "float64")])
def test_rows_and_columns(machine, kind, dtype):
    random = np.random.default_rng(0)
    inputs = [random.integers(-99, 99, shape).astype(dtype) for shape in SHORT_ROWS + OTHERS]
    for x in inputs:
        x[-1, -1] = np.nan
    outputs, _ = run_operators(machine, [(Reduce(kind, (1,)), x) for x in inputs])
    for x, (result,) in zip(inputs, outputs, strict=True):
        assert np.array_equal(result, getattr(np, kind)(x, 1, keepdims=True), equal_nan=True)
