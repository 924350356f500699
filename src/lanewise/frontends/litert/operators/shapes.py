"""Operators that rearrange, join or pad their input. Quantized elements move as they are."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from tflite import MirrorPadMode

from lanewise.frontends.litert.operators.elementwise import require_one_dtype
from lanewise.frontends.litert.quantization import have_same_quantization, zero_point
from lanewise.frontends.litert.registry import translates
from lanewise.frontends.litert.scope import OperatorCall
from lanewise.frontends.models import slicing
from lanewise.frontends.models.known import KnownTensor
from lanewise.frontends.models.operands import (
    axes_of,
    axis_of,
    fixed_integer,
    fixed_integers,
    require_rank,
    scalar,
    sizes,
)
from lanewise.graph.nodes import Value, require_at_least, require_equal
from lanewise.graph.types import INT64
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import Size, larger
from lanewise.ops.composites import shapes
from lanewise.ops.primitives.movement import IndexMap, Move, broadcast_to, reshape, scatter
from lanewise.ops.primitives.sources import literal


@translates("RESHAPE")
def reshape_to(x: Value, shape: Value | None = None, *, new_shape: Sequence[int] = ()) -> Value:
    """The option counts only if the operand is no vector. In old files its [0] means a scalar."""
    if shape is None or shape.ndim != 1 or shape.dtype.kind != "i":
        wanted = () if tuple(new_shape) == (0,) else new_shape
        shape = KnownTensor.of_sizes(wanted, [len(wanted)], INT64).value()
    return slicing.reshape_to(x, shape, copies_zeros=False)


@translates("SQUEEZE")
def squeeze(x: Value, *, squeeze_dims: Sequence[int] = ()) -> Value:
    return slicing.without_axes(x, sorted({axis_of(axis, x.ndim) for axis in squeeze_dims}))


@translates("EXPAND_DIMS")
def expand_dims(x: Value, axis: Value) -> Value:
    return shapes.unsqueeze(x, axis_of(fixed_integer(axis, "axis"), x.ndim + 1))


@translates("TRANSPOSE")
def transpose(x: Value, order: Value) -> Value:
    return slicing.permuted(x, perm=fixed_integers(order, "permutation"))


translates("TILE")(slicing.tiled)


@translates("BROADCAST_TO")
def broadcast(x: Value, shape: Value) -> Value:
    return broadcast_to(x, sizes(shape, "shape"))


@translates("REVERSE_V2")
def reverse(x: Value, axes: Value) -> Value:
    for axis in axes_of(fixed_integers(axes, "axes"), x.ndim):
        x = shapes.flip(x, axis)
    return x


@translates("CONCATENATION")
def concatenate(*parts: Value, call: OperatorCall, axis: int = 0) -> Value:
    """A part with another scale than the result's is quantized again."""
    rescaled = [
        part
        if have_same_quantization(call.input(position), call.output())
        else call.finished(call.real(position, part))
        for position, part in enumerate(parts)
    ]
    require_one_dtype(*rescaled)
    vectors = [part if part.ndim else shapes.unsqueeze(part, 0) for part in rescaled]
    return shapes.concatenate(vectors, axis_of(axis, vectors[0].ndim))


@translates("PACK")
def pack(*parts: Value, axis: int = 0) -> Value:
    require_one_dtype(*parts)
    for part in parts:
        require_rank(part, parts[0].ndim, "input")
    return shapes.stack(parts, axis_of(axis, parts[0].ndim + 1))


def _widths(x: Value, paddings: Value, count: int) -> tuple[list[Size], list[Size]]:
    """Those before the axes, and those after them."""
    widths = sizes(paddings, "paddings")
    require_equal(len(widths), 2 * count, f"its paddings do not fit the shape {x.shape}")
    return widths[::2], widths[1::2]


@translates("PAD", "PADV2")
def pad(x: Value, paddings: Value, value: Value | None = None, *, call: OperatorCall) -> Value:
    fill = literal(zero_point(call.output()), x.dtype) if value is None else scalar(value, "value")
    return shapes.pad(x, *_widths(x, paddings, x.ndim), fill)


