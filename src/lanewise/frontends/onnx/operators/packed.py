"""`DequantizePacked`, for the GGUF formats whose blocks have 32 elements."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lanewise.frontends.models.operands import require_shape, sizes
from lanewise.frontends.models.source import ModelError, UnsupportedError
from lanewise.frontends.onnx.registry import translates
from lanewise.frontends.onnx.tensors import element_type
from lanewise.graph.nodes import Value
from lanewise.graph.types import FLOAT32, INT64, is_floating
from lanewise.ops.composites.shapes import concatenate, slice_axis, take
from lanewise.ops.primitives.elementwise import bit_cast, cast, elementwise
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import constant, iota

_BLOCK = 32
_BLOCK_BYTES = {
    "gguf:q4_0": 18,
    "gguf:q4_1": 20,
    "gguf:q5_0": 22,
    "gguf:q5_1": 24,
    "gguf:q8_0": 34,
    "gguf:q8_1": 36,
    "gguf:iq4_nl": 18,
    "gguf:mxfp4": 17,
}
_UNEVEN_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _half_at(blocks: Value, start: int) -> Value:
    low, high = (cast(slice_axis(blocks, 1, start + byte, 1), np.uint16) for byte in range(2))
    return cast(bit_cast(low + high * 256, np.dtype(np.float16)), FLOAT32)


def _nibbles(blocks: Value) -> Value:
    """The last 16 bytes hold the first half of a block in their low bits."""
    pairs = slice_axis(blocks, 1, blocks.shape[1] - 16, 16)
    return concatenate([pairs % 16, pairs // 16], 1)


def _five_bits(blocks: Value) -> Value:
    """The four bytes before the nibbles hold each element's fifth bit."""
    places = iota([_BLOCK], 0)
    flags = take(slice_axis(blocks, 1, blocks.shape[1] - 20, 4), places // 8, 1)
    return _nibbles(blocks) + elementwise("right_shift", flags, cast(places % 8, np.uint8)) % 2 * 16


def _looked_up(levels: Sequence[int], codes: Value) -> Value:
    return take(constant(np.array(levels, FLOAT32)), cast(codes, INT64), 0)


def _decoded(blocks: Value, name: str) -> Value:
    if name == "mxfp4":
        exponents = cast(slice_axis(blocks, 1, 0, 1), float) - 128
        scales = cast(elementwise("exp2", exponents), FLOAT32)
        return _looked_up(_DOUBLED_FLOAT4, _nibbles(blocks)) * scales
    scales = _half_at(blocks, 0)
    if name == "iq4_nl":
        return _looked_up(_UNEVEN_LEVELS, _nibbles(blocks)) * scales
    if name.startswith("q8"):
        codes = slice_axis(blocks, 1, blocks.shape[1] - _BLOCK, _BLOCK)
        return cast(bit_cast(codes, np.dtype(np.int8)), FLOAT32) * scales
    codes, middle = (_nibbles(blocks), 8) if name.startswith("q4") else (_five_bits(blocks), 16)
    if name.endswith("_0"):
        return (cast(codes, FLOAT32) - middle) * scales
    return cast(codes, FLOAT32) * scales + _half_at(blocks, 2)


@translates("DequantizePacked", since=29)
def dequantize_packed(
    x: Value, *, format: str, shape: Sequence[int], output_dtype: int = 1
) -> Value:
    if format not in _BLOCK_BYTES:
        raise UnsupportedError(f"its format is {format!r}, and not one of {list(_BLOCK_BYTES)}")
    dtype = element_type(output_dtype, "its result")
    if not shape or shape[-1] % _BLOCK or not is_floating(dtype):
        raise ModelError(f"its result must be of floats, in rows that are multiples of {_BLOCK}")
    count = math.prod(sizes(shape, "shape")) // _BLOCK
    width = _BLOCK_BYTES[format]
    require_shape(x, [count * width], "input")
    decoded = _decoded(reshape(x, (count, width)), format.removeprefix("gguf:"))
    return reshape(cast(decoded, dtype), shape)
