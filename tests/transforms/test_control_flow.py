"""Branches, loops, and sizes that depend on data, on every device."""

import numpy as np
import pytest

from lanewise.ops.composites import indexing, shapes, statistics
from lanewise.ops.composites.linear_algebra import matmul
from lanewise.ops.composites.shapes import full
from lanewise.ops.primitives.control import branch, size_from, while_loop
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.sources import iota, literal
from tests.support.graphs import Compiled, normal


def total(x):
    return shapes.squeeze(statistics.reduce(x, "sum", range(x.ndim)), range(x.ndim))


def test_a_size_from_data(each_device):
    def function(count):
        positions = iota([size_from(count)], 0)
        return positions * 2, total(positions)

    compiled = Compiled(function, np.array(3), device=each_device)
    for count in (5, 0, -2, 1000):
        compiled.check(np.array(count), expected=[np.arange(count) * 2, np.arange(count).sum()])


def test_branches_may_give_different_sizes(each_device):
    def function(x):
        doubled = branch(
            total(x) > 0, lambda x: [shapes.concatenate([x, x], 0), x], lambda x: [x * 2, -x], x
        )
        return doubled[0] + 1, doubled[1]

    compiled = Compiled(function, normal(6, 5), open_sizes=[6], device=each_device)
    x = abs(normal(9, 5))
    compiled.check(x, expected=[np.concatenate([x, x]) + 1, x])
    compiled.check(-x, expected=[1 - 2 * x, x])


def test_a_loop_may_swap_and_grow_what_it_carries(each_device):
    def body(step, first, second, rows, w, count):
        grown = shapes.concatenate([rows, shapes.slice_axis(first, 0, 0, 1)], 0)
        return step + 1 < count, step + 1, second, matmul(first, w), grown

    def function(x, w, count):
        start = literal(0, np.int64)
        return while_loop(
            count > 0, body, [start, x, x * 2, shapes.slice_axis(x, 0, 0, 0)], w, count
        )

    x, w = normal(7, 8), normal(8, 8) / 3
    compiled = Compiled(function, x, w, np.array(1), open_sizes=[7], device=each_device)
    for count in (0, 1, 5):
        first, second, rows = x, x * 2, x[:0]
        for _ in range(count):
            first, second, rows = second, first @ w, np.concatenate([rows, first[:1]])
        compiled.check(x, w, np.array(count), expected=[count, first, second, rows])


def test_a_loop_fills_an_array_in_place(each_device):
    def body(step, filled, count):
        written = indexing.write_at(filled, cast(step, "f4"), [step], [0], 0)
        return step + 1 < count, step + 1, written

    def function(x, count):
        return while_loop(count > 0, body, [literal(0, np.int64), x], count)[1]

    compiled = Compiled(function, x := np.zeros((4, 20), "f4"), np.array(1), device=each_device)
    compiled.check(x, np.array(3), expected=np.repeat([[0], [1], [2], [0]], 20, 1))
    assert not x.any()
    with pytest.raises(IndexError, match="axis 0 with size 4"):
        compiled(x, np.array(5))
    compiled.check(x, np.array(1), expected=x)


def test_an_empty_result_may_have_a_size_from_data():
    def function(count):
        return full([size_from(count), 0], 1, "f4"), count + 1

    count = np.array(3)
    empty, following = Compiled(function, count)(count)
    assert (empty.shape, following) == ((3, 0), 4)
