"""Overlaps the passes of consecutive softmax problems, so that memory and arithmetic both work."""

from __future__ import annotations

from collections.abc import Iterator
from operator import add

from lanewise import kernel as k
from lanewise.ops.softmax.formula import SoftmaxFormula


class SoftwarePipeline:
    """In step `i`, a kernel stores problem `i - 1`, exponentiates `i`, and loads `i + 1`.

    The conditions `stores`, `exponentiates` and `loads` say which of the three exist in the current
    step. One buffer of keys is enough, since a slot is exponentiated before it is loaded again.
    """

    def __init__(self, formula: SoftmaxFormula, size: k.Expr, lanes: int) -> None:
        self.formula, self.lanes = formula, lanes
        self.keys = k.allocate(formula.key_dtype, size + lanes, "keys")
        self.maximum = k.Variable(formula.lowest(lanes), "maximum")

    def steps(self, begin: k.Expr, end: k.Expr, *, storing: bool) -> Iterator[k.Expr]:
        """Loop over the problems, with a prologue step and, if `storing`, an epilogue step."""
        for step in k.loop(begin - 1, end + int(storing), name="step"):
            self.stores = step > begin
            self.exponentiates = (step >= begin) & (step < end)
            self.loads = step + 1 < end
            self.running_maximum = k.Variable(self.formula.lowest(self.lanes), "running_maximum")
            self.total = k.Sum(self.formula.dtype, self.lanes)
            yield step

    def put(self, slot: k.Chunk, keys: k.Expr) -> None:
        """Save keys of the next problem, and include them in its maximum."""
        keys = slot.fill(keys, self.formula.lowest(slot.lanes))
        self.keys[slot.whole] = keys
        self.running_maximum.set(
            k.maximum(self.running_maximum.get(), k.fold(k.maximum, keys, self.lanes))
        )

    def exponentiate(self, slot: k.Chunk) -> k.Expr:
        """Add a slot's exponentials to the total, and return what `finish` will need of it."""
        keys = self.keys[slot.whole]
        maximum = k.concatenate([self.maximum.get()] * (slot.lanes // self.lanes))
        self.total.add(slot.fill(self.formula.exponential(keys, maximum), 0))
        return self.formula.kept(keys, maximum)

    def advance(self, *, across_lanes: bool) -> tuple[k.Expr, k.Expr]:
        """End a step, and return the maximum and total of the problem that it exponentiated."""
        maximum, total = self.maximum.get(), self.total.get()
        running_maximum = self.running_maximum.get()
        if across_lanes:
            total = k.across_each(add, [total])
            running_maximum = k.across_each(k.maximum, [running_maximum])
        self.maximum.set(running_maximum)
        return maximum, total
