"""The normalisations of neural networks. The 16-bit floats are computed in float32."""

from __future__ import annotations

from lanewise.graph.definitions import composite
from lanewise.graph.nodes import Value
from lanewise.graph.types import working_dtype
from lanewise.ops.composites.statistics import mean
from lanewise.ops.primitives.elementwise import cast, elementwise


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
