"""Chooses among a product's kernels by its number of rows, which may be open."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from enum import Enum, auto

from lanewise.ir.sizes import is_at_least, smaller
from lanewise.ops.geometry import Geometry
from lanewise.runtime.launch import Launch


class Regime(Enum):
    one_row = auto()
    few_rows = auto()
    many_rows = auto()


def launches_by_rows(
    result: Geometry, limits: Mapping[Regime, int], launch: Callable[[Regime], Launch]
) -> list[Launch]:
    """One for each regime that can occur. `limits` has the most rows of all but the last."""
    rows, launches, covered = math.prod(result.shape[:-1]), list[Launch](), 0
    last = Regime.many_rows
    for regime, most in limits.items():
        if is_at_least(most, rows):
            last = regime
            break
        if not is_at_least(rows, most + 1):
            condition = smaller(rows - covered, most + 1 - rows)
            launches.append(launch(regime)._replace(condition=condition))
            covered = most
    return [*launches, launch(last)._replace(condition=rows - covered if covered else 1)]
