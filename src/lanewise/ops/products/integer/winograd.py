"""Winograd's 3 by 3 convolution of bytes, for CPUs that have no dot product of bytes.

F(2, 3) only adds and subtracts, once its weights are doubled along each axis. Its points then fit
in int16, and its results are exactly four times the sums.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.statements import Function
from lanewise.kernel.trace import buffer_parameter, tracing
from lanewise.ops.geometry import Geometry
from lanewise.ops.products.cook_toom import CookToom
from lanewise.ops.products.images import Image
from lanewise.ops.products.integer.dots import DotForm
from lanewise.ops.products.operator import PackedProduct
from lanewise.ops.products.patches import Patching, PatchKernel, plan_patches
from lanewise.runtime.launch import Launch

SCHEME = CookToom(results=2, taps=3)
FORM = DotForm(DType.int16, DType.int16)
GAIN_BITS = 2
# From the taps along one axis to the points, and from the points back to twice the taps.
_TO_POINTS = (2 * SCHEME.weight_matrix()).astype(np.int16)
TO_TAPS = np.array([[-1, 0, 0, 0], [0, 1, -1, 0], [0, 0, 0, 1]], np.int16)


def packed_points(filters: NDArray[Any], width: int) -> NDArray[np.int16]:
    """From (filters, 3, 3, channels) to the weights that `IntegerWinograd` takes."""
    count, _, _, channels = filters.shape
    widths = (0, -count % width), (0, 0), (0, 0), (0, channels % FORM.terms)
    filled = np.pad(filters.astype(np.int16), widths)
    pairs = filled.reshape(-1, width, *filled.shape[1:3], filled.shape[3] // FORM.terms, FORM.terms)
    taps = np.ascontiguousarray(pairs.transpose(0, 2, 3, 4, 1, 5))
    down = np.einsum("py,ny...->np...", _TO_POINTS, taps)
    points: NDArray[np.int16] = np.einsum("qx,npx...->npq...", _TO_POINTS, down)
    return np.ascontiguousarray(points).reshape(len(points), -1, *points.shape[3:])


class IntegerWinograd(NamedTuple):
    """Takes `x`, weights as (panels, points, pairs of channels, width, 2), and the padding."""

    product: PackedProduct
    title: str = "int8 convolution"

    def accepts(self, number: int, array: Geometry) -> bool:
        return self.product.accepts(number, array)

    def results(self, x: Geometry, *others: Geometry) -> list[Geometry]:
        return self.product.results(x._replace(dtype=DType.int32))

    def flops(self, arrays: Sequence[Geometry]) -> Any:
        return 2 * SCHEME.taps**2 * arrays[0].shape[-1] * arrays[-1].size

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        x, result = arrays[0], arrays[-1]
        patching, scalars = plan_patches(self.product, (SCHEME, SCHEME), x, result, target)
        recipe = IntegerWinogradRecipe(x.dtype, patching)
        return Launch(recipe, scalars, (), self.flops(arrays) // 8, layer=self.product.layer)


class IntegerWinogradRecipe(NamedTuple):
    dtype: DType
    patching: Patching

    @property
    def plan(self) -> str:
        return f"{self.patching}, with {FORM}"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes) as trace:
            _IntegerKernel(self.patching, self.dtype).run()
        return trace.kernel("int8_winograd")


class _IntegerKernel(PatchKernel):
    def __init__(self, patching: Patching, dtype: DType) -> None:
        image = Image(2, dtype)
        packed = k.Array(buffer_parameter("packed", FORM.stored))
        self.padding = k.Array(buffer_parameter("padding", dtype))[0].astype(FORM.x)
        super().__init__(patching, image, packed, DType.int32, FORM.add_word)

    def load(self, chunk: k.Chunk) -> k.Expr:
        vector = self.image.memory[chunk].astype(FORM.x)
        return vector if chunk.active is None else k.where(chunk.active > 0, vector, self.padding)

    def compute_results(self, number: k.Expr, start: k.Expr, results: k.Array) -> None:
        for row, chunk, values in self.transformed_back(number, start):
            for column, value in enumerate(values):
                results[row, column, chunk] = value >> GAIN_BITS
