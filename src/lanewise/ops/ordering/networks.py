"""Sorting networks over an array of vectors. Their time does not depend on the data.

Runs are sorted in registers, then merged bitonically, three or four steps to a pass. Every
comparison puts the lesser first, so padding at the end stays put, and blocks of it are skipped.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.kernel.bits import power_of_two_above
from lanewise.ops.ordering.plan import RUN
from lanewise.ops.ordering.words import Words


def batcher(count: int) -> Iterator[tuple[int, int]]:
    """The comparisons of an odd-even merge sort of a power of two, depth first."""

    def merge(places: range) -> Iterator[tuple[int, int]]:
        if len(places) > 2:
            yield from merge(places[::2])
            yield from merge(places[1::2])
            yield from zip(places[1:-1:2], places[2::2], strict=True)
        else:
            yield places[0], places[1]

    def sort(places: range) -> Iterator[tuple[int, int]]:
        if len(places) > 1:
            yield from sort(places[: len(places) // 2])
            yield from sort(places[len(places) // 2 :])
            yield from merge(places)

    return sort(range(count))


def _cleaners(places: range) -> Iterator[tuple[int, int]]:
    """The comparisons that sort a bitonic sequence."""
    if half := len(places) // 2:
        yield from zip(places[:half], places[half:], strict=True)
        yield from _cleaners(places[:half])
        yield from _cleaners(places[half:])


class SortingNetwork:
    """`packed` words come from a `Packing`."""

    def __init__(self, word: DType, vectors: k.Expr | int, packed: bool) -> None:
        self.lanes, self.vectors = k.lanes(word), vectors
        self.memory = k.allocate(word, vectors * self.lanes, "network")
        self.compared_as = DType.float64 if packed and word.bits == 64 else word
        self.padding = k.constant(self.compared_as.highest, self.compared_as, self.lanes).view(word)

    def __getitem__(self, at: k.Expr) -> k.Expr:
        return self.memory[k.chunk(at * self.lanes, self.lanes)]

    def __setitem__(self, at: k.Expr, value: k.Expr) -> None:
        self.memory[k.chunk(at * self.lanes, self.lanes)] = value

    def order(self, first: k.Expr, second: k.Expr) -> tuple[k.Expr, k.Expr]:
        a, b = first.view(self.compared_as), second.view(self.compared_as)
        return k.minimum(a, b).view(first.dtype), k.maximum(a, b).view(first.dtype)

    def _compare(self, places: Sequence[k.Expr], pairs: Iterable[tuple[int, int]]) -> None:
        vectors = [self[at] for at in places]
        for low, high in pairs:
            vectors[low], vectors[high] = self.order(vectors[low], vectors[high])
        for at, vector in zip(places, vectors, strict=True):
            self[at] = vector

    def sort(self, words: Words, begin: k.Expr, count: k.Expr) -> None:
        """Sort a range of words that fits the network."""
        lanes = self.lanes
        used = (count + lanes - 1) // lanes
        height = power_of_two_above(k.maximum(used, RUN))
        for piece in k.vector_loop(count, lanes=lanes):
            self.memory[piece.whole] = piece.fill(words.get(piece.moved(begin)), self.padding)
        for at in k.loop(used, height):
            self[at] = self.padding
        self.sort_runs(used)
        self.merge(k.maximum(used, RUN), across_lanes=True)
        ordered = k.allocate(words.dtype, self.vectors * lanes, "ordered")
        for at in k.loop(0, height, lanes):
            for lane, vector in enumerate(k.transpose([self[at + row] for row in range(lanes)])):
                ordered[k.chunk(lane * height + at, lanes)] = vector
        for piece in k.vector_loop(count, lanes=lanes):
            words.set(piece.moved(begin), ordered[piece.whole])

    def sort_runs(self, count: k.Expr, run: int = RUN) -> None:
        for start in k.loop(0, count, run, name="run"):
            self._compare([start + at for at in range(run)], batcher(run))

    def select(self, count: k.Expr) -> None:
        """From sorted runs, bring the least words to the first run, in order. No word is lost."""
        pairs = [*((at, 2 * RUN - 1 - at) for at in range(RUN)), *_cleaners(range(RUN))]
        for start in k.loop(RUN, count, RUN, name="run"):
            self._compare([base + at for base in (start * 0, start) for at in range(RUN)], pairs)

    def merge(self, count: k.Expr, *, across_lanes: bool) -> None:
        """Finish sorting each lane. The array is padded from `count` to a power of two.

        `across_lanes` goes on to merge the lanes, so that all of lane 0 comes first.
        """
        height, first = k.bit_length(count - 1), RUN.bit_length()
        extra = self.lanes.bit_length() - 1 if across_lanes else 0
        for level in k.loop(first, height + extra + 1, name="level"):
            with k.when(level <= height):
                self._flip(count, 1 << level)
            for power in range(extra):
                with k.when(level == height + 1 + power):
                    self._flip_lanes(1 << height, 2 << power)
            left = k.Variable(k.where(level <= height, level - 3, height), "steps")
            end = k.where(level <= height, count, 1 << height)
            for _ in k.while_loop(lambda: left.get() > 0):
                steps = left.get()  # A pass never leaves just one.
                taken = k.where(steps <= 4, steps, k.where(steps <= 6, 3, 4))
                for each in (2, 3, 4):
                    with k.when(taken == each):
                        self._clean(end, 1 << steps, 1 << each)
                left.set(steps - taken)

    def _flip(self, count: k.Expr, size: k.Expr) -> None:
        """The first three steps of merging each pair of sorted halves."""
        step = size >> 3
        pairs = [*((at, 7 - at) for at in range(4)), *_cleaners(range(4)), *_cleaners(range(4, 8))]
        for start in k.loop(0, count - (size >> 1), size, name="block"):
            for offset in k.loop(step, name="offset"):
                low, high = start + offset, start + step - 1 - offset
                self._compare([(low if at < 4 else high) + at * step for at in range(8)], pairs)

    def _clean(self, count: k.Expr, size: k.Expr, radix: int) -> None:
        step = size // radix
        for start in k.loop(0, count, size, name="block"):
            for offset in k.loop(start, start + step, name="offset"):
                self._compare([offset + at * step for at in range(radix)], _cleaners(range(radix)))

    def _flip_lanes(self, count: k.Expr, width: int) -> None:
        """The steps of merging each `width` lanes that compare one lane with another."""

        lanes = range(self.lanes)

        def swapped(vector: k.Expr, bits: int) -> k.Expr:
            return k.shuffle([vector], [lane ^ bits for lane in lanes])

        def blend(low: k.Expr, high: k.Expr, bit: int) -> k.Expr:
            return k.shuffle([low, high], [lane + len(lanes) * bool(lane & bit) for lane in lanes])

        for at in k.loop(count >> 1, name="vector"):
            bit = width // 2
            low, high = self.order(self[at], swapped(self[count - 1 - at], width - 1))
            pair = [blend(low, high, bit), swapped(blend(high, low, bit), width - 1)]
            while bit := bit // 2:
                pair = [blend(*self.order(each, swapped(each, bit)), bit) for each in pair]
            self[at], self[count - 1 - at] = pair