@translates("MIRROR_PAD")
def mirror_pad(x: Value, paddings: Value, *, mode: int = MirrorPadMode.REFLECT) -> Value:
    kind = "reflect" if mode == MirrorPadMode.REFLECT else "symmetric"
    for axis, (before, after) in enumerate(zip(*_widths(x, paddings, x.ndim), strict=True)):
        x = shapes.pad_from_itself(x, axis, before, after, kind)
    return x


@translates("DILATE")
def dilate(x: Value, dilations: Value, fill: Value) -> Value:
    steps = fixed_integers(dilations, "dilations")
    if len(steps) != x.ndim or min(steps, default=1) < 1:
        raise ArgumentError("it needs a positive dilation for each axis")
    shape = [larger((size - 1) * step + 1, 0) for size, step in zip(x.shape, steps, strict=True)]
    moves = tuple((Move(axis, step),) for axis, step in enumerate(steps))
    return scatter(broadcast_to(scalar(fill, "value"), shape), x, IndexMap((0,) * x.ndim, moves))


@translates("DEPTH_TO_SPACE")
def depth_to_space(x: Value, *, block_size: int) -> Value:
    require_rank(x, 4, "input")
    require_at_least(block_size, 1, "its block size must be positive")
    batch, height, width, channels = x.shape
    depth = channels // (block_size * block_size)
    blocks = reshape(x, (batch, height, width, block_size, block_size, depth))
    moved = shapes.transpose(blocks, (0, 1, 3, 2, 4, 5))
    return reshape(moved, (batch, height * block_size, width * block_size, depth))


@translates("SPACE_TO_DEPTH")
def space_to_depth(x: Value, *, block_size: int) -> Value:
    require_rank(x, 4, "input")
    require_at_least(block_size, 1, "its block size must be positive")
    batch, height, width, channels = x.shape
    blocks = reshape(
        x, (batch, height // block_size, block_size, width // block_size, block_size, channels)
    )
    moved = shapes.transpose(blocks, (0, 1, 3, 2, 4, 5))
    return reshape(
        moved,
        (batch, height // block_size, width // block_size, block_size * block_size * channels),
    )


def _block_sides(x: Value, block_shape: Value) -> list[int]:
    sides = fixed_integers(block_shape, "block shape")
    if len(sides) != x.ndim - 2 or min(sides, default=0) < 1:
        raise ArgumentError(f"blocks of {sides} do not fit the shape {x.shape}")
    return sides


@translates("SPACE_TO_BATCH_ND")
def space_to_batch(x: Value, block_shape: Value, paddings: Value, *, call: OperatorCall) -> Value:
    """Each place in a block becomes a batch of its own."""
    sides = _block_sides(x, block_shape)
    rank = len(sides)
    before, after = _widths(x, paddings, rank)
    fill = literal(zero_point(call.output()), x.dtype)
    padded = shapes.pad(x, (0, *before, 0), (0, *after, 0), fill)
    batch, *lengths, channels = padded.shape
    counts = [length // side for length, side in zip(lengths, sides, strict=True)]
    blocks = reshape(padded, (batch, *itertools.chain(*zip(counts, sides, strict=True)), channels))
    order = (*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank + 2, 2))
    return reshape(shapes.transpose(blocks, order), (batch * math.prod(sides), *counts, channels))


@translates("BATCH_TO_SPACE_ND")
def batch_to_space(x: Value, block_shape: Value, crops: Value) -> Value:
    sides = _block_sides(x, block_shape)
    rank = len(sides)
    batch = x.shape[0] // math.prod(sides)
    blocks = reshape(x, (*sides, batch, *x.shape[1:]))
    interleaved = itertools.chain(*((rank + 1 + axis, axis) for axis in range(rank)))
    lengths = [count * side for count, side in zip(x.shape[1:-1], sides, strict=True)]
    moved = shapes.transpose(blocks, (rank, *interleaved, 2 * rank + 1))
    result = reshape(moved, (batch, *lengths, x.shape[-1]))
    for axis, (before, after) in enumerate(zip(*_widths(x, crops, rank), strict=True), 1):
        kept = result.shape[axis] - before - after
        require_at_least(kept, 0, f"its crops remove more than all of axis {axis}")
        result = shapes.slice_axis(result, axis, before, kept)
    return result
