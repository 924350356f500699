"""Fourier transforms. By definition each is a product with a matrix of roots of unity."""

from __future__ import annotations

import math

import numpy as np

from lanewise.graph.definitions import composite, implements, options_as_operator
from lanewise.graph.nodes import Value
from lanewise.graph.types import FLOAT64, element_of, part_dtype
from lanewise.ir.dtypes import DType
from lanewise.ir.sizes import Size, larger, smaller
from lanewise.ops.composites.linear_algebra import matmul
from lanewise.ops.composites.shapes import (
    full,
    move_axis,
    pad,
    pad_from_itself,
    slice_axis,
    with_size,
)
from lanewise.ops.fourier.operator import Transform, compute_dtype
from lanewise.ops.fourier.overlap_add import OverlapAdd
from lanewise.ops.fourier.short_time import Frames
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.movement import IndexMap, Move, broadcast_to, scatter, view
from lanewise.ops.primitives.sources import iota, literal, size_value

_COMPLEX128 = np.dtype(np.complex128)
_NUMPY_PAD_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@composite
def transform(x: Value, *others: Value, options: Transform) -> tuple[Value, ...]:
    """The transform along one axis. A split one takes and gives real and imaginary arrays."""
    source, kind = part_dtype(x.dtype), options.kind
    real = source if source.is_float else DType.float64
    if others:
        x = elementwise("complex", cast(x, FLOAT64), cast(others[0], FLOAT64))
    length = options.length_for(x.shape[options.axis])
    half = length // 2 + 1
    used = smaller(x.shape[options.axis], half if kind == "to_real" else length)
    rows = move_axis(slice_axis(cast(x, _COMPLEX128), options.axis, 0, used), options.axis, -1)
    if kind == "to_real":  # Each bin but the ends stands for its mirror image too.
        bins = iota([used], 0)
        is_end = elementwise("equal", bins, 0) | elementwise("equal", bins * 2, size_value(length))
        rows = where(is_end, cast(elementwise("real", rows), _COMPLEX128), rows * 2)
    roots = _roots(used, half if kind == "from_real" else length, length, options.inverse)
    scale = elementwise("power", cast(size_value(length), FLOAT64), -options.power)
    result = move_axis(matmul(rows, roots) * cast(scale, _COMPLEX128), -1, options.axis)
    if kind in ("complex", "from_real"):
        return (cast(result, element_of(compute_dtype(real), is_complex=True)),)
    parts = ("real", "imag") if others else ("real",)
    return tuple(cast(elementwise(part, result), real.numpy) for part in parts)


def _roots(rows: Size, columns: Size, length: Size, is_inverse: bool) -> Value:
    powers = iota([rows, 1], 0) * iota([columns], 0) % size_value(length)
    turn = math.tau if is_inverse else -math.tau
    angles = cast(powers, FLOAT64) * turn / cast(size_value(length), FLOAT64)
    return elementwise("complex", elementwise("cos", angles), elementwise("sin", angles))


def _frames_map(rank: int, hop: int) -> IndexMap:
    """From (..., frames, size) to (..., samples)."""
    starts, moves = IndexMap.identity(rank)
    return IndexMap(starts, (*moves[:-1], (Move(rank - 1, hop),), moves[-1]))


@composite
def short_time_transform(signals: Value, window: Value, *, options: Frames) -> Value:
    """Gives (..., frames, frequencies)."""
    last = signals.ndim - 1
    (size,) = window.shape
    samples = cast(signals, window.dtype)
    if options.mode == "constant":
        widths = with_size((0,) * signals.ndim, last, options.padding)
        samples = pad(samples, widths, widths, literal(0, window.dtype))
    else:
        mode = _NUMPY_PAD_MODES[options.mode]
        samples = pad_from_itself(samples, last, options.padding, options.padding, mode)
    shape = (*signals.shape[:-1], (samples.shape[-1] - size) // options.hop + 1, size)
    frames = view(samples, shape, _frames_map(signals.ndim, options.hop))
    return transform(frames * window, options=Transform("from_real", last + 1, None))[0]


@composite
def overlap_add(frames: Value, window: Value, *, options: OverlapAdd) -> Value:
    """Adds up windowed (..., frames, size), and divides by the window's overlapped squares."""
    *batch, count, size = frames.shape
    covered = (count - 1) * options.hop + size
    shape = (*batch, larger(covered, options.start + options.length))

    def added(patch: Value) -> Value:
        index = _frames_map(len(shape), options.hop)
        total = scatter(full(shape, 0, frames.dtype), patch, index, combine="add")
        return slice_axis(total, len(batch), options.start, options.length)

    weights = added(broadcast_to(window * window, frames.shape))
    return where(weights > 0, added(frames * window) / weights, 0)


implements(transform)(options_as_operator)
implements(short_time_transform)(options_as_operator)
implements(overlap_add)(options_as_operator)
