"""Activations, as a layer or fused into another."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lanewise.graph.nodes import Value
from lanewise.graph.types import Element
from lanewise.layers.infos import TensorInfo
from lanewise.layers.network import NetworkLayer
from lanewise.layers.options import choice
from lanewise.layers.reals import StoredOperand
from lanewise.ops.composites.activations import clip, elu, gelu, hard_swish, leaky_relu, relu, silu
from lanewise.ops.numbers import real_number
from lanewise.ops.primitives.elementwise import elementwise
from lanewise.ops.quantization import Quantization


class _Function(NamedTuple):
    build: Callable[..., Value]  # It takes the value, and then its parameters by name.
    defaults: Mapping[str, float] = {}  # For each of `a` and `b` that it has.
    keeps_range: bool = False  # Whether the source's quantization suits the result too.


def _scaled_tanh(x: Value, a: float, b: float) -> Value:
    result = elementwise("tanh", x if b == 1 else x * b)
    return result if a == 1 else result * a


def _bounded_relu(x: Value, a: float, b: float) -> Value:
    if b > a:
        raise ValueError(f"the lower bound b is {b}, but must not be above the upper bound a, {a}")
    return clip(x, b, a)


_FUNCTIONS = {
    "identity": _Function(lambda x: x, keeps_range=True),
    "relu": _Function(relu, keeps_range=True),
    "relu6": _Function(lambda x: clip(x, 0, 6), keeps_range=True),
    "bounded_relu": _Function(_bounded_relu, {"a": 6.0, "b": 0.0}, keeps_range=True),
    "leaky_relu": _Function(lambda x, a: leaky_relu(x, a), {"a": 0.01}, keeps_range=True),
    "soft_relu": _Function(lambda x: elementwise("logaddexp", x, 0)),
    "elu": _Function(lambda x, a: elu(x, a), {"a": 1.0}),
    "gelu": _Function(gelu),
    "swish": _Function(lambda x, a: silu(x, a), {"a": 1.0}),
    "hard_swish": _Function(hard_swish),
    "logistic": _Function(lambda x: elementwise("expit", x)),
    "tanh": _Function(_scaled_tanh, {"a": 1.0, "b": 1.0}),
    "linear": _Function(lambda x, a, b: x * a + b, {"a": 1.0, "b": 0.0}),
    "abs": _Function(lambda x: elementwise("absolute", x)),
    "square": _Function(lambda x: x * x),
    "sqrt": _Function(lambda x: elementwise("sqrt", x)),
}


class Activation(NetworkLayer):
    """A function of each element. `a` and `b` are its parameters, as in Arm's libraries."""

    def __init__(
        self, function: str = "relu", a: float | None = None, b: float | None = None
    ) -> None:
        self.function = function
        self.a = a
        self.b = b

    @property
    def runs_in_place(self) -> bool:
        return True

    def compute(self, sources: Sequence[StoredOperand], dtype: Element) -> Value:
        return self.apply(sources[0].real(dtype))

    def apply(self, x: Value) -> Value:
        function = _FUNCTIONS[choice(self.function, "the activation", _FUNCTIONS)]
        parameters = dict(function.defaults)
        for name, given in (("a", self.a), ("b", self.b)):
            if given is None:
                continue
            if name not in parameters:
                raise ValueError(f"{name} is {given}, but {self.function} has no such parameter")
            parameters[name] = real_number(given, name)
        return function.build(x, **parameters)

    def default_quantization(self, source: TensorInfo) -> Quantization | None:
        """A result between fixed bounds spans its dtype, as in LiteRT and Arm's libraries."""
        if _FUNCTIONS[self.function].keeps_range:
            return source.quantization
        limits = np.iinfo(source.dtype)
        levels = limits.max - limits.min + 1
        is_symmetric = source.dtype == "int16"  # Its zero point is always 0.
        if self.function == "logistic" and not is_symmetric:
            return Quantization(1 / levels, limits.min)
        if self.function == "logistic" or (self.function == "tanh" and self.a in (None, 1)):
            return Quantization(2 / levels, limits.min + levels // 2)
        return None


Fused = Activation | str | None


def activated(x: Value, activation: Fused) -> Value:
    """With the activation that a layer's option names."""
    if activation is None:
        return x
    return (activation if isinstance(activation, Activation) else Activation(activation)).apply(x)
