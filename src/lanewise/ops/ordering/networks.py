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
    half = len(places) // 2
    if half:
        yield from zip(places[:half], places[half:], strict=True)
        yield from _cleaners(places[:half])
        yield from _cleaners(places[half:])


class SortingNetwork:
    """An array of vectors, each lane of which is sorted. `packed` words come from a `Packing`."""

    def __init__(self, word: DType, vectors: k.Expr | int, packed: bool) -> None:
        self.lanes, self.vectors = k.lanes(word), vectors
        self.memory = k.allocate(word, vectors * self.lanes, "network")
        self.compared_as = DType.float64 if packed and word.bits == 64 else word
        self.padding = k.constant(self.compared_as.highest, self.compared_as, self.lanes).view(word)

    def __getitem__(self, index: k.Expr) -> k.Expr:
        return self.memory[k.chunk(index * self.lanes, self.lanes)]

    def __setitem__(self, index: k.Expr, value: k.Expr) -> None:
        self.memory[k.chunk(index * self.lanes, self.lanes)] = value

    def order(self, first: k.Expr, second: k.Expr) -> tuple[k.Expr, k.Expr]:
        a, b = first.view(self.compared_as), second.view(self.compared_as)
        return k.minimum(a, b).view(first.dtype), k.maximum(a, b).view(first.dtype)

    def _compare(self, places: Sequence[k.Expr], pairs: Iterable[tuple[int, int]]) -> None:
        """Load the vectors at these places, compare and exchange the pairs, and store them."""
        vectors = [self[index] for index in places]
        for low, high in pairs:
            vectors[low], vectors[high] = self.order(vectors[low], vectors[high])
        for index, vector in zip(places, vectors, strict=True):
            self[index] = vector

    def sort(self, words: Words, begin: k.Expr, count: k.Expr) -> None:
        """Sort a range of words that fits the network."""
        lanes = self.lanes
        used = (count + lanes - 1) // lanes
        least = max(RUN, lanes)  # The transposes take squares.
        height = power_of_two_above(k.maximum(used, least))
        for chunk in k.vector_loop(count, lanes=lanes):
            self.memory[chunk.whole] = chunk.fill(words.get(chunk.moved(begin)), self.padding)
        for index in k.loop(used, height):
            self[index] = self.padding
        self.sort_runs(used)
        self.merge(k.maximum(used, least), across_lanes=True)
        ordered = k.allocate(words.dtype, self.vectors * lanes, "ordered")
        for index in k.loop(0, height, lanes):
            for lane, vector in enumerate(k.transpose([self[index + row] for row in range(lanes)])):
                ordered[k.chunk(lane * height + index, lanes)] = vector
        for chunk in k.vector_loop(count, lanes=lanes):
            words.set(chunk.moved(begin), ordered[chunk.whole])

    def sort_runs(self, count: k.Expr, run: int = RUN) -> None:
        """Sort each lane of each `run` vectors, in registers."""
        for start in k.loop(0, count, run, name="run"):
            self._compare([start + index for index in range(run)], batcher(run))

    def select(self, count: k.Expr) -> None:
        """From sorted runs, bring the least words to the first run, in order. No word is lost."""
        mirrored = [(index, 2 * RUN - 1 - index) for index in range(RUN)]
        pairs = [*mirrored, *_cleaners(range(RUN))]
        for start in k.loop(RUN, count, RUN, name="run"):
            places = [base + index for base in (start * 0, start) for index in range(RUN)]
            self._compare(places, pairs)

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
            remaining = k.Variable(k.where(level <= height, level - 3, height), "steps")
            end = k.where(level <= height, count, 1 << height)
            for _ in k.while_loop(lambda: remaining.get() > 0):
                steps = remaining.get()  # A pass takes two to four, and never leaves just one.
                taken = k.where(steps <= 4, steps, k.where(steps <= 6, 3, 4))
                for choice in (2, 3, 4):
                    with k.when(taken == choice):
                        self._clean(end, 1 << steps, 1 << choice)
                remaining.set(steps - taken)

    def _flip(self, count: k.Expr, size: k.Expr) -> None:
        """The first three steps of merging each pair of sorted halves."""
        step = size >> 3
        mirrored = [(index, 7 - index) for index in range(4)]
        pairs = [*mirrored, *_cleaners(range(4)), *_cleaners(range(4, 8))]
        for start in k.loop(0, count - (size >> 1), size, name="block"):
            for offset in k.loop(step, name="offset"):
                low, high = start + offset, start + step - 1 - offset
                self._compare(
                    [(low if index < 4 else high) + index * step for index in range(8)], pairs
                )

    def _clean(self, count: k.Expr, size: k.Expr, radix: int) -> None:
        """The next log2(`radix`) steps of sorting each bitonic block of `size` vectors."""
        step = size // radix
        for start in k.loop(0, count, size, name="block"):
            for offset in k.loop(start, start + step, name="offset"):
                self._compare(
                    [offset + index * step for index in range(radix)], _cleaners(range(radix))
                )

    def _flip_lanes(self, count: k.Expr, width: int) -> None:
        """The steps of merging each `width` lanes that compare one lane with another."""
        lanes = range(self.lanes)

        def swapped(vector: k.Expr, bits: int) -> k.Expr:
            return k.shuffle([vector], [lane ^ bits for lane in lanes])

        def blend(low: k.Expr, high: k.Expr, bit: int) -> k.Expr:
            return k.shuffle([low, high], [lane + len(lanes) * bool(lane & bit) for lane in lanes])

        for index in k.loop(count >> 1, name="vector"):
            bit = width // 2
            low, high = self.order(self[index], swapped(self[count - 1 - index], width - 1))
            pair = [blend(low, high, bit), swapped(blend(high, low, bit), width - 1)]
            while bit > 1:
                bit //= 2
                pair = [blend(*self.order(vector, swapped(vector, bit)), bit) for vector in pair]
            self[index], self[count - 1 - index] = pair
