"""Sorts words in place: vector partitions down to pieces that a network finishes.

Each piece knows bounds on its values. One whose bounds meet is done, which takes care of equal
keys. Past a depth limit the pivot bisects the bounds, so no input costs more than n log n.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.expressions import Operand
from lanewise.kernel.bits import power_of_two_above
from lanewise.ops.ordering.networks import SortingNetwork
from lanewise.ops.ordering.partitions import partition, sampled_pivot
from lanewise.ops.ordering.words import Words

Sorter: TypeAlias = Callable[[Operand, Operand], None]

LEAF_VECTORS = 64  # A piece of up to this many goes to the network.
MOST_LEAF_VECTORS = 256  # The size of the network.
SHARED_BYTES, MOST_SHARED_LEVELS = 64 << 10, 7  # Threads share pieces down to this size.
_DEEPEST = 2 * 64 + 64 + 2  # Of the stack: a level for each sampled pivot, and for each bisection.
_TINY = 12  # So few words are sorted by insertion.
_SPARSE_LEAF_VECTORS = 16  # Where little is needed, a piece is split for as long as it can be.


class _Piece(NamedTuple):
    """A range of words that is still to be sorted, and bounds on their values."""

    begin: k.Expr
    end: k.Expr
    least: k.Expr
    most: k.Expr
    depth: k.Expr  # How many more sampled pivots it may have.


class _Pieces:
    """An array of pieces."""

    def __init__(self, count: int, name: str) -> None:
        self.fields = k.allocate(INDEX, (count, len(_Piece._fields)), name)

    def __getitem__(self, index: Operand) -> _Piece:
        return _Piece(*(self.fields[index, field] for field in range(len(_Piece._fields))))

    def __setitem__(self, index: Operand, piece: _Piece) -> None:
        for field, value in enumerate(piece):
            self.fields[index, field] = value


class Needed(NamedTuple):
    """The positions that must be in order. Other words need only be on the correct side."""

    begin: Operand
    end: k.Expr


def sorter(words: Words, packed: bool, needed: Needed) -> Sorter:
    """A routine that sorts a range, or selects from it."""

    def sort_words(begin: k.Expr, end: k.Expr) -> None:
        with k.when(end - begin <= _TINY):
            _by_insertion(words, begin, end)
        with k.otherwise():
            least, most = map(k.constant, (words.dtype.lowest, words.dtype.highest))
            whole = _Piece(begin, end, least, most, 2 * k.bit_length(end - begin))
            _in_levels(words, packed, needed, whole)

    return k.routine(sort_words)


def _in_levels(words: Words, packed: bool, needed: Needed, whole: _Piece) -> None:
    """Each level but the last splits its pieces once, which makes work for more threads."""
    shared = _Pieces(
        2 << MOST_SHARED_LEVELS, "shared"
    )  # A heap: piece n splits into 2n and 2n + 1.
    size = (whole.end - whole.begin) * words.dtype.bytes
    shared[1] = whole
    levels = k.minimum(k.bit_length(size // (2 * SHARED_BYTES)), MOST_SHARED_LEVELS)
    for level in k.loop(levels + 1, name="level"):
        cost = k.where(level < levels, size >> 4, size) >> level
        for first, last in k.parallel_ranges(1 << level, cost=cost):
            network = SortingNetwork(words.dtype, MOST_LEAF_VECTORS, packed)
            stack = _Pieces(_DEEPEST, "stack")
            for number in k.loop((1 << level) + first, (1 << level) + last, name="piece"):
                stack[0] = stack[1] = shared[number]
                height = k.Variable(1, "height")
                for _ in k.while_loop(lambda: height.get() > 0):
                    top = height.get() - 1
                    splits = _advance(words, network, needed, stack, top)
                    with k.when(level < levels):
                        for side, part in enumerate((stack[1], stack[0])):
                            end = k.where(splits, part.end, part.begin)
                            shared[2 * number + side] = part._replace(end=end)
                    height.set(k.where(splits & (level == levels), top + 2, top))


def _advance(
    words: Words, network: SortingNetwork, needed: Needed, stack: _Pieces, top: k.Expr
) -> k.Expr:
    """Finish the top piece, or replace it by its two parts. Returns whether it was split."""
    begin, end, least, most, depth = stack[top]
    count, lanes = end - begin, network.lanes
    has_work = (count > 1) & (least < most) & (begin < needed.end) & (end > needed.begin)
    # A network pays for a power of two, so a longer piece is worth it only if it nearly fills one.
    padded = power_of_two_above(count)
    fills = (padded <= MOST_LEAF_VECTORS * lanes) & (4 * count > 3 * padded)
    is_sparse = 8 * (needed.end - needed.begin) < count
    is_leaf = k.where(
        is_sparse, count <= _SPARSE_LEAF_VECTORS * lanes, (count <= LEAF_VECTORS * lanes) | fills
    )
    with k.when(has_work & is_leaf):
        network.sort(words, begin, count)
    with k.when(has_work & ~is_leaf):
        halfway = least + ((most - least).view(DType.uint64) >> 1).view(INDEX)
        guess = k.where(depth > 0, sampled_pivot(words, begin, end, depth), halfway + 1)
        pivot = k.maximum(guess, least + 1)
        middle = partition(words, begin, end, pivot.astype(words.dtype))
        stack[top] = _Piece(middle, end, pivot, most, depth - 1)
        stack[top + 1] = _Piece(begin, middle, least, pivot - 1, depth - 1)
    return has_work & ~is_leaf


def _by_insertion(words: Words, begin: k.Expr, end: k.Expr) -> None:
    """Insertion sort with no branch on the data: each word is carried through those before it."""
    for last in k.loop(begin + 1, end):
        carried = k.Variable(words.get(last), "carried")
        for index in k.loop(begin, last):
            word = words.get(index)
            words.set(index, k.minimum(word, carried.get()))
            carried.set(k.maximum(word, carried.get()))
        words.set(last, carried.get())
