"""Operators that only rearrange, cut or join their input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lanewise.frontends.models import operands
from lanewise.frontends.models.operands import axes_of, axis_of, fixed_list, scalar
from lanewise.frontends.models.slicing import (
    permuted,
    positions_in,
    reshape_to,
    slice_between,
    split_into,
    tiled,
    without_axes,
)
from lanewise.frontends.models.source import ModelError
from lanewise.frontends.onnx.registry import choice, translates
from lanewise.graph.nodes import Value, require_at_least, require_equal
from lanewise.graph.types import INT64
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import Size, ceiling_divide
from lanewise.ops.composites import shapes
from lanewise.ops.primitives.movement import broadcast_shape, broadcast_to, reshape
from lanewise.ops.primitives.sources import literal


@translates("Identity")
def identity(x: Any) -> Any:
    return x


@translates("Reshape")
def reshape_(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    return reshape_to(x, shape, copies_zeros=not allowzero)


@translates("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    split = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return reshape(x, (math.prod(x.shape[:split]), math.prod(x.shape[split:])))


@translates("Squeeze")
def squeeze(x: Value, given: Value | None = None, *, axes: Sequence[int] = ()) -> Value:
    return without_axes(x, fixed_list(given or axes, "axes"))


@translates("Unsqueeze")
def unsqueeze(x: Value, given: Value | None = None, *, axes: Sequence[int] = ()) -> Value:
    chosen = fixed_list(given or axes, "axes")
    return shapes.unsqueeze(x, *axes_of(chosen, x.ndim + len(chosen)))


translates("Transpose")(permuted)


@translates("Expand")
def expand(x: Value, shape: Value) -> Value:
    wanted = operands.sizes(shape, "shape")
    result = broadcast_shape(x.shape, tuple(wanted))
    for size, length in zip(reversed(wanted), reversed(result), strict=False):
        if size != length:  # It is either 1 or the same.
            mismatch = (size - 1) * (size - length)
            require_equal(mismatch, 0, f"the shape {x.shape} cannot expand to {tuple(wanted)}")
    return broadcast_to(x, result)


translates("Tile")(tiled)


@translates("Concat")
def concatenate(*parts: Value, axis: int) -> Value:
    # Exporters start a cache as an empty tensor of any shape.
    filled = [part for part in parts if part.size != 0 or part.ndim == parts[-1].ndim]
    return shapes.concatenate(filled, axis_of(axis, filled[0].ndim))


@translates("Split")
def split(
    x: Value,
    given: Value | None = None,
    *,
    axis: int = 0,
    split: Sequence[int] = (),
    num_outputs: int | None = None,
    outputs: Sequence[bool],
) -> tuple[Value, ...]:
    axis, count = axis_of(axis, x.ndim), len(outputs)
    lengths = operands.sizes(given or split, "split")
    if not lengths:
        length = ceiling_divide(x.shape[axis], count)
        last = length if num_outputs is None else x.shape[axis] - length * (count - 1)
        lengths = [*[length] * (count - 1), last]
    if len(lengths) != count or num_outputs not in (None, count):
        raise ModelError(f"it has {count} outputs, but another number of parts")
    return tuple(split_into(x, axis, lengths))


@translates("Slice")
def slice_by_attributes(
    x: Value, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] = ()
) -> Value:
    return slice_(x, starts, ends, axes)


@translates("Slice", since=10)
def slice_(
    x: Value,
    starts: Value | Sequence[int],
    ends: Value | Sequence[int],
    axes: Value | Sequence[int] | None = None,
    steps: Value | None = None,
) -> Value:
    firsts, stops = positions_in(starts), positions_in(ends)
    chosen = axes_of(fixed_list(axes, "axes") or range(len(firsts)), x.ndim)
    strides = fixed_list(steps, "steps") or [1] * len(chosen)
    if 0 in strides or not len(firsts) == len(stops) == len(chosen) == len(strides):
        raise ArgumentError("it needs a start, an end and a step other than 0 for each axis")
    for axis, start, end, step in zip(chosen, firsts, stops, strides, strict=True):
        x = slice_between(x, axis, start, end, step, keeps_first=True)
    return x


@translates("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    require_at_least(blocksize, 1, "its blocksize must be positive")
    batch, channels, height, width = x.shape
    depth = channels // (blocksize * blocksize)
    blocks: Sequence[Size]
    if choice("mode", mode, "DCR CRD") == "DCR":
        blocks, order = (blocksize, blocksize, depth), (0, 3, 4, 1, 5, 2)
    else:
        blocks, order = (depth, blocksize, blocksize), (0, 1, 4, 2, 5, 3)
    moved = shapes.transpose(reshape(x, (batch, *blocks, height, width)), order)
    return reshape(moved, (batch, depth, height * blocksize, width * blocksize))


@translates("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    require_at_least(blocksize, 1, "its blocksize must be positive")
    batch, channels, height, width = x.shape
    blocks = reshape(
        x, (batch, channels, height // blocksize, blocksize, width // blocksize, blocksize)
    )
    order = (0, 3, 5, 1, 2, 4) if choice("mode", mode, "DCR CRD") == "DCR" else (0, 1, 3, 5, 2, 4)
    shape = (batch, channels * blocksize * blocksize, height // blocksize, width // blocksize)
    return reshape(shapes.transpose(blocks, order), shape)


@translates("Trilu")
def triangle(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    require_at_least(x.ndim, 2, "its input must have at least two axes")
    diagonal = literal(0, INT64) if k is None else scalar(k, "k")
    return shapes.triangle(x, diagonal, is_upper=bool(upper))
