"""A matrix product written with tensor expressions, scheduled as in the tutorial."""

from __future__ import annotations

from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from lanewise.bench.cases import Call, Case, Contest
from lanewise.runtime.host import host_target


def scheduled(n: int) -> Any:
    from lanewise import te
    from lanewise.driver.build import build

    left = te.placeholder((n, n))
    right = te.placeholder((n, n))
    k = te.reduce_axis((0, n))
    product = te.compute((n, n), lambda i, j: te.sum(left[i, k] * right[k, j], axis=k))
    schedule = te.create_schedule(product.op)
    target = host_target()
    stage = schedule[product]
    width = target.registers // 8 * target.vector_bytes // 4
    i_outer, j_outer, i_inner, j_inner = stage.tile(
        product.op.axis[0], product.op.axis[1], 6, width
    )
    k_outer, k_inner = stage.split(k, factor=4)
    stage.reorder(j_outer, i_outer, k_outer, k_inner, i_inner, j_inner)
    stage.unroll(k_inner)
    stage.unroll(i_inner)
    stage.vectorize(j_inner)
    stage.parallel(j_outer)
    panel = schedule.cache_read(right, "global", [product])
    schedule[panel].compute_at(stage, j_outer)
    schedule[panel].vectorize(panel.op.axis[1])
    return build(schedule, [left, right, product])


def square(n: int) -> Contest:
    a, b = np.random.default_rng(0).random((2, n, n), np.float32)
    function = scheduled(n)
    expected = a.astype(np.float64) @ b

    def ours() -> Call:
        left = a.copy()
        right = b.copy()
        out = np.empty_like(a)
        return lambda: function(left, right, out) or out

    def with_numpy(threads: int) -> Call:
        from threadpoolctl import threadpool_limits

        threadpool_limits(threads, "blas")
        return partial(np.matmul, a, b, out=np.empty_like(a))

    def check(result: Any) -> None:
        np.testing.assert_allclose(result, expected, 1e-5)

    return Contest(a, ours, {"numpy": with_numpy} if find_spec("threadpoolctl") else {}, check)


CASES = [Case("matmul", "1024³, scheduled with te", partial(square, 1024))]
