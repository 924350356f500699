"""The depthwise convolution of bytes. It sweeps along each line, as the float one does.

The elements that one column of a window has in different rows are interleaved, so that one dot
product takes several taps.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.statements import Function
from lanewise.kernel.trace import buffer_parameter, tracing
from lanewise.kernel.views import interleave
from lanewise.ops.fused import View
from lanewise.ops.geometry import Geometry
from lanewise.ops.products.channelwise import Channelwise
from lanewise.ops.products.images import Image
from lanewise.ops.products.integer.dots import DotForm
from lanewise.ops.products.operator import arguments_of, is_multiple, layout_of
from lanewise.ops.products.sweep import WEIGHTED, Column, Sweep, SweepRecipe, Totals
from lanewise.ops.products.tile import lanes_for
from lanewise.runtime.launch import Launch


class IntegerDepthwise(NamedTuple):
    """Takes `x`, weights as (words of rows, taps, channels, a word's rows), and the padding."""

    windows: Channelwise
    form: DotForm

    @property
    def title(self) -> str:
        return "int8 depthwise"

    def accepts(self, number: int, array: Geometry) -> bool:
        return self.windows.accepts(number, array)

    def results(self, x: Geometry, *others: Geometry) -> list[Geometry]:
        return self.windows.results(x._replace(dtype=DType.int32))

    def flops(self, arrays: Sequence[Geometry]) -> Any:
        return 2 * math.prod(axis.taps for axis in self.windows.axes) * arrays[-1].size

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        x, axes = arrays[0], self.windows.axes
        lanes = lanes_for(x.shape[-1], DType.int32, target)
        layout = layout_of(arrays[-1], range(len(axes)), [len(axes)], [len(axes) + 1])
        words, width = arrays[1].shape[:2]
        # The epilogue needs registers too.
        fitting = range(min((target.registers - 8) // (width * (words + 1)), 4), 1, -1)
        vectors = next((count for count in fitting if is_multiple(x.shape[-1], count * lanes)), 1)
        taps = tuple(axis.taps for axis in axes)
        is_whole = is_multiple(x.shape[-1], lanes)
        sweep = SweepRecipe(
            WEIGHTED, DType.int32, taps, axes[-1].stride, vectors, lanes, is_whole, layout.structure
        )
        scalars = Image.arguments(x, axes) | arguments_of(out=layout)
        return Launch(
            IntegerSweepRecipe(sweep, x.dtype, self.form), scalars, (), self.flops(arrays)
        )


class IntegerSweepRecipe(NamedTuple):
    sweep: SweepRecipe
    dtype: DType
    form: DotForm

    @property
    def plan(self) -> str:
        return f"{self.sweep.plan}, with {self.form}"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes) as trace:
            image = Image(len(self.sweep.taps), self.dtype)
            weights = k.Array(buffer_parameter("weights", self.form.stored))
            padding = k.Array(buffer_parameter("padding", self.dtype))[0]
            (lines, _, channels), (out,) = self.sweep.out.declare("out_", out=DType.int32)
            _IntegerSweep(self, image, weights, padding, channels, out).run(lines)
        return trace.kernel("int8_depthwise")


class _IntegerSweep(Sweep):
    def __init__(
        self,
        recipe: IntegerSweepRecipe,
        image: Image,
        weights: k.Array,
        padding: k.Expr,
        channels: k.Expr,
        out: View,
    ) -> None:
        super().__init__(recipe.sweep, image, weights, channels, out)
        self.form, self.padding = recipe.form, padding

    def load_weights(self, rows: int, chunk: k.Chunk) -> list[list[k.Expr]]:
        assert self.weights is not None
        terms, width = self.form.terms, self.recipe.taps[-1]
        active = None if chunk.active is None else chunk.active * terms

        def vector(tap: int) -> k.Expr:
            assert self.weights is not None
            start = (tap * self.channels + chunk.start) * terms
            stored = self.weights[k.chunk(start, chunk.lanes * terms, active)]
            return stored.astype(self.form.weights)

        words = range(-(-rows // terms))
        return [[vector(word * width + tap) for tap in range(width)] for word in words]

    def add_column(self, totals: list[Totals], column: Column, *, is_guarded: bool) -> None:
        last, terms = self.image.axes[-1], self.form.terms
        for chunk, weights, windows in totals:
            elements = []
            for row in column.rows:
                place = chunk.moved(row.offset + column.position * last.step)
                element = k.Variable(k.splat(self.padding, chunk.lanes), "element")
                with k.when(row.is_inside & last.holds(column.position) if is_guarded else True):
                    element.set(self.image.memory[place])
                elements.append(element.get())
            for first, taps in zip(range(0, len(elements), terms), weights, strict=True):
                # A row that fills out the last word meets weights of zero.
                word = (elements[first : first + terms] + elements[-1:] * terms)[:terms]
                x = interleave(word).astype(self.form.x)
                for total, weight in zip(windows, taps[column.taps], strict=False):
                    total.set(self.form.add(total.get(), x, weight))
