"""Draws one index from a row of logits, with no sort.

An element's *weight* is exp((logit - maximum) / temperature), and a *mass* is a sum of weights.

For top-k, the maxima of small groups give a bound that at least k logits meet, and the k-th is then
found among those few. Top-p uses rejection sampling: a draw is accepted if the mass of what ranks
above it is less than the share wanted. If not, all that is wanted ranks above it, so the next draw
is from those elements alone. That takes about log n rounds at worst, and seldom two.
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
    """The sampling settings of one row, as float64."""

    temperature: k.Expr
    top_k: k.Expr
    top_p: k.Expr
    min_p: k.Expr


class Team:
    """The CPU's threads that work on one row."""

    def allocate(self, dtype: DType, size: k.Expr, name: str) -> k.Array:
        return k.allocate(dtype, size, name)

    def blocks(self, count: k.Expr) -> Iterator[k.Expr]:
        """Loop over blocks of the row, which the threads share."""
        return k.parallel_loop(count, cost=BLOCK // 4, name="block")

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Run the body on one thread. It must leave its results in memory, not in variables."""
        yield


class GpuTeam(Team):
    """A GPU's block of threads. Outside `blocks` and `alone`, they all compute the same values."""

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
        """Logits are compared in the `key` dtype, and exponentiated in the `compute` dtype."""
        self.team, self.key, self.compute, self.length = team, key, compute, length
        self.lanes = k.lanes(compute)
        blocks = (length + BLOCK - 1) // BLOCK
        # The logits that top-k keeps, in their original order, then their weights and indices.
        self.ranked = team.allocate(key, length + self.lanes, "ranked")
        self.weights = team.allocate(compute, length + self.lanes, "weights")
        self.indices = team.allocate(INDEX, length + 1, "indices")  # The last is their number.
        self.lane_maxima = team.allocate(key, blocks * self.lanes, "lane_maxima")
        self.block_maxima = team.allocate(key, blocks, "block_maxima")
        self.masses = team.allocate(DOUBLE, blocks, "masses")
        self.count = length
        self.lowest = k.constant(key.lowest, key)

    def choose(self, load: Load, settings: Settings, seed: k.Expr) -> tuple[k.Expr, k.Expr]:
        """Draw an index. Also return the greatest logit, which is a NaN if any logit is."""
        wanted = k.where(settings.temperature == 0, 1, settings.top_k)
        kept = k.let(k.minimum(wanted, self.length.astype(DOUBLE)).astype(INDEX), "kept")
        is_cut = k.let(kept < self.length, "is_cut")
        maximum = self._scan(load, is_cut)
        with k.when(is_cut):
            with self.team.alone():
                self.indices[self.length] = self._keep_largest(load, kept, maximum)
        count = k.Variable(self.length, "count")
        with k.when(is_cut):
            count.set(self.indices[self.length])
        self.count = count.get()
        chosen = k.Variable(0, "chosen")
        with k.when(self.count > 1):
            chosen.set(self._draw(settings, maximum, seed))
        with k.when(is_cut & (self.count > 0)):
            chosen.set(self.indices[chosen.get()])
        return chosen.get(), maximum

    def _chunks(self, block: k.Expr, count: k.Expr) -> Iterator[k.Chunk]:
        end = k.minimum((block + 1) * BLOCK, count)
        unroll = 1 if isinstance(self.team, GpuTeam) else 4
        return k.vector_loop(block * BLOCK, end, lanes=self.lanes, unroll=unroll)

    def _scan(self, load: Load, is_cut: k.Expr) -> k.Expr:
        """Find the maxima, and return the row's. A row that top-k will not cut is copied too."""
        least = k.constant(-math.inf, self.key) if self.key.is_float else self.lowest
        blocks = (self.length + BLOCK - 1) // BLOCK
        for block in self.team.blocks(blocks):
            running_maximum = k.Variable(k.splat(least, self.lanes), "running_maximum")
            has_nan = k.Variable(k.constant(False, DType.bool, self.lanes), "has_nan")
            for chunk in self._chunks(block, self.length):
                logits = chunk.fill(k.splat(load(chunk).astype(self.key), chunk.lanes), least)
                with k.when(~is_cut):
                    self.ranked[chunk] = logits
                so_far = running_maximum.get()
                running_maximum.set(k.maximum(so_far, k.fold(k.maximum, logits, self.lanes)))
                has_nan.set(has_nan.get() | k.fold(or_, logits != logits, self.lanes))
            self.lane_maxima[k.chunk(block * self.lanes, self.lanes)] = running_maximum.get()
            maximum = k.across_lanes(k.maximum, running_maximum.get())
            if self.key.is_float:
                maximum = k.where(k.any_lane(has_nan.get()), math.nan, maximum)
            self.block_maxima[block] = maximum
        highest = k.Variable(least, "maximum")
        for block in k.loop(blocks, name="block"):
            maximum, before = self.block_maxima[block], highest.get()
            highest.set(k.where((maximum > before) | (maximum != maximum), maximum, before))
        return highest.get()

    def _keep_largest(self, load: Load, kept: k.Expr, maximum: k.Expr) -> k.Expr:
        """Put the `kept` largest logits in `ranked` and `indices`, and return their number."""
        blocks = (self.length + BLOCK - 1) // BLOCK
        found = k.Variable(0, "found")
        bound = self._bound(self.lane_maxima, blocks * self.lanes, kept, 2 * kept, maximum)
        for block in k.loop(blocks, name="block"):
            with k.when(self.block_maxima[block] >= bound):
                end = k.minimum((block + 1) * BLOCK, self.length)
                for chunk in k.partial_loop(block * BLOCK, end, lanes=self.lanes):
                    logits = k.splat(load(chunk).astype(self.key), chunk.lanes)
                    start = found.get()
                    self.ranked[k.chunk(start, self.lanes)] = logits
                    for lane in k.lanes_where(chunk.fill(logits >= bound, False)):
                        place = found.get()
                        self.ranked[place] = self.ranked[start + lane]
                        self.indices[place] = chunk.start + lane
                        found.set(place + 1)
        # Of those candidates, keep all that exceed the k-th, and the earliest that tie with it.
        last = self._bound(self.ranked, found.get(), kept, kept, maximum)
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
        for chunk in k.vector_loop(size, lanes=self.lanes):
            so_far = counts.get()
            counts.set(so_far + chunk.fill(holds(values[chunk]), False).astype(self.key.signed))
        return k.across_lanes(add, counts.get().astype(INDEX))

    def _bound(
        self, values: k.Array, size: k.Expr, least: k.Expr, most: k.Expr, maximum: k.Expr
    ) -> k.Expr:
        """Bisect for a bound that at least `least` of the values meet, and at most `most`.

        If ties allow no such bound, it is the `least`-th largest value.
        """
        first_low = k.where(least == 1, k.maximum(self.lowest, maximum), self.lowest)
        low = k.Variable(to_key(first_low), "low")
        high = k.Variable(to_key(maximum), "high")
        with k.when(size > least):
            for _ in k.while_loop(lambda: low.get() < high.get()):
                below, above = low.get(), high.get()
                # The mean, rounded up, in a form that cannot overflow.
                middle = k.let((below | above) - ((below ^ above) >> 1), "middle")
                count = self._count(values, size, lambda x: x >= to_element(middle, self.key))
                low.set(k.where(count >= least, middle, below))
                high.set(k.where(count < least, middle - 1, k.where(count <= most, middle, above)))
        return k.let(to_element(low.get(), self.key), "bound")

    def _find_masses(self, weight: Load) -> k.Expr:
        """Sum the weights of each block, and return the total."""
        blocks = (self.count + BLOCK - 1) // BLOCK
        for block in self.team.blocks(blocks):
            mass = k.Variable(k.constant(0, self.compute, self.lanes), "mass")
            for chunk in self._chunks(block, self.count):
                mass.set(mass.get() + k.fold(add, chunk.fill(weight(chunk), 0), self.lanes))
            self.masses[block] = k.across_lanes(add, mass.get().astype(DOUBLE))
        total = k.Variable(k.constant(0, DOUBLE), "total")
        for block in k.loop(blocks, name="block"):
            total.set(total.get() + self.masses[block])
        return total.get()

    def _exponentiator(self, temperature: k.Expr, maximum: k.Expr) -> Load:
        """A function that computes a chunk's weights, and saves them.

        No difference overflows once it is halved, and no rate once it is applied as two factors.
        """
        half = k.where(temperature > 1, k.constant(0.5, DOUBLE), 1)
        root = k.sqrt(1 / half) / k.sqrt(temperature)
        root = k.minimum(k.maximum(root, 1e-37), self.compute.highest)
        before = k.let(half.astype(self.compute))
        factor = k.let(root.astype(self.compute))

        def weight(chunk: k.Chunk) -> k.Expr:
            logits = self.ranked[chunk]
            if self.key.is_integer:  # A float would round them, so they are subtracted first.
                difference = -before * (maximum - logits).view(DType.uint64).astype(self.compute)
            else:
                difference = k.where(logits == maximum, 0, logits * before - maximum * before)
            value = decay(difference * factor * factor, LOG2_E, bits=self.compute.bits)
            self.weights[chunk] = value
            return value

        return weight

    def _draw(self, settings: Settings, maximum: k.Expr, seed: k.Expr) -> k.Expr:
        """Draw a place in `ranked`."""
        total = self._find_masses(self._exponentiator(settings.temperature, maximum))
        state, mass = k.Variable(seed, "state"), k.Variable(total, "mass")
        with k.when(settings.min_p > 0):
            # The greatest weight is 1. What is dropped still counts in top-p's total.
            least = settings.min_p.astype(self.compute)

            def drop_unlikely(chunk: k.Chunk) -> k.Expr:
                weights = self.weights[chunk]
                self.weights[chunk] = kept = k.where(weights >= least, weights, 0)
                return kept

            mass.set(self._find_masses(drop_unlikely))
        chosen, is_drawing = k.Variable(-1, "chosen"), k.Variable(True, "is_drawing")
        for _ in k.while_loop(is_drawing.get):
            rejected = chosen.get()
            target = k.Variable(next_uniform(state) * mass.get(), "target")
            blocks = (self.count + BLOCK - 1) // BLOCK
            block = _find_crossing(target, k.constant(0), blocks, self.masses.__getitem__)

            def eligible(place: k.Expr) -> k.Expr:
                above = self._above(k.chunk(place, 1), k.maximum(rejected, 0))
                return k.where(rejected < 0, self.weights[place], above).astype(DOUBLE)

            end = k.minimum((block + 1) * BLOCK, self.count)
            drawn = _find_crossing(target, block * BLOCK, end, eligible)
            chosen.set(drawn)
            is_drawing.set(False)
            with k.when(settings.top_p < 1):
                mass.set(self._find_masses(lambda chunk: self._above(chunk, drawn)))
                is_drawing.set((mass.get() >= settings.top_p * total) & (mass.get() > 0))
        return chosen.get()

    def _above(self, chunk: k.Chunk, index: k.Expr) -> k.Expr:
        """The weights of those that rank above an element, and 0 for the others."""
        logits, logit, counter = self.ranked[chunk], self.ranked[index], self.compute.signed
        before = k.maximum(k.minimum(index - chunk.start, chunk.lanes), 0)
        earlier = k.iota(chunk.lanes, counter) < before.astype(counter)
        return k.where((logits > logit) | (logits == logit) & earlier, self.weights[chunk], 0)


def _find_crossing(
    target: k.Variable, begin: k.Expr, end: k.Expr, mass: Callable[[k.Expr], k.Expr]
) -> k.Expr:
    """The place where the running sum of masses passes `target`.

    `target` is reduced by the masses before it, so that a search can go on inside that place.
    Should rounding leave the sum short, it is the last place with any mass.
    """
    cursor, last = k.Variable(begin, "cursor"), k.Variable(begin, "last")
    remaining = k.Variable(target.get(), "remaining")
    for _ in k.while_loop(lambda: (cursor.get() < end) & (remaining.get() >= 0)):
        place = cursor.get()
        share = mass(place)
        with k.when(share > 0):
            last.set(place)
            target.set(remaining.get())
        remaining.set(remaining.get() - share)
        cursor.set(place + 1)
    return last.get()
