"""Sorts long rows of bytes by counting.

A row is cut into parts, which threads share. A value's elements take their places part by part, so
the order is stable.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX
from lanewise.ops.launch import row_ranges
from lanewise.ops.ordering.job import Job
from lanewise.ops.ordering.ranking import shared_chunks
from lanewise.ops.ordering.words import Words

# The last bucket is for the elements past a `valid_count`, whose key is the highest.
_LEAST_KEY, _BUCKETS = -128, 257
_PART, _MOST_PARTS, _BATCH = 1 << 16, 16, 256


class _Element(NamedTuple):
    position: k.Expr
    bucket: k.Expr


def by_counting(job: Job) -> None:
    parts = k.minimum(job.length // _PART + 1, _MOST_PARTS)
    for begin, end in row_ranges(job.outer, job.length * 4, shareable=parts > 1):
        places = k.allocate(INDEX, (parts, _BUCKETS), "places")
        scratch = k.allocate(INDEX, job.length if job.ranks and not job.workspace else 0, "words")
        for row in k.loop(begin, end, name="row"):
            _find_places(job, row, places, parts)
            if job.ranks:
                words = job.workspace(row) if job.workspace else Words(scratch, INDEX)
                _store_positions(job, row, places, parts, words)
            else:
                _store_runs(job, row, places)


def _elements(job: Job, row: k.Expr, part: k.Expr, parts: k.Expr) -> Iterator[_Element]:
    """Keys are made in vectors, a batch at a time."""
    lanes, end = k.lanes(job.key), (part + 1) * job.length // parts
    buckets = k.allocate(job.key, _BATCH, "buckets")
    for start in k.loop(part * job.length // parts, end, _BATCH, name="batch"):
        stop = k.minimum(start + _BATCH, end)
        for piece in k.vector_loop(start, stop, lanes=lanes):
            key = k.minimum(job.load((row,), piece), _LEAST_KEY + _BUCKETS - 1)
            buckets[piece.whole.moved(-start)] = key - _LEAST_KEY
        for piece in k.vector_loop(start, stop, lanes=1, unroll=4):
            for number in range(piece.lanes):
                position = piece.start + number
                yield _Element(position, buckets[position - start].astype(INDEX))


def _find_places(job: Job, row: k.Expr, places: k.Array, parts: k.Expr) -> None:
    """Where the first element of each part with each value belongs."""
    for part in k.parallel_loop(parts, cost=job.length // parts, name="part"):
        for piece in k.vector_loop(_BUCKETS, lanes=k.lanes(INDEX)):
            places[part, piece] = 0
        for _, bucket in _elements(job, row, part, parts):
            places[part, bucket] += 1
    total = k.Variable(0, "total")
    for bucket in k.loop(_BUCKETS, name="bucket"):
        for part in k.loop(parts, name="part"):
            count, places[part, bucket] = k.let(places[part, bucket]), total.get()
            total.set(total.get() + count)


def _store_positions(job: Job, row: k.Expr, places: k.Array, parts: k.Expr, words: Words) -> None:
    for part in k.parallel_loop(parts, cost=2 * job.length // parts, name="part"):
        for position, bucket in _elements(job, row, part, parts):
            place = k.let(places[part, bucket])
            places[part, bucket] = place + 1
            words.set(place, position)
    for piece in shared_chunks(job.length, k.lanes(INDEX)):
        job.store((row,), piece, words.get(piece))


def _store_runs(job: Job, row: k.Expr, places: k.Array) -> None:
    lanes = k.lanes(job.key)
    for bucket in k.loop(_BUCKETS - 1, name="bucket"):
        key = k.splat((bucket + _LEAST_KEY).astype(job.key), lanes)
        for piece in k.vector_loop(places[0, bucket], places[0, bucket + 1], lanes=lanes):
            job.store((row,), piece, key)
