"""The normalisations of neural networks. The 16-bit floats are computed in float32."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.graph.definitions import composite
from lanewise.graph.nodes import Value, require_equal
from lanewise.graph.types import working_dtype
from lanewise.ir.sizes import Size
from lanewise.ops.composites.convolution import pool
from lanewise.ops.composites.shapes import repeat
from lanewise.ops.composites.statistics import mean
from lanewise.ops.primitives.elementwise import cast, elementwise
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.products.channelwise import Channelwise
from lanewise.ops.sliding import Sliding


def inverse_root_mean_square(x: Value, axes: tuple[int, ...], epsilon: float) -> Value:
    return 1 / elementwise("sqrt", mean(x * x, axes) + epsilon)


@composite
def rms_norm(x: Value, gain: Value, *, axes: tuple[int, ...], epsilon: float) -> Value:
    wide = cast(x, working_dtype(x.dtype))
    scaled = wide * inverse_root_mean_square(wide, axes, epsilon)
    return cast(scaled * cast(gain, wide.dtype), x.dtype)


@composite
def layer_norm(
    x: Value, gain: Value, bias: Value, *, axes: tuple[int, ...], epsilon: float
) -> Value:
    """The variance is taken about the mean, since `E[x²] - E[x]²` would cancel."""
    wide = cast(x, working_dtype(x.dtype))
    centred = wide - mean(wide, axes)
    scaled = centred * inverse_root_mean_square(centred, axes, epsilon)
    return cast(scaled * cast(gain, wide.dtype) + cast(bias, wide.dtype), x.dtype)


def per_channel(x: Value, parameter: Value) -> Value:
    """A vector, as it broadcasts along axis 1 of `x`."""
    require_equal(
        parameter.size, x.shape[1], f"{parameter.shape} does not fit {x.shape}'s channels"
    )
    return cast(reshape(parameter, (x.shape[1], *[1] * (x.ndim - 2))), x.dtype)


def batch_norm(
    x: Value, gain: Value, bias: Value, centre: Value, variance: Value, epsilon: float
) -> Value:
    wide = cast(x, working_dtype(x.dtype))
    gain, bias, centre, variance = (
        per_channel(wide, vector) for vector in (gain, bias, centre, variance)
    )
    scale = gain / elementwise("sqrt", variance + epsilon)
    return cast((wide - centre) * scale + bias, x.dtype)


def group_norm(x: Value, gain: Value, bias: Value, groups: Size, epsilon: float) -> Value:
    """Channels are first. The gain and the bias have an element for each."""
    wide = cast(x, working_dtype(x.dtype))
    batch, channels = x.shape[:2]
    spatial = range(2, x.ndim)

    def group_mean(y: Value) -> Value:
        """Each channel's comes first, since that is quick in either layout."""
        grouped = reshape(mean(y, spatial), (batch, groups, channels // groups))
        spread = repeat(mean(grouped, [2]), 2, channels // groups)
        return reshape(spread, (batch, channels, *[1] * len(spatial)))

    centred = wide - group_mean(wide)
    scale = per_channel(wide, gain) / elementwise("sqrt", group_mean(centred * centred) + epsilon)
    return cast(centred * scale + per_channel(wide, bias), x.dtype)


def local_response_norm(
    x: Value,
    axes: Sequence[int],
    radius: int | tuple[int, int],
    bias: float,
    alpha: float,
    beta: float,
) -> Value:
    """`x / (bias + alpha * energy) ** beta`, where the energy sums the squares within a radius.

    A pair of radii is how far the window reaches backward and forward.
    """
    radii = radius if isinstance(radius, tuple) else (radius, radius)
    wide = cast(x, working_dtype(x.dtype))
    energy = wide * wide
    for axis in axes:
        length = x.shape[axis]
        before, after = (min(side, length) if isinstance(length, int) else side for side in radii)
        window = Sliding.padded(length, before + 1 + after, padding=(before, after))
        lines = reshape(energy, (math.prod(x.shape[:axis]), length, math.prod(x.shape[axis + 1 :])))
        energy = reshape(pool(lines, options=Channelwise("sum", (window,))), x.shape)
    return cast(wide * elementwise("power", energy * alpha + bias, -beta), x.dtype)
