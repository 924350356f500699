"""Code for rare operands, which runs only if some lane needs it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise.ir.expressions import Expr, where
from lanewise.ir.vectors import shuffle
from lanewise.kernel.bits import any_lane
from lanewise.kernel.control import when
from lanewise.kernel.trace import Variable


def anywhere(mask: Expr) -> Expr:
    """`any_lane`, for a mask of any length."""
    while mask.lanes > 64:
        half = (mask.lanes + 1) // 2
        mask = shuffle([mask], range(half)) | shuffle([mask], range(mask.lanes - half, mask.lanes))
    return mask if mask.lanes == 1 else any_lane(mask)


def with_slow_path(
    usual: Sequence[Expr], is_rare: Expr, slow_path: Callable[[], Sequence[Expr]]
) -> list[Expr]:
    """The `usual` values, with those of `slow_path` in the rare lanes.

    The other lanes keep their values, so a result never depends on its neighbors.
    """
    results = [Variable(value, "result") for value in usual]
    with when(anywhere(is_rare)):
        for result, rare, common in zip(results, slow_path(), usual, strict=True):
            result.set(where(is_rare, rare, common))
    return [result.get() for result in results]
