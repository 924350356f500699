"""Quantizes what has just been dequantized with one multiplication, or with a table.

Every 8-bit activation is kept with the sign that the target's dot product takes. Where the file has
the other, the two changes of sign between layers cancel.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from lanewise.codegen.targets import Target
from lanewise.graph.definitions import composite, operation_of
from lanewise.graph.evaluator import evaluate_node
from lanewise.graph.nodes import Value, current_graph
from lanewise.graph.types import FLOAT32
from lanewise.ops.composites.activations import clip
from lanewise.ops.composites.quantized import (
    dequantize_linear,
    limits_in_steps,
    quantize_linear,
    rounded,
)
from lanewise.ops.primitives.elementwise import ELEMENTWISE, cast, elementwise, function_of
from lanewise.ops.primitives.sources import constant, known_number, literal
from lanewise.ops.products.integer.dots import preferred_bytes
from lanewise.transforms.quantized.tables import tabulated
from lanewise.transforms.quantized.tensors import BYTES, Quantized, as_bytes, elements_of, unviewed
from lanewise.transforms.weights import stored_array

_MOST_TERMS = 8  # Of a sum that is quantized term by term.


@composite
def _rounded_for_one(steps: Value, zero_point: Value) -> Value:
    """Its only reader may round the steps itself, and never make the integers."""
    return rounded(steps, zero_point)


def dequantized(q: Value, scale: Value, zero_point: Value, *, target: Target) -> Value | None:
    if q.dtype not in BYTES or zero_point.dtype != q.dtype or stored_array(q):
        return None
    dtype = preferred_bytes(target).numpy
    return dequantize_linear(as_bytes(q, dtype), scale, as_bytes(zero_point, dtype))


def requantized(
    x: Value, scale: Value, zero_point: Value, *, target: Target, has_one_reader: bool
) -> Value | None:
    operands = x, scale, zero_point
    if all(map(stored_array, operands)):
        # A file from quantization-aware training quantizes its float weights as it runs.
        node = quantize_linear(*operands).node
        assert node is not None
        return constant(evaluate_node(node, list(map(elements_of, operands)), {})[0])
    is_byte = zero_point.dtype in BYTES
    zero = as_bytes(zero_point, preferred_bytes(target).numpy) if is_byte else zero_point
    source, same_view = unviewed(x)
    result = None
    is_known = 0 < (known_number(scale) or 0) < math.inf and not (scale.shape or zero.shape)
    if is_known and x.dtype == scale.dtype == FLOAT32 and zero.dtype.itemsize <= 2:
        result = _unchanged(source, scale, zero) or _linear(source, scale, zero, has_one_reader)
        result = result or tabulated(source, scale, zero)
    result = same_view(result) if result else quantize_linear(x, scale, zero)
    return as_bytes(result, zero_point.dtype) if is_byte else result


def _unchanged(x: Value, scale: Value, zero_point: Value) -> Value | None:
    source = Quantized.behind(x)
    if source is None or source.scale is None or source.q.dtype != zero_point.dtype:
        return None
    pairs = (source.scale, scale), (source.zero_point, zero_point)
    is_same = all(
        known_number(a) is not None and known_number(a) == known_number(b) for a, b in pairs
    )
    return source.q if is_same else None


def _linear(x: Value, scale: Value, zero_point: Value, has_one_reader: bool) -> Value | None:
    """A sum of dequantized tensors, between any bounds. The division goes into their scales."""
    views, clips = [], []
    while clipped := _clipped(x):
        x, same_view = unviewed(clipped.operand)
        views.append(same_view)
        clips.append(clipped)
    steps = _in_steps(x, scale, _MOST_TERMS)
    if steps is None:
        return None
    # Clipping twice is clipping once, to where the two together take the infinities.
    ends = [literal(end, FLOAT32) for end in (-math.inf, math.inf)]
    for clipped in reversed(clips):
        ends = [clip(end, clipped.low, clipped.high) for end in ends]
    low, high = (clip(end / scale, *limits_in_steps(zero_point, steps)) for end in ends)
    result = (_rounded_for_one if has_one_reader else rounded)(clip(steps, low, high), zero_point)
    for same_view in reversed(views):
        result = same_view(result)
    return result


class _Clip(NamedTuple):
    operand: Value
    low: float | None = None
    high: float | None = None


def _clipped(x: Value) -> _Clip | None:
    """What a value clips, and its lower or its upper bound."""
    function, operands = function_of(x), x.node.operands if x.node else ()
    if function == "where" and operands[0].node is not None:
        condition, bound, operand = operands
        if operands[0].node.operands != (operand, bound):
            return None
        function = {"less": "maximum", "greater": "minimum"}.get(function_of(condition) or "")
        operands = operand, bound
    if function not in ("maximum", "minimum"):
        return None
    number = known_number(operands[1])
    if number is None or math.isnan(number) or operands[0].shape != x.shape:
        return None
    if function == "maximum":
        return _Clip(operands[0], low=number)
    return _Clip(operands[0], high=number)


def _in_steps(x: Value, scale: Value, most_terms: int, is_latest: bool = True) -> Value | None:
    """`x / scale`, if it is a sum of dequantized tensors and constants. It is then never a NaN."""
    base, same_view = unviewed(x)
    node = base.comes_from(operation_of(dequantize_linear))
    if node and all(map(stored_array, node.operands)):
        return same_view(base / scale)  # This folds, which it would not once it is broadcast.
    source = Quantized.behind(x)
    if source and source.scale:
        integers, view_of_integers = unviewed(source.q)
        node = integers.comes_from(operation_of(_rounded_for_one))
        if is_latest and node and known_number(node.operands[1]) == known_number(source.zero_point):
            return view_of_integers(elementwise("rint", node.operands[0])) * (source.scale / scale)
        if not is_latest and source.q.dtype.itemsize < 4:
            # A sum runs in one product's epilogue. Any other should store bytes, and not its sums.
            stored = ELEMENTWISE(source.q, function="positive", reads_memory=True)[0]
            source = source._replace(q=stored)
        return cast(source.steps, FLOAT32) * (source.scale / scale)
    array = elements_of(base)
    if array is not None:
        return same_view(base / scale) if np.isfinite(array).all() else None
    function = function_of(base)
    if function not in ("add", "subtract") or most_terms < 2 or base.node is None:
        return None
    terms = base.node.operands
    latest = _latest([unviewed(term)[0] for term in terms])
    first, second = (
        _in_steps(term, scale, most_terms // 2, is_latest and number == latest)
        for number, term in enumerate(terms)
    )
    return first and second and same_view(elementwise(function, first, second))


def _latest(values: list[Value]) -> int:
    """The position of the one that the graph computes last."""
    nodes = [value.node for value in values]
    return next((nodes.index(node) for node in reversed(current_graph().nodes) if node in nodes), 0)
