"""Arithmetic, comparisons, casts and activations."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from lanewise.frontends.litert.registry import translates
from lanewise.frontends.litert.scope import OperatorCall
from lanewise.frontends.models import arithmetic
from lanewise.frontends.models.operands import require_shape
from lanewise.frontends.models.source import ModelError, UnsupportedError
from lanewise.graph.nodes import Value
from lanewise.graph.types import FLOAT32, FLOAT64, INT32, Element, is_floating
from lanewise.ops.composites import activations
from lanewise.ops.composites.ordering import search_sorted
from lanewise.ops.composites.shapes import element_at, stack, unsqueeze
from lanewise.ops.primitives.elementwise import bit_cast, cast, elementwise, where
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import constant, known_number, literal

_SAME_IN_LOWER_CASE = """
    ADD BITWISE_XOR CEIL COS EQUAL EXP FLOOR GREATER GREATER_EQUAL IMAG LESS LESS_EQUAL LOG
    LOGICAL_AND LOGICAL_NOT LOGICAL_OR NOT_EQUAL REAL RIGHT_SHIFT SIGN SIN SQRT SQUARE TANH
"""
_FUNCTIONS = {
    **{title: title.lower() for title in _SAME_IN_LOWER_CASE.split()},
    "ABS": "absolute",
    "ATAN2": "arctan2",
    "COMPLEX_ABS": "absolute",
    "FLOOR_MOD": "remainder",
    "LOGISTIC": "expit",
    "MUL": "multiply",
    "NEG": "negative",
    "ROUND": "rint",
    "STABLEHLO_ADD": "add",
    "STABLEHLO_MULTIPLY": "multiply",
    "SUB": "subtract",
}
_UNARY = "absolute ceil cos exp expit floor imag log logical_not negative real rint sign sin"
_ARITIES = dict.fromkeys(f"{_UNARY} sqrt square tanh".split(), 1)
_EXTREMES = {
    "MAXIMUM": "maximum",
    "MINIMUM": "minimum",
    "STABLEHLO_MAXIMUM": "maximum",
    "STABLEHLO_MINIMUM": "minimum",
}
_CLAMPS = {"RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}


def require_one_dtype(*operands: Value) -> None:
    if len({operand.dtype for operand in operands}) != 1:
        raise ModelError(
            f"its operands are of {[str(operand.dtype) for operand in operands]}, but must agree"
        )


def _applying(function: str) -> Callable[..., Value]:
    def translate(*operands: Value) -> Value:
        arity = _ARITIES.get(function, 2)
        if len(operands) != arity:
            raise ModelError(f"it has {len(operands)} operands, but takes {arity}")
        require_one_dtype(*operands)
        return elementwise(function, *operands)

    return translate


def _clamping(low: int, high: int | None) -> Callable[[Value], Value]:
    return lambda x: activations.clip(x, low, high)


for _title, _function in _FUNCTIONS.items():
    translates(_title, on_reals=True)(_applying(_function))
for _title, _function in _EXTREMES.items():  # Their operands and result share one scale.
    translates(_title)(_applying(_function))
for _title, _bounds in _CLAMPS.items():
    translates(_title, on_reals=True)(_clamping(*_bounds))


@translates("DIV", on_reals=True)
def divide(x: Value, y: Value) -> Value:
    require_one_dtype(x, y)
    return arithmetic.divide(x, y)


@translates("FLOOR_DIV")
def floor_divide(x: Value, y: Value) -> Value:
    require_one_dtype(x, y)
    return x // y


@translates("POW", on_reals=True)
def power(x: Value, y: Value) -> Value:
    require_one_dtype(x, y)
    exponent = known_number(y)
    if exponent is not None and y.ndim <= x.ndim and is_floating(x.dtype):
        y = literal(exponent, y.dtype)  # Its kernel can then be a few products.
    return elementwise("power", x, y)


@translates("ADD_N", on_reals=True)
def add_all(*operands: Value) -> Value:
    require_one_dtype(*operands)
    return functools.reduce(operator.add, operands)


@translates("SQUARED_DIFFERENCE", on_reals=True)
def squared_difference(x: Value, y: Value) -> Value:
    require_one_dtype(x, y)
    return (x - y) * (x - y)


@translates("RSQRT", on_reals=True)
def inverse_root(x: Value) -> Value:
    return 1 / elementwise("sqrt", x)


@translates("SELECT_V2")
def select(condition: Value, if_true: Value, if_false: Value) -> Value:
    require_one_dtype(if_true, if_false)
    return where(condition, if_true, if_false)


@translates("SELECT")
def select_rows(condition: Value, if_true: Value, if_false: Value) -> Value:
    """A vector of conditions chooses along the first axis."""
    if condition.ndim == 1 and if_true.ndim > 1:
        condition = unsqueeze(condition, *range(1, if_true.ndim))
    return select(condition, if_true, if_false)


@translates("LEAKY_RELU", on_reals=True)
def leaky_relu(x: Value, *, alpha: float = 0.0) -> Value:
    return activations.leaky_relu(x, alpha)


@translates("PRELU", on_reals=True)
def parametric_relu(x: Value, slope: Value) -> Value:
    require_one_dtype(x, slope)
    return activations.leaky_relu(x, slope)


@translates("ELU", on_reals=True)
def elu(x: Value) -> Value:
    return activations.elu(x)


@translates("HARD_SWISH", on_reals=True)
def hard_swish(x: Value) -> Value:
    return activations.hard_swish(x)


@translates("GELU", on_reals=True)
def gelu(x: Value, *, approximate: bool = False) -> Value:
    return activations.gelu(x, by_tanh=approximate)


@translates("QUANTIZE", "DEQUANTIZE", on_reals=True)
def convert(x: Value) -> Value:
    """The scope dequantizes the operand and quantizes the result, so only float16 needs work."""
    return cast(x, FLOAT32)


@translates("DENSIFY")
def densify(x: Value) -> Value:
    """Sparse constants are expanded as they are read."""
    return x


def result_dtype(call: OperatorCall, position: int = 0) -> Element:
    tensor = call.output(position)
    if tensor.dtype is None:
        raise UnsupportedError(f"its result is of {tensor.type_name}, which is not supported")
    return tensor.dtype


@translates("CAST")
def cast_to(x: Value, *, call: OperatorCall) -> Value:
    return cast(x, result_dtype(call))


@translates("BITCAST")
def reinterpret(x: Value, *, call: OperatorCall) -> Value:
    """The narrower type has one more axis, along which lie the parts of a wider element."""
    dtype = result_dtype(call)
    if {x.dtype.kind, dtype.kind} & {"b", "c"}:
        raise UnsupportedError(f"{x.dtype} cannot be taken for {dtype}")
    source, target = (np.dtype(f"u{side.itemsize}") for side in (x.dtype, dtype))
    bits = bit_cast(x, source)
    if source.itemsize > target.itemsize:
        shifts = range(0, 8 * source.itemsize, 8 * target.itemsize)
        pieces = [cast(elementwise("right_shift", bits, shift), target) for shift in shifts]
        bits = stack(pieces, x.ndim)
    elif source.itemsize < target.itemsize:
        count = target.itemsize // source.itemsize
        require_shape(x, (*x.shape[:-1], count), "input")
        parts = (cast(element_at(bits, x.ndim - 1, number), target) for number in range(count))
        moved = [
            elementwise("left_shift", part, 8 * source.itemsize * number)
            for number, part in enumerate(parts)
        ]
        bits = functools.reduce(operator.or_, moved)
    return bit_cast(bits, dtype)


@translates("FAKE_QUANT")
def fake_quantize(x: Value, *, min: float, max: float, num_bits: int) -> Value:
    """Rounds to a grid between the bounds, which is moved so that 0 lies on it."""
    if not (2 <= num_bits <= 16 and min < max):
        raise ModelError(f"it has {num_bits} bits from {min} to {max}")
    last = 2**num_bits - 1
    scale = (np.float32(max) - np.float32(min)) / np.float32(last)
    zero = int(np.clip(math.floor(-np.float32(min) / scale + 0.5), 0, last))
    low, high = float(-zero * scale), float((last - zero) * scale)
    steps = (activations.clip(x, low, high) - low) * float(1 / scale)
    return elementwise("floor", steps + 0.5) * float(scale) + low


@translates("BUCKETIZE")
def bucketize(x: Value, *, boundaries: Sequence[float] = ()) -> Value:
    edges = constant(np.array(boundaries, FLOAT64))
    flat = cast(reshape(x, [x.size]), FLOAT64)
    return cast(reshape(search_sorted(edges, flat, takes_right=True), x.shape), INT32)
