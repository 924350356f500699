"""What a softmax kernel is given."""

from __future__ import annotations

from typing import NamedTuple

from lanewise import kernel as k
from lanewise.ops.softmax.formula import SoftmaxFormula


class SoftmaxJob(NamedTuple):
    """A kernel's work: `outer * columns` independent problems, each of `length` elements.

    Along the last axis a problem is a row, and `load` and `store` take `(row,)` and a chunk of that
    row. Along another it is a column, and they take `(outer, position)` and a chunk of columns.
    Log-sum-exp has one result for each problem, so its `store` takes `()` and a chunk of problems.
    """

    formula: SoftmaxFormula
    load: k.Load
    store: k.Store
    outer: k.Expr
    length: k.Expr
    columns: k.Expr
    # Reads back what `store` wrote. It is None if the store rounds or transforms its value.
    reload: k.Load | None = None
