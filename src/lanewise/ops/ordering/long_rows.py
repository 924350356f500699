"""The kernel for one row at a time, of any length."""

from __future__ import annotations

from functools import partial

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ops.launch import row_ranges
from lanewise.ops.ordering.job import OrderingJob
from lanewise.ops.ordering.quicksort import SHARED_BYTES, Needed, sorter
from lanewise.ops.ordering.ranking import rank, shared_chunks
from lanewise.ops.ordering.words import Words


def by_quicksort(job: OrderingJob, word: DType, fits: bool, needed: Needed) -> None:
    """Sort in the output's own row if the job has a workspace, and otherwise in scratch memory."""
    size = job.length * word.bytes
    for begin, end in row_ranges(job.outer, size, shareable=size >= 2 * SHARED_BYTES):
        scratch = Words(k.allocate(word, 0 if job.workspace else job.length, "words"), word)
        for row in k.loop(begin, end, name="row"):
            words = job.workspace(row) if job.workspace else scratch
            if job.ranks:
                packing = rank(partial(job.load, (row,)), job.length, needed, words, fits)
            else:
                for chunk in shared_chunks(job.length, k.lanes(word)):
                    words.set(chunk, job.load((row,), chunk).astype(word))
                sorter(words, packed=False, needed=needed)(0, job.length)
            for chunk in shared_chunks(job.kept, k.lanes(word)):
                result = words.get(chunk)
                job.store(
                    (row,), chunk, packing.index(result) if job.ranks else result.astype(job.key)
                )
