"""A GPU block's sort: a network in each thread's registers, then merges in shared memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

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
        if not job.ranks:
            self.dtypes = [job.key]
        else:
            self.dtypes = [INDEX] if fits else [job.key, INDEX]
        self.padding = [k.constant(dtype.highest, dtype) for dtype in self.dtypes]

    def load(self, row: k.Expr, position: k.Expr) -> Item:
        key = self.job.load((row,), k.chunk(position, 1))
        if len(self.dtypes) == 2:
            return [key, position]
        return [key.astype(INDEX) << 32 | position if self.job.ranks else key]

    def store(self, row: k.Expr, position: k.Expr, item: Item) -> None:
        is_packed = self.job.ranks and len(item) == 1
        result = item[0] & (2**32 - 1) if is_packed else item[-1]
        self.job.store((row,), k.chunk(position, 1), result)


def precedes(first: Item, second: Item) -> k.Expr:
    by_index = len(first) == 2 and (first[0] == second[0]) & (first[1] < second[1])
    return (first[0] < second[0]) | by_index


def choose(condition: k.Expr, first: Item, second: Item) -> Item:
    return [k.let(k.where(condition, *pair)) for pair in zip(first, second, strict=True)]


class ItemVariable:
    """An item that changes as the kernel runs."""

    def __init__(self, item: Item) -> None:
        self.parts = [k.Variable(part, "item") for part in item]

    def get(self) -> Item:
        return [part.get() for part in self.parts]

    def set(self, item: Item) -> None:
        for part, value in zip(self.parts, item, strict=True):
            part.set(value)


class ItemArray:
    """An array of items."""

    def __init__(self, dtypes: Sequence[DType], make: Callable[[DType], k.Array]) -> None:
        self.parts = list(map(make, dtypes))

    def slot(self, index: k.Expr) -> k.Expr:
        return index

    def __getitem__(self, index: Operand) -> Item:
        return [part[self.slot(as_index(index))] for part in self.parts]

    def __setitem__(self, index: Operand, item: Item) -> None:
        for part, value in zip(self.parts, item, strict=True):
            part[self.slot(as_index(index))] = value


class Runs(NamedTuple):
    """Two sorted runs that lie end to end."""

    start: k.Expr
    middle: k.Expr
    end: k.Expr


def taken_from_first(items: ItemArray, runs: Runs, count: k.Expr) -> k.Expr:
    """How many of the first `count` merged items come from the first run: a merge-path search."""
    start, middle, end = runs
    low = k.Variable(k.maximum(count - (end - middle), 0), "low")
    high = k.Variable(k.minimum(count, middle - start), "high")
    for _ in k.while_loop(lambda: low.get() < high.get()):
        guess = (low.get() + high.get()) >> 1
        is_too_many = precedes(items[middle + count - 1 - guess], items[start + guess])
        low.set(k.where(is_too_many, low.get(), guess + 1))
        high.set(k.where(is_too_many, guess, high.get()))
    return low.get()


class SharedTile(ItemArray):
    """`ITEMS` items a thread, in shared memory. Each method ends with every thread at a barrier."""

    def __init__(self, items: Items, thread: k.Expr, threads: int) -> None:
        super().__init__(items.dtypes, lambda dtype: k.shared(dtype, threads * (ITEMS + 1), "tile"))
        self.thread, self.threads, self.size = thread, threads, threads * ITEMS

    def slot(self, index: k.Expr) -> k.Expr:
        """The gaps keep neighbouring threads in different banks."""
        return index + index // ITEMS

    def positions(self, count: Operand | None = None) -> Iterator[k.Expr]:
        """A loop in which neighbouring threads take neighbouring items."""
        yield from k.loop(self.thread, self.size if count is None else count, self.threads)
        k.barrier()

    def sort(self, rounds: Operand) -> None:
        """Sort each run of `ITEMS << rounds` items."""
        registers = [self[self.thread * ITEMS + index] for index in range(ITEMS)]
        for low, high in batcher(ITEMS):
            swaps = precedes(registers[high], registers[low])
            registers[low], registers[high] = (
                choose(swaps, registers[high], registers[low]),
                choose(swaps, registers[low], registers[high]),
            )
        self._put(registers)
        for level in k.loop(rounds, name="round"):
            run = k.constant(ITEMS) << level
            start = (self.thread * ITEMS) & (-2 * run)
            self.merge(start, start + run, start + 2 * run)

    def merge(self, start: k.Expr, middle: k.Expr, end: k.Expr) -> None:
        """Each thread finds where its results begin in the two runs, and merges `ITEMS` of them."""
        before, last = self.thread * ITEMS - start, end - 1
        left = k.let(start + taken_from_first(self, Runs(start, middle, end), before))
        right = k.let(middle + before - (left - start))
        first, second = (self[k.minimum(index, last)] for index in (left, right))
        merged = []
        for _ in range(ITEMS):
            is_right = (right < end) & ((left >= middle) | precedes(second, first))
            merged.append(choose(is_right, second, first))
            left, right = left + (~is_right).astype(INDEX), right + is_right.astype(INDEX)
            following = self[k.minimum(k.where(is_right, right, left), last)]
            first, second = choose(is_right, first, following), choose(is_right, following, second)
        k.barrier()
        self._put(merged)

    def _put(self, registers: Sequence[Item]) -> None:
        for index, item in enumerate(registers):
            self[self.thread * ITEMS + index] = item
        k.barrier()
