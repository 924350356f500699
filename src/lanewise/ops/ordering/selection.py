"""Top-k of a long row, for a small k. The best keys are the least.

One scan notes the least key in each lane of each block. Those give a bound that at least k keys
meet, and few more. Only the blocks that meet it are read again, and their keys collected. A buffer
that fills is cut back to its best k, which tightens the bound.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import add, or_
from typing import TypeAlias

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX
from lanewise.ops.launch import FEW_ROWS, row_ranges
from lanewise.ops.ordering.job import OrderingJob
from lanewise.ops.ordering.quicksort import Needed
from lanewise.ops.ordering.ranking import Keys, rank
from lanewise.ops.ordering.words import Words

# Takes a row, some starts, and how many vectors to read at each. Gives the least key in each lane,
# for less than it costs to load every key.
Least: TypeAlias = Callable[[k.Expr, Iterable[k.Expr], int], k.Expr]
PART, MOST_PARTS = 1 << 16, 16  # Threads share a row in parts of at least this many elements.
_DEPTH = 4  # Vectors that are read at a time.
_FEW = 16  # So few candidates are ranked by comparing every pair.
_RANKED = 4  # The same for the vectors of a summary.
_BLOCKS_PER_KEPT, _SPARE_BLOCKS = 32, 512  # These limit the size of a row's summary.


def by_threshold(job: OrderingJob, least: Least, fits: bool) -> None:
    """A row has at least `16 * kept` elements, and at least `_DEPTH` vectors."""
    lanes, count = k.lanes(job.key), job.kept
    width, all_lanes = _DEPTH * lanes, k.chunk(0, lanes)
    steps = job.length // width
    # Small blocks cost more to note, and large ones more to read again.
    balanced = k.sqrt((steps // count).astype("float32") * 0.7).astype(INDEX)
    depth = k.maximum(balanced, (steps - 1) // (_BLOCKS_PER_KEPT * count + _SPARE_BLOCKS) + 1)
    blocks = k.let((steps + depth - 1) // depth, "blocks")
    size = k.let(depth * width, "size")
    parts = k.minimum(job.length // k.maximum(PART, 64 * count), MOST_PARTS)
    parts = k.let(k.where(job.outer < FEW_ROWS, k.maximum(parts, 1), 1), "parts")
    blocks_per_part = k.let((blocks + parts - 1) // parts, "blocks_per_part")

    def starts_in(block: k.Expr) -> Iterator[k.Expr]:
        return k.loop(block * size, k.minimum((block + 1) * size, steps * width), width)

    for begin, end in row_ranges(job.outer, job.length // 6, shareable=parts > 1):
        summary = k.allocate(job.key, (blocks, lanes), "summary")
        buffer = _Buffer(job, parts, fits)
        for row in k.loop(begin, end, name="row"):
            for block in k.parallel_loop(blocks, cost=size // 12, name="block"):
                summary[block, all_lanes] = least(row, starts_in(block), _DEPTH)
            bound = k.let(_bound(summary, blocks, count), "bound")
            for part in k.parallel_loop(
                parts, cost=blocks_per_part + 64 * count // parts, name="part"
            ):
                collector = _Collector(buffer, part, bound, partial(job.load, (row,)))
                for block in k.loop(
                    part * blocks_per_part, k.minimum((part + 1) * blocks_per_part, blocks)
                ):
                    with k.when(collector.wants(summary[block, all_lanes])):
                        for start in starts_in(block):
                            with k.when(collector.wants(least(row, [start], _DEPTH))):
                                collector.take(k.chunk(start, width))
                with k.when(part == parts - 1):  # The last few elements are in no block.
                    for chunk in k.partial_loop(steps * width, job.length, lanes=lanes):
                        collector.take(chunk)
                buffer.ends[part] = collector.end.get()
            buffer.merge(parts)
            for chunk in k.partial_loop(count, lanes=k.lanes(INDEX)):
                job.store((row,), chunk, buffer.indices[chunk])


def _bound(summary: k.Array, blocks: k.Expr, count: k.Expr) -> k.Expr:
    """Bisect for a bound that `count` of the summary's keys meet, and not many more."""
    dtype, lanes = summary.dtype, k.lanes(summary.dtype)
    all_lanes = k.chunk(0, lanes)
    # Blocks are first folded into a few. They take turns, and so do the lanes, so that a sorted
    # or a periodic row spreads its best keys over them all.
    # For a few keys a rough bound is cheaper, since a spare candidate or two costs little.
    height = k.minimum(
        blocks, k.where(count < _FEW, 2 * count // lanes + 1, 4 * count // lanes + 2)
    )
    folded = k.allocate(dtype, (height, lanes), "folded")
    low = k.Variable(k.constant(dtype.highest, dtype, lanes))
    high = k.Variable(k.constant(dtype.lowest, dtype, lanes))
    for index in k.loop(height):
        best = k.Variable(summary[index, all_lanes], "best")
        for block in k.loop(index + height, blocks, height):
            turned = k.shuffle([best.get()], [*range(1, lanes), 0])
            best.set(k.minimum(turned, summary[block, all_lanes]))
        folded[index, all_lanes] = best.get()
        low.set(k.minimum(low.get(), best.get()))
        high.set(k.maximum(high.get(), best.get()))
    lower = k.Variable(k.across_lanes(k.minimum, low.get()), "lower")
    upper = k.Variable(k.across_lanes(k.maximum, high.get()), "upper")
    with k.when(height <= _RANKED):  # So few are quicker to rank, with no branch to mispredict.
        meeting = k.Variable(k.constant(dtype.lowest, dtype, lanes), "meeting")
        for ranked in k.loop(height):
            vector, tally = folded[ranked, all_lanes], k.Variable(k.constant(0, dtype, lanes))
            for index in k.loop(height):
                for lane in range(lanes):
                    tally.set(tally.get() + (folded[index, lane] < vector).astype(dtype))
            is_within = tally.get() < count.astype(dtype)
            meeting.set(k.maximum(meeting.get(), k.where(is_within, vector, dtype.lowest)))
        upper.set(k.across_lanes(k.maximum, meeting.get()))
        lower.set(upper.get())
    for _ in k.while_loop(lambda: lower.get() < upper.get()):
        half = (upper.get() - lower.get()).view(dtype.unsigned) >> 1
        middle = lower.get() + half.view(dtype)
        tally = k.Variable(k.constant(0, dtype, lanes))
        for index in k.loop(height):
            tally.set(tally.get() + (folded[index, all_lanes] <= middle).astype(dtype))
        within = k.across_lanes(add, tally.get()).astype(INDEX)
        is_close = (within >= count) & (within <= count + (count >> 4) + 1)
        upper.set(k.where(within >= count, middle, upper.get()))
        lower.set(k.where(is_close, middle, k.where(within >= count, lower.get(), middle + 1)))
    # A summary with too few keys promises nothing.
    return k.where(height * lanes >= count, upper.get(), dtype.highest)


def _by_counting(keys: Keys, length: k.Expr, put: Callable[[k.Expr, k.Expr], None]) -> None:
    """Sort a few keys: each goes to the position that is the number of keys that precede it."""
    vector = keys(k.chunk(0, _FEW, length))
    exists = (1 << length) - 1
    for index in k.loop(length):
        key = keys(k.chunk(index, 1))
        smaller = k.mask_bits(vector < key) & exists
        earlier_ties = k.mask_bits(vector == key) & ((1 << index) - 1)
        put(k.popcount(smaller | earlier_ties), index)


class _Buffer:
    """Each part's candidates: first those that the last cut kept, then the rest in index order."""

    def __init__(self, job: OrderingJob, parts: k.Expr, fits: bool) -> None:
        self.count, self.capacity = job.kept, 2 * job.kept + 4 * _DEPTH * k.lanes(job.key)
        self.keys = keys = k.allocate(job.key, parts * self.capacity, "keys")
        self.indices = indices = k.allocate(INDEX, parts * self.capacity, "indices")
        self.ends = k.allocate(INDEX, MOST_PARTS, "ends")
        scratch = k.allocate(INDEX, 2 * parts * self.capacity, "words")

        def keep_best(begin: k.Expr, end: k.Expr) -> None:
            """Move the best of a range to its start, in stable order."""
            length, words = end - begin, Words(scratch, INDEX, 2 * begin)
            count = k.minimum(job.kept, length)

            def put(position: k.Expr, origin: k.Expr) -> None:
                words.set(position, indices[begin + origin])
                words.set(length + position, keys[begin + origin].astype(INDEX))

            with k.when(length <= _FEW):
                _by_counting(lambda chunk: keys[chunk.moved(begin)], length, put)
            with k.otherwise():
                packing = rank(
                    lambda chunk: keys[chunk.moved(begin)], length, Needed(0, count), words, fits
                )
                for index in k.loop(count):
                    put(index, packing.index(words.get(index)))
            for index in k.loop(count):
                indices[begin + index] = words.get(index)
                keys[begin + index] = words.get(length + index).astype(job.key)

        self.keep_best = k.routine(keep_best)

    def merge(self, parts: k.Expr) -> None:
        """Join the parts' candidates, and leave the best at the start of the buffer."""
        end = k.Variable(self.ends[0], "end")
        for part in k.loop(1, parts):
            for index in k.loop(part * self.capacity, self.ends[part]):
                self.keys[end.get()], self.indices[end.get()] = (
                    self.keys[index],
                    self.indices[index],
                )
                end.set(end.get() + 1)
        self.keep_best(0, end.get())


class _Collector:
    """Appends the keys that meet a bound to one part of the buffer, and tightens the bound."""

    def __init__(self, buffer: _Buffer, part: k.Expr, bound: k.Expr, load: Keys) -> None:
        self.buffer, self.base, self.load = buffer, part * buffer.capacity, load
        self.end = k.Variable(self.base, "end")
        self.bound = k.Variable(k.splat(bound, k.lanes(bound.dtype)), "bound")
        self.takes_ties = k.Variable(True, "takes_ties")
        # A mask of bits. It becomes 0 once no key can beat the bound.
        self.open_lanes = k.Variable(-1, "open_lanes")

    def _passing(self, keys: k.Expr) -> k.Expr:
        """A bit for each key, which is set if the key meets the bound."""
        bound = self.bound.get()
        vectors = k.split(keys, k.lanes(keys.dtype))
        bits = [
            k.mask_bits(vector <= bound) << (number * bound.lanes)
            for number, vector in enumerate(vectors)
        ]
        return k.tree(or_, bits) & self.open_lanes.get()

    def wants(self, keys: k.Expr) -> k.Expr:
        return self._passing(keys) != 0

    def take(self, chunk: k.Chunk) -> None:
        buffer, keys = self.buffer, self.load(chunk)
        staged, passing = k.allocate(keys.dtype, chunk.lanes, "staged"), self._passing(keys)
        staged[k.chunk(0, chunk.lanes)] = keys
        if chunk.active is not None:
            passing &= (1 << k.minimum(chunk.active, chunk.lanes)) - 1
        bound = k.lane(self.bound.get(), 0)
        enough = k.where(self.takes_ties.get(), self.base + buffer.count, INDEX.highest)
        for lane in k.lanes_where(passing):
            index = self.end.get()
            buffer.keys[index], buffer.indices[index] = staged[lane], chunk.start + lane
            # Once there are enough within the bound, one that only ties with it comes too late.
            self.end.set(index + ((index < enough) | (staged[lane] < bound)).astype(INDEX))
        with k.when(self.end.get() >= enough):
            self._beat(bound)
        with k.when(self.end.get() + _DEPTH * k.lanes(keys.dtype) > self.base + buffer.capacity):
            buffer.keep_best(self.base, self.end.get())
            self.end.set(self.base + buffer.count)
            self._beat(buffer.keys[self.base + buffer.count - 1])

    def _beat(self, key: k.Expr) -> None:
        """From now on, take only keys below this one."""
        self.bound.set(key - 1)
        self.takes_ties.set(False)
        self.open_lanes.set(k.where(key > key.dtype.lowest, -1, 0))
