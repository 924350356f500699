"""Integers that stand for reals, and the conversions to and from them."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.errors import ArgumentError
from lanewise.ir.expressions import Operand, apply
from lanewise.kernel.elementary import rounder
from lanewise.ops.geometry import Geometry
from lanewise.ops.numbers import real_number
from lanewise.runtime.launch import Launch

QUANTIZED = (DType.uint8, DType.int8, DType.uint16, DType.int16, DType.int32)


@dataclass(frozen=True, repr=False)
class Quantization:
    """An integer q stands for `scale * (q - zero_point)`.

    With an `axis`, each channel along it has its own scale and zero point, and both are kept
    as tuples. Either may be given as one number, which then serves every channel.
    """

    scale: Any
    zero_point: Any = 0
    axis: int | None = None

    def __post_init__(self) -> None:
        if self.axis is None:
            if math.prod(np.shape(self.scale)) > 1 or math.prod(np.shape(self.zero_point)) > 1:
                raise TypeError(
                    "scale and zero_point must each be one real number, unless axis says where "
                    "their channels lie"
                )
            object.__setattr__(self, "scale", _checked_scale(self.scale))
            object.__setattr__(self, "zero_point", _checked_zero_point(self.zero_point))
            return
        if isinstance(self.axis, bool) or not isinstance(self.axis, numbers.Integral):
            raise TypeError(f"axis is {self.axis!r}, but must be an integer or None")
        scales, zero_points = _for_each_channel(self.scale, self.zero_point)
        object.__setattr__(self, "scale", tuple(map(_checked_scale, scales)))
        object.__setattr__(self, "zero_point", tuple(map(_checked_zero_point, zero_points)))
        object.__setattr__(self, "axis", int(self.axis))

    def channel_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The shape in which the scales broadcast against an array that they must fit."""
        if self.axis is None:
            return ()
        if not -len(shape) <= self.axis < len(shape):
            raise np.exceptions.AxisError(self.axis, len(shape), "quantization")
        if shape[self.axis] != len(self.scale):
            raise ArgumentError(
                f"quantization has {len(self.scale)} channels, but axis {self.axis} of the shape "
                f"{tuple(shape)} has {shape[self.axis]}"
            )
        return (len(self.scale), *[1] * (len(shape) - 1 - self.axis % len(shape)))

    def __repr__(self) -> str:
        axis = "" if self.axis is None else f", axis={self.axis}"
        return f"Quantization(scale={self.scale}, zero_point={self.zero_point}{axis})"


def _for_each_channel(scale: Any, zero_point: Any) -> tuple[list[Any], list[Any]]:
    shapes = {tuple(np.shape(given)) for given in (scale, zero_point)} - {()}
    shape = shapes.pop() if len(shapes) == 1 else ()
    if len(shape) != 1 or shape[0] == 0:
        raise ArgumentError(
            f"scale and zero_point have the shapes {tuple(np.shape(scale))} and "
            f"{tuple(np.shape(zero_point))}, but with an axis one must be a vector with an element "
            "for each channel, and the other such a vector or one number"
        )
    scales, zero_points = (
        list(given) if np.shape(given) else [given] * shape[0] for given in (scale, zero_point)
    )
    return scales, zero_points


def _checked_scale(given: Any) -> float:
    scale = real_number(given, "scale")
    if scale <= 0:
        raise ValueError(f"scale is {given}, but must be above 0")
    return scale


def _checked_zero_point(given: Any) -> int:
    zero_point = real_number(given, "zero_point")
    if not (zero_point.is_integer() and abs(zero_point) <= 2**40):
        raise ValueError(f"zero_point is {given}, but must be a whole number within ±2**40")
    return int(zero_point)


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


def quantize_byte(
    x: k.Expr, scale: k.Expr, zero_point: k.Expr, lowest: Operand, highest: Operand
) -> k.Expr:
    """The same, faster where `suits_bytes` holds and every element has one scale.

    A float32 product decides each element but those that it puts very near a half step, and NaNs.
    """
    single, reciprocal = DType.float32, 1 / scale
    is_normal = (reciprocal > 2.0**-100) & (reciprocal < 2.0**100)
    factor = k.where(is_normal, reciprocal, math.nan).astype(single)
    least, most = (lowest - zero_point).astype(single), (highest - zero_point).astype(single)
    steps = k.minimum(most, k.maximum(least, x.astype(single) * factor))
    shift = k.constant(rounder(single), single)
    rounded = steps + shift
    # The factor and the product were each rounded, which this covers twice over.
    error = k.maximum(abs(least), abs(most)) * 2.0**-22
    is_sure = abs(steps - (rounded - shift)) < 0.5 - error
    offset = k.minimum(k.maximum(zero_point, -(2.0**22)), 2.0**22).astype(DType.int32)
    quick = rounded.view(DType.int32) + (offset - shift.view(DType.int32))
    exact = quantize_element(x, scale, zero_point, lowest, highest)
    return apply("seldom", (~is_sure).astype(DType.int32), exact, quick)


def suits_bytes(source: DType, result: DType) -> bool:
    return source.is_float and source.bits <= 32 and result.bits == 8


def dequantize_element(q: k.Expr, scale: k.Expr, zero_point: k.Expr) -> k.Expr:
    """A float64."""
    return (q.astype(DType.float64) - zero_point) * scale


def _converted(source: Geometry, dtype: DType) -> Geometry:
    if dtype.is_float:
        check_quantized(source.dtype, "the dtype of q")
    return Geometry.dense(source.shape, dtype, source.order)


class Convert(NamedTuple):
    """Quantize to an integer `dtype`, or dequantize to a floating one."""

    quantization: Quantization
    dtype: DType

    def results(self, source: Geometry, *others: Geometry) -> list[Geometry]:
        return [_converted(source, self.dtype)]

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        # Every program imports this file, and many never need the generator of maps.
        from lanewise.ops.elementwise import launch_elementwise

        scale = self.quantization.scale
        zero_point = float(self.quantization.zero_point)
        arguments = {"scale": scale, "zero_point": zero_point}
        if self.dtype.is_float:
            return launch_elementwise(dequantize_element, arrays, arguments, target)
        quantize = quantize_byte if suits_bytes(arrays[0].dtype, self.dtype) else quantize_element
        function = partial(quantize, lowest=self.dtype.lowest, highest=self.dtype.highest)
        return launch_elementwise(function, arrays, arguments, target)


class ConvertChannels(NamedTuple):
    """As `Convert`, with float64 scales and zero points that broadcast against the source."""

    dtype: DType

    def results(self, source: Geometry, *others: Geometry) -> list[Geometry]:
        return [_converted(source, self.dtype)]

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        from lanewise.ops.elementwise import launch_broadcast

        if self.dtype.is_float:
            return launch_broadcast(dequantize_element, arrays, target)
        function = partial(quantize_element, lowest=self.dtype.lowest, highest=self.dtype.highest)
        return launch_broadcast(function, arrays, target)
