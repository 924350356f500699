"""Sorting networks over an array of vectors. Their time does not depend on the data.

Runs are sorted in registers, then merged bitonically, three or four steps to a pass. Every
comparison puts the lesser first, so padding at the end stays put, and blocks of it are skipped.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ops.ordering.plan import RUN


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


class Network:
    """`packed` words come from a `Packing`."""

    def __init__(self, word: DType, vectors: k.Expr | int, packed: bool) -> None:
        self.lanes, self.memory = (
            k.lanes(word),
            k.allocate(word, vectors * k.lanes(word), "network"),
        )
        self.compared_as = DType.float64 if packed and word.bits == 64 else word
        self.padding = k.constant(self.compared_as.highest, self.compared_as, self.lanes).view(word)

    def __getitem__(self, at: k.Expr) -> k.Expr:
        return self.memory[k.chunk(at * self.lanes, self.lanes)]

    def __setitem__(self, at: k.Expr, value: k.Expr) -> None:
        self.memory[k.chunk(at * self.lanes, self.lanes)] = value

    def order(self, first: k.Expr, second: k.Expr) -> tuple[k.Expr, k.Expr]:
        a, b = first.view(self.compared_as), second.view(self.compared_as)
        return k.minimum(a, b).view(first.dtype), k.maximum(a, b).view(first.dtype)

    def _compare(self, places: Sequence[k.Expr], pairs: Iterator[tuple[int, int]]) -> None:
        vectors = [self[at] for at in places]
        for low, high in pairs:
            vectors[low], vectors[high] = self.order(vectors[low], vectors[high])
        for at, vector in zip(places, vectors, strict=True):
            self[at] = vector

    def sort_runs(self, count: k.Expr, run: int = RUN) -> None:
        for start in k.loop(0, count, run, name="run"):
            self._compare([start + at for at in range(run)], batcher(run))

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
            for _ in k.while_loop(lambda left=left: left.get() > 0):  # type: ignore[misc]
                steps = left.get()
                taken = k.where(
                    (steps == 2) | (steps == 5), 2, k.where((steps == 4) | (steps > 6), 4, 3)
                )
                for each in (2, 3, 4):
                    with k.when(taken == each):
                        self._clean(end, 1 << steps, 1 << each)
                left.set(steps - taken)

    def _flip(self, count: k.Expr, size: k.Expr) -> None:
        """The first three steps of merging each pair of sorted halves."""
        step = size >> 3
        mirrored = [(at, 7 - at) for at in range(4)]
        for start in k.loop(0, count - (size >> 1), size, name="block"):
            for offset in k.loop(step, name="offset"):
                low, high = start + offset, start + step - 1 - offset
                places = [(low if at < 4 else high) + at * step for at in range(8)]
                self._compare(
                    places, iter([*mirrored, *_cleaners(range(4)), *_cleaners(range(4, 8))])
                )

    def _clean(self, count: k.Expr, size: k.Expr, radix: int) -> None:
        step = size // radix
        for start in k.loop(0, count, size, name="block"):
            for offset in k.loop(start, start + step, name="offset"):
                self._compare([offset + at * step for at in range(radix)], _cleaners(range(radix)))

    def _flip_lanes(self, count: k.Expr, width: int) -> None:
        """The steps of merging each `width` lanes that compare one lane with another."""

        def swapped(vector: k.Expr, bits: int) -> k.Expr:
            return k.shuffle([vector], [lane ^ bits for lane in range(self.lanes)])

        def blend(low: k.Expr, high: k.Expr, bit: int) -> k.Expr:
            return k.shuffle(
                [low, high], [lane + self.lanes * bool(lane & bit) for lane in range(self.lanes)]
            )

        for at in k.loop(count >> 1, name="vector"):
            low, high = self.order(self[at], swapped(self[count - 1 - at], width - 1))
            pair, bit = (
                [blend(low, high, width // 2), swapped(blend(high, low, width // 2), width - 1)],
                width // 4,
            )
            while bit:
                pair, bit = (
                    [blend(*self.order(each, swapped(each, bit)), bit) for each in pair],
                    bit // 2,
                )
            self[at], self[count - 1 - at] = pair
