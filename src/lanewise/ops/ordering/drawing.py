"""Draws one index from a row of logits, with no sort.

For top-k, the maxima of small groups give a bound that at least k logits meet, and the k-th is then
found among those few. For top-p, a draw is accepted if what ranks above it weighs less than the
share wanted. If not, all that is wanted ranks above it, so the next draw is from there alone. That
takes about log n rounds at worst, and seldom two.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import add, or_
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX, DType
from lanewise.kernel.elementary import LOG2_E, decay
from lanewise.ops.ordering.keys import to_element, to_key
from lanewise.ops.ordering.seeds import next_uniform

DOUBLE = DType.float64
BLOCK = 512
Load = Callable[[k.Chunk], k.Expr]


class Settings(NamedTuple):
    """One row's, as float64."""

    temperature: k.Expr
    top_k: k.Expr
    top_p: k.Expr
    min_p: k.Expr


class Team:
    """The CPU's threads that work on one row."""

    def allocate(self, dtype: DType, size: k.Expr, name: str) -> k.Array:
        return k.allocate(dtype, size, name)

    def blocks(self, count: k.Expr) -> Iterator[k.Expr]:
        return k.parallel_loop(count, cost=BLOCK // 4, name="block")

    @contextmanager
    def alone(self) -> Iterator[None]:
        """For work that writes memory. Its variables are lost afterwards."""
        yield


class GpuTeam(Team):
    """A block of a GPU. All its threads do whatever is neither shared out nor done alone."""

    def __init__(self, thread: k.Expr, threads: int) -> None:
        self.thread, self.threads = thread, threads

    def allocate(self, dtype: DType, size: k.Expr, name: str) -> k.Array:
        return k.shared(dtype, size, name)

    def blocks(self, count: k.Expr) -> Iterator[k.Expr]:
        k.barrier()
        yield from k.loop(self.thread, count, self.threads, name="block")
        k.barrier()

    @contextmanager
    def alone(self) -> Iterator[None]:
        k.barrier()
        with k.when(self.thread == 0):
            yield
        k.barrier()


class Drawer:
    """Holds the logits that may be drawn, their weights, and the mass of each block of those."""

    def __init__(self, team: Team, key: DType, compute: DType, length: k.Expr) -> None:
        """Logits are compared as `key`s, and weighed in the `compute` type."""
        self.team, self.key, self.compute, self.length = team, key, compute, length
        self.lanes, blocks = k.lanes(compute), (length + BLOCK - 1) // BLOCK
        self.ranked = team.allocate(key, length + self.lanes, "ranked")
        self.weights = team.allocate(compute, length + self.lanes, "weights")
        self.indices = team.allocate(INDEX, length + 1, "indices")  # The last is their number.
        self.maxima = team.allocate(key, blocks * self.lanes, "maxima")
        self.peaks = team.allocate(key, blocks, "peaks")
        self.masses = team.allocate(DOUBLE, blocks, "masses")
        self.count = length
        self.lowest = k.constant(key.lowest, key)

    def choose(self, load: Load, settings: Settings, seed: k.Expr) -> tuple[k.Expr, k.Expr]:
        """The index, and the greatest logit. That is a NaN if any is, and -inf if all are."""
        wanted = k.where(settings.temperature == 0, 1, settings.top_k)
        kept = k.let(k.minimum(wanted, self.length.astype(DOUBLE)).astype(INDEX), "kept")
        is_cut = k.let(kept < self.length, "is_cut")
        peak = self._scan(load, is_cut)
        with k.when(is_cut):
            with self.team.alone():
                self.indices[self.length] = self._keep_largest(load, kept, peak)
        count = k.Variable(self.length, "count")
        with k.when(is_cut):
            count.set(self.indices[self.length])
        self.count, chosen = count.get(), k.Variable(0, "chosen")
        with k.when(self.count > 1):
            chosen.set(self._draw(settings, peak, seed))
        with k.when(is_cut & (self.count > 0)):
            chosen.set(self.indices[chosen.get()])
        return chosen.get(), peak

    def _pieces(self, block: k.Expr, count: k.Expr) -> Iterator[k.Chunk]:
        end, unroll = (
            k.minimum((block + 1) * BLOCK, count),
            1 if isinstance(self.team, GpuTeam) else 4,
        )
        return k.vector_loop(block * BLOCK, end, lanes=self.lanes, unroll=unroll)

    def _scan(self, load: Load, is_cut: k.Expr) -> k.Expr:
        """Finds the maxima. A row that will not be cut is copied on the way."""
        least = k.constant(-math.inf, self.key) if self.key.is_float else self.lowest
        blocks = (self.length + BLOCK - 1) // BLOCK
        for block in self.team.blocks(blocks):
            rising = k.Variable(k.splat(least, self.lanes), "rising")
            has_nan = k.Variable(k.constant(False, DType.bool, self.lanes), "has_nan")
            for piece in self._pieces(block, self.length):
                logits = piece.fill(k.splat(load(piece).astype(self.key), piece.lanes), least)
                with k.when(~is_cut):
                    self.ranked[piece] = logits
                rising.set(k.maximum(rising.get(), k.fold(k.maximum, logits, self.lanes)))
                has_nan.set(has_nan.get() | k.fold(or_, logits != logits, self.lanes))
            self.maxima[k.chunk(block * self.lanes, self.lanes)] = rising.get()
            peak = k.across_lanes(k.maximum, rising.get())
            self.peaks[block] = (
                k.where(k.any_lane(has_nan.get()), math.nan, peak) if self.key.is_float else peak
            )
        highest = k.Variable(least, "peak")
        for block in k.loop(blocks, name="block"):
            peak, before = self.peaks[block], highest.get()
            highest.set(k.where((peak > before) | (peak != peak), peak, before))
        return highest.get()

    def _keep_largest(self, load: Load, kept: k.Expr, peak: k.Expr) -> k.Expr:
        """Leaves them in `ranked` and `indices`, in their order. Gives how many there are."""
        blocks, found = (self.length + BLOCK - 1) // BLOCK, k.Variable(0, "found")
        bound = self._bound(self.maxima, blocks * self.lanes, kept, 2 * kept, peak)
        for block in k.loop(blocks, name="block"):
            with k.when(self.peaks[block] >= bound):
                end = k.minimum((block + 1) * BLOCK, self.length)
                for piece in k.partial_loop(block * BLOCK, end, lanes=self.lanes):
                    logits = k.splat(load(piece).astype(self.key), piece.lanes)
                    self.ranked[k.chunk(start := found.get(), self.lanes)] = logits
                    for lane in k.lanes_where(piece.fill(logits >= bound, False)):
                        place = found.get()
                        self.ranked[place], self.indices[place] = (
                            self.ranked[start + lane],
                            piece.start + lane,
                        )
                        found.set(place + 1)
        last = self._bound(self.ranked, found.get(), kept, kept, peak)
        ties = k.Variable(kept - self._count(self.ranked, found.get(), lambda x: x > last), "ties")
        count = k.Variable(0, "count")
        for place in k.loop(found.get(), name="place"):
            logit, target = self.ranked[place], count.get()
            is_tie = (logit == last) & (ties.get() > 0)
            self.ranked[target], self.indices[target] = logit, self.indices[place]
            ties.set(ties.get() - is_tie.astype(INDEX))
            count.set(target + (is_tie | (logit > last)).astype(INDEX))
        return count.get()

    def _count(self, values: k.Array, size: k.Expr, holds: Callable[[k.Expr], k.Expr]) -> k.Expr:
        counts = k.Variable(k.constant(0, self.key.signed, self.lanes), "counts")
        for piece in k.vector_loop(size, lanes=self.lanes):
            counts.set(
                counts.get() + piece.fill(holds(values[piece]), False).astype(self.key.signed)
            )
        return k.across_lanes(add, counts.get().astype(INDEX))

    def _bound(
        self, values: k.Array, size: k.Expr, least: k.Expr, most: k.Expr, peak: k.Expr
    ) -> k.Expr:
        """What from `least` to `most` of the values meet, or if ties prevent that, the least-th."""
        low = k.Variable(
            to_key(k.where(least == 1, k.maximum(self.lowest, peak), self.lowest)), "low"
        )
        high = k.Variable(to_key(peak), "high")
        with k.when(size > least):
            for _ in k.while_loop(lambda: low.get() < high.get()):
                below, above = low.get(), high.get()
                middle = k.let((below | above) - ((below ^ above) >> 1), "middle")
                count = self._count(values, size, lambda x: x >= to_element(middle, self.key))
                low.set(k.where(count >= least, middle, below))
                high.set(k.where(count < least, middle - 1, k.where(count <= most, middle, above)))
        return k.let(to_element(low.get(), self.key), "bound")

    def _find_masses(self, weight: Load) -> k.Expr:
        blocks = (self.count + BLOCK - 1) // BLOCK
        for block in self.team.blocks(blocks):
            mass = k.Variable(k.constant(0, self.compute, self.lanes), "mass")
            for piece in self._pieces(block, self.count):
                mass.set(mass.get() + k.fold(add, piece.fill(weight(piece), 0), self.lanes))
            self.masses[block] = k.across_lanes(add, mass.get().astype(DOUBLE))
        total = k.Variable(k.constant(0, DOUBLE), "total")
        for block in k.loop(blocks, name="block"):
            total.set(total.get() + self.masses[block])
        return total.get()

    def _weigher(self, temperature: k.Expr, peak: k.Expr) -> Load:
        """No gap overflows once it is halved, and no rate once it is applied as two factors."""
        half = k.where(temperature > 1, k.constant(0.5, DOUBLE), 1)
        root = k.minimum(
            k.maximum(k.sqrt(1 / half) / k.sqrt(temperature), 1e-37), self.compute.highest
        )
        before, factor = (k.let(x.astype(self.compute)) for x in (half, root))

        def weight(piece: k.Chunk) -> k.Expr:
            logits = self.ranked[piece]
            if self.key.is_integer:  # Only the gaps between these fit a float.
                gap = -before * (peak - logits).view(DType.uint64).astype(self.compute)
            else:
                gap = k.where(logits == peak, 0, logits * before - peak * before)
            self.weights[piece] = value = decay(
                gap * factor * factor, LOG2_E, bits=self.compute.bits
            )
            return value

        return weight

    def _draw(self, settings: Settings, peak: k.Expr, seed: k.Expr) -> k.Expr:
        total = self._find_masses(self._weigher(settings.temperature, peak))
        state, mass = k.Variable(seed, "state"), k.Variable(total, "mass")
        with k.when(settings.min_p > 0):
            # The greatest weight is 1. What is dropped still counts in top-p's total.
            least = settings.min_p.astype(self.compute)

            def enough(piece: k.Chunk) -> k.Expr:
                weights = self.weights[piece]
                self.weights[piece] = kept = k.where(weights >= least, weights, 0)
                return kept

            mass.set(self._find_masses(enough))
        chosen, going = k.Variable(-1, "chosen"), k.Variable(True, "going")
        for _ in k.while_loop(going.get):
            rejected, left = chosen.get(), k.Variable(next_uniform(state) * mass.get(), "left")
            blocks = (self.count + BLOCK - 1) // BLOCK
            block = _land(left, k.constant(0), blocks, self.masses.__getitem__)

            def eligible(place: k.Expr) -> k.Expr:
                above = self._above(k.chunk(place, 1), k.maximum(rejected, 0))
                return k.where(rejected < 0, self.weights[place], above).astype(DOUBLE)

            end = k.minimum((block + 1) * BLOCK, self.count)
            chosen.set(drawn := _land(left, block * BLOCK, end, eligible))
            going.set(False)
            with k.when(settings.top_p < 1):
                mass.set(self._find_masses(lambda piece: self._above(piece, drawn)))
                going.set((mass.get() >= settings.top_p * total) & (mass.get() > 0))
        return chosen.get()

    def _above(self, piece: k.Chunk, index: k.Expr) -> k.Expr:
        """The weights of those that rank above an element, and 0 for the others."""
        logits, logit, counter = self.ranked[piece], self.ranked[index], self.compute.signed
        before = k.maximum(k.minimum(index - piece.start, piece.lanes), 0)
        earlier = k.iota(piece.lanes, counter) < before.astype(counter)
        return k.where((logits > logit) | (logits == logit) & earlier, self.weights[piece], 0)


def _land(left: k.Variable, begin: k.Expr, end: k.Expr, mass: Callable[[k.Expr], k.Expr]) -> k.Expr:
    """The place where a running sum passes `left`, which is reduced by what came before.

    Should rounding leave the sum short, it is the last place with any mass.
    """
    cursor, last = k.Variable(begin, "cursor"), k.Variable(begin, "last")
    remaining = k.Variable(left.get(), "remaining")
    for _ in k.while_loop(lambda: (cursor.get() < end) & (remaining.get() >= 0)):
        place = cursor.get()
        with k.when((share := mass(place)) > 0):
            last.set(place)
            left.set(remaining.get())
        remaining.set(remaining.get() - share)
        cursor.set(place + 1)
    return last.get()
