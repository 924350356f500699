"""Products with a few rows or columns, in each memory order, beside NumPy's float64."""

import itertools

import numpy as np
import pytest

import lanewise as lw
from tests.support.layers import assert_close

ORDERS = {
    "rows": lambda x: x,
    "columns": lambda x: np.ascontiguousarray(x.swapaxes(-1, -2)).swapaxes(-1, -2),
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2],
}


def product(left, right):
    return np.maximum((left + 1) @ right, -3)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("few", "dtype"), [(1, "f4"), (3, "f8")])
def test_either_operand_may_be_thin(order, few, dtype):
    rng, jitted = np.random.default_rng(few), lw.jit(product, fullgraph=True)
    stacks = [((), ()), ((2,), (2,)), ((2,), ())]
    for (left_stack, right_stack), is_left_thin in itertools.product(stacks, [True, False]):
        rows, columns = (few, 301) if is_left_thin else (301, few)
        left = rng.standard_normal((*left_stack, rows, 67)).astype(dtype)
        right = rng.standard_normal((*right_stack, 67, columns)).astype(dtype)
        wanted = product(left.astype("f8"), right)
        assert_close(jitted(ORDERS[order](left), ORDERS[order](right)), wanted)


@pytest.mark.parametrize("is_left_thin", [True, False])
def test_a_long_product_with_a_vector_stays_accurate(is_left_thin):
    vector, matrix = np.full(200_000, 0.1, "f4"), np.ones((200_000, 64), "f4")
    operands = (vector, matrix) if is_left_thin else (matrix.T.copy(), vector)
    result = lw.jit(np.matmul)(*operands)
    np.testing.assert_allclose(result, vector.sum(dtype="f8"), rtol=1e-5)
