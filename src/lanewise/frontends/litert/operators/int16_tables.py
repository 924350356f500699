"""The functions that LiteRT defines on int16 by interpolating in a table.

Near a steep part of a function, that is thousands of steps from its true value. Those results are
what the format means, so they are followed here.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.frontends.litert.file import FileTensor
from lanewise.frontends.litert.quantization import zero_point
from lanewise.frontends.litert.registry import translates
from lanewise.frontends.litert.scope import OperatorCall
from lanewise.frontends.models.operands import axis_of
from lanewise.frontends.models.source import ModelError
from lanewise.graph.nodes import Value
from lanewise.graph.types import FLOAT32, FLOAT64, INT32, INT64
from lanewise.ops.composites.activations import clip
from lanewise.ops.composites.shapes import take
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.sources import constant

Function = Callable[[NDArray[Any]], NDArray[Any]]

_LOWEST, _HIGHEST = -32768, 32767
_SEGMENTS, _SEGMENT = 512, 128  # A table has so many segments, of so many inputs.
_SIGMOID_SEGMENTS, _SIGMOID_SEGMENTS_PER_UNIT = 255, 24
_SIGMOID_INPUT_ONE = 3 * 4096  # The fixed point in which its argument is held.
_LEAST_SOFTMAX_GAP = -10.0


def _rounded(x: NDArray[Any]) -> NDArray[Any]:
    """Ties go away from zero."""
    result: NDArray[Any] = np.copysign(np.floor(np.abs(x.astype(np.float64)) + 0.5), x)
    return result.astype(x.dtype)


def _table(function: Function, first: Any, last: Any, steps_per_unit: Any) -> NDArray[np.int32]:
    """Each entry is moved by half of the error in the middle of its segment.

    The arithmetic is in the type of the arguments.
    """
    width = (last - first) / _SEGMENTS
    ends = first + np.arange(_SEGMENTS + 1, dtype=type(first)) * width
    exact = function(ends) * steps_per_unit
    entries = _rounded(exact)
    middles = _rounded(function(ends[:-1] + width / 2) * steps_per_unit)
    errors = _rounded((exact[1:] + entries[:-1]) / 2) - middles
    entries[:-1] -= np.nan_to_num(_rounded(errors / 2), nan=0, posinf=0, neginf=0)
    return np.array(np.clip(np.nan_to_num(entries), _LOWEST, _HIGHEST), np.int32)


def _looked_up(table: NDArray[np.int32], q: Value) -> Value:
    """`q` is of int32, within int16's range."""
    segments = cast(q // _SEGMENT + _SEGMENTS // 2, INT64)
    rises = np.diff(table).astype(np.int16).astype(np.int32)
    start, rise = take(constant(table), segments, 0), take(constant(rises), segments, 0)
    return start + (rise * (q % _SEGMENT) + _SEGMENT // 2) // _SEGMENT


def _scale_of(tensor: FileTensor) -> float:
    if tensor.quantization is None or tensor.quantization.scales.ndim or tensor.dtype != np.int16:
        raise ModelError(f"{tensor.key!r} must be of int16, with one scale")
    return float(tensor.quantization.scales)


def _range_of(tensor: FileTensor) -> tuple[np.float32, np.float32]:
    scale = np.float32(_scale_of(tensor))
    zero = zero_point(tensor)
    return scale * np.float32(_LOWEST - zero), scale * np.float32(_HIGHEST - zero)


def _tabulated(function: Function, q: Value, call: OperatorCall) -> Value:
    low, high = _range_of(call.output())
    table = _table(function, *_range_of(call.input(0)), np.float32(2**16) / (high - low))
    return cast(_looked_up(table, cast(q, INT32)), np.int16)


@translates("EXP", of_int16=True)
def exponential(q: Value, *, call: OperatorCall) -> Value:
    return _tabulated(np.exp, q, call)


@translates("LOG", of_int16=True)
def logarithm(q: Value, *, call: OperatorCall) -> Value:
    lowest, _ = _range_of(call.output())
    return _tabulated(lambda x: np.where(x > 0, np.log(x), lowest), q, call)


@translates("RSQRT", of_int16=True)
def inverse_root(q: Value, *, call: OperatorCall) -> Value:
    _, highest = _range_of(call.output())
    return _tabulated(lambda x: np.where(x > 0, 1 / np.sqrt(x), highest), q, call)


@translates("GELU", of_int16=True)
def gelu(q: Value, *, call: OperatorCall, approximate: bool = False) -> Value:
    def function(x: NDArray[Any]) -> NDArray[Any]:
        if approximate:
            share = 1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
        else:
            share = np.array([math.erfc(-element / math.sqrt(2)) for element in x.tolist()])
        result: NDArray[Any] = (x * share / 2).astype(x.dtype)
        return result

    return _tabulated(function, q, call)


@functools.cache
def _sigmoid_table() -> NDArray[np.float32]:
    """From 0 up, in steps of 2**-16, with the same correction as the other tables have."""
    positions = np.arange(2 * _SIGMOID_SEGMENTS + 3) / (2 * _SIGMOID_SEGMENTS_PER_UNIT)
    exact = 2**16 / (1 + np.exp(-positions))
    starts, middles, ends = exact[:-1:2], exact[1::2], exact[2::2]
    entries = np.rint(starts + (middles - (starts + ends) / 2) / 2)
    entries[-1] = 2**16 - 1
    table: NDArray[np.float32] = (entries / 2**16).astype(np.float32)
    return table


def _sigmoid(q: Value, call: OperatorCall, rate: int) -> Value:
    """Of `rate` times the real. The input's scale is first cut to 15 bits."""
    fraction, exponent = math.frexp(_scale_of(call.input(0)) * _SIGMOID_INPUT_ONE)
    multiplier = math.ldexp(math.floor(fraction * 2**15), exponent - 15)
    units = elementwise("floor", cast(q, FLOAT64) * multiplier + 0.5) / _SIGMOID_INPUT_ONE
    places = clip(abs(units) * (rate * _SIGMOID_SEGMENTS_PER_UNIT), None, _SIGMOID_SEGMENTS)
    segments = clip(elementwise("floor", places), None, _SIGMOID_SEGMENTS - 1)
    start, end = (
        take(constant(_sigmoid_table()), cast(segments, INT64) + offset, 0) for offset in range(2)
    )
    above_half = start + (end - start) * cast(places - segments, FLOAT32)
    return where(q < 0, 1 - above_half, above_half)


@translates("LOGISTIC", of_int16=True)
def logistic(q: Value, *, call: OperatorCall) -> Value:
    return _sigmoid(q, call, 1)


@translates("TANH", of_int16=True)
def tanh(q: Value, *, call: OperatorCall) -> Value:
    return _sigmoid(q, call, 2) * 2 - 1


@functools.cache
def _softmax_tables() -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Those of the exponential up to 0, and of the reciprocal from 1 to 2."""
    exponentials = _table(np.exp, _LEAST_SOFTMAX_GAP, 0.0, 2.0**15)
    return exponentials, _table(np.reciprocal, 1.0, 2.0, 2.0**15)


@translates("SOFTMAX", of_int16=True)
def softmax(q: Value, *, call: OperatorCall, beta: float = 0.0) -> Value:
    rate = _scale_of(call.input(0)) * beta
    if not math.isfinite(rate):
        raise ModelError(f"its beta is {beta}")
    axes = [axis_of(-1, q.ndim)]
    exponentials, reciprocals = _softmax_tables()

    def table_input(x: Value) -> Value:
        return cast(clip(elementwise("floor", x + 0.5), _LOWEST, _HIGHEST), INT32)

    shifted = cast(q, FLOAT64) - cast(reduce(q, "max", axes), FLOAT64)
    places = shifted * (rate * (_HIGHEST - _LOWEST) / -_LEAST_SOFTMAX_GAP) + _HIGHEST
    numerators = cast(_looked_up(exponentials, table_input(places)), FLOAT64)
    total = reduce(numerators, "sum", axes)
    # The total is a power of two times a number from 1 to 2.
    exponent = cast(elementwise("floor", elementwise("log2", total + 0.5)), INT64)
    power = cast(elementwise("left_shift", 1, exponent), FLOAT64)
    reciprocal = _looked_up(reciprocals, table_input((total / power - 1) * 2**16 + _LOWEST))
    return cast(numerators * (cast(reciprocal, FLOAT64) / (power * 2**15)), FLOAT32)
