"""The stable order of one row of keys, of any length."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX
from lanewise.ops.launch import GRAIN_BYTES
from lanewise.ops.ordering.keys import Packing, field
from lanewise.ops.ordering.quicksort import sorter
from lanewise.ops.ordering.words import Words

Keys = Callable[[k.Chunk], k.Expr]
_SPAN = 2048  # Elements that a thread takes at a time.


def shared_chunks(length: k.Expr, lanes: int) -> Iterator[k.Chunk]:
    """A vector loop that threads share if it is long."""
    spans, grain = (length + _SPAN - 1) // _SPAN, GRAIN_BYTES // 4 // _SPAN
    for first, last in k.parallel_ranges(spans, grain=grain):
        yield from k.vector_loop(first * _SPAN, k.minimum(last * _SPAN, length), lanes=lanes)


def rank(
    keys: Keys, length: k.Expr, needed: k.Expr, words: Words, block: int, fits: bool
) -> Packing:
    """Leave `words` in order, as far as `needed`. The result takes the indices out of them.

    `fits` promises that a whole key and its index fit a word. Otherwise the leading bits are
    sorted first, and then each run that ties in those is sorted by the next.
    """
    packing, lanes = Packing(INDEX, length), k.lanes(INDEX)
    if fits:
        for piece in shared_chunks(length, 2 * lanes):
            words.set(piece, packing.pack(keys(piece).astype(INDEX) + 2**31, piece.positions))
        sorter(words, True, block, needed)(0, length)
        return packing
    least, top = _range_of(keys, length)
    bottom = k.maximum(top - packing.room, 0)
    for piece in shared_chunks(length, 2 * lanes):
        words.set(piece, packing.pack(field(keys(piece), least, top, bottom), piece.positions))
    sort = sorter(words, True, block, k.where(bottom > 0, length, needed))
    sort(0, length)
    with k.when(bottom > 0):
        _break_ties(keys, words, packing, sort, least, bottom, length)
    return packing


def _range_of(keys: Keys, length: k.Expr) -> tuple[k.Expr, k.Expr]:
    """The least key, and how many bits the distances from it take."""
    first = keys(k.chunk(0, 1))
    lanes, parts = k.lanes(first.dtype), k.minimum(length // (16 * _SPAN) + 1, 32)
    ends = k.allocate(first.dtype, (32, 2), "ends")
    for part in k.parallel_loop(parts, name="part"):
        low, high = (k.Variable(k.splat(first, 2 * lanes), name) for name in ("low", "high"))
        for piece in k.partial_loop(
            part * length // parts, (part + 1) * length // parts, lanes=2 * lanes
        ):
            vector = piece.fill(keys(piece), first)
            low.set(k.minimum(low.get(), vector))
            high.set(k.maximum(high.get(), vector))
        ends[part, 0], ends[part, 1] = (
            k.across_lanes(k.minimum, low.get()),
            k.across_lanes(k.maximum, high.get()),
        )
    for part in k.loop(1, parts):
        ends[0, 0], ends[0, 1] = (
            k.minimum(ends[0, 0], ends[part, 0]),
            k.maximum(ends[0, 1], ends[part, 1]),
        )
    least = ends[0, 0]
    return least, k.let(k.bit_length(ends[0, 1] - least), "top")


def _break_ties(
    keys: Keys,
    words: Words,
    packing: Packing,
    sort: Callable[[k.Expr, k.Expr], None],
    least: k.Expr,
    bottom: k.Expr,
    length: k.Expr,
) -> None:
    """A depth-first walk over tied runs. Only rows of over 2**29 elements go deeper than one."""
    ends = k.allocate(INDEX, 64, "ends")
    ends[0] = length
    depth, position = k.Variable(0, "depth"), k.Variable(0, "position")
    for _ in k.while_loop(lambda: depth.get() >= 0):
        level = depth.get()
        end, top = ends[level], bottom - level * packing.room
        first = _next(words, packing, position.get(), end, tied=True)
        with k.when(first >= end - 1):
            position.set(end)
            depth.set(level - 1)
        with k.otherwise():
            last = _next(words, packing, first, end, tied=False) + 1
            lower, in_order = k.maximum(top - packing.room, 0), k.Variable(True, "in_order")
            previous = k.Variable(0, "previous")
            for at in k.loop(first, last):
                index = packing.index(words.get(at))
                word = packing.pack(field(keys(k.chunk(index, 1)), least, top, lower), index)
                words.set(at, word)
                in_order.set(in_order.get() & (previous.get() < word))
                previous.set(word)
            with k.when(~in_order.get()):
                sort(first, last)
            ends[level + 1] = last
            position.set(k.where(lower > 0, first, last))
            depth.set(level + (lower > 0).astype(INDEX))


def _next(words: Words, packing: Packing, begin: k.Expr, end: k.Expr, tied: bool) -> k.Expr:
    """The first position that ties with the one after it, or that does not. At most `end - 1`."""
    lanes = 2 * k.lanes(INDEX)
    at, found = k.Variable(begin, "at"), k.Variable(0, "found")
    for _ in k.while_loop(lambda: (found.get() == 0) & (at.get() < end - 1)):
        piece = k.chunk(at.get(), lanes, end - 1 - at.get())
        same = packing.tied(words.get(piece), words.get(piece.moved(1)))
        found.set(bits := k.mask_bits(same if tied else ~same))
        at.set(piece.start + k.where(bits == 0, lanes, k.popcount(~bits & bits - 1)))
    return k.minimum(at.get(), end - 1)
