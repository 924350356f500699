"""Sorts long rows of 8-bit or 16-bit elements by counting.

A row is cut into parts, which threads share. A value's elements take their places part by part, so
the order is stable.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX
from lanewise.ops.launch import row_ranges
from lanewise.ops.ordering.job import OrderingJob
from lanewise.ops.ordering.ranking import shared_chunks
from lanewise.ops.ordering.words import Words

_MOST_PARTS = 16
_LONGEST_CACHED = 1 << 16
_BATCH = 256  # Elements whose buckets are computed together, in vectors.
_PART_PER_BUCKET = 256  # A part has this many elements for each bucket, to repay its histogram.


class _Element(NamedTuple):
    position: k.Expr
    bucket: k.Expr


def by_counting(job: OrderingJob, bits: int) -> None:
    """Sort rows whose elements have `bits` bits."""
    parts = k.minimum(job.length // (_PART_PER_BUCKET << bits) + 1, _MOST_PARTS)
    for begin, end in row_ranges(job.outer, job.length * 4, shareable=parts > 1):
        counter = _Counter(job, bits, parts)
        scratch = k.allocate(INDEX, job.length if job.ranks and not job.workspace else 0, "words")
        for row in k.loop(begin, end, name="row"):
            counter.find_places(row)
            if job.ranks:
                words = job.workspace(row) if job.workspace else Words(scratch, INDEX)
                counter.store_positions(row, words)
            else:
                counter.store_runs(row)


class _Counter:
    """A histogram for each part of a row, which becomes the next free place of each bucket."""

    def __init__(self, job: OrderingJob, bits: int, parts: k.Expr) -> None:
        self.job, self.parts = job, parts
        self.least_key = -(1 << (bits - 1))
        # The last bucket is for the elements past a `valid_count`, whose key is the highest.
        self.buckets = (1 << bits) + 1
        self.places = k.allocate(INDEX, (parts, self.buckets), "places")

    def find_places(self, row: k.Expr) -> None:
        """Count the buckets, then sum up where each part's first element of each value belongs."""
        places, parts = self.places, self.parts
        for part in k.parallel_loop(parts, cost=self.job.length // parts, name="part"):
            for chunk in k.vector_loop(self.buckets, lanes=k.lanes(INDEX)):
                places[part, chunk] = 0
            for _, bucket in self._elements(row, part):
                places[part, bucket] += 1
        total = k.Variable(0, "total")
        for bucket in k.loop(self.buckets, name="bucket"):
            for part in k.loop(parts, name="part"):
                count = k.let(places[part, bucket])
                places[part, bucket] = total.get()
                total.set(total.get() + count)

    def store_positions(self, row: k.Expr, words: Words) -> None:
        """Store the original position of each element, in sorted order."""
        job, places, parts = self.job, self.places, self.parts
        # A row that fits the cache gets there sooner in order than by scattered stores.
        cached = k.where(job.length <= _LONGEST_CACHED, job.length, 0)
        for chunk in k.vector_loop(cached, lanes=k.lanes(INDEX)):
            words.set(chunk, k.constant(0, INDEX, chunk.lanes))
        for part in k.parallel_loop(parts, cost=2 * job.length // parts, name="part"):
            for position, bucket in self._elements(row, part):
                place = k.let(places[part, bucket])
                places[part, bucket] = place + 1
                words.set(place, position)
        for chunk in shared_chunks(job.length, k.lanes(INDEX)):
            job.store((row,), chunk, words.get(chunk))

    def store_runs(self, row: k.Expr) -> None:
        """Store each key as many times as it was counted."""
        job, places, lanes = self.job, self.places, k.lanes(self.job.key)
        for bucket in k.loop(self.buckets - 1, name="bucket"):
            key = k.splat((bucket + self.least_key).astype(job.key), lanes)
            for chunk in k.vector_loop(places[0, bucket], places[0, bucket + 1], lanes=lanes):
                job.store((row,), chunk, key)

    def _elements(self, row: k.Expr, part: k.Expr) -> Iterator[_Element]:
        """Loop over a part's elements. Their keys are made in vectors, a batch at a time."""
        job, buckets = self.job, k.allocate(self.job.key, _BATCH, "buckets")
        begin, end = (number * job.length // self.parts for number in (part, part + 1))
        for start in k.loop(begin, end, _BATCH, name="batch"):
            stop = k.minimum(start + _BATCH, end)
            for chunk in k.vector_loop(start, stop, lanes=k.lanes(job.key)):
                key = k.minimum(job.load((row,), chunk), -self.least_key)
                buckets[chunk.whole.moved(-start)] = key - self.least_key
            for chunk in k.vector_loop(start, stop, lanes=1, unroll=4):
                for lane in range(chunk.lanes):
                    position = chunk.start + lane
                    yield _Element(position, buckets[position - start].astype(INDEX))
