"""Exactly one of a product's kernels runs, whatever its number of rows."""

import pytest

from lanewise.ir.dtypes import DType
from lanewise.ir.sizes import as_symbol, evaluate, symbol
from lanewise.ops.geometry import Geometry
from lanewise.ops.products.regimes import Regime, launches_by_rows
from lanewise.runtime.launch import Launch

LIMITS = {Regime.one_row: 1, Regime.few_rows: 24}


def running(rows, values):
    result = Geometry.dense((rows, 8), DType.float32, range(2))
    launches = launches_by_rows(result, LIMITS, lambda regime: Launch(regime, {}, (), 0))
    return [launch.recipe for launch in launches if evaluate(launch.condition, values) > 0]


@pytest.mark.parametrize(
    ("rows", "regime"),
    [(1, "one_row"), (2, "few_rows"), (24, "few_rows"), (25, "many_rows"), (1 << 40, "many_rows")],
)
def test_open_rows_choose_as_fixed_ones_do(rows, regime):
    size = symbol("rows")
    assert running(rows, {}) == [Regime[regime]]
    assert running(size, {as_symbol(size): rows}) == [Regime[regime]]
    assert running(size + 1, {as_symbol(size): rows - 1}) == [Regime[regime]]
