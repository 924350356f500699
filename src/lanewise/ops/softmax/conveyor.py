"""Overlaps the passes of consecutive problems, so that memory and arithmetic work at once."""

from __future__ import annotations

from collections.abc import Iterator
from operator import add

from lanewise import kernel as k
from lanewise.ops.softmax.formula import SoftmaxFormula


class Conveyor:
    """Holds one problem's keys, which are weighed as the next problem's take their place.

    A step of `steps` has up to three problems in hand: it finishes the one before the step's,
    weighs the step's own, and takes in the one after.
    """

    def __init__(self, formula: SoftmaxFormula, size: k.Expr, lanes: int) -> None:
        self.formula, self.lanes = formula, lanes
        self.keys = k.allocate(formula.key_dtype, size + lanes, "keys")
        self.peak = k.Variable(formula.lowest(lanes), "peak")

    def steps(self, begin: k.Expr, end: k.Expr, *, finishing: bool) -> Iterator[k.Expr]:
        for step in k.loop(begin - 1, end + int(finishing), name="step"):
            self.finishes = step > begin
            self.weighs = (step >= begin) & (step < end)
            self.takes = step + 1 < end
            self.rising = k.Variable(self.formula.lowest(self.lanes), "rising")
            self.total = k.Sum(self.formula.dtype, self.lanes)
            yield step

    def take(self, slot: k.Chunk, keys: k.Expr) -> None:
        keys = slot.fill(keys, self.formula.lowest(slot.lanes))
        self.keys[slot.whole] = keys
        self.rising.set(k.maximum(self.rising.get(), k.fold(k.maximum, keys, self.lanes)))

    def weigh(self, slot: k.Chunk) -> k.Expr:
        """Add a slot's weights to the total, and give what must be kept of it."""
        keys = self.keys[slot.whole]
        peak = k.concatenate([self.peak.get()] * (slot.lanes // self.lanes))
        self.total.add(slot.fill(self.formula.weight(keys, peak), 0))
        return self.formula.kept(keys, peak)

    def advance(self, *, across_lanes: bool) -> tuple[k.Expr, k.Expr]:
        """End a step, and give the peak and total of the problem that it weighed."""
        peak, total, rising = self.peak.get(), self.total.get(), self.rising.get()
        if across_lanes:
            total = k.across_each(add, [total])
            rising = k.across_each(k.maximum, [rising])
        self.peak.set(rising)
        return peak, total
