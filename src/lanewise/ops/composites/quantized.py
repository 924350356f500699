"""How models hold reals as integers: `q` stands for `scale * (q - zero_point)`.

An importer spells a quantized operator as its float operator between `dequantize_linear` and
`quantize_linear`, and `transforms.quantized` turns that into integer arithmetic. A scale and a zero
point broadcast against the tensor, so they may be for all of it or for each slice.
"""

from __future__ import annotations

import numpy as np

from lanewise.codegen.targets import Target
from lanewise.graph.definitions import composite, implements
from lanewise.graph.nodes import Node, Value
from lanewise.graph.types import INT32, INT64, part_dtype, working_dtype
from lanewise.kernel.elementary import rounder
from lanewise.ops.composites.activations import clip
from lanewise.ops.composites.linear_algebra import matmul
from lanewise.ops.composites.shapes import slice_axis, stack, swap_last_axes, take, unsqueeze
from lanewise.ops.lookup import Lookup
from lanewise.ops.primitives.elementwise import bit_cast, cast, elementwise, where
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import constant, known_array, known_number
from lanewise.runtime.arrays import Host

INT8, UINT8 = np.dtype(np.int8), np.dtype(np.uint8)


def limits_in_steps(zero_point: Value, like: Value) -> tuple[Value, Value]:
    """The least and the greatest number of steps from the zero point, as floats."""
    limits, zero = part_dtype(zero_point.dtype), cast(zero_point, like.dtype)
    return limits.lowest - zero, limits.highest - zero


def rounded(steps: Value, zero_point: Value) -> Value:
    """For steps that are within their limits. Ties go to even, before the zero point is added."""
    if zero_point.dtype.itemsize > 2:
        wide = cast(elementwise("rint", steps), INT64) + cast(zero_point, INT64)
        return cast(wide, zero_point.dtype)
    # Adding this constant rounds, and leaves the integer in the float's low bits.
    magic = rounder(part_dtype(steps.dtype))
    whole = np.dtype(f"i{steps.dtype.itemsize}")
    zero = known_number(zero_point)
    if zero is not None and zero % 2 == 0:
        # An even zero point moves no tie, so it may be added first.
        shifted = steps + (cast(zero_point, steps.dtype) + magic)
        return cast(bit_cast(shifted, whole), zero_point.dtype)
    return cast(bit_cast(steps + magic, whole) + cast(zero_point, whole), zero_point.dtype)


def saturated(steps: Value, zero_point: Value) -> Value:
    """A NaN becomes the zero point."""
    numbers = where(elementwise("isnan", steps), 0, steps)
    return rounded(clip(numbers, *limits_in_steps(zero_point, steps)), zero_point)


@composite
def quantize_linear(x: Value, scale: Value, zero_point: Value) -> Value:
    """The result has the zero point's dtype, and the division is done in the scale's."""
    steps = cast(x, scale.dtype) / scale
    return saturated(cast(steps, working_dtype(steps.dtype)), zero_point)


@composite
def centre(q: Value, zero_point: Value) -> Value:
    """The steps from the zero point, in at least 32 bits."""
    wide = INT32 if np.can_cast(q.dtype, INT32) else INT64
    return cast(q, wide) - cast(zero_point, wide)


@composite
def dequantize_linear(q: Value, scale: Value, zero_point: Value) -> Value:
    """The result has the scale's dtype, which is float32 or float64."""
    return cast(centre(q, zero_point), scale.dtype) * scale


def dequantize_bias(bias: Value, source_scales: Host, weight_scales: Host) -> Value:
    """An integer bias is added to the sum of integer products, so it has that sum's scale."""
    scales = np.asarray(np.squeeze(source_scales * weight_scales))
    return dequantize_linear(bias, constant(scales), constant(np.zeros((), bias.dtype)))


@composite
def flip_sign(q: Value) -> Value:
    """An int8 plus 128, as a uint8, or the reverse."""
    flipped = elementwise("bitwise_xor", bit_cast(q, UINT8) if q.dtype == INT8 else q, 128)
    return flipped if q.dtype == INT8 else bit_cast(flipped, INT8)


@composite
def look_up(table: Value, q: Value, *, options: Lookup) -> Value:
    """The table's entry at the bits of each byte."""
    return take(table, cast(cast(q, UINT8), INT64), 0)


@implements(look_up, "cpu")
def if_a_table_fits_registers(node: Node, target: Target) -> Lookup | None:
    return node.attributes["options"] if target.has("avx512vbmi") or target.has("neon") else None


def unpack_bits(packed: Value, bits: int) -> Value:
    """Bytes as the unsigned fields that they hold, lowest first, along the last axis."""
    shifts, mask = range(0, 8, bits), (1 << bits) - 1
    array = known_array(packed)
    if array is not None:  # Folding would not let a constant grow.
        parts = np.stack([(array >> shift) & mask for shift in shifts], -1)
        return constant(parts.reshape(*array.shape[:-1], -1))
    fields = [elementwise("right_shift", packed, shift) & mask for shift in shifts]
    return reshape(stack(fields, packed.ndim), (*packed.shape[:-1], packed.shape[-1] * len(fields)))


@composite
def block_product(
    x: Value, packed: Value, scales: Value, zeros: Value, *, bits: int, may_round: bool
) -> Value:
    """Floats times a matrix that is stored as (columns, blocks of terms, bytes of unsigned fields).

    Each block has a scale and a zero point, both floats. The last may run past the end of `x`.
    With `may_round`, a kernel is allowed to round each block of `x` to 8 bits.
    """
    steps = cast(unpack_bits(packed, bits), x.dtype) - unsqueeze(zeros, 2)
    columns = reshape(
        steps * unsqueeze(scales, 2), (steps.shape[0], steps.shape[1] * steps.shape[2])
    )
    return matmul(x, swap_last_axes(slice_axis(columns, 1, 0, x.shape[-1])))
