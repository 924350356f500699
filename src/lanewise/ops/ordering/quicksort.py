"""Sorts words in place: vector partitions down to pieces that a network finishes.

Each piece knows bounds on its values. One whose bounds meet is done, which takes care of equal
keys. Past a depth limit the pivot bisects the bounds, so no input costs more than n log n.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.expressions import Operand
from lanewise.kernel.bits import power_of_two_above
from lanewise.ops.ordering.networks import Network
from lanewise.ops.ordering.plan import RUN
from lanewise.ops.ordering.words import Words

LEAF_VECTORS, MOST_LEAF_VECTORS = 64, 256
SHARED_BYTES, MOST_SHARED_LEVELS = 64 << 10, 7  # Threads share pieces down to this size.
_BLOCK = 8  # Vectors that a partition reads at a time.
_DEEPEST = 2 * 64 + 64 + 2
_TINY = 12


class _Piece(NamedTuple):
    begin: k.Expr
    end: k.Expr
    least: k.Expr
    most: k.Expr
    depth: k.Expr  # How many more sampled pivots it may have.


class _Pieces:
    def __init__(self, count: int, name: str) -> None:
        self.fields = k.allocate(INDEX, (count, len(_Piece._fields)), name)

    def __getitem__(self, at: Operand) -> _Piece:
        return _Piece(*(self.fields[at, field] for field in range(len(_Piece._fields))))

    def __setitem__(self, at: Operand, piece: _Piece) -> None:
        for field, value in enumerate(piece):
            self.fields[at, field] = value


def sorter(
    words: Words, packed: bool, block: int, needed: k.Expr
) -> Callable[[Operand, Operand], None]:
    """A routine that sorts a range. Of the positions from `needed` on, it makes no promise."""
    lanes = k.lanes(words.dtype)

    def sort_words(begin: k.Expr, end: k.Expr) -> None:
        with k.when(end - begin <= _TINY):
            _by_insertion(words, begin, end)
        with k.otherwise():
            _in_levels(words, packed, block, needed, lanes, begin, end)

    return k.routine(sort_words)


def _in_levels(
    words: Words, packed: bool, block: int, needed: k.Expr, lanes: int, begin: k.Expr, end: k.Expr
) -> None:
    """Each level but the last splits its pieces once, which makes work for more threads."""
    shared = _Pieces(2 << MOST_SHARED_LEVELS, "shared")
    bounds = map(k.constant, (words.dtype.lowest, words.dtype.highest))
    shared[1] = _Piece(begin, end, *bounds, 2 * k.bit_length(end - begin))
    levels = k.minimum(
        k.bit_length((end - begin) * words.dtype.bytes // (2 * SHARED_BYTES)), MOST_SHARED_LEVELS
    )
    for level in k.loop(levels + 1, name="level"):
        for first, last in k.parallel_ranges(1 << level):
            network, stack = (
                Network(words.dtype, MOST_LEAF_VECTORS, packed),
                _Pieces(_DEEPEST, "stack"),
            )
            for number in k.loop((1 << level) + first, (1 << level) + last, name="piece"):
                stack[0] = whole = shared[number]
                stack[1] = stack[2] = whole._replace(end=whole.begin)
                height = k.Variable(1, "height")
                for _ in k.while_loop(lambda height=height: height.get() > 0):  # type: ignore[misc]
                    top = height.get() - 1
                    splits = _advance(words, network, block, needed, stack, top)
                    with k.when(level < levels):
                        for side in range(2):
                            child = stack[1 - side]
                            shared[2 * number + side] = child._replace(
                                end=k.where(splits, child.end, child.begin)
                            )
                    height.set(k.where(splits & (level == levels), top + 2, top))


def _advance(
    words: Words, network: Network, block: int, needed: k.Expr, stack: _Pieces, top: k.Expr
) -> k.Expr:
    """Finish the top piece, or replace it by its two parts. Says whether it did the latter."""
    piece, leaf = stack[top], LEAF_VECTORS * network.lanes
    count = piece.end - piece.begin
    is_done = (count < 2) | (piece.least == piece.most) | (piece.begin >= needed)
    # A network pays for a power of two, so a longer piece is worth it only if it nearly fills one.
    padded = power_of_two_above(count)
    fits = (count <= leaf) | (padded <= MOST_LEAF_VECTORS * network.lanes) & (
        8 * count > 6 * padded
    )
    with k.when(~is_done & fits):
        _by_network(words, network, block, piece.begin, count)
    with k.when(~is_done & ~fits):
        least, most = piece.least, piece.most
        halfway = least + ((most - least).view(DType.uint64) >> 1).view(INDEX)
        pivot = k.maximum(
            k.where(piece.depth > 0, _sampled_pivot(words, piece), halfway + 1), least + 1
        )
        middle = _partition(
            words, piece.begin, piece.end, k.splat(pivot.astype(words.dtype), network.lanes)
        )
        stack[top] = _Piece(middle, piece.end, pivot, most, piece.depth - 1)
        stack[top + 1] = _Piece(piece.begin, middle, least, pivot - 1, piece.depth - 1)
    return ~is_done & ~fits


def _sampled_pivot(words: Words, piece: _Piece) -> k.Expr:
    """A median of medians of nine vectors, placed unevenly so as not to fall in step with the data."""

    def median(a: k.Expr, b: k.Expr, c: k.Expr) -> k.Expr:
        return k.maximum(k.minimum(a, b), k.minimum(k.maximum(a, b), c))

    lanes = k.lanes(words.dtype)
    step, noise = (
        (piece.end - piece.begin - lanes) // 9,
        (piece.end + piece.depth) * -0x61C8864680B583EB,
    )
    starts = (
        piece.begin + at * step + (step * (noise >> 20 + 4 * at & 255) >> 8) for at in range(9)
    )
    samples = [words.get(k.chunk(start, lanes)) for start in starts]
    vector, distance = median(*(median(*samples[at::3]) for at in range(3))), 1
    while 2 * distance < lanes:
        turned = (
            k.shuffle([vector], [(lane + at * distance) % lanes for lane in range(lanes)])
            for at in range(3)
        )
        vector, distance = median(*turned), 3 * distance
    return k.lane(vector, 0).astype(INDEX)


def _partition(words: Words, begin: k.Expr, end: k.Expr, pivot: k.Expr) -> k.Expr:
    """Move the words below the pivot first, and give where the others begin.

    A block from each end is set aside. That leaves room to store a whole vector at both ends.
    """
    lanes, block = pivot.lanes, _BLOCK * pivot.lanes
    blocks, head = (end - begin) // block - 2, block + (end - begin) % block
    aside = k.allocate(words.dtype, 3 * block + lanes, "aside")
    for at in k.loop(0, head, lanes):
        aside[k.chunk(block + at, lanes)] = words.get(k.chunk(begin + at, lanes))
    aside[k.chunk(0, block)] = words.get(k.chunk(end - block, block))
    low, high = k.Variable(begin, "low"), k.Variable(end, "high")

    def place(vector: k.Expr) -> None:
        below = vector < pivot
        parted, count, left, right = (
            k.partition(vector, below),
            k.count_lanes(below),
            low.get(),
            high.get() - lanes,
        )
        words.set(k.chunk(left, lanes), parted)
        words.set(k.chunk(right, lanes), parted)
        low.set(left + count)
        high.set(right + count)

    unread = k.Variable(begin + head, "unread")
    for remaining in k.loop(-blocks, 0, name="remaining"):
        first = unread.get()
        last = first - remaining * block
        from_left = first - low.get() <= high.get() - last
        unread.set(k.where(from_left, first + block, first))
        start = k.where(from_left, first, last - block)
        for vector in [words.get(k.chunk(start + at, lanes)) for at in range(0, block, lanes)]:
            place(vector)
    # Single words go first, so that the last gap is exactly one vector.
    whole = block + head & -lanes
    for at in k.loop(whole, block + head):
        word, left, right = aside[at], low.get(), high.get() - 1
        words.set(left, word)
        words.set(right, word)
        below = (word < k.lane(pivot, 0)).astype(INDEX)
        low.set(left + below)
        high.set(right + below)
    for at in k.loop(0, whole, lanes):
        place(aside[k.chunk(at, lanes)])
    return low.get()


def _by_network(words: Words, network: Network, block: int, begin: k.Expr, count: k.Expr) -> None:
    lanes = network.lanes
    used = (count + lanes - 1) // lanes
    height = power_of_two_above(k.maximum(used, RUN))
    for piece in k.vector_loop(count, lanes=lanes):
        network.memory[piece.whole] = piece.fill(words.get(piece.moved(begin)), network.padding)
    for at in k.loop(used, height):
        network[at] = network.padding
    network.sort_runs(used)
    network.merge(k.maximum(used, RUN), across_lanes=True)
    ordered = k.allocate(words.dtype, MOST_LEAF_VECTORS * lanes, "ordered")
    for at in k.loop(0, height, lanes):
        for lane, vector in enumerate(
            k.transpose([network[at + row] for row in range(lanes)], block)
        ):
            ordered[k.chunk(lane * height + at, lanes)] = vector
    for piece in k.vector_loop(count, lanes=lanes):
        words.set(piece.moved(begin), ordered[piece.whole])


def _by_insertion(words: Words, begin: k.Expr, end: k.Expr) -> None:
    """With no branch on the data: each word is carried through all those before it."""
    for last in k.loop(begin + 1, end):
        carried = k.Variable(words.get(last), "carried")
        for at in k.loop(begin, last):
            word = words.get(at)
            words.set(at, k.minimum(word, carried.get()))
            carried.set(k.maximum(word, carried.get()))
        words.set(last, carried.get())
