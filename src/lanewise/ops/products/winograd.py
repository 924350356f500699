"""Winograd's convolution of floats, in two dimensions or in one, for a stride of 1."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.sizes import is_at_least
from lanewise.ir.statements import Function
from lanewise.kernel.trace import buffer_parameter, tracing
from lanewise.ops.geometry import Geometry
from lanewise.ops.products.images import Image
from lanewise.ops.products.operator import PackedProduct
from lanewise.ops.products.patches import Patch, Patching, PatchKernel, Schemes, plan_patches
from lanewise.ops.products.tile import add_product
from lanewise.runtime.launch import Launch

SINGLE = DType.float32


class Winograd(NamedTuple):
    """Takes (batch, height, width, channels) and two forms of the weights.

    One is packed as for the direct kernel, which serves small images, and patches that must be done
    again. The other is transformed, and packed as (panels, points, channels, width).
    """

    direct: PackedProduct
    schemes: Schemes
    least_positions: int  # Of the result. With fewer, the direct kernel is faster.
    title: str = "convolution"

    def accepts(self, number: int, array: Geometry) -> bool:
        return self.direct.accepts(number, array)

    def results(self, x: Geometry, *others: Geometry) -> list[Geometry]:
        return self.direct.results(x)

    def flops(self, arrays: Sequence[Geometry]) -> Any:
        return self.direct.flops(arrays)

    def variants(self, arrays: Sequence[Geometry], target: Target) -> list[Launch]:
        spare = math.prod(arrays[-1].shape[:-1]) - self.least_positions
        if is_at_least(spare, 0):
            return [self.launch(arrays, target)]
        if is_at_least(-1, spare):
            return [self.direct.launch(arrays, target)]
        return [
            self.launch(arrays, target)._replace(condition=spare + 1),
            self.direct.launch(arrays, target)._replace(condition=-spare),
        ]

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        patching, scalars = plan_patches(self.direct, self.schemes, arrays[0], arrays[-1], target)
        cost = self.flops(arrays) // 4
        return Launch(WinogradRecipe(patching), scalars, (), cost, layer=self.direct.layer)


class WinogradRecipe(NamedTuple):
    patching: Patching

    @property
    def plan(self) -> str:
        return str(self.patching)

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes) as trace:
            _FloatKernel(self.patching).run()
        return trace.kernel("winograd")


class _FloatKernel(PatchKernel):
    def __init__(self, patching: Patching) -> None:
        image = Image(2, SINGLE)
        self.plain = k.Array(buffer_parameter("plain", SINGLE))
        packed = k.Array(buffer_parameter("packed", SINGLE))
        super().__init__(patching, image, packed, SINGLE, add_product)

    def load(self, chunk: k.Chunk) -> k.Expr:
        return self.image.memory[chunk]

    def compute_results(self, number: k.Expr, start: k.Expr, results: k.Array) -> None:
        # Every product reaches the first or the last result of a row, and so shows in this sum.
        probe = k.Variable(k.constant(0, SINGLE, self.tile.lanes), "probe")
        for row, chunk, values in self.transformed_back(number, start):
            probe.set(probe.get() + (values[0] + values[-1]))
            for column, value in enumerate(values):
                results[row, column, chunk] = value
        with k.when(k.any_lane(~(abs(probe.get()) < math.inf))):
            self._redo(self.patch(number), start, results)

    def _redo(self, patch: Patch, start: k.Expr, results: k.Array) -> None:
        """By the definition, since the transforms spread what is not finite over a whole patch."""
        image, tile = self.image, self.tile
        vertical, horizontal = image.axes
        taps, columns = self.down.taps * self.across.taps, self.across.results
        for result in k.loop(self.down.results * columns * tile.vectors, name="result"):
            row = result // tile.vectors // columns
            column = result // tile.vectors % columns
            chunk = k.chunk(result % tile.vectors * tile.lanes, tile.lanes)
            total = k.Variable(k.constant(0, SINGLE, tile.lanes), "total")
            for tap in k.loop(taps, name="tap"):
                y = vertical.position(patch.row, row + tap // self.across.taps)
                x = horizontal.position(patch.column, column + tap % self.across.taps)
                pixel = patch.example * image.batch_step + y * vertical.step + x * horizontal.step
                first = (start * taps + tap * tile.width) * self.channels
                with k.when(vertical.holds(y) & horizontal.holds(x)):
                    for channel in k.loop(self.channels, name="channel"):
                        weight = self.plain[chunk.moved(first + channel * tile.width)]
                        element = image.memory[pixel + channel]
                        total.set(k.multiply_add(element, weight, total.get()))
            results[row, column, chunk] = total.get()
