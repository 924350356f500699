"""Convolutions, and their transposes."""

from __future__ import annotations

from typing import Any

from lanewise.frontends.numpy.arrays import TracedArray
from lanewise.graph.nodes import Value, require_at_least
from lanewise.ir.errors import ArgumentError
from lanewise.nn import planar
from lanewise.nn.arguments import PerAxis, choice, floats, integer, parameter, per_axis, same_dtype
from lanewise.nn.recording import traced
from lanewise.nn.spatial import SlidingWindow, check_fit, record_spatial, slidings, spatial_lengths
from lanewise.ops.composites.convolution import convolution, transposed_convolution
from lanewise.ops.composites.shapes import move_axis
from lanewise.ops.sliding import Sliding


@traced
def conv1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Any:
    """Of ([batch,] channels, length), by (filters, channels / groups, *taps)."""
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups)


@traced
def conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Any:
    """Of ([batch,] channels, height, width), by (filters, channels / groups, *taps)."""
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups)


@traced
def conv3d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Any:
    """Of ([batch,] channels, depth, height, width), by (filters, channels / groups, *taps)."""
    return _convolve(3, input, weight, bias, stride, padding, dilation, groups)


@traced
def conv_transpose1d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Any:
    """Of ([batch,] channels, length), by (channels, filters / groups, *taps)."""
    return _convolve_transposed(
        1, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


@traced
def conv_transpose2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Any:
    """Of ([batch,] channels, height, width), by (channels, filters / groups, *taps)."""
    return _convolve_transposed(
        2, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def _weights(weight: Any, x: TracedArray, rank: int, groups: int) -> TracedArray:
    weights = same_dtype(weight, "weight", x)
    if weights.ndim != rank + 2 or 0 in weights._shape:
        raise ArgumentError(
            f"weight has the shape {weights._shape}, but must have {rank + 2} axes, none empty"
        )
    if weights._shape[0] % groups:
        raise ArgumentError(
            f"groups is {groups}, but must divide weight's first size, {weights._shape[0]}"
        )
    return weights


def _check_channels(x: TracedArray, weights: TracedArray, groups: int, wanted: int) -> None:
    channels = x._shape[1 - weights.ndim]
    if channels != wanted:
        raise ArgumentError(
            f"input has {channels} channels, but a weight of shape {weights._shape} "
            f"with groups={groups} takes {wanted}"
        )


def _windows(
    weights: TracedArray, stride: Any, padding: Any, dilation: Any
) -> tuple[SlidingWindow, ...]:
    taps, rank = weights._shape[2:], weights.ndim - 2
    strides, dilations = (
        per_axis(stride, "stride", rank, 1),
        per_axis(dilation, "dilation", rank, 1),
    )
    if not isinstance(padding, str):
        before = after = per_axis(padding, "padding", rank, 0)
    elif choice(padding, "padding", ("valid", "same")) == "valid":
        before = after = (0,) * rank
    elif max(strides) > 1:
        raise ArgumentError(f"stride is {stride}, but must be 1 with padding='same'")
    else:
        totals = [(count - 1) * step for count, step in zip(taps, dilations, strict=True)]
        before = tuple(total // 2 for total in totals)
        after = tuple(total - total // 2 for total in totals)
    return tuple(map(SlidingWindow, taps, strides, dilations, before, after))


def _convolve(
    rank: int,
    input: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
) -> Any:
    x, groups = floats(input, "input"), integer(groups, "groups", 1)
    lengths, weights = spatial_lengths(x, rank), _weights(weight, x, rank, groups)
    _check_channels(x, weights, groups, weights._shape[1] * groups)
    biases = parameter(bias, "bias", weights._shape[:1])
    windows = _windows(weights, stride, padding, dilation)
    check_fit(lengths, windows, "weight")
    if planar.suits_convolution(x, weights._shape[0], windows, groups):
        return record_spatial(planar.convolution, rank, x, (windows,), [weights, biases])
    return record_spatial(_convolution, rank, x, (windows, groups), [weights, biases])


def _convolution(
    x: Value, weights: Value, bias: Value | None, windows: tuple[SlidingWindow, ...], groups: int
) -> Value:
    return convolution(x, weights, bias, slidings(x, windows), groups)


def _convolve_transposed(
    rank: int,
    input: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    output_padding: Any,
    groups: int,
    dilation: Any,
) -> Any:
    x, groups = floats(input, "input"), integer(groups, "groups", 1)
    spatial_lengths(x, rank)
    weights = _weights(weight, x, rank, groups)
    _check_channels(x, weights, groups, weights._shape[0])
    biases = parameter(bias, "bias", (weights._shape[1] * groups,))
    windows = _windows(weights, stride, per_axis(padding, "padding", rank, 0), dilation)
    extras = per_axis(output_padding, "output_padding", rank, 0)
    for window, extra in zip(windows, extras, strict=True):
        if extra >= max(window.stride, window.dilation):
            raise ArgumentError(
                f"output_padding is {extra}, but must be less than the stride or the dilation"
            )
    is_pointwise = not any(window.taps > 1 or window.before for window in windows) and not any(
        extras
    )
    if is_pointwise and planar.suits_convolution(x, weights._shape[1], windows, groups):
        return record_spatial(_transposed_pointwise, rank, x, (windows,), [weights, biases])
    options = windows, extras, groups
    return record_spatial(_transposed_convolution, rank, x, options, [weights, biases])


def _transposed_pointwise(
    x: Value, weights: Value, bias: Value | None, windows: tuple[SlidingWindow, ...]
) -> Value:
    return planar.convolution(x, move_axis(weights, 0, 1), bias, windows)


def _transposed_convolution(
    x: Value,
    weights: Value,
    bias: Value | None,
    windows: tuple[SlidingWindow, ...],
    extras: tuple[int, ...],
    groups: int,
) -> Value:
    axes = []
    for length, window, extra in zip(x.shape[2:], windows, extras, strict=True):
        whole = (length - 1) * window.stride + window.extent + extra
        cropped = whole - window.before - window.after
        require_at_least(cropped, 1, "padding is so large that the result would be empty")
        axes.append(Sliding(window.taps, window.stride, window.dilation, window.before, cropped))
    return transposed_convolution(x, weights, bias, axes, groups)
