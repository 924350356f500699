"""Integers that stand for reals, and the conversions to and from them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.statements import Function
from lanewise.kernel.elementary import rounder
from lanewise.kernel.trace import scalar_parameter, tracing
from lanewise.ops.elementwise import tiles
from lanewise.ops.geometry import Geometry, spans_in_place
from lanewise.ops.layout import Structure, elementwise
from lanewise.ops.numbers import real_number
from lanewise.runtime.launch import Launch

QUANTIZED = (DType.uint8, DType.int8, DType.uint16, DType.int16, DType.int32)


@dataclass(frozen=True)
class Quantization:
    """An integer q stands for `scale * (q - zero_point)`."""

    scale: float
    zero_point: int = 0

    def __post_init__(self) -> None:
        scale, zero_point = (
            real_number(self.scale, "scale"),
            real_number(self.zero_point, "zero_point"),
        )
        if scale <= 0:
            raise ValueError(f"scale is {self.scale}, but must be above 0")
        if not (zero_point.is_integer() and abs(zero_point) <= 2**40):
            raise ValueError(
                f"zero_point is {self.zero_point}, but must be a whole number within ±2**40"
            )
        object.__setattr__(self, "scale", scale)
        object.__setattr__(self, "zero_point", int(zero_point))


def check_quantized(dtype: DType, argument: str) -> None:
    if dtype not in QUANTIZED:
        choices = ", ".join(QUANTIZED)
        raise TypeError(f"{argument} is {dtype}, but quantized data must be one of {choices}")


def _saturate(steps: k.Expr, zero_point: k.Expr, dtype: DType) -> k.Expr:
    """Round half to even, add the zero point, and clamp to `dtype`. `steps` is never NaN."""
    magic = k.constant(rounder(steps.dtype), steps.dtype)
    clamped = k.minimum(k.maximum(steps, dtype.lowest - zero_point), dtype.highest - zero_point)
    return ((clamped + magic) + zero_point).view(steps.dtype.signed).astype(dtype)


def convert(element: k.Expr, scale: k.Expr, zero_point: k.Expr, dtype: DType) -> k.Expr:
    value = element.astype(DType.float64)
    if dtype.is_float:
        return ((value - zero_point) * scale).astype(dtype)
    return _saturate(k.where(value == value, value / scale, 0), zero_point, dtype)


class Convert(NamedTuple):
    """Quantize to an integer `dtype`, or dequantize to a floating one."""

    quantization: Quantization
    dtype: DType

    def results(self, source: Geometry, *others: Geometry) -> list[Geometry]:
        if self.dtype.is_float:
            check_quantized(source.dtype, "the dtype of q")
        return [Geometry.dense(source.shape, self.dtype, source.order)]

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        source, result = arrays
        layout = elementwise(source, result)
        scale, zero_point = self.quantization.scale, float(self.quantization.zero_point)
        scalars = {"scale": scale, "zero_point": zero_point, **layout.arguments}
        recipe = ConvertRecipe(source.dtype, self.dtype, layout.structure)
        return Launch(recipe, scalars, spans_in_place(source, result), 4 * source.size)


class ConvertRecipe(NamedTuple):
    source: DType
    result: DType
    structure: Structure

    @property
    def plan(self) -> str:
        return "elementwise: one pass, in float64, so that each result is rounded once"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes, target.group) as trace:
            (rows, length), (x, out) = self.structure.declare(x=self.source, out=self.result)
            scale, zero_point = (
                scalar_parameter(name, DType.float64) for name in ("scale", "zero_point")
            )
            for at, piece in tiles(self.structure, rows, length, k.lanes(DType.float32)):
                out.store(at, piece, convert(x.load(at, piece), scale, zero_point, self.result))
        return trace.kernel("dequantize" if self.result.is_float else "quantize")
