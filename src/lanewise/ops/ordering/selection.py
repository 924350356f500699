"""The kernel for the first few of a long row's order.

One scan takes the least key of each of some groups. The k-th of those bounds the answer, and a
second scan collects the keys within the bound. A buffer that fills is cut back to its best k,
which tightens the bound.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX
from lanewise.ir.expressions import Operand
from lanewise.ops.ordering.job import Job
from lanewise.ops.ordering.long_rows import row_ranges
from lanewise.ops.ordering.ranking import Keys, rank
from lanewise.ops.ordering.words import Words

# The least key in each lane of a whole chunk's vectors, for less than the price of loading them.
Best = Callable[[k.Expr, list[k.Chunk]], k.Expr]
PART, MOST_PARTS = 1 << 15, 16
_DEPTH = 4  # Vectors that are reduced at a time.


def by_threshold(job: Job, best: Best, fits: bool) -> None:
    """A row has at least `16 * kept` elements, and as many as four vectors."""
    lanes, count = k.lanes(job.key), job.kept
    groups = 2 * count + 2 * lanes - 1 & -lanes
    capacity = 2 * count + 16 * lanes
    parts = k.maximum(k.minimum(job.length // k.maximum(PART, 64 * count), MOST_PARTS), 1)
    parts = k.where(job.outer < 8, parts, 1)
    for begin, end in row_ranges(job.outer, job.length, 2, 2 * PART):
        keys = k.allocate(job.key, parts * capacity, "keys")
        indices = k.allocate(INDEX, parts * capacity, "indices")
        filled = k.allocate(INDEX, MOST_PARTS, "filled")
        keep_best = _keeper(job, keys, indices, fits)
        for row in k.loop(begin, end, name="row"):
            load, least = partial(job.load, (row,)), partial(best, row)
            rounds = job.length // groups
            for part in k.parallel_loop(parts, name="part"):
                span = (each * rounds // parts * groups for each in (part, part + 1))
                _group_minima(least, *span, groups, keys, part * capacity)
            for at in k.loop(0, groups, lanes):
                piece = k.chunk(at, lanes)
                for part in k.loop(1, parts):
                    keys[piece] = k.minimum(keys[piece], keys[piece.moved(part * capacity)])
                indices[piece] = 0
            keep_best(0, groups)
            bound = keys[count - 1]

            for part in k.parallel_loop(parts, name="part"):
                buffer = _Buffer(keys, indices, part * capacity, capacity, count, bound, keep_best)
                buffer.collect(
                    load, least, *(each * job.length // parts for each in (part, part + 1))
                )
                filled[part] = buffer.end.get()
            for part in k.loop(1, parts):
                for at in k.loop(part * capacity, filled[part]):
                    keys[filled[0]], indices[filled[0]] = keys[at], indices[at]
                    filled[0] += 1
            keep_best(0, filled[0])
            for piece in k.partial_loop(count, lanes=k.lanes(INDEX)):
                job.store((row,), piece, indices[piece])


def _keeper(
    job: Job, keys: k.Array, indices: k.Array, fits: bool
) -> Callable[[Operand, Operand], None]:
    """A routine that moves the best of a range to its start, in stable order."""

    def keep_best(begin: k.Expr, end: k.Expr) -> None:
        length = end - begin
        count, scratch = k.minimum(job.kept, length), k.allocate(INDEX, 2 * length, "words")
        words = Words(scratch, INDEX)
        packing = rank(
            lambda piece: keys[piece.moved(begin)], length, count, words, job.block(INDEX), fits
        )
        for at in k.loop(count):
            place = begin + packing.index(scratch[at])
            scratch[at], scratch[length + at] = indices[place], keys[place].astype(INDEX)
        for at in k.loop(count):
            indices[begin + at], keys[begin + at] = (
                scratch[at],
                scratch[length + at].astype(job.key),
            )

    return k.routine(keep_best)


def _group_minima(
    least: Callable[[list[k.Chunk]], k.Expr],
    begin: k.Expr,
    end: k.Expr,
    groups: k.Expr,
    keys: k.Array,
    base: k.Expr,
) -> None:
    """A group is every `groups`-th element, so even a sorted row spreads its best over them all."""
    lanes = k.lanes(keys.dtype)
    for at in k.loop(0, groups, lanes):
        keys[k.chunk(base + at, lanes)] = keys.dtype.highest
    for start in k.loop(begin, end, _DEPTH * groups, name="start"):
        # Past the end, the last round is read again.
        rounds = [k.minimum(start + each * groups, end - groups) for each in range(_DEPTH)]
        for at in k.loop(0, groups, lanes):
            slot = k.chunk(base + at, lanes)
            keys[slot] = k.minimum(
                keys[slot], least([k.chunk(each + at, lanes) for each in rounds])
            )


class _Buffer:
    """Candidates in the order of their indices, after any that a cut has left."""

    def __init__(
        self,
        keys: k.Array,
        indices: k.Array,
        base: k.Expr,
        capacity: k.Expr,
        count: k.Expr,
        bound: k.Expr,
        keep_best: Callable[[Operand, Operand], None],
    ) -> None:
        self.keys, self.indices, self.base, self.capacity = keys, indices, base, capacity
        self.count, self.keep_best = count, keep_best
        self.end, self.bound = k.Variable(base, "end"), k.Variable(bound, "bound")

    def collect(
        self, load: Keys, least: Callable[[list[k.Chunk]], k.Expr], begin: k.Expr, end: k.Expr
    ) -> None:
        lanes = k.lanes(self.keys.dtype)
        width = _DEPTH * lanes
        start, stop = k.Variable(begin, "start"), k.Variable(end, "stop")
        for _ in k.while_loop(lambda: start.get() < stop.get()):
            bound = k.splat(self.bound.get(), lanes)

            def is_idle(bound: k.Expr = bound) -> k.Expr:
                at = k.minimum(start.get(), end - width)
                chunks = [k.chunk(at + each, lanes) for each in range(0, width, lanes)]
                return (start.get() < end - width) & ~k.any_lane(least(chunks) <= bound)

            for _ in k.while_loop(is_idle):
                start.set(start.get() + width)
            piece = k.chunk(start.get(), width, end - start.get())
            self._take(piece, load(piece))
            start.set(piece.start + width)
            with k.when(self.end.get() + width > self.base + self.capacity):
                self.keep_best(self.base, self.end.get())
                self.end.set(self.base + self.count)
                # Whatever comes later loses a tie.
                worst = self.keys[self.base + self.count - 1]
                self.bound.set(worst - 1)
                stop.set(k.where(worst == worst.dtype.lowest, begin, end))

    def _take(self, piece: k.Chunk, vector: k.Expr) -> None:
        staged = k.allocate(vector.dtype, piece.lanes, "staged")
        staged[k.chunk(0, piece.lanes)] = vector
        for lane in k.lanes_where(piece.fill(vector <= self.bound.get(), False)):
            at = self.end.get()
            self.keys[at], self.indices[at] = staged[lane], piece.start + lane
            self.end.set(at + 1)
