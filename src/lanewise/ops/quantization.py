"""Integers that stand for reals, and the conversions to and from them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Operand
from lanewise.kernel.elementary import rounder
from lanewise.ops.geometry import Geometry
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


def quantize_element(
    x: k.Expr, scale: k.Expr, zero_point: k.Expr, lowest: Operand, highest: Operand
) -> k.Expr:
    """An int32 within the limits. The work is in float64, so that each result is rounded once."""
    wide = x.astype(DType.float64)
    steps = k.where(wide == wide, wide / scale, 0)
    clamped = k.minimum(k.maximum(steps, lowest - zero_point), highest - zero_point)
    # Adding this constant rounds half to even, and leaves the integer in the float's low bits.
    rounded = clamped + k.constant(rounder(DType.float64), DType.float64)
    return (rounded + zero_point).view(DType.int64).astype(DType.int32)


def dequantize_element(q: k.Expr, scale: k.Expr, zero_point: k.Expr) -> k.Expr:
    """A float64."""
    return (q.astype(DType.float64) - zero_point) * scale


class Convert(NamedTuple):
    """Quantize to an integer `dtype`, or dequantize to a floating one."""

    quantization: Quantization
    dtype: DType

    def results(self, source: Geometry, *others: Geometry) -> list[Geometry]:
        if self.dtype.is_float:
            check_quantized(source.dtype, "the dtype of q")
        return [Geometry.dense(source.shape, self.dtype, source.order)]

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        # Every program imports this file, and many never need the generator of maps.
        from lanewise.ops.elementwise import launch_elementwise

        scale, zero_point = self.quantization.scale, float(self.quantization.zero_point)
        numbers = {"scale": scale, "zero_point": zero_point}
        if self.dtype.is_float:
            return launch_elementwise(dequantize_element, arrays, numbers, target)
        function = partial(quantize_element, lowest=self.dtype.lowest, highest=self.dtype.highest)
        return launch_elementwise(function, arrays, numbers, target)
