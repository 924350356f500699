"""The activations of neural networks. Each passes on a NaN."""

from __future__ import annotations

import math

from lanewise.graph.nodes import Value
from lanewise.graph.types import working_dtype
from lanewise.ops.primitives.elementwise import cast, elementwise, where


def clip(x: Value, low: Value | float | None, high: Value | float | None) -> Value:
    """Where `low` is above `high`, the result is `high`."""
    if low is not None:
        x = where(x < low, low, x)
    return x if high is None else where(x > high, high, x)


def relu(x: Value) -> Value:
    return clip(x, 0, None)


def leaky_relu(x: Value, slope: Value | float) -> Value:
    return where(x < 0, x * slope, x)


def elu(x: Value, alpha: float = 1.0) -> Value:
    tail = elementwise("expm1", x)
    return where(x < 0, tail if alpha == 1 else tail * alpha, x)


def hard_swish(x: Value) -> Value:
    return x * clip(x * (1 / 6) + 0.5, 0, 1)


def silu(x: Value, rate: float = 1.0) -> Value:
    wide = cast(x, working_dtype(x.dtype))
    return cast(wide * elementwise("expit", wide if rate == 1 else wide * rate), x.dtype)


def gelu(x: Value, *, by_tanh: bool = False) -> Value:
    if not by_tanh:
        return elementwise("gelu", x)
    # (1 + tanh(y)) / 2 is the sigmoid of 2y.
    wide, rate = cast(x, working_dtype(x.dtype)), 2 * math.sqrt(2 / math.pi)
    share = elementwise("expit", wide * (wide * wide * (rate * 0.044715) + rate))
    return cast(wide * share, x.dtype)
