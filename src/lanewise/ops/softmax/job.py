"""What a softmax kernel is given."""

from __future__ import annotations

from typing import NamedTuple

from lanewise import kernel as k
from lanewise.ops.softmax.formula import SoftmaxFormula


class SoftmaxJob(NamedTuple):
    """A kernel's work: `outer * columns` problems of `length` elements.

    Without columns, `load` and `store` take (row,) and a chunk of that row. With them, they take
    (outer, position) and a chunk of columns. For log-sum-exp, `store` takes () and a chunk of
    problems.
    """

    formula: SoftmaxFormula
    load: k.Load
    store: k.Store
    outer: k.Expr
    length: k.Expr
    columns: k.Expr
    # Reads back what `store` wrote, where that is exact.
    reload: k.Load | None = None
