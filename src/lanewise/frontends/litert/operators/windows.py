"""Convolutions and pools. LiteRT has its channels last, as the composites do."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from tflite import Padding

from lanewise.frontends.litert.operators.products import biased, product_operands
from lanewise.frontends.litert.registry import translates
from lanewise.frontends.litert.scope import OperatorCall
from lanewise.frontends.models.operands import LARGEST_WINDOW_OPTION, require_rank, sizes
from lanewise.frontends.models.source import ModelError
from lanewise.graph.nodes import Value, require_at_least, require_equal
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import Size, ceiling_divide
from lanewise.ops.composites import convolution, norms
from lanewise.ops.composites.convolution import channels_first, channels_last, convolve
from lanewise.ops.composites.shapes import transpose
from lanewise.ops.primitives.elementwise import elementwise
from lanewise.ops.sliding import Sliding, same_padding

# MediaPipe's options are a C struct of the padding and two strides, and count paddings from 1.
_TRANSPOSE_OPTIONS = struct.Struct("<3i")
_STRUCT_SAME = 1


def slidings(
    lengths: Sequence[Size],
    taps: Sequence[Size],
    padding: int,
    strides: Sequence[int],
    dilations: Sequence[int] = (1, 1),
) -> tuple[Sliding, ...]:
    """SAME gives a window for each stride, with any odd element of padding at the end."""
    counts = list(map(int, taps))
    steps = [*counts, *strides, *dilations]
    if min(steps) < 1 or max(steps) > LARGEST_WINDOW_OPTION:
        raise ArgumentError(
            "a window's size, stride or dilation is out of range: "
            f"they are {counts}, {list(strides)} and {list(dilations)}"
        )
    if padding not in (Padding.SAME, Padding.VALID):
        raise ModelError(f"its padding is {padding}, but must be SAME or VALID")
    axes = []
    for length, count, stride, dilation in zip(lengths, counts, strides, dilations, strict=True):
        is_same = padding == Padding.SAME
        widths = same_padding(length, count, stride, dilation) if is_same else (0, 0)
        axes.append(Sliding.padded(length, count, stride, dilation, widths))
    return tuple(axes)


def _convolution(
    call: OperatorCall,
    operands: tuple[Value, Value, Value | None],
    order: Sequence[int],
    padding: int,
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Value:
    """`order` brings the weights to (filters, a group's channels, *taps)."""
    x, weights, bias = operands
    require_rank(x, len(order), "input")
    require_rank(weights, len(order), "weights")
    source, filters = product_operands(call, x, weights)
    filters = transpose(filters, order)
    require_at_least(filters.size, 1, "its weights are empty")
    groups = max(int(x.shape[-1] // filters.shape[1]), 1)
    axes = slidings(x.shape[1:-1], filters.shape[2:], padding, strides, dilations)
    return biased(call, convolve(source, filters, axes=axes, groups=groups), bias)


@translates("CONV_2D", "DEPTHWISE_CONV_2D")
def convolve_2d(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    call: OperatorCall,
    padding: int,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
) -> Value:
    """Depthwise weights are (1, *taps, filters), and the others (filters, *taps, channels)."""
    order = (0, 3, 1, 2) if call.operator.title == "CONV_2D" else (3, 0, 1, 2)
    dilations = (dilation_h_factor, dilation_w_factor)
    return _convolution(call, (x, weights, bias), order, padding, (stride_h, stride_w), dilations)


def _steps_in_3d(call: OperatorCall) -> tuple[list[int], list[int]]:
    options = call.operator.options
    strides = [options[f"stride_{axis}"] for axis in "dhw"]
    return strides, [options[f"dilation_{axis}_factor"] for axis in "dhw"]


@translates("CONV_3D")
def convolve_3d(
    x: Value, weights: Value, bias: Value | None = None, *, call: OperatorCall, padding: int
) -> Value:
    """The weights are (*taps, channels, filters)."""
    return _convolution(call, (x, weights, bias), (4, 3, 0, 1, 2), padding, *_steps_in_3d(call))


def _transposed_product(source: Value, filters: Value, axes: Sequence[Sliding]) -> Value:
    """A transposed convolution, by weights that are (channels, filters, *taps)."""
    require_equal(source.shape[-1], filters.shape[0], "its weights do not fit its input's channels")
    require_at_least(filters.size, 1, "its weights are empty")
    result = convolution.transposed_convolution(channels_first(source), filters, None, axes, 1)
    return channels_last(result)


def _transposed(
    call: OperatorCall,
    operands: tuple[Value, Value, Value, Value | None],
    order: Sequence[int],
    padding: int,
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Value:
    """It is padded as the convolution from its result's shape back to its input would be."""
    shape, weights, x, bias = operands
    require_rank(x, len(order), "input")
    require_rank(weights, len(order), "weights")
    source, filters = product_operands(call, x, weights, input_position=2)
    filters = transpose(filters, order)
    lengths = sizes(shape, "output shape")[1:-1]
    backward = slidings(lengths, filters.shape[2:], padding, strides, dilations)
    axes = [axis._replace(windows=length) for axis, length in zip(backward, lengths, strict=True)]
    return biased(call, _transposed_product(source, filters, axes), bias, input_position=2)


@translates("TRANSPOSE_CONV")
def convolve_transposed(
    shape: Value,
    weights: Value,
    x: Value,
    bias: Value | None = None,
    *,
    call: OperatorCall,
    padding: int,
    stride_h: int,
    stride_w: int,
) -> Value:
    operands = (shape, weights, x, bias)
    return _transposed(call, operands, (3, 0, 1, 2), padding, (stride_h, stride_w), (1, 1))


@translates("CONV_3D_TRANSPOSE")
def convolve_transposed_3d(
    shape: Value,
    weights: Value,
    x: Value,
    bias: Value | None = None,
    *,
    call: OperatorCall,
    padding: int,
) -> Value:
    operands = (shape, weights, x, bias)
    return _transposed(call, operands, (4, 3, 0, 1, 2), padding, *_steps_in_3d(call))


@translates("Convolution2DTransposeBias")
def convolve_transposed_with_bias(
    x: Value, weights: Value, bias: Value, *, call: OperatorCall, custom: bytes
) -> Value:
    require_rank(x, 4, "input")
    require_rank(weights, 4, "weights")
    if len(custom) < _TRANSPOSE_OPTIONS.size:
        raise ModelError("its custom options are cut off")
    kind, stride_w, stride_h = _TRANSPOSE_OPTIONS.unpack_from(custom)
    padding = Padding.SAME if kind == _STRUCT_SAME else Padding.VALID
    declared = call.output().shape
    lengths: list[Size] = []
    for axis, stride in ((1, stride_h), (2, stride_w)):
        length = (x.shape[axis] - 1) * stride + weights.shape[axis]
        if padding == Padding.SAME:  # Several lengths would fit, so the file's is preferred.
            fits = len(declared) == 4 and ceiling_divide(declared[axis], stride) == x.shape[axis]
            length = declared[axis] if fits else x.shape[axis] * stride
        lengths.append(length)
    backward = slidings(lengths, weights.shape[1:3], padding, (stride_h, stride_w))
    axes = [axis._replace(windows=length) for axis, length in zip(backward, lengths, strict=True)]
    source, filters = product_operands(call, x, weights)
    return biased(call, _transposed_product(source, transpose(filters, (3, 0, 1, 2)), axes), bias)


def _pool_axes(x: Value, call: OperatorCall) -> list[Sliding]:
    require_rank(x, 4, "input")
    options = call.operator.options
    taps = (options["filter_height"], options["filter_width"])
    strides = (options["stride_h"], options["stride_w"])
    axes = slidings(x.shape[1:3], taps, options["padding"], strides)
    return list(map(Sliding.trimmed, axes, x.shape[1:3]))


@translates("MAX_POOL_2D")
def max_pool(x: Value, *, call: OperatorCall) -> Value:
    axes = _pool_axes(x, call)
    return channels_last(convolution.max_pool(channels_first(x), axes))


@translates("AVERAGE_POOL_2D", on_reals=True)
def average_pool(x: Value, *, call: OperatorCall) -> Value:
    """Padding does not count towards the divisor."""
    axes = _pool_axes(x, call)
    counted = [(0, length) for length in x.shape[1:3]]
    return channels_last(convolution.average_pool(channels_first(x), axes, counted))


@translates("L2_POOL_2D", on_reals=True)
def l2_pool(x: Value, *, call: OperatorCall) -> Value:
    return elementwise("sqrt", average_pool(x * x, call=call))


@translates("LOCAL_RESPONSE_NORMALIZATION")
def local_response_norm(x: Value, *, radius: int, bias: float, alpha: float, beta: float) -> Value:
    require_rank(x, 4, "input")
    require_at_least(radius, 0, "its radius is negative")
    return norms.local_response_norm(x, [3], radius, bias, alpha, beta)
