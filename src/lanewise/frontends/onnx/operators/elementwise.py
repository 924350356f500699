"""Arithmetic, comparisons, casts and activations."""

from __future__ import annotations

import functools
import math
import operator

from lanewise.frontends.models.arithmetic import divide
from lanewise.frontends.models.operands import scalar
from lanewise.frontends.models.source import ModelError
from lanewise.frontends.onnx.registry import choice, translates
from lanewise.frontends.onnx.tensors import element_type
from lanewise.graph.nodes import Value
from lanewise.graph.types import FLOAT64, INT64, is_floating, working_dtype
from lanewise.ops.composites import activations
from lanewise.ops.primitives.elementwise import bit_cast, cast, elementwise, where
from lanewise.ops.primitives.movement import broadcast_to
from lanewise.ops.primitives.sources import known_array, literal

_SAME_IN_LOWER_CASE = (
    "Add Ceil Cos Cosh Equal Exp Expm1 Floor Greater IsNaN Less Log1p Reciprocal Sign"
)
_FUNCTIONS = {
    **{name: name.lower() for name in f"{_SAME_IN_LOWER_CASE} Sin Sinh Sqrt Tan Tanh".split()},
    **{f"A{name}": f"arc{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tanh")},
    **{name: f"logical_{name.lower()}" for name in ("And", "Or", "Xor", "Not")},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor")},
    "Abs": "absolute",
    "BitwiseNot": "invert",
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Neg": "negative",
    "Round": "rint",
    "Sigmoid": "expit",
    "Sub": "subtract",
}
for _title, _function in _FUNCTIONS.items():
    translates(_title)(functools.partial(elementwise, _function))
translates("Relu")(activations.relu)


translates("Where")(where)


translates("Div")(divide)


@translates("Mod")
def modulo(x: Value, y: Value, *, fmod: int = 0) -> Value:
    return elementwise("fmod" if fmod else "remainder", x, y)


@translates("Pow")
def power(x: Value, y: Value) -> Value:
    exponent = known_array(y)
    if exponent is not None and exponent.size == 1 and y.ndim <= x.ndim:
        y = literal(exponent.reshape(()), y.dtype)  # Its kernel can then be a few products.
    if is_floating(x.dtype):
        wide = FLOAT64 if y.dtype == FLOAT64 else working_dtype(x.dtype)
        return cast(elementwise("power", cast(x, wide), cast(y, wide)), x.dtype)
    if is_floating(y.dtype):
        return cast(elementwise("power", cast(x, FLOAT64), cast(y, FLOAT64)), x.dtype)
    whole = elementwise("power", cast(x, INT64), abs(cast(y, INT64)))
    return cast(where((cast(y, INT64) < 0) & (abs(x) > 1), 0, whole), x.dtype)


@translates("Erf")
def erf(x: Value) -> Value:
    return cast(elementwise("erf", x if is_floating(x.dtype) else cast(x, FLOAT64)), x.dtype)


@translates("Sum")
def sum_(*operands: Value) -> Value:
    return functools.reduce(operator.add, operands)


@translates("Mean")
def mean(*operands: Value) -> Value:
    return sum_(*operands) / len(operands)


@translates("Max")
def maximum(*operands: Value) -> Value:
    return functools.reduce(functools.partial(elementwise, "maximum"), operands)


@translates("Min")
def minimum(*operands: Value) -> Value:
    return functools.reduce(functools.partial(elementwise, "minimum"), operands)


@translates("BitShift")
def bit_shift(x: Value, y: Value, *, direction: str) -> Value:
    return elementwise(f"{choice('direction', direction, 'LEFT RIGHT').lower()}_shift", x, y)


@translates("IsInf")
def is_infinite(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    is_wanted = where(x > 0, literal(detect_positive, bool), bool(detect_negative))
    return elementwise("isinf", x) & is_wanted


@translates("Cast")
def cast_to(x: Value, *, to: int, **rounding: object) -> Value:
    """The options for rounding concern only the 8-bit floats."""
    return cast(x, element_type(to, "its result"))


@translates("CastLike")
def cast_like(x: Value, like: Value, **rounding: object) -> Value:
    return cast(x, like.dtype)


@translates("BitCast")
def bit_cast_to(x: Value, *, to: int) -> Value:
    dtype = element_type(to, "its result")
    if dtype.itemsize != x.dtype.itemsize:
        raise ModelError(f"{x.dtype} and {dtype} differ in width")
    return bit_cast(x, dtype)


@translates("Clip")
def clip_by_attributes(x: Value, *, min: float = -math.inf, max: float = math.inf) -> Value:
    return activations.clip(x, min, max)


@translates("Clip", since=11)
def clip(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    return activations.clip(x, low and scalar(low, "min"), high and scalar(high, "max"))


@translates("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return activations.leaky_relu(x, alpha)


@translates("PRelu")
def parametric_relu(x: Value, slope: Value) -> Value:
    return activations.leaky_relu(x, broadcast_to(slope, x.shape))


@translates("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return where(x > alpha, x, 0)


@translates("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return activations.elu(x, alpha)


@translates("Selu")
def selu(
    x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Value:
    return elu(x, alpha=alpha) * gamma


@translates("Celu")
def celu(x: Value, *, alpha: float = 1.0) -> Value:
    return where(x < 0, elementwise("expm1", x / alpha) * alpha, x)


@translates("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return activations.clip(x * alpha + beta, 0, 1)


translates("HardSwish")(activations.hard_swish)


@translates("Softplus")
def softplus(x: Value) -> Value:
    return elementwise("logaddexp", x, 0)


@translates("Softsign")
def softsign(x: Value) -> Value:
    return x / (abs(x) + 1)


@translates("Gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    return activations.gelu(x, by_tanh=choice("approximate", approximate, "none tanh") == "tanh")
