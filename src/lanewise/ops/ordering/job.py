"""What a sorting kernel is given."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ops.ordering.words import Words


class OrderingJob(NamedTuple):
    """`outer * columns` problems of `length` elements. The first `kept` of each order are stored.

    `load` gives keys, to be put in ascending order. `store` takes keys or, if the job `ranks`, the
    positions that they came from. Both take `(row,)` and a chunk of that row, or else
    `(outer, position)` and a chunk of columns.
    """

    key: DType
    ranks: bool
    load: k.Load
    store: k.Store
    outer: k.Expr
    length: k.Expr
    columns: k.Expr
    kept: k.Expr
    # A row of the output, where that can hold the words while they are sorted.
    workspace: Callable[[k.Expr], Words] | None = None
