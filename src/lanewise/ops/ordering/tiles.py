"""A GPU block's sort: a network in each thread's registers, then merges in shared memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.expressions import Operand, as_index
from lanewise.ops.ordering.job import OrderingJob
from lanewise.ops.ordering.networks import batcher
from lanewise.ops.ordering.plan import ITEMS

Item: TypeAlias = Sequence[k.Expr]


class Items:
    """What is sorted: a key, a key above its index in one word, or a key and an index."""

    def __init__(self, job: OrderingJob, fits: bool) -> None:
        self.job = job
        self.dtypes = [job.key] if not job.ranks else [INDEX] if fits else [job.key, INDEX]
        self.padding = [k.constant(dtype.highest, dtype) for dtype in self.dtypes]

    def load(self, row: k.Expr, position: k.Expr) -> Item:
        key = self.job.load((row,), k.chunk(position, 1))
        if len(self.dtypes) == 2:
            return [key, position]
        return [key.astype(INDEX) << 32 | position if self.job.ranks else key]

    def store(self, row: k.Expr, position: k.Expr, item: Item) -> None:
        is_packed = self.job.ranks and len(item) == 1
        self.job.store((row,), k.chunk(position, 1), item[0] & 2**32 - 1 if is_packed else item[-1])


def precedes(first: Item, second: Item) -> k.Expr:
    by_index = len(first) == 2 and (first[0] == second[0]) & (first[1] < second[1])
    return (first[0] < second[0]) | by_index


def choose(condition: k.Expr, first: Item, second: Item) -> Item:
    return [k.let(k.where(condition, *pair)) for pair in zip(first, second, strict=True)]


class Held:
    """An item in variables."""

    def __init__(self, item: Item) -> None:
        self.parts = [k.Variable(part, "item") for part in item]

    def get(self) -> Item:
        return [part.get() for part in self.parts]

    def set(self, item: Item) -> None:
        for part, value in zip(self.parts, item, strict=True):
            part.set(value)


class Shelf:
    """An array of items."""

    def __init__(self, dtypes: Sequence[DType], make: Callable[[DType], k.Array]) -> None:
        self.parts = list(map(make, dtypes))

    def slot(self, at: k.Expr) -> k.Expr:
        return at

    def __getitem__(self, at: Operand) -> Item:
        return [part[self.slot(as_index(at))] for part in self.parts]

    def __setitem__(self, at: Operand, item: Item) -> None:
        for part, value in zip(self.parts, item, strict=True):
            part[self.slot(as_index(at))] = value


def taken_from_first(shelf: Shelf, runs: Sequence[k.Expr], count: k.Expr) -> k.Expr:
    """Of the first `count` items of two merged runs. `runs` are the start, middle and end."""
    start, middle, end = runs
    low = k.Variable(k.maximum(count - (end - middle), 0), "low")
    high = k.Variable(k.minimum(count, middle - start), "high")
    for _ in k.while_loop(lambda: low.get() < high.get()):
        guess = low.get() + high.get() >> 1
        is_too_many = precedes(shelf[middle + count - 1 - guess], shelf[start + guess])
        low.set(k.where(is_too_many, low.get(), guess + 1))
        high.set(k.where(is_too_many, guess, high.get()))
    return low.get()


class SharedTile(Shelf):
    """`ITEMS` for each thread. Its methods start and end with every thread at a barrier."""

    def __init__(self, items: Items, thread: k.Expr, threads: int) -> None:
        super().__init__(items.dtypes, lambda dtype: k.shared(dtype, threads * (ITEMS + 1), "tile"))
        self.thread, self.threads, self.size = thread, threads, threads * ITEMS

    def slot(self, at: k.Expr) -> k.Expr:
        """The gaps keep neighbouring threads in different banks."""
        return at + at // ITEMS

    def positions(self, count: Operand | None = None) -> Iterator[k.Expr]:
        """A loop in which neighbouring threads take neighbouring items."""
        yield from k.loop(self.thread, self.size if count is None else count, self.threads)
        k.barrier()

    def sort(self, rounds: Operand) -> None:
        """Each run of `ITEMS << rounds`."""
        own = [self[self.thread * ITEMS + at] for at in range(ITEMS)]
        for low, high in batcher(ITEMS):
            swaps = precedes(own[high], own[low])
            own[low], own[high] = (
                choose(swaps, own[high], own[low]),
                choose(swaps, own[low], own[high]),
            )
        self._put(own)
        for level in k.loop(rounds, name="round"):
            run = k.constant(ITEMS) << level
            start = self.thread * ITEMS & -2 * run
            self.merge(start, start + run, start + 2 * run)

    def merge(self, start: k.Expr, middle: k.Expr, end: k.Expr) -> None:
        """Each thread finds where its own results begin in the two runs."""
        before, last = self.thread * ITEMS - start, end - 1
        left = k.let(start + taken_from_first(self, (start, middle, end), before))
        right = k.let(middle + before - (left - start))
        first, second = (self[k.minimum(at, last)] for at in (left, right))
        merged = []
        for _ in range(ITEMS):
            is_right = (right < end) & ((left >= middle) | precedes(second, first))
            merged.append(choose(is_right, second, first))
            left, right = left + (~is_right).astype(INDEX), right + is_right.astype(INDEX)
            following = self[k.minimum(k.where(is_right, right, left), last)]
            first, second = choose(is_right, first, following), choose(is_right, following, second)
        k.barrier()
        self._put(merged)

    def _put(self, own: Sequence[Item]) -> None:
        for at, item in enumerate(own):
            self[self.thread * ITEMS + at] = item
        k.barrier()
