"""Normalisations."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.frontends.models.operands import axis_of
from lanewise.frontends.onnx.registry import translates
from lanewise.frontends.onnx.tensors import element_type
from lanewise.graph.nodes import Value, require_at_least
from lanewise.graph.types import is_floating, working_dtype
from lanewise.ir.errors import ArgumentError
from lanewise.ops.composites import norms
from lanewise.ops.composites.shapes import repeat
from lanewise.ops.composites.statistics import mean, reduce
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.movement import broadcast_to, reshape
from lanewise.ops.primitives.sources import literal


def _stashed(x: Value, stash_type: int) -> Value:
    """In the type that the node asks to compute in, unless it already has a wider one."""
    stash = element_type(stash_type)
    return cast(x, stash) if stash.kind == "f" and stash.itemsize > 4 else x


def _require_floats(*operands: Value | None) -> None:
    """Optimisers write the layer norms at opsets where no schema checks them."""
    if not all(operand is None or is_floating(operand.dtype) for operand in operands):
        raise ArgumentError("its inputs must be of floats")


def _axes_from(x: Value, axis: int) -> tuple[int, ...]:
    return tuple(range(axis_of(axis, x.ndim), x.ndim))


@translates("BatchNormalization")
def batch_norm(
    x: Value,
    gain: Value,
    bias: Value,
    centre: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Value | tuple[Value, ...]:
    # Without `spatial`, each element of an example has statistics of its own.
    rows = x if spatial and x.ndim > 1 else reshape(x, (x.shape[0], gain.size))
    if not training_mode:
        return reshape(norms.batch_norm(rows, gain, bias, centre, variance, epsilon), x.shape)
    wide = cast(rows, working_dtype(x.dtype))
    axes = [0, *range(2, rows.ndim)]
    batch_mean = mean(wide, axes)
    batch_variance = mean((wide - batch_mean) * (wide - batch_mean), axes)
    running = (
        old * momentum + cast(reshape(new, old.shape), old.dtype) * (1 - momentum)
        for old, new in ((centre, batch_mean), (variance, batch_variance))
    )
    result = norms.batch_norm(rows, gain, bias, batch_mean, batch_variance, epsilon)
    return reshape(result, x.shape), *running


@translates("InstanceNormalization")
def instance_norm(x: Value, gain: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return norms.group_norm(x, gain, bias, x.shape[1], epsilon)


@translates("GroupNormalization", since=21)
def group_norm(
    x: Value,
    gain: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    require_at_least(num_groups, 1, "its num_groups must be positive")
    return cast(norms.group_norm(_stashed(x, stash_type), gain, bias, num_groups, epsilon), x.dtype)


@translates("GroupNormalization", since=18)
def group_norm_with_a_gain_for_each_group(
    x: Value, gain: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5
) -> Value:
    gain, bias = (repeat(vector, 0, x.shape[1] // max(num_groups, 1)) for vector in (gain, bias))
    return group_norm(x, gain, bias, num_groups=num_groups, epsilon=epsilon)


@translates("LayerNormalization")
def layer_norm(
    x: Value,
    gain: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: Sequence[bool],
) -> tuple[Value, ...]:
    _require_floats(x, gain, bias)
    axes = _axes_from(x, axis)
    source = _stashed(x, stash_type)
    gain, bias = (broadcast_to(value, x.shape) for value in (gain, bias or literal(0, gain.dtype)))
    result = cast(norms.layer_norm(source, gain, bias, axes=axes, epsilon=epsilon), x.dtype)
    if not any(outputs[1:]):
        return (result,)
    wide = cast(source, working_dtype(source.dtype))
    centre = mean(wide, axes)
    scale = norms.inverse_root_mean_square(wide - centre, axes, epsilon)
    return result, *(cast(value, element_type(stash_type)) for value in (centre, scale))


@translates("RMSNormalization")
def rms_norm(
    x: Value, gain: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    source = _stashed(x, stash_type)
    spread = broadcast_to(gain, x.shape)
    return cast(
        norms.rms_norm(source, spread, axes=_axes_from(x, axis), epsilon=epsilon), gain.dtype
    )


@translates("SimplifiedLayerNormalization")
def simplified_layer_norm(
    x: Value, gain: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Value, Value]:
    """ONNX Runtime's name for the same, which can also give the scale."""
    _require_floats(x, gain)
    wide = _stashed(cast(x, working_dtype(x.dtype)), stash_type)
    scale = norms.inverse_root_mean_square(wide, _axes_from(x, axis), epsilon)
    result = rms_norm(x, gain, axis=axis, epsilon=epsilon, stash_type=stash_type)
    return result, cast(scale, element_type(stash_type))


@translates("LpNormalization")
def lp_norm(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    if p not in (1, 2):
        raise ArgumentError(f"its p is {p}, but must be 1 or 2")
    wide = cast(x, working_dtype(x.dtype))
    total = reduce(abs(wide) if p == 1 else wide * wide, "sum", [axis_of(axis, x.ndim)])
    length = total if p == 1 else elementwise("sqrt", total)
    return cast(where(elementwise("equal", length, 0), 0, wide / length), x.dtype)


@translates("LRN")
def local_response_norm(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    require_at_least(x.ndim, 2, "its input must have a batch and channels")
    require_at_least(size, 1, "its size must be positive")
    radii = ((size - 1) // 2, size // 2)  # A window of even size reaches further forward.
    return norms.local_response_norm(x, [1], radii, bias, alpha / size, beta)
