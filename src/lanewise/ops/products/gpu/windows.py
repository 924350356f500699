"""Sliding windows on a GPU: as the rows of a matrix, and for pools and depthwise convolutions."""

from __future__ import annotations

from typing import NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.statements import Function
from lanewise.kernel.grids import divided
from lanewise.kernel.trace import buffer_parameter, tracing
from lanewise.ops.layout import Structure
from lanewise.ops.products.blocks import ProductSizes
from lanewise.ops.products.gpu.tiles import LANES, Matrix
from lanewise.ops.products.images import Image
from lanewise.ops.products.sweep import WEIGHTED
from lanewise.ops.products.tile import add_product
from lanewise.ops.reduction import ReductionRule


def windows_of(image: Image, channels: k.Expr, sizes: ProductSizes, *, is_whole: bool) -> Matrix:
    """A row's terms go through the taps, and then through the `channels` of one group."""

    def read(group: k.Expr, row: k.Expr, term: k.Expr, lanes: int) -> k.Expr:
        tap, channel = divided(term, channels)
        place = group * channels + channel
        is_inside = (term < sizes.depth) & (row < sizes.rows)
        for number, axis in reversed(list(enumerate(image.axes))):
            row, window = row // axis.windows, row % axis.windows
            tap, step = divided(tap, axis.taps) if number else (tap, tap)
            position = axis.position(window, step)
            place = place + position * axis.step
            is_inside = is_inside & axis.holds(position)
        count = k.where(is_inside, lanes, 0)
        return image.memory[k.chunk(image.origin + place + row * image.batch_step, lanes, count)]

    def load(group: k.Expr, row: k.Expr, term: k.Expr) -> k.Expr:
        if is_whole:
            return read(group, row, term, LANES)
        return k.concatenate([read(group, row, term + lane, 1) for lane in range(LANES)])

    return Matrix(load, is_along_terms=True)


class WindowRecipe(NamedTuple):
    kind: str
    dtype: DType
    rank: int
    out: Structure

    @property
    def plan(self) -> str:
        return f"a thread for each {LANES} channels of a window"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes, target.group) as trace:
            image, weights = Image(self.rank, self.dtype), None
            if self.kind == WEIGHTED:
                weights = k.Array(buffer_parameter("weights", self.dtype))
            (lines, windows, channels), (out,) = self.out.declare("out_", out=self.dtype)
            chunks = (channels + LANES - 1) // LANES
            for index in k.grid_loop(lines * windows * chunks):
                line, window = index // chunks // windows, index // chunks % windows
                first = index % chunks * LANES
                chunk = k.chunk(first, LANES, channels - first)
                total = self._combined(image, weights, line, window, chunk, channels)
                out.store((line, window), chunk, total)
        return trace.kernel("depthwise" if weights else "pool")

    def _combined(
        self,
        image: Image,
        weights: k.Array | None,
        line: k.Expr,
        window: k.Expr,
        chunk: k.Chunk,
        channels: k.Expr,
    ) -> k.Expr:
        combine = ReductionRule("sum" if weights else self.kind, self.dtype)
        last = image.axes[-1]
        total = k.Variable(combine.identity(LANES), "total")
        for source in image.lines_under(line):
            for tap in k.loop(last.taps, name="tap"):
                position = last.position(window, tap)
                with k.when(source.is_inside & last.holds(position)):
                    x = image.memory[chunk.moved(source.offset + position * last.step)]
                    if weights is None:
                        total.set(combine(total.get(), x))
                    else:
                        weight = weights[chunk.moved((source.number * last.taps + tap) * channels)]
                        total.set(add_product(total.get(), x, weight))
        return total.get()
