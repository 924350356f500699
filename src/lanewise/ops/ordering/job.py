"""What a sorting kernel is given."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ops.ordering.words import Words


class OrderingJob(NamedTuple):
    """`outer * columns` problems of `length` elements, of whose order the first `kept` are stored.

    `load` gives keys, to be put in rising order. `store` takes keys, or if the job `ranks`, the
    positions that they came from. Their indices are as for softmax's jobs.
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
