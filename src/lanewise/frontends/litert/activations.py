"""The activations that an operator's options can fuse into it."""

from __future__ import annotations

import math

import numpy as np
from tflite import ActivationFunctionType as Activation

from lanewise.frontends.litert.file import FileTensor
from lanewise.frontends.litert.quantization import zero_point
from lanewise.frontends.models.source import ModelError
from lanewise.graph.nodes import Value
from lanewise.ops.composites.activations import clip
from lanewise.ops.primitives.elementwise import cast, elementwise

_BOUNDS: dict[int, tuple[int | None, int | None]] = {
    Activation.NONE: (None, None),
    Activation.RELU: (0, None),
    Activation.RELU_N1_TO_1: (-1, 1),
    Activation.RELU6: (0, 6),
}


def activated(x: Value, activation: int) -> Value:
    """As the recurrent layers apply it."""
    if activation == Activation.TANH:
        return elementwise("tanh", x)
    if activation == Activation.SIGN_BIT:
        return cast(elementwise("signbit", x), x.dtype)
    if activation not in _BOUNDS:
        raise ModelError(f"there is no fused activation {activation}")
    return clip(x, *_BOUNDS[activation])


def clamped(x: Value, activation: int, tensor: FileTensor) -> Value:
    """As the other operators apply it. `x` is real, or else already stored as the tensor is."""
    if activation not in _BOUNDS:
        raise ModelError(f"its fused activation is {activation}, but must be a kind of RELU")
    if tensor.quantization is None or x.dtype.kind not in "iu":
        return clip(x, *_BOUNDS[activation])
    limits = np.iinfo(x.dtype)
    scale = tensor.quantization.scales.item(0)

    def stored_bound(bound: int | None) -> int | None:
        """A bound that is outside the type becomes the type's own."""
        if bound is None:
            return None
        steps = int(math.copysign(math.floor(abs(bound) / scale + 0.5), bound))
        return min(max(steps + zero_point(tensor), limits.min), limits.max)

    return clip(x, *map(stored_bound, _BOUNDS[activation]))
