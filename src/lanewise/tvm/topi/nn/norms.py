"""The normalisations of `tvm.topi.nn`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lanewise import te
from lanewise.graph.nodes import Value, require_equal
from lanewise.graph.types import working_dtype
from lanewise.interop.te.computes import Naming
from lanewise.interop.te.derivations import derive
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.ops.composites import norms, statistics
from lanewise.ops.composites.shapes import full, move_axis, squeeze, transpose, unsqueeze
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import literal
from lanewise.tvm.topi.arguments import axes_of, axis_of, per_axis


def along_axes(x: Value, parameter: Value, axes: Sequence[int]) -> Value:
    """A parameter with a dimension for each of these axes, as it broadcasts to `x`."""
    message = f"a parameter of shape {parameter.shape} does not fit the axes {axes} of {x.shape}"
    require_equal(parameter.ndim, len(axes), message)
    for size, axis in zip(parameter.shape, axes, strict=True):
        require_equal(size, x.shape[axis], message)
    ordered = transpose(parameter, [axes.index(axis) for axis in sorted(axes)])
    return unsqueeze(ordered, *(axis for axis in range(x.ndim) if axis not in axes))


def _require_floats(data: te.Tensor) -> None:
    if not data.dtype.is_float:
        raise ArgumentTypeError(f"{data} must hold floats")


def layer_norm(
    data: te.Tensor, gamma: te.Tensor, beta: te.Tensor | None, axis: Any, epsilon: float = 1e-5
) -> te.Tensor:
    return _standardised(data, gamma, beta, axes_of(axis, data.ndim), epsilon, "T_layer_norm")


def instance_norm(
    data: te.Tensor, gamma: te.Tensor, beta: te.Tensor | None, axis: Any, epsilon: float = 1e-5
) -> te.Tensor:
    """As in TVM 0.16, the parameters lie along the normalised axes, and not along the channels."""
    return _standardised(data, gamma, beta, axes_of(axis, data.ndim), epsilon, "T_instance_norm")


def _standardised(
    data: te.Tensor,
    gamma: te.Tensor,
    beta: te.Tensor | None,
    axes: tuple[int, ...],
    epsilon: float,
    name: str,
) -> te.Tensor:
    def definition(x: Value, gain: Value, bias: Value | None = None) -> Value:
        shift = literal(0, x.dtype) if bias is None else along_axes(x, bias, axes)
        return norms.layer_norm(x, along_axes(x, gain, axes), shift, axes=axes, epsilon=epsilon)

    _require_floats(data)
    return derive(definition, [data, gamma] if beta is None else [data, gamma, beta], Naming(name))


def rms_norm(data: te.Tensor, weight: te.Tensor, axis: Any, epsilon: float = 1e-5) -> te.Tensor:
    axes = axes_of(axis, data.ndim)

    def definition(x: Value, gain: Value) -> Value:
        return norms.rms_norm(x, along_axes(x, gain, axes), axes=axes, epsilon=epsilon)

    _require_floats(data)
    return derive(definition, [data, weight], Naming("T_rms_norm"))


def group_norm(
    data: te.Tensor,
    gamma: te.Tensor,
    beta: te.Tensor,
    num_groups: int,
    channel_axis: int,
    axes: Any,
    epsilon: float = 1e-5,
) -> te.Tensor:
    """Each group of channels is normalised along `axes` too."""
    (groups,) = per_axis(num_groups, "num_groups", 1, 1)
    reduced = axes_of([channel_axis, *axes], data.ndim)
    batch = [axis for axis in range(data.ndim) if axis not in reduced]
    order = [*batch, *reduced]

    def definition(x: Value, gain: Value, bias: Value) -> Value:
        channels = x.shape[reduced[0]]
        require_equal(channels % groups, 0, f"{channels} channels do not make {groups} groups")
        arranged = transpose(x, order)
        sample = arranged.shape[len(batch) :]
        samples = reshape(arranged, (math.prod(arranged.shape[: len(batch)]), *sample))
        result = reshape(norms.group_norm(samples, gain, bias, groups, epsilon), arranged.shape)
        return transpose(result, [order.index(axis) for axis in range(x.ndim)])

    _require_floats(data)
    return derive(definition, [data, gamma, beta], Naming("T_group_norm"))


def batch_norm(
    data: te.Tensor,
    gamma: te.Tensor,
    beta: te.Tensor,
    moving_mean: te.Tensor,
    moving_var: te.Tensor,
    axis: int | None = None,
    epsilon: float | None = None,
    center: bool | None = None,
    scale: bool | None = None,
    training: bool | None = None,
    momentum: float | None = None,
) -> list[te.Tensor]:
    """The result, then the moving mean and variance, which only `training` changes."""
    _require_floats(data)
    channel_axis = axis_of(1 if axis is None else axis, data.ndim)
    others = [other for other in range(data.ndim) if other != channel_axis]
    rate = 0.1 if momentum is None else momentum
    if not 0 <= rate <= 1:
        raise ArgumentError(f"momentum is {momentum}, but must be from 0 to 1")

    def normalised(x: Value, gain: Value, bias: Value, centre: Value, variance: Value) -> Value:
        if scale is not None and not scale:
            gain = full(centre.shape, 1, x.dtype)
        if center is not None and not center:
            bias = full(centre.shape, 0, x.dtype)
        sample = unsqueeze(move_axis(x, channel_axis, 0), 0)
        floor = 1e-5 if epsilon is None else epsilon
        result = norms.batch_norm(sample, gain, bias, centre, variance, floor)
        return move_axis(squeeze(result, [0]), 0, channel_axis)

    def mean_of(x: Value) -> Value:
        return squeeze(statistics.mean(cast(x, working_dtype(x.dtype)), others), others)

    def variance_of(x: Value, centre: Value) -> Value:
        gap = cast(x, centre.dtype) - unsqueeze(centre, *others)
        return mean_of(gap * gap)

    def updated(old: Value, new: Value | None = None) -> Value:
        return (
            old if new is None else cast(cast(old, new.dtype) * (1 - rate) + new * rate, old.dtype)
        )

    means, variances = [moving_mean], [moving_var]
    if training:
        means.append(derive(mean_of, [data], Naming("T_batch_mean")))
        variances.append(derive(variance_of, [data, means[-1]], Naming("T_batch_var")))
    return [
        derive(normalised, [data, gamma, beta, means[-1], variances[-1]], Naming("T_batch_norm")),
        derive(updated, means, Naming("T_moving_mean")),
        derive(updated, variances, Naming("T_moving_var")),
    ]


def lrn(
    data: te.Tensor,
    size: int,
    axis: int = 1,
    alpha: float = 0.0001,
    beta: float = 0.75,
    bias: float = 2,
) -> te.Tensor:
    along = axis_of(axis, data.ndim)
    if size < 1 or size % 2 == 0:
        raise ArgumentError(f"size is {size}, but must be odd and positive")

    def definition(x: Value) -> Value:
        return norms.local_response_norm(x, [along], size // 2, bias, alpha / size, beta)

    _require_floats(data)
    return derive(definition, [data], Naming("T_lrn"))
