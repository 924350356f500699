"""The NumPy references of `tvm.topi.testing`. Sums of floats are taken in float64."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lanewise.tvm.topi.nn.utils import get_pad_tuple


def _wide(array: Any) -> Any:
    return array.astype(np.int64 if array.dtype.kind in "iub" else np.float64)


def softmax_python(a_np: Any, axis: int = 1) -> Any:
    weights = np.exp(a_np - a_np.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def log_softmax_python(a_np: Any, axis: int = 1) -> Any:
    gaps = a_np - a_np.max(axis, keepdims=True)
    return gaps - np.log(np.exp(gaps).sum(axis, keepdims=True))


def batch_matmul(
    x: Any, y: Any, out_dtype: Any = None, trans_x: bool = False, trans_y: bool = True
) -> Any:
    left, right = x.swapaxes(1, 2) if trans_x else x, y.swapaxes(1, 2) if trans_y else y
    return (_wide(left) @ _wide(right)).astype(out_dtype or x.dtype)


def dense(
    x: Any, y: Any, bias: Any, use_bias: bool = False, use_relu: bool = False, out_dtype: Any = None
) -> Any:
    result = _wide(x) @ _wide(y).T + (bias if use_bias else 0)
    return (np.maximum(result, 0) if use_relu else result).astype(out_dtype or x.dtype)


def dilate_python(
    input_np: Any, strides: Sequence[int], dilation_value: float = 0.0, out_dtype: Any = None
) -> Any:
    shape = [(size - 1) * step + 1 for size, step in zip(input_np.shape, strides, strict=True)]
    result = np.full(shape, dilation_value, out_dtype or input_np.dtype)
    result[tuple(slice(None, None, step) for step in strides)] = input_np
    return result


def _convolve(x: Any, weights: Any, stride: Any, padding: Any, groups: int = 1) -> Any:
    """`x` is (batch, channels, *lengths), and the weights are (filters, channels, *taps)."""
    taps, rank = weights.shape[2:], x.ndim - 2
    margins = get_pad_tuple(padding, taps)
    padded = np.pad(_wide(x), [(0, 0), (0, 0), *zip(margins[:rank], margins[rank:], strict=True)])
    steps = [slice(None, None, step) for step in np.broadcast_to(stride, rank)]
    windows = sliding_window_view(padded, taps, tuple(range(2, x.ndim)))[:, :, *steps]
    summed = [1, *range(-rank, 0)]
    parts = [
        np.tensordot(inputs, filters, (summed, summed))
        for inputs, filters in zip(
            np.split(windows, groups, 1), np.split(_wide(weights), groups), strict=True
        )
    ]
    result = np.moveaxis(np.concatenate(parts, -1), -1, 1)
    return result if x.dtype.kind in "iu" else result.astype(x.dtype)


def conv2d_nchw_python(a_np: Any, w_np: Any, stride: Any, padding: Any, groups: int = 1) -> Any:
    return _convolve(a_np, w_np, stride, padding, groups)


conv3d_ncdhw_python = conv2d_nchw_python


def conv2d_nhwc_python(a_np: Any, w_np: Any, stride: Any, padding: Any, groups: int = 1) -> Any:
    weights = np.moveaxis(w_np, (-1, -2), (0, 1))
    return np.moveaxis(_convolve(np.moveaxis(a_np, -1, 1), weights, stride, padding, groups), 1, -1)


conv3d_ndhwc_python = conv2d_nhwc_python


def conv2d_hwcn_python(a_np: Any, w_np: Any, stride: Any, padding: Any) -> Any:
    return np.moveaxis(conv2d_nhwc_python(np.moveaxis(a_np, -1, 0), w_np, stride, padding), 0, -1)


def conv1d_ncw_python(
    a_np: Any, w_np: Any, stride: Any, padding: Any, dilation: Any, groups: int = 1
) -> Any:
    return _convolve(
        a_np, dilate_python(w_np, (1, 1, *np.ravel(dilation))), stride, padding, groups
    )


group_conv1d_ncw_python = conv1d_ncw_python


def depthwise_conv2d_python_nchw(input_np: Any, filter_np: Any, stride: Any, padding: Any) -> Any:
    weights = filter_np.reshape(-1, 1, *filter_np.shape[2:])
    return _convolve(input_np, weights, stride, padding, input_np.shape[1])


def depthwise_conv2d_python_nhwc(input_np: Any, filter_np: Any, stride: Any, padding: Any) -> Any:
    weights = filter_np.reshape(*filter_np.shape[:2], 1, -1)
    return conv2d_nhwc_python(input_np, weights, stride, padding, input_np.shape[-1])


def _window_count(room: int, stride: int, ceil_mode: bool) -> int:
    return (-(-room // stride) if ceil_mode else room // stride) + 1


def poolnd_python(
    np_data: Any,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilation: Sequence[int],
    padding_before: Sequence[int],
    padding_after: Sequence[int],
    pool_type: str,
    count_include_pad: bool = True,
    ceil_mode: bool = False,
    dtype: str = "float32",
    layout: str | None = None,
) -> Any:
    """Both kinds of pool are separable, so it takes one axis at a time.

    As in TVM's reference, and unlike in the operator, padding that counts is 0 even in a maximum.
    """
    result, rank = np_data.astype(np.float64), len(kernel)
    for number, letter in enumerate("DHW"[-rank:]):
        axis = layout.index(letter) if layout else 2 + number
        length, before, after = result.shape[axis], padding_before[number], padding_after[number]
        offsets = np.arange(kernel[number]) * dilation[number]
        room, pooled = length + before + after - offsets[-1] - 1, []
        for window in range(_window_count(room, strides[number], ceil_mode)):
            places = window * strides[number] - before + offsets
            taps = result.take(places[(places >= 0) & (places < length)], axis)
            count = np.sum(places < length + after) if count_include_pad else taps.shape[axis]
            if pool_type == "max":
                pooled.append(taps.max(axis, initial=0 if count > taps.shape[axis] else -np.inf))
            else:
                pooled.append(taps.sum(axis) / max(count, 1))
        result = np.stack(pooled, axis)
    return result.astype(dtype)


def adaptive_pool(np_data: Any, out_size: Sequence[int], pool_type: str, layout: str) -> Any:
    result, combine = np_data.astype(np.float64), np.max if pool_type == "max" else np.mean
    for letter, count in zip("DHW"[-len(out_size) :], out_size, strict=True):
        axis = layout.index(letter)
        length = result.shape[axis]
        spans = [range(i * length // count, -(-(i + 1) * length // count)) for i in range(count)]
        result = np.stack([combine(result.take(span, axis), axis) for span in spans], axis)
    return result.astype(np_data.dtype)


def pool_grad_nchw(
    a_np: Any,
    out_grad_np: Any,
    pool_size: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[int],
    pool_type: str,
    ceil_mode: bool,
    count_include_pad: bool = True,
) -> Any:
    result = np.zeros(a_np.shape)
    for window in itertools.product(*map(range, out_grad_np.shape[2:])):
        spans, padded_count = [], 1
        for axis, length in enumerate(a_np.shape[2:]):
            start = window[axis] * strides[axis] - padding[axis]
            stop = start + pool_size[axis]
            spans.append(slice(max(start, 0), max(stop, 0)))
            padded_count *= min(stop, length + padding[2 + axis]) - start
        taps, gradient = a_np[:, :, *spans], out_grad_np[:, :, *window, None, None]
        count = taps.shape[2] * taps.shape[3]
        if count and pool_type == "max":
            winners = taps.reshape(*taps.shape[:2], count).argmax(-1, keepdims=True)
            result[:, :, *spans] += (winners == np.arange(count)).reshape(taps.shape) * gradient
        elif count:
            result[:, :, *spans] += gradient / (padded_count if count_include_pad else count)
    return result


def _along(parameter: Any, axes: Any, rank: int) -> Any:
    kept = np.atleast_1d(axes) % rank
    return np.expand_dims(parameter, [axis for axis in range(rank) if axis not in kept])


def _standardised(x: Any, axes: Any, epsilon: float) -> Any:
    wide, axes = _wide(x), tuple(np.atleast_1d(axes))
    return (wide - wide.mean(axes, keepdims=True)) / np.sqrt(
        wide.var(axes, keepdims=True) + epsilon
    )


def layer_norm_python(data: Any, gamma: Any, beta: Any, axis: Any, epsilon: float = 1e-5) -> Any:
    result = _standardised(data, axis, epsilon) * _along(gamma, axis, data.ndim)
    return (result if beta is None else result + _along(beta, axis, data.ndim)).astype(data.dtype)


instance_norm_python = layer_norm_python


def rms_norm_python(data: Any, weight: Any, axis: Any, epsilon: float = 1e-5) -> Any:
    energy = np.mean(_wide(data) ** 2, tuple(np.atleast_1d(axis)), keepdims=True)
    return (data / np.sqrt(energy + epsilon) * _along(weight, axis, data.ndim)).astype(data.dtype)


def group_norm_python(
    data: Any,
    gamma: Any,
    beta: Any,
    num_groups: int,
    channel_axis: int,
    axes: Sequence[int],
    epsilon: float = 1e-5,
) -> Any:
    groups = np.split(data, num_groups, channel_axis)
    parts = [_standardised(group, [channel_axis, *axes], epsilon) for group in groups]
    gain, bias = (_along(parameter, channel_axis, data.ndim) for parameter in (gamma, beta))
    return (np.concatenate(parts, channel_axis) * gain + bias).astype(data.dtype)


def batch_norm(
    x: Any,
    gamma: Any,
    beta: Any,
    moving_mean: Any,
    moving_var: Any,
    axis: int,
    epsilon: float,
    center: bool,
    scale: bool,
    training: bool,
    momentum: float,
) -> list[Any]:
    wide = np.moveaxis(_wide(x), axis, -1)
    rows = wide.reshape(-1, wide.shape[-1])
    mean, variance = (rows.mean(0), rows.var(0)) if training else (moving_mean, moving_var)
    result = (wide - mean) / np.sqrt(variance + epsilon)
    result = result * (gamma if scale else 1) + (beta if center else 0)
    return [
        np.moveaxis(result, -1, axis).astype(x.dtype),
        moving_mean + momentum * (mean - moving_mean),
        moving_var + momentum * (variance - moving_var),
    ]


def lrn_python(a_np: Any, size: int, axis: int, bias: float, alpha: float, beta: float) -> Any:
    squares = np.moveaxis(_wide(a_np) ** 2, axis, -1)
    padded = np.pad(squares, [(0, 0)] * (a_np.ndim - 1) + [(size // 2, size // 2)])
    energy = np.moveaxis(sliding_window_view(padded, size, -1).mean(-1), -1, axis)
    return (a_np / (bias + alpha * energy) ** beta).astype(a_np.dtype)
