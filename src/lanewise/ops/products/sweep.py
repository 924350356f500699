"""The pool or depthwise convolution for small, undilated windows, which sweeps along each line.

Each column of the input is loaded once, and added to every window that it lies in. Those windows'
totals stay in registers, as the weights do, and each step finishes the oldest.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.statements import Function
from lanewise.kernel.trace import buffer_parameter, tracing
from lanewise.ops.fused import View
from lanewise.ops.layout import Structure
from lanewise.ops.products.images import Image
from lanewise.ops.products.tile import add_product
from lanewise.ops.reduction import ReductionRule
from lanewise.ops.sliding import Sliding

WEIGHTED = "weighted"
_MOST_TAPS, _WIDEST = 81, 9  # Each tap along a line needs a register.
_SPAN = 128  # The windows of a line that make one task.


def can_sweep(axes: Sequence[Sliding]) -> bool:
    is_small = math.prod(axis.taps for axis in axes) <= _MOST_TAPS and axes[-1].taps <= _WIDEST
    return is_small and axes[-1].dilation == 1


class SweepRecipe(NamedTuple):
    kind: str
    dtype: DType
    taps: tuple[int, ...]  # Along each axis.
    stride: int  # Along the last.
    vectors: int  # Of channels, in one sweep.
    lanes: int
    is_whole: bool  # The channels are whole sweeps.
    out: Structure

    @property
    def plan(self) -> str:
        return f"sweeps each line with {self.vectors} vectors of channels, loading each column once"

    def trace(self, target: Target) -> Function:
        kernel = functools.partial(Sweep, self)
        return trace_channelwise(kernel, self.kind, self.dtype, len(self.taps), self.out, target)


def trace_channelwise(
    kernel: Callable[..., Any], kind: str, dtype: DType, rank: int, out: Structure, target: Target
) -> Function:
    """`kernel` takes the image, any weights, the channels and the result. Its `run` takes lines."""
    with tracing(target.vector_bytes) as trace:
        image = Image(rank, dtype)
        weights = k.Array(buffer_parameter("weights", dtype)) if kind == WEIGHTED else None
        (lines, _, channels), (result,) = out.declare("out_", out=dtype)
        kernel(image, weights, channels, result).run(lines)
    return trace.kernel("depthwise" if weights else "pool")


class _Row(NamedTuple):
    offset: k.Expr
    is_inside: k.Expr


class Column(NamedTuple):
    """One position along a line, in every row that the windows cover."""

    rows: list[_Row]
    position: k.Expr
    taps: slice  # Those of the last axis that meet it, from the youngest window's on.


class Totals(NamedTuple):
    """For one vector of channels."""

    channels: k.Chunk
    weights: list[list[k.Expr]]  # By row, and by tap along the line. A pool has none.
    windows: list[k.Variable]  # The window of each age began that many steps ago.


class Sweep:
    def __init__(
        self,
        recipe: SweepRecipe,
        image: Image,
        weights: k.Array | None,
        channels: k.Expr,
        out: View,
    ) -> None:
        self.recipe, self.image, self.weights = recipe, image, weights
        self.channels, self.out, self.lanes = channels, out, recipe.lanes
        self.combine = ReductionRule("sum" if weights else recipe.kind, recipe.dtype)

    def run(self, lines: k.Expr) -> None:
        recipe, last, lanes = self.recipe, self.image.axes[-1], self.lanes
        spans = (last.windows + _SPAN - 1) // _SPAN
        cost = k.minimum(last.windows, _SPAN) * -(-self.channels // lanes) * sum(recipe.taps) >> 2
        for task in k.parallel_loop(lines * spans, cost=cost, name="task"):
            line, begin = task // spans, task % spans * _SPAN
            rows = self._rows_under(line)
            end = k.minimum(begin + _SPAN, last.windows)
            for channel in k.loop(0, self.channels, recipe.vectors * lanes, name="channel"):
                starts = [channel + vector * lanes for vector in range(recipe.vectors)]
                chunks = [
                    k.chunk(start, lanes, None if recipe.is_whole else self.channels - start)
                    for start in starts
                ]
                self._sweep(line, rows, begin, end, chunks)

    def _rows_under(self, line: k.Expr) -> list[_Row]:
        example, windows = self.image.locate(line)
        rows = []
        for taps in itertools.product(*map(range, self.recipe.taps[:-1])):
            offset, is_inside = example * self.image.batch_step, k.constant(True)
            for axis, window, tap in zip(self.image.axes, windows, taps, strict=False):
                position = axis.position(window, tap)
                offset = offset + position * axis.step
                is_inside = is_inside & axis.holds(position)
            rows.append(_Row(k.let(offset, "row"), k.let(is_inside, "is_inside")))
        return rows

    def _sweep(
        self, line: k.Expr, rows: list[_Row], begin: k.Expr, end: k.Expr, chunks: list[k.Chunk]
    ) -> None:
        last = self.image.axes[-1]
        width = self.recipe.taps[-1]
        stride = self.recipe.stride
        ages, identity = -(-width // stride), self.combine.identity(self.lanes)
        totals = []
        for chunk in chunks:
            weights = self.load_weights(len(rows), chunk)
            windows = [k.Variable(identity, "total") for _ in range(ages)]
            totals.append(Totals(chunk, weights, windows))
        are_inside = functools.reduce(operator.and_, [row.is_inside for row in rows])
        unpadded = k.let(k.where(are_inside, last.length, 0).view("uint64"), "unpadded")
        for step in k.loop(begin, end + ages - 1, name="step"):
            for phase in range(min(stride, width)):
                position = step * stride + phase - last.before
                column = Column(rows, position, slice(phase, None, stride))
                # Nearly every column lies wholly inside, and so takes a single test.
                with k.when(position.view("uint64") < unpadded):
                    self.add_column(totals, column, is_guarded=False)
                with k.otherwise():
                    self.add_column(totals, column, is_guarded=True)
            with k.when(step >= begin + ages - 1):
                for chunk, _, windows in totals:
                    self.out.store((line, step - (ages - 1)), chunk, windows[-1].get())
            for _, _, windows in totals:
                for age in reversed(range(ages)):
                    windows[age].set(windows[age - 1].get() if age else identity)

    def load_weights(self, rows: int, chunk: k.Chunk) -> list[list[k.Expr]]:
        weights = self.weights
        if weights is None:
            return []
        width = self.recipe.taps[-1]
        taps = [range(row * width, (row + 1) * width) for row in range(rows)]
        return [[weights[chunk.moved(tap * self.channels)] for tap in row] for row in taps]

    def add_column(self, totals: list[Totals], column: Column, *, is_guarded: bool) -> None:
        """Each of its elements meets a tap of each window that is old enough."""
        last, taps = self.image.axes[-1], range(self.recipe.taps[-1])[column.taps]
        for number, row in enumerate(column.rows):
            with k.when(row.is_inside & last.holds(column.position) if is_guarded else True):
                for chunk, weights, windows in totals:
                    x = self.image.memory[chunk.moved(row.offset + column.position * last.step)]
                    for total, tap in zip(windows, taps, strict=False):
                        if weights:
                            total.set(add_product(total.get(), x, weights[number][tap]))
                        else:
                            total.set(self.combine(total.get(), x))
