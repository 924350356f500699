"""A jitted `a @ b` in each regime. Neither operand is a constant, so nothing is packed ahead."""

from __future__ import annotations

import operator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from lanewise.api.jit import jit
from lanewise.bench.cases import Call, Case, Contest
from lanewise.bench.nn_cases import require_close
from lanewise.bench.peers import torch_peer

Shape = tuple[int, ...]


def _contest(left: Shape, right: Shape, orders: str) -> Contest:
    """Every contender allocates its result."""
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape, np.float32) for shape in (left, right))

    def operands() -> list[Any]:
        return [
            operand.T.copy().T if order == "F" else operand.copy()
            for operand, order in zip((a, b), orders, strict=True)
        ]

    def with_numpy(threads: int) -> Call:
        from threadpoolctl import threadpool_limits

        threadpool_limits(threads, "blas")
        return partial(operator.matmul, *operands())

    def with_torch(torch: Any) -> Call:
        return partial(torch.matmul, *map(torch.from_numpy, operands()))

    peers = {"numpy": with_numpy} if find_spec("threadpoolctl") else {}
    return Contest(
        a,
        lambda: partial(jit(lambda x, y: x @ y), *operands()),
        {**peers, "torch": torch_peer(with_torch)},
        partial(require_close, a.astype(np.float64) @ b),
    )


def _case(regime: str, left: Shape, right: Shape, orders: str = "CC") -> Case:
    """`orders` has NumPy's letter for the layout of each operand."""
    shapes = " @ ".join("x".join(map(str, shape)) for shape in (left, right))
    return Case("matmul", f"{regime}, {shapes}", partial(_contest, left, right, orders))


CASES = [
    _case("one row", (1, 768), (768, 3072)),
    _case("one row, right transposed", (1, 768), (768, 3072), "CF"),
    _case("one column", (3072, 768), (768, 1)),
    _case("few rows", (4, 768), (768, 3072)),
    _case("few rows", (8, 4000), (4000, 4000)),
    _case("stacked rows", (16, 1, 768), (768, 3072)),
    _case("deep", (8, 4096), (4096, 8)),
    *(_case("square", (size, size), (size, size)) for size in (64, 128, 256, 512, 1024)),
    _case("tall", (16384, 64), (64, 64)),
    _case("tall", (100_000, 3), (3, 3)),
    _case("batched", (12, 128, 64), (12, 64, 128)),
    _case("batched", (4096, 4, 4), (4096, 4, 4)),
    _case("tiny", (4, 4), (4, 4)),
    _case("tiny", (16, 16), (16, 16)),
    _case("left transposed", (512, 512), (512, 512), "FC"),
    _case("right transposed", (512, 512), (512, 512), "CF"),
]
