"""Draws one index from each row of logits, with no sort.

For top-p, a draw is accepted if what ranks above it weighs less than the share wanted. If not, all
that is wanted ranks above it, so the next draw is from there alone. That takes about log n rounds
at worst, and seldom two.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from operator import add
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.statements import Function
from lanewise.kernel.trace import scalar_parameter, tracing
from lanewise.ops.geometry import Geometry
from lanewise.ops.launch import row_ranges
from lanewise.ops.layout import Structure, by_rows
from lanewise.ops.softmax.formula import Formula, Kind, Scaling, scaling_arguments
from lanewise.runtime.launch import Launch

DOUBLE = DType.float64
_BLOCK = 512


class Sample(NamedTuple):
    """Takes logits, a 64-bit seed for each row, and perhaps each row's candidate indices."""

    beta: float
    top_p: float

    def results(self, logits: Geometry, *others: Geometry) -> list[Geometry]:
        order = [axis for axis in logits.order if axis != len(logits.shape) - 1]
        return [Geometry.dense(logits.shape[:-1], INDEX, order)]

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        logits, seeds, *candidates, result = arrays
        compute = DType.float32 if logits.dtype.fits_float32 and self.beta <= 2.0**127 else DOUBLE
        scaling = Scaling.of(self.beta, Kind.softmax)
        others = [(*seeds.strides, 0), *(each.strides for each in candidates), (*result.strides, 0)]
        alike = (logits._replace(strides=strides) for strides in others)
        layout = by_rows([len(logits.shape) - 1], logits, *alike)
        scalars = {
            **layout.arguments,
            **scaling_arguments(self.beta, scaling, logits.dtype, compute),
            "top_p": self.top_p,
            "count": (candidates or [logits])[0].shape[-1],
        }
        recipe = SampleRecipe(logits.dtype, compute, scaling, layout.structure)
        spans = tuple(each.span(each is result) for each in arrays)
        return Launch(recipe, scalars, spans, 8 * (candidates or [logits])[0].size)


class SampleRecipe(NamedTuple):
    source: DType
    compute: DType
    scaling: Scaling
    structure: Structure

    @property
    def plan(self) -> str:
        return "rejection: draw, then weigh what ranks above the draw, with no sort"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes, target.group) as trace:
            names = ["seeds", *["candidates"] * (len(self.structure.contiguous) > 3), "out"]
            dtypes = {"logits": self.source, **dict.fromkeys(names, INDEX)}
            # With this kind, each +inf weighs 1 and all else nothing.
            kind, bits = Kind.logsumexp, self.compute.bits
            formula = Formula(kind, self.scaling, self.source, self.compute, bits)
            (rows, length), (logits, seeds, *candidates, out) = self.structure.declare(**dtypes)
            count, top_p = scalar_parameter("count"), scalar_parameter("top_p", DOUBLE)
            for begin, end in row_ranges(rows, count, shareable=count >= 64 * _BLOCK):
                drawer, first = _Drawer(formula, count), k.chunk(0, 1)
                for row in k.loop(begin, end, name="row"):

                    def load(piece: k.Chunk) -> k.Expr:
                        if not candidates:
                            return logits.load((row,), piece)
                        return logits.gather((row,), piece.at(candidates[0].load((row,), piece)))

                    with k.when(drawer.weigh(load).astype(DOUBLE) == math.inf):
                        _check_some_finite(lambda at: logits.load((row,), k.chunk(at, 1)), length)
                    chosen = drawer.draw(seeds.load((row,), first), top_p)
                    for indices in candidates:
                        chosen = indices.load((row,), k.chunk(chosen, 1))
                    out.store((row,), first, chosen)
        return trace.kernel("sample")


_NO_FINITE = "logits has a row with no finite value, but each must have one"


def _check_some_finite(logit: Callable[..., k.Expr], length: k.Expr) -> None:
    found = k.Variable(False, "found")
    for at in k.loop(length):
        found.set(found.get() | (abs(logit(at).astype(DOUBLE)) < math.inf))
    k.check(found.get(), _NO_FINITE)


def _uniform(state: k.Variable) -> k.Expr:
    """The next number in [0, 1) of a SplitMix64 sequence."""
    state.set(bits := state.get() + 0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> shift) * factor
    return ((bits ^ bits >> 31) >> 11).view(INDEX).astype(DOUBLE) * 2.0**-53


