"""What is fused, what is stored, and what works in place."""

import numpy as np
import pytest

from lanewise.ir.sizes import evaluate
from lanewise.ops.composites import norms, shapes, statistics
from lanewise.ops.composites.linear_algebra import matmul
from lanewise.ops.primitives.elementwise import elementwise
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import constant, literal
from lanewise.runtime.executable import AssumptionError
from tests.support.graphs import Compiled, normal


def kernels(function, *arrays, **options):
    compiled = Compiled(function, *arrays, **options)
    compiled.check(*arrays)
    return [call.title for call in compiled.executable.calls]


def test_a_residual_sum_and_its_norm_are_one_kernel():
    def block(x, y, gain):
        return x + y, norms.layer_norm(x + y, gain, gain, axes=(1,), epsilon=1e-5)

    arrays = normal(20, 70), normal(20, 70, seed=1), normal(70)
    assert kernels(block, *arrays, open_sizes=[20]) == ["rows"]
    assert kernels(
        block, *(array[..., :1, :] if array.ndim > 1 else array for array in arrays)
    ) == ["rows"]


def test_costly_work_is_done_once():
    def twice(x):
        y = elementwise("exp", x)
        return shapes.slice_axis(y, 0, 1, 49) - shapes.slice_axis(y, 0, 0, 49)

    assert len(kernels(twice, normal(50))) == 2
    assert len(kernels(lambda x, y: elementwise("exp", x) * y, normal(50), normal(9, 50))) == 2
    assert len(kernels(lambda x, y: (x + 1) * y, normal(50), normal(9, 50))) == 1


def test_products_write_straight_into_a_concatenation_and_a_merge_of_heads():
    def joined(x, w):
        return shapes.concatenate([matmul(x, w) + 1, matmul(x * 2, w)], 1)

    def merged(x, w):
        return reshape(shapes.transpose(matmul(x, w), [1, 0, 2]), [x.shape[1], 60])

    assert kernels(joined, normal(9, 10), normal(10, 20)) == ["elementwise", "matmul", "matmul"]
    assert kernels(merged, normal(3, 9, 10), normal(10, 20), open_sizes=[9]) == ["matmul"]


def test_a_short_reduction_is_arithmetic():
    assert len(kernels(lambda x: statistics.reduce(x * x, "sum", [1]), normal(100, 3))) == 1


def test_constants_fold_unless_they_would_grow():
    weights = normal(8, 8)
    assert kernels(lambda x: x + matmul(constant(weights), constant(weights)), weights) == [
        "elementwise"
    ]
    column, row = normal(500, 1), normal(1, 500)
    plan = Compiled(lambda x: x + constant(column) * constant(row), normal(500, 500)).plan(
        normal(500, 500)
    )
    assert "multiply" in plan


def test_the_arena_holds_little_more_than_what_is_live():
    def layers(x, w):
        for _ in range(10):
            x = x + matmul(elementwise("tanh", matmul(x, w)), shapes.swap_last_axes(w))
        return x

    x, w = normal(30, 16), normal(16, 64) / 8
    compiled = Compiled(layers, x, w, open_sizes=[30])
    for rows in (1, 30, 1000):
        compiled.check(x := normal(rows, 16), w, tolerance=1e-3)
        live = 4 * rows * (16 + 64 + 16)
        assert evaluate(compiled.executable.arena_bytes, compiled.sizes(x, w)) <= 1.25 * live


def test_an_open_size_may_be_zero_and_must_meet_the_assumptions():
    def function(x, y):
        padded = shapes.pad(x, [0, 0], [1, 0], literal(1, "f4"))
        return statistics.reduce(x + y, "sum", [0]), padded, matmul(shapes.swap_last_axes(x), y)

    compiled = Compiled(function, normal(5, 9), normal(6, 9), open_sizes=[5, 6])
    empty = np.zeros((0, 9), "f4")
    compiled.check(empty, empty, expected=[np.zeros((1, 9)), np.ones((1, 9)), np.zeros((9, 9))])
    with pytest.raises(AssumptionError, match="broadcast"):
        compiled(normal(5, 9), normal(6, 9))
