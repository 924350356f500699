"""One step of quicksort, in vectors and in place."""

from __future__ import annotations

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX
from lanewise.ops.ordering.words import Words

_BLOCK = 8  # Vectors that are read at a time.
_SCRAMBLE = -0x61C8864680B583EB  # 2**64 over the golden ratio.


def _median(a: k.Expr, b: k.Expr, c: k.Expr) -> k.Expr:
    return k.maximum(k.minimum(a, b), k.minimum(k.maximum(a, b), c))


def sampled_pivot(words: Words, begin: k.Expr, end: k.Expr, seed: k.Expr) -> k.Expr:
    """A median of medians of nine vectors, spaced unevenly to stay out of step with the data."""
    lanes = k.lanes(words.dtype)
    step = (end - begin - lanes) // 9
    noise = (end + seed) * _SCRAMBLE
    samples = []
    for sample in range(9):
        jitter = (step * ((noise >> (20 + 4 * sample)) & 255)) >> 8
        samples.append(words.get(k.chunk(begin + sample * step + jitter, lanes)))
    vector = _median(*(_median(*samples[first::3]) for first in range(3)))
    # Go on across the lanes, three at a time.
    distance = 1
    while 2 * distance < lanes:
        turns = [[(lane + turn * distance) % lanes for lane in range(lanes)] for turn in range(3)]
        vector = _median(*(k.shuffle([vector], turn) for turn in turns))
        distance *= 3
    return k.lane(vector, 0).astype(INDEX)


def partition(words: Words, begin: k.Expr, end: k.Expr, pivot: k.Expr) -> k.Expr:
    """Move the words below the pivot to the front, and return where the others begin.

    A block from each end is set aside. That leaves room to store a whole vector at both ends.
    """
    lanes = k.lanes(words.dtype)
    block = _BLOCK * lanes
    blocks = (end - begin) // block - 2
    head = block + (end - begin) % block  # Set aside from the front, so that whole blocks remain.
    aside = k.allocate(words.dtype, 3 * block + lanes, "aside")
    aside[k.chunk(0, block)] = words.get(k.chunk(end - block, block))
    for offset in k.loop(0, head, lanes):
        aside[k.chunk(block + offset, lanes)] = words.get(k.chunk(begin + offset, lanes))
    low, high = k.Variable(begin, "low"), k.Variable(end, "high")

    def place(value: k.Expr) -> None:
        """Write the vector at both ends. Each end then advances past its words."""
        below = value < pivot
        left = low.get()
        right = high.get() - value.lanes
        partitioned = k.partition(value, below) if value.lanes > 1 else value
        words.set(k.chunk(left, value.lanes), partitioned)
        words.set(k.chunk(right, value.lanes), partitioned)
        low.set(left + k.count_lanes(below))
        high.set(right + k.count_lanes(below))

    unread = k.Variable(begin + head, "unread")
    for remaining in k.loop(-blocks, 0, name="remaining"):
        first = unread.get()
        last = first - remaining * block
        # Read from the end that has less room left.
        from_left = first - low.get() <= high.get() - last
        unread.set(k.where(from_left, first + block, first))
        start = k.where(from_left, first, last - block)
        vectors = [words.get(k.chunk(start + offset, lanes)) for offset in range(0, block, lanes)]
        for vector in vectors:
            place(vector)
    # Single words go first, so that the last gap is exactly one vector.
    vectors_end = (block + head) & -lanes
    for offset in k.loop(vectors_end, block + head):
        place(aside[offset])
    for offset in k.loop(0, vectors_end, lanes):
        place(aside[k.chunk(offset, lanes)])
    return low.get()