class _Drawer:
    """A row's logits and weights, and the mass of each block of those that may be drawn."""

    def __init__(self, formula: Formula, count: k.Expr) -> None:
        self.formula, self.count, self.blocks = formula, count, (count + _BLOCK - 1) // _BLOCK
        self.ranked = k.allocate(formula.key_dtype, count + formula.lanes, "ranked")
        self.weights = k.allocate(formula.dtype, count + formula.lanes, "weights")
        self.peaks = k.allocate(formula.key_dtype, self.blocks, "peaks")
        self.masses = k.allocate(DOUBLE, self.blocks, "masses")

    def _each_block(self) -> Iterator[tuple[k.Expr, Iterator[k.Chunk]]]:
        for block in k.parallel_loop(self.blocks, cost=_BLOCK // 4, name="block"):
            end = k.minimum((block + 1) * _BLOCK, self.count)
            yield block, k.vector_loop(block * _BLOCK, end, lanes=self.formula.lanes, unroll=4)

    def _find_masses(self, weight: Callable[[k.Chunk], k.Expr]) -> k.Expr:
        lanes = self.formula.lanes
        for block, pieces in self._each_block():
            mass = k.Variable(k.constant(0, self.formula.dtype, lanes), "mass")
            for piece in pieces:
                mass.set(mass.get() + k.fold(add, piece.fill(weight(piece), 0), lanes))
            self.masses[block] = k.across_lanes(add, mass.get().astype(DOUBLE))
        total = k.Variable(k.constant(0, DOUBLE), "total")
        for block in k.loop(self.blocks):
            total.set(total.get() + self.masses[block])
        return total.get()

    def weigh(self, load: Callable[[k.Chunk], k.Expr]) -> k.Expr:
        """Gives the greatest logit."""
        formula = self.formula
        for block, pieces in self._each_block():
            rising = k.Variable(formula.lowest(formula.lanes), "rising")
            for piece in pieces:
                logit = load(piece).astype(formula.key_dtype)
                logit = piece.fill(logit, formula.lowest(piece.lanes))
                self.ranked[piece.whole] = logit
                rising.set(k.maximum(rising.get(), k.fold(k.maximum, logit, formula.lanes)))
            self.peaks[block] = k.across_lanes(k.maximum, rising.get())
        rising = k.Variable(formula.lowest(1), "rising")
        for block in k.loop(self.blocks):
            rising.set(k.maximum(rising.get(), self.peaks[block]))
        peak = rising.get()

        def weight(piece: k.Chunk) -> k.Expr:
            key = formula.key(self.ranked[piece.whole])
            self.weights[piece.whole] = value = formula.weight(key, formula.key(peak))
            return value

        self.total = self._find_masses(weight)
        k.check(self.total == self.total, "logits has a row with a NaN, but must have none")
        k.check(self.total > 0, _NO_FINITE)
        return peak

    def draw(self, seed: k.Expr, top_p: k.Expr) -> k.Expr:
        state, mass = k.Variable(seed.view(DType.uint64), "state"), k.Variable(self.total, "mass")
        chosen, going = k.Variable(-1, "chosen"), k.Variable(True, "going")
        for _ in k.while_loop(going.get):
            rejected, left = chosen.get(), k.Variable(_uniform(state) * mass.get(), "left")
            block = _land(left, k.constant(0), self.blocks, self.masses.__getitem__)
            end = k.minimum((block + 1) * _BLOCK, self.count)

            def eligible(at: k.Expr) -> k.Expr:
                above = self._above(k.chunk(at, 1), k.maximum(rejected, 0))
                return k.where(rejected < 0, self.weights[at], above).astype(DOUBLE)

            chosen.set(drawn := _land(left, block * _BLOCK, end, eligible))
            going.set(False)
            with k.when(top_p < 1):
                mass.set(self._find_masses(lambda piece: self._above(piece.whole, drawn)))
                going.set((mass.get() >= top_p * self.total) & (mass.get() > 0))
        return chosen.get()

    def _above(self, piece: k.Chunk, index: k.Expr) -> k.Expr:
        """The weights of those that rank above an element, and 0 for the others."""
        logits, own, counter = self.ranked[piece], self.ranked[index], self.formula.dtype.signed
        before = k.maximum(k.minimum(index - piece.start, piece.lanes), 0)
        earlier = k.iota(piece.lanes, counter) < before.astype(counter)
        return k.where((logits > own) | (logits == own) & earlier, self.weights[piece], 0)


def _land(left: k.Variable, begin: k.Expr, end: k.Expr, mass: Callable[[k.Expr], k.Expr]) -> k.Expr:
    """The place where a running sum passes `left`, which is reduced by what came before.

    Should rounding leave the sum short, it is the last place with any mass.
    """
    at, last = k.Variable(begin, "at"), k.Variable(begin, "last")
    remaining = k.Variable(left.get(), "remaining")
    for _ in k.while_loop(lambda: (at.get() < end) & (remaining.get() >= 0)):
        place = at.get()
        with k.when((own := mass(place)) > 0):
            last.set(place)
            left.set(remaining.get())
        remaining.set(remaining.get() - own)
        at.set(place + 1)
    return last.get()
