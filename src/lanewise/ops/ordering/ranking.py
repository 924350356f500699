"""The stable order of one row of keys, of any length."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeAlias

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX
from lanewise.ops.ordering.keys import Packing, field
from lanewise.ops.ordering.quicksort import Needed, Sorter, sorter
from lanewise.ops.ordering.words import Words

Keys: TypeAlias = Callable[[k.Chunk], k.Expr]
_SPAN = 2048  # Threads share a row in spans of this many elements.
_MOST_PARTS = 32


def shared_chunks(length: k.Expr, lanes: int) -> Iterator[k.Chunk]:
    """A vector loop that threads share if it is long."""
    for first, last in k.parallel_ranges((length + _SPAN - 1) // _SPAN, cost=_SPAN // 4):
        yield from k.vector_loop(first * _SPAN, k.minimum(last * _SPAN, length), lanes=lanes)


def rank(keys: Keys, length: k.Expr, needed: Needed, words: Words, fits: bool) -> Packing:
    """Sort `words` as far as is `needed`. The returned packing takes the indices out of them.

    `fits` promises that a whole key and its index fit a word. Otherwise the leading bits are
    sorted first, and then each run that ties in those is sorted by the next.
    """
    packing, lanes = Packing(INDEX, length), k.lanes(INDEX)
    if fits:
        for chunk in shared_chunks(length, 2 * lanes):
            words.set(chunk, packing.pack(keys(chunk).astype(INDEX) + 2**31, chunk.positions))
        sorter(words, packed=True, needed=needed)(0, length)
        return packing
    parts = k.minimum(length // (8 * _SPAN) + 1, _MOST_PARTS)
    least, top = _range_of(keys, length, parts)
    bottom = k.maximum(top - packing.room, 0)
    for chunk in shared_chunks(length, 2 * lanes):
        words.set(chunk, packing.pack(field(keys(chunk), least, top, bottom), chunk.positions))
    has_ties = bottom > 0  # Low bits were left out. A run of ties may then cross the needed range.
    needed = Needed(k.where(has_ties, 0, needed.begin), k.where(has_ties, length, needed.end))
    sort = sorter(words, packed=True, needed=needed)
    sort(0, length)
    with k.when(has_ties):
        ties = _Ties(keys, words, packing, sort, least)
        cuts = k.allocate(INDEX, _MOST_PARTS + 1)
        cuts[0] = 0
        for part in k.loop(parts):  # No cut falls inside a run.
            near = k.maximum((part + 1) * length // parts, cuts[part]) - 1
            cuts[part + 1] = ties.next(near, length, tied=False) + 1
        for part in k.parallel_loop(parts, cost=length // parts, name="part"):
            ties.resolve(cuts[part], cuts[part + 1], bottom)
    return packing


def _range_of(keys: Keys, length: k.Expr, parts: k.Expr) -> tuple[k.Expr, k.Expr]:
    """The least key, and how many bits the distances from it take."""
    first = keys(k.chunk(0, 1))
    lanes = 2 * k.lanes(first.dtype)
    ends = k.allocate(first.dtype, (2, _MOST_PARTS), "ends")  # Each part's least, then greatest.
    for part in k.parallel_loop(parts, cost=length // parts // 2, name="part"):
        extremes = {choose: k.Variable(k.splat(first, lanes)) for choose in (k.minimum, k.maximum)}
        begin, end = part * length // parts, (part + 1) * length // parts
        for chunk in k.vector_loop(begin, end, lanes=lanes):
            vector = chunk.fill(keys(chunk), first)
            for choose, extreme in extremes.items():
                extreme.set(choose(extreme.get(), vector))
        for side, (choose, extreme) in enumerate(extremes.items()):
            ends[side, part] = k.across_lanes(choose, extreme.get())
    for part in k.loop(1, parts):
        for side, choose in enumerate(extremes):
            ends[side, 0] = choose(ends[side, 0], ends[side, part])
    least = ends[0, 0]
    return least, k.let(k.bit_length(ends[1, 0] - least), "top")


class _Ties:
    """Runs of sorted words that hold the same bits of their keys."""

    def __init__(
        self, keys: Keys, words: Words, packing: Packing, sort: Sorter, least: k.Expr
    ) -> None:
        self.keys, self.words, self.packing = keys, words, packing
        self.sort, self.least = sort, least

    def next(self, begin: k.Expr, end: k.Expr, *, tied: bool) -> k.Expr:
        """The first position that is `tied` with the next, or is not. It is at most `end - 1`."""
        lanes = 2 * k.lanes(INDEX)
        cursor, found = k.Variable(begin, "cursor"), k.Variable(0, "found")
        for _ in k.while_loop(lambda: (found.get() == 0) & (cursor.get() < end - 1)):
            chunk = k.chunk(cursor.get(), lanes, end - 1 - cursor.get())
            same = self.packing.tied(self.words.get(chunk), self.words.get(chunk.moved(1)))
            found.set(k.mask_bits(same if tied else ~same))
            cursor.set(chunk.start + lanes)
        bits = found.get()
        trailing_zeros = k.popcount(~bits & (bits - 1))
        place = k.where(bits == 0, end, cursor.get() - lanes + trailing_zeros)
        return k.minimum(place, end - 1)

    def resolve(self, begin: k.Expr, end: k.Expr, bottom: k.Expr) -> None:
        """Sort each run of ties by the bits of its keys below `bottom`.

        The walk is depth first. Only a row of over 2**29 elements has runs within runs.
        """
        ends, room = k.allocate(INDEX, 64, "ends"), self.packing.room
        ends[0] = end
        depth, position = k.Variable(0, "depth"), k.Variable(begin, "position")
        for _ in k.while_loop(lambda: depth.get() >= 0):
            level = depth.get()
            stop, top = ends[level], bottom - level * room
            first = self.next(position.get(), stop, tied=True)
            with k.when(first >= stop - 1):
                position.set(stop)
                depth.set(level - 1)
            with k.otherwise():
                ends[level + 1] = last = self.next(first, stop, tied=False) + 1
                self._sort_by_bits(first, last, top, k.maximum(top - room, 0))
                position.set(k.where(top > room, first, last))
                depth.set(level + (top > room).astype(INDEX))

    def _sort_by_bits(self, begin: k.Expr, end: k.Expr, top: k.Expr, bottom: k.Expr) -> None:
        previous, in_order = k.Variable(0, "previous"), k.Variable(True, "in_order")
        for position in k.loop(begin, end):
            index = self.packing.index(self.words.get(position))
            bits = field(self.keys(k.chunk(index, 1)), self.least, top, bottom)
            word = self.packing.pack(bits, index)
            self.words.set(position, word)
            in_order.set(in_order.get() & (previous.get() < word))
            previous.set(word)
        with k.when(~in_order.get()):
            self.sort(begin, end)
