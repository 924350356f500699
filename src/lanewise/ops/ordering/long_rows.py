"""The kernel for one row at a time, of any length."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX
from lanewise.ops.launch import GRAIN_BYTES
from lanewise.ops.ordering.job import Job
from lanewise.ops.ordering.quicksort import SHARED_BYTES, sorter
from lanewise.ops.ordering.ranking import rank, shared_chunks
from lanewise.ops.ordering.words import Words

FEW_ROWS = 8  # With fewer, threads share each long row.


def row_ranges(
    rows: k.Expr, length: k.Expr, cost: int, shareable: int
) -> Iterator[tuple[k.Expr, k.Expr]]:
    """Threads take whole rows, unless there are few and each has `shareable` elements.

    An element takes as long as `cost` bytes of a softmax.
    """
    shares_rows = (rows < FEW_ROWS) & (length >= shareable)
    return k.parallel_ranges(
        rows, grain=k.where(shares_rows, FEW_ROWS, GRAIN_BYTES // cost // length)
    )


def by_quicksort(job: Job, fits: bool) -> None:
    word = INDEX if job.ranks else job.key
    for begin, end in row_ranges(
        job.outer, job.length, 4 * word.bytes, 2 * SHARED_BYTES // word.bytes
    ):
        scratch = Words(k.allocate(word, 0 if job.workspace else job.length, "words"), word)
        for row in k.loop(begin, end, name="row"):
            words, keys = (
                job.workspace(row) if job.workspace else scratch,
                partial(job.load, (row,)),
            )
            if job.ranks:
                packing = rank(keys, job.length, job.kept, words, job.block(word), fits)
            else:
                for piece in shared_chunks(job.length, k.lanes(word)):
                    words.set(piece, keys(piece))
                sorter(words, False, job.block(word), job.kept)(0, job.length)
            for piece in shared_chunks(job.kept, k.lanes(word)):
                job.store(
                    (row,),
                    piece,
                    packing.index(words.get(piece)) if job.ranks else words.get(piece),
                )
