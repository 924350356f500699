"""What every tuned operator is, and what their kernels share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.expressions import Operand, as_index
from lanewise.ops.geometry import Geometry
from lanewise.runtime.launch import Launch

FEW_ROWS = 8


def streaming(size: Operand) -> k.Expr:
    """About how many nanoseconds a pass over this many bytes takes."""
    return as_index(size) >> 4


def row_ranges(
    rows: k.Expr, cost: Operand, *, shareable: k.Expr
) -> Iterator[tuple[k.Expr, k.Expr]]:
    """Threads take whole rows, unless there are few, and they can share each row instead."""
    return k.parallel_ranges(rows, cost=k.where(shareable & (rows < FEW_ROWS), 0, cost))


def described(plan: Any) -> str:
    """A plan as text: its first field, which is its algorithm, and the others that are set."""
    chosen = [f"{name}={value}" for name, value in list(plan._asdict().items())[1:] if value]
    return f"{plan.algorithm.name}({', '.join(chosen)}): {plan.algorithm}"


class Operator(Protocol):
    """An operator with its options chosen.

    It may also have these members:

    - `takes_complex`, `takes_times`: it accepts such dtypes.
    - `casts_out`: it casts to the dtype of `out`, as NumPy does.
    - `fuses_loads`, `fuses_stores`: false if no arithmetic may run as its prologue or epilogue.
    - `variants`: like `launch`, but with a launch for each range of an open size that the plan
      depends on.
    - `accepts(number, geometry)`: the operator reads plain memory only, and gets a dense copy of
      each operand that it rejects. On a GPU, an accepted operand may start at an `origin`.
    """

    def results(self, source: Geometry, /, *others: Geometry) -> list[Geometry]:
        """What to allocate. Raises if the operator cannot take these sources."""

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        """The sources, then the results, which may have any strides but are not empty."""
