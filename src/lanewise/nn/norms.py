"""Normalisations. Their parameters may be floats of another width than the input's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.frontends.numpy.arrays import TracedArray
from lanewise.graph.nodes import Value
from lanewise.graph.types import working_dtype
from lanewise.ir.errors import ArgumentError
from lanewise.nn.arguments import floats, integer, parameter, real, refuse_training
from lanewise.nn.recording import record, traced
from lanewise.nn.spatial import record_spatial
from lanewise.ops.composites import norms
from lanewise.ops.composites.shapes import full


@traced
def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    """Normalises each channel, along axis 1, by its stored mean and variance."""
    refuse_training(training, "training")
    if running_mean is None or running_var is None:
        raise ArgumentError("running_mean and running_var must be given for inference")
    x = floats(input, "input", 2)
    given = {
        "weight": weight,
        "bias": bias,
        "running_mean": running_mean,
        "running_var": running_var,
    }
    vectors = [parameter(value, name, x._shape[1:2]) for name, value in given.items()]
    return record_spatial(_batch_norm, x.ndim - 2, x, (real(eps, "eps"),), vectors)


def _batch_norm(
    x: Value, gain: Value | None, bias: Value | None, mean: Value, variance: Value, epsilon: float
) -> Value:
    return norms.batch_norm(x, *_affine(x, gain, bias, [1]), mean, variance, epsilon)


@traced
def group_norm(
    input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    """Normalises each group of channels in each sample. The weight and bias are per channel."""
    x, groups = floats(input, "input", 2), integer(num_groups, "num_groups", 1)
    if x._shape[1] % groups:
        raise ArgumentError(f"num_groups is {groups}, but must divide the {x._shape[1]} channels")
    vectors = [parameter(weight, "weight", x._shape[1:2]), parameter(bias, "bias", x._shape[1:2])]
    return record_spatial(_group_norm, x.ndim - 2, x, (groups, real(eps, "eps")), vectors)


def _group_norm(
    x: Value, gain: Value | None, bias: Value | None, groups: int, epsilon: float
) -> Value:
    return norms.group_norm(x, *_affine(x, gain, bias, [1]), groups, epsilon)


@traced
def layer_norm(
    input: Any,
    normalized_shape: int | Sequence[int],
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Any:
    """Normalises over the last axes, whose sizes are `normalized_shape`."""
    x = floats(input, "input", 1)
    axes = _last_axes(x, normalized_shape)
    shape = x._shape[axes[0] :]
    operands = [x, parameter(weight, "weight", shape), parameter(bias, "bias", shape)]
    return record(_layer_norm, operands, (axes, real(eps, "eps")))


def _layer_norm(
    x: Value, gain: Value | None, bias: Value | None, axes: tuple[int, ...], epsilon: float
) -> Value:
    return norms.layer_norm(x, *_affine(x, gain, bias, axes), axes=axes, epsilon=epsilon)


@traced
def rms_norm(
    input: Any, normalized_shape: int | Sequence[int], weight: Any = None, eps: float | None = None
) -> Any:
    """Divides by the root mean square over the last axes.

    By default `eps` is the machine epsilon of float32, or of float64 for such an input.
    """
    x = floats(input, "input", 1)
    axes = _last_axes(x, normalized_shape)
    epsilon = real(np.finfo(working_dtype(x._dtype)).eps if eps is None else eps, "eps")
    gain = parameter(weight, "weight", x._shape[axes[0] :])
    return record(_rms_norm, [x, gain], (axes, epsilon))


def _rms_norm(x: Value, gain: Value | None, axes: tuple[int, ...], epsilon: float) -> Value:
    gain, _ = _affine(x, gain, None, axes)
    return norms.rms_norm(x, gain, axes=axes, epsilon=epsilon)


def _last_axes(x: TracedArray, normalized_shape: Any) -> tuple[int, ...]:
    is_sequence = isinstance(normalized_shape, tuple | list)
    shape = tuple(normalized_shape) if is_sequence else (normalized_shape,)
    if x._shape[-len(shape) :] != shape:
        raise ArgumentError(
            f"normalized_shape is {shape}, but must be the last sizes of input's shape {x._shape}"
        )
    return tuple(range(x.ndim - len(shape), x.ndim))


def _affine(
    x: Value, gain: Value | None, bias: Value | None, axes: Sequence[int]
) -> tuple[Value, Value]:
    """The gain and the bias along the axes, with ones and zeros for those that were left out."""
    shape = [x.shape[axis] for axis in axes]
    return (
        full(shape, 1, x.dtype) if gain is None else gain,
        full(shape, 0, x.dtype) if bias is None else bias,
    )
