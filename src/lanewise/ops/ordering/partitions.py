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
    step, noise = (end - begin - lanes) // 9, (end + seed) * _SCRAMBLE
    jitter = (step * (noise >> 20 + 4 * at & 255) >> 8 for at in range(9))
    samples = [
        words.get(k.chunk(begin + at * step + each, lanes)) for at, each in enumerate(jitter)
    ]
    vector, distance = _median(*(_median(*samples[at::3]) for at in range(3))), 1
    while 2 * distance < lanes:
        turns = ([(lane + at * distance) % lanes for lane in range(lanes)] for at in range(3))
        vector, distance = _median(*(k.shuffle([vector], turn) for turn in turns)), 3 * distance
    return k.lane(vector, 0).astype(INDEX)


def partition(words: Words, begin: k.Expr, end: k.Expr, pivot: k.Expr) -> k.Expr:
    """Move the words below the pivot first, and give where the others begin.

    A block from each end is set aside. That leaves room to store a whole vector at both ends.
    """
    lanes = k.lanes(words.dtype)
    block = _BLOCK * lanes
    blocks, head = (end - begin) // block - 2, block + (end - begin) % block
    aside = k.allocate(words.dtype, 3 * block + lanes, "aside")
    aside[k.chunk(0, block)] = words.get(k.chunk(end - block, block))
    for at in k.loop(0, head, lanes):
        aside[k.chunk(block + at, lanes)] = words.get(k.chunk(begin + at, lanes))
    low, high = k.Variable(begin, "low"), k.Variable(end, "high")

    def place(value: k.Expr) -> None:
        below, left, right = value < pivot, low.get(), high.get() - value.lanes
        parted = k.partition(value, below) if value.lanes > 1 else value
        words.set(k.chunk(left, value.lanes), parted)
        words.set(k.chunk(right, value.lanes), parted)
        low.set(left + k.count_lanes(below))
        high.set(right + k.count_lanes(below))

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
        place(aside[at])
    for at in k.loop(0, whole, lanes):
        place(aside[k.chunk(at, lanes)])
    return low.get()
