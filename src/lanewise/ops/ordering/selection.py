"""The kernel for the first few of a long row's order.

One scan notes the least key in each lane of each block. Those give a bound that at least k keys
meet, and few more. Only the blocks that meet it are read again, and their keys collected. A buffer
that fills is cut back to its best k, which tightens the bound.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from operator import add
from typing import TypeAlias

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX
from lanewise.ops.launch import FEW_ROWS, row_ranges
from lanewise.ops.ordering.job import Job
from lanewise.ops.ordering.ranking import rank
from lanewise.ops.ordering.words import Words

# For a row, a loop of starts and a number of vectors at each: the least key in each lane.
# It costs less than loading them.
Least: TypeAlias = Callable[[k.Expr, Iterator[k.Expr], int], k.Expr]
PART, MOST_PARTS = 1 << 16, 16
_DEPTH = 4  # Vectors that are read at a time.
_BLOCKS_A_WINNER, _SPARE_BLOCKS = 32, 512


def by_threshold(job: Job, least: Least, fits: bool) -> None:
    """A row has at least `16 * kept` elements, and at least `_DEPTH` vectors."""
    lanes, count = k.lanes(job.key), job.kept
    width = _DEPTH * lanes
    steps = job.length // width
    depth = (steps - 1) // (_BLOCKS_A_WINNER * count + _SPARE_BLOCKS) + 1
    blocks, size = (steps + depth - 1) // depth, depth * width
    parts = k.minimum(job.length // k.maximum(PART, 64 * count), MOST_PARTS)
    parts = k.where(job.outer < FEW_ROWS, k.maximum(parts, 1), 1)
    for begin, end in row_ranges(job.outer, job.length // 6, shareable=parts > 1):
        summary = k.allocate(job.key, (blocks + 1, lanes), "summary")
        buffer = _Buffer(job, parts, fits)
        for row in k.loop(begin, end, name="row"):
            for block in k.parallel_loop(blocks, cost=size // 8, name="block"):
                stop = k.minimum((block + 1) * size, steps * width)
                starts = k.loop(block * size, stop, width, name="start")
                summary[block, k.chunk(0, lanes)] = least(row, starts, _DEPTH)
            bound = _bound(summary, blocks, count)
            # The last few elements are in no block, and are always read.
            summary[blocks, k.chunk(0, lanes)] = job.key.lowest
            for part in k.parallel_loop(
                parts, cost=(job.length // 64 + 40 * count) // parts, name="part"
            ):
                collector = _Collector(buffer, part, bound)
                for block in k.loop(
                    *((blocks + 1) * each // parts for each in (part, part + 1)), name="block"
                ):
                    with k.when(collector.wants(summary[block, k.chunk(0, lanes)])):
                        first = k.minimum(block * size, steps * width)
                        last = k.where(
                            block < blocks, k.minimum(first + size, steps * width), job.length
                        )
                        for piece in k.partial_loop(first, last, lanes=width):
                            collector.take(piece, job.load((row,), piece))
                buffer.ends[part] = collector.end.get()
            buffer.merge(parts)
            for piece in k.partial_loop(count, lanes=k.lanes(INDEX)):
                job.store((row,), piece, buffer.indices[piece])


def _bound(summary: k.Array, blocks: k.Expr, count: k.Expr) -> k.Expr:
    """A key that `count` of the summary's are within, and not many more, by bisection."""
    dtype, lanes = summary.dtype, k.lanes(summary.dtype)
    every = k.chunk(0, lanes)
    # Blocks are first folded into a few, in turn, so that a sorted row spreads its best over all.
    height = k.minimum(blocks, 4 * count // lanes + 2)
    folded = k.allocate(dtype, (height, lanes), "folded")
    low, high = (k.Variable(k.constant(end, dtype, lanes)) for end in (dtype.highest, dtype.lowest))
    for at in k.loop(height):
        best = k.Variable(summary[at, every], "best")
        for block in k.loop(at + height, blocks, height):
            best.set(k.minimum(best.get(), summary[block, every]))
        folded[at, every] = best.get()
        low.set(k.minimum(low.get(), best.get()))
        high.set(k.maximum(high.get(), best.get()))
    lower = k.Variable(k.across_lanes(k.minimum, low.get()), "lower")
    upper = k.Variable(k.across_lanes(k.maximum, high.get()), "upper")
    for _ in k.while_loop(lambda: lower.get() < upper.get()):
        half = (upper.get() - lower.get()).view(dtype.unsigned) >> 1
        middle, tally = lower.get() + half.view(dtype), k.Variable(k.constant(0, dtype, lanes))
        for at in k.loop(height):
            tally.set(tally.get() + (folded[at, every] <= middle).astype(dtype))
        within = k.across_lanes(add, tally.get()).astype(INDEX)
        is_close = (within >= count) & (within <= count + (count >> 4) + 1)
        upper.set(k.where(within >= count, middle, upper.get()))
        lower.set(k.where(is_close, middle, k.where(within >= count, lower.get(), middle + 1)))
    # A summary with too few keys promises nothing.
    return k.where(height * lanes >= count, upper.get(), dtype.highest)


class _Buffer:
    """Candidates for each part of a row: first any that a cut has left, then others by index."""

    def __init__(self, job: Job, parts: k.Expr, fits: bool) -> None:
        self.count, self.capacity = job.kept, 2 * job.kept + 4 * _DEPTH * k.lanes(job.key)
        self.keys = keys = k.allocate(job.key, parts * self.capacity, "keys")
        self.indices = indices = k.allocate(INDEX, parts * self.capacity, "indices")
        self.ends = k.allocate(INDEX, MOST_PARTS, "ends")
        scratch = k.allocate(INDEX, 2 * parts * self.capacity, "words")

        def keep_best(begin: k.Expr, end: k.Expr) -> None:
            """Move the best of a range to its start, in stable order."""
            length, words = end - begin, Words(scratch, INDEX, 2 * begin)
            count = k.minimum(job.kept, length)
            packing = rank(lambda piece: keys[piece.moved(begin)], length, count, words, fits)
            for at in k.loop(count):
                place = begin + packing.index(words.get(at))
                words.set(at, indices[place])
                words.set(length + at, keys[place].astype(INDEX))
            for at in k.loop(count):
                indices[begin + at] = words.get(at)
                keys[begin + at] = words.get(length + at).astype(job.key)

        self.keep_best = k.routine(keep_best)

    def merge(self, parts: k.Expr) -> None:
        end = k.Variable(self.ends[0], "end")
        for part in k.loop(1, parts):
            for at in k.loop(part * self.capacity, self.ends[part]):
                self.keys[end.get()], self.indices[end.get()] = self.keys[at], self.indices[at]
                end.set(end.get() + 1)
        self.keep_best(0, end.get())


class _Collector:
    def __init__(self, buffer: _Buffer, part: k.Expr, bound: k.Expr) -> None:
        self.buffer, self.base = buffer, part * buffer.capacity
        self.end, self.bound = k.Variable(self.base, "end"), k.Variable(bound, "bound")
        self.is_open = k.Variable(True, "is_open")

    def wants(self, keys: k.Expr) -> k.Expr:
        return k.any_lane(keys <= self.bound.get()) & self.is_open.get()

    def take(self, piece: k.Chunk, keys: k.Expr) -> None:
        buffer, staged = self.buffer, k.allocate(keys.dtype, piece.lanes, "staged")
        staged[k.chunk(0, piece.lanes)] = keys
        for lane in k.lanes_where(piece.fill(keys <= self.bound.get(), False) & self.is_open.get()):
            at = self.end.get()
            buffer.keys[at], buffer.indices[at] = staged[lane], piece.start + lane
            self.end.set(at + 1)
        with k.when(self.end.get() + piece.lanes > self.base + buffer.capacity):
            buffer.keep_best(self.base, self.end.get())
            self.end.set(self.base + buffer.count)
            worst = buffer.keys[self.base + buffer.count - 1]  # Whatever comes later loses a tie.
            self.bound.set(worst - 1)
            self.is_open.set(worst > worst.dtype.lowest)
