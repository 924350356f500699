"""Fourier transforms and filter banks. A complex number is a last axis of two real ones."""

from __future__ import annotations

from lanewise.frontends.models.operands import (
    axis_of,
    fixed_number,
    known_sizes,
    require_rank,
    require_shape,
    scalar,
    sizes,
)
from lanewise.frontends.onnx.registry import translates
from lanewise.frontends.onnx.tensors import element_type
from lanewise.graph.nodes import Value, require_at_least
from lanewise.graph.types import FLOAT64, working_dtype
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import Size, smaller
from lanewise.ops.composites.fourier import short_time_transform, transform
from lanewise.ops.composites.shapes import element_at, full, pad, slice_axis, stack, with_size
from lanewise.ops.fourier.operator import Transform
from lanewise.ops.fourier.plan import MOST_POINTS
from lanewise.ops.fourier.short_time import Frames
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.movement import IndexMap, Move, view
from lanewise.ops.primitives.sources import iota, literal, size_value


def _numbers(x: Value) -> Value:
    """Real or complex, in the working type."""
    if x.ndim < 2 or int(x.shape[-1]) not in (1, 2):
        raise ArgumentError(f"its input has the shape {x.shape}, which must end in 1 or 2")
    wide = cast(x, working_dtype(x.dtype))
    parts = [element_at(wide, x.ndim - 1, part) for part in range(x.shape[-1])]
    return parts[0] if len(parts) == 1 else elementwise("complex", *parts)


def _parts(x: Value, like: Value) -> Value:
    names = ("real", "imag") if x.dtype.kind == "c" else ("real",)
    return stack([cast(elementwise(name, x), like.dtype) for name in names], x.ndim)


def _complex(x: Value) -> Value:
    return x if x.dtype.kind == "c" else elementwise("complex", x, 0)


def _fitted(x: Value, axis: int, length: Size) -> Value:
    """Cut, or padded with zeros."""
    kept = smaller(x.shape[axis], length)
    zeros = (0,) * x.ndim
    after = with_size(zeros, axis, length - kept)
    return pad(slice_axis(x, axis, 0, kept), zeros, after, literal(0, x.dtype))


def _checked_length(length: int) -> int:
    if not 1 <= length <= MOST_POINTS:
        raise ArgumentError(f"its transform's length is {length}, but must be from 1 to 2**30")
    return length


@translates("DFT")
def fourier_transform_with_an_axis_attribute(
    x: Value, length: Value | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Value:
    numbers, axis = _numbers(x), axis_of(axis, x.ndim)
    require_at_least(numbers.ndim, axis + 1, "its axis must not be the last")
    kind = "complex"
    if onesided:
        kind = "to_real" if inverse else "from_real"
    if onesided and (numbers.dtype.kind == "c") != bool(inverse):
        raise ArgumentError("a one-sided transform takes reals, and its inverse complex numbers")
    options = Transform(kind, axis, None, inverse=bool(inverse), power=1.0 if inverse else 0.0)
    points = fixed_number(length, "dft_length") if length else options.length_for(x.shape[axis])
    options = options._replace(length=_checked_length(int(points)))
    if not isinstance(numbers.shape[axis], int):  # The kernel's plan depends on this length.
        numbers = _fitted(numbers, axis, points // 2 + 1 if kind == "to_real" else points)
    source = numbers if onesided else _complex(numbers)
    return _parts(transform(source, options=options)[0], x)


@translates("DFT", since=20)
def fourier_transform(
    x: Value, length: Value | None = None, axis: Value | None = None, **options: int
) -> Value:
    chosen = -2 if axis is None else fixed_number(axis, "axis")
    return fourier_transform_with_an_axis_attribute(x, length, axis=chosen, **options)


@translates("STFT")
def short_time_fourier_transform(
    x: Value,
    step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    require_rank(x, 3, "signal")
    signals = _numbers(x)
    hop = fixed_number(step, "frame_step")
    batch, samples = signals.shape
    size = window.size if window else samples
    size = _checked_length(
        fixed_number(frame_length, "frame_length") if frame_length else int(size)
    )
    require_at_least(hop, 1, "its frame_step must be positive")
    require_at_least(samples, size, f"its signal is shorter than a frame of {size}")
    weights = cast(window or full([size], 1, x.dtype), working_dtype(x.dtype))
    require_shape(weights, [size], "window")
    if onesided and signals.dtype.kind == "c":
        raise ArgumentError("a one-sided transform takes only a real signal")
    if onesided:
        return _parts(short_time_transform(signals, weights, options=Frames(hop, 0, "constant")), x)
    index = IndexMap((0, 0), ((Move(0),), (Move(1, hop),), (Move(1),)))
    frames = view(signals, (batch, (samples - size) // hop + 1, size), index)
    source = _complex(frames * cast(weights, frames.dtype))
    return _parts(transform(source, options=Transform("complex", 2, size))[0], x)


@translates("MelWeightMatrix")
def mel_weights(
    band_count: Value,
    dft_length: Value,
    sample_rate: Value,
    lowest: Value,
    highest: Value,
    *,
    output_datatype: int = 1,
) -> Value:
    """Each band is a triangle, whose three corners are whole bins."""
    (bands,), (points,) = (
        sizes(known_sizes(operand) or operand, "size") for operand in (band_count, dft_length)
    )
    rate, low, high = (
        cast(scalar(operand, "rate"), FLOAT64) for operand in (sample_rate, lowest, highest)
    )
    # A mel is a multiple of this logarithm, and the factor cancels.
    start, end = (elementwise("log1p", hertz / 700) for hertz in (low, high))
    spacing = (end - start) / cast(size_value(bands + 2), FLOAT64)

    def corner(offset: int) -> Value:
        pitch = cast(iota([bands], 0, offset), FLOAT64) * spacing + start
        return elementwise("expm1", pitch) * 700 * cast(size_value(points + 1), FLOAT64) // rate

    left, centre, right = map(corner, range(3))
    bins = cast(iota([points // 2 + 1, 1], 0), FLOAT64)
    slope = where(bins < centre, (bins - left) / (centre - left), (right - bins) / (right - centre))
    weights = where(elementwise("equal", bins, centre), 1, elementwise("fmax", slope, 0))
    return cast(weights, element_type(output_datatype, "its result"))
