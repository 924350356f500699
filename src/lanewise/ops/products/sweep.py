"""The pool or depthwise convolution for small, undilated windows, which sweeps along each line.

Each column of the input is loaded once, and added to every window that it lies in. Those windows'
totals stay in registers, as the weights do, and each step finishes the oldest.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.statements import Function
from lanewise.kernel.trace import buffer_parameter, tracing
from lanewise.ops.fused import View
from lanewise.ops.layout import Structure
from lanewise.ops.products.images import Image
from lanewise.ops.products.tile import add_product
from lanewise.ops.reduction import Combiner

WEIGHTED = "weighted"
MOST_TAPS = 81
_SPAN = 128  # The windows of a line that make one task.


class SweepRecipe(NamedTuple):
    kind: str
    dtype: DType
    taps: tuple[int, ...]  # Along each axis.
    stride: int  # Along the last.
    vectors: int  # Of channels, in one sweep.
    is_whole: bool  # The channels are whole sweeps.
    out: Structure

    @property
    def plan(self) -> str:
        return f"sweeps each line with {self.vectors} vectors of channels, loading each column once"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes) as trace:
            image, weights = Image(len(self.taps), self.dtype), None
            if self.kind == WEIGHTED:
                weights = k.Array(buffer_parameter("weights", self.dtype))
            (lines, _, channels), (out,) = self.out.declare("out_", out=self.dtype)
            _Kernel(self, image, weights, channels, out).run(lines)
        return trace.kernel("depthwise" if weights else "pool")


class _Row(NamedTuple):
    offset: k.Expr
    is_inside: k.Expr


class _Kernel:
    def __init__(
        self,
        recipe: SweepRecipe,
        image: Image,
        weights: k.Array | None,
        channels: k.Expr,
        out: View,
    ) -> None:
        self.recipe, self.image, self.weights = recipe, image, weights
        self.channels, self.out, self.lanes = channels, out, k.lanes(recipe.dtype)
        self.combine = Combiner("sum" if weights else recipe.kind, recipe.dtype)

    def run(self, lines: k.Expr) -> None:
        recipe, last, lanes = self.recipe, self.image.axes[-1], self.lanes
        spans = (last.windows + _SPAN - 1) // _SPAN
        cost = k.minimum(last.windows, _SPAN) * (self.channels // lanes + 1) * sum(recipe.taps) >> 1
        for task in k.parallel_loop(lines * spans, cost=cost, name="task"):
            line, begin = task // spans, task % spans * _SPAN
            rows, end = self._rows_under(line), k.minimum(begin + _SPAN, last.windows)
            for channel in k.loop(0, self.channels, recipe.vectors * lanes, name="channel"):
                starts = [channel + vector * lanes for vector in range(recipe.vectors)]
                chunks = [
                    k.chunk(start, lanes, None if recipe.is_whole else self.channels - start)
                    for start in starts
                ]
                self._sweep(line, rows, begin, end, chunks)

    def _rows_under(self, line: k.Expr) -> list[_Row]:
        (example, windows), rows = self.image.locate(line), []
        for taps in itertools.product(*map(range, self.recipe.taps[:-1])):
            offset, is_inside = example * self.image.batch_step, k.constant(True)
            for axis, window, tap in zip(self.image.axes, windows, taps, strict=False):
                position = axis.position(window, tap)
                offset, is_inside = offset + position * axis.step, is_inside & axis.holds(position)
            rows.append(_Row(k.let(offset, "row"), k.let(is_inside, "is_inside")))
        return rows

    def _sweep(
        self, line: k.Expr, rows: list[_Row], begin: k.Expr, end: k.Expr, chunks: list[k.Chunk]
    ) -> None:
        last, width, stride = self.image.axes[-1], self.recipe.taps[-1], self.recipe.stride
        ages, identity = -(-width // stride), self.combine.identity(self.lanes)
        weights = [
            [self.weights[x.moved(tap * self.channels)] if self.weights else None for x in chunks]
            for tap in range(len(rows) * width)
        ]
        # The window of each age began that many steps ago.
        totals = [[k.Variable(identity, "total") for _ in chunks] for _ in range(ages)]
        for step in k.loop(begin, end + ages - 1, name="step"):
            for phase in range(min(stride, width)):
                position = step * stride + phase - last.before
                with k.when(last.holds(position)):
                    for number, row in enumerate(rows):
                        with k.when(row.is_inside):
                            taps = weights[number * width + phase : (number + 1) * width : stride]
                            self._add(totals, taps, chunks, row.offset + position * last.step)
            with k.when(step >= begin + ages - 1):
                for piece, total in zip(chunks, totals[-1], strict=True):
                    self.out.store((line, step - (ages - 1)), piece, total.get())
            for age in reversed(range(ages)):
                for vector, total in enumerate(totals[age]):
                    total.set(totals[age - 1][vector].get() if age else identity)

    def _add(
        self,
        totals: list[list[k.Variable]],
        taps: list[list[k.Expr | None]],
        chunks: list[k.Chunk],
        offset: k.Expr,
    ) -> None:
        """One element of the input meets a tap of each window that is old enough."""
        for vector, piece in enumerate(chunks):
            x = self.image.memory[piece.moved(offset)]
            for window, weights in zip(totals, taps, strict=False):
                total, weight = window[vector].get(), weights[vector]
                later = self.combine(total, x) if weight is None else add_product(total, x, weight)
                window[vector].set(later)
