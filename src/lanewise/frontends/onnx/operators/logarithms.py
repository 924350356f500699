"""`Log`, and the log-softmax that ONNX defines by it.

ONNX wants a log-probability near 0 to keep its digits. A sum of weights near 1 would round them
away, so the largest element's weight of 1 stays out of the sum.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.frontends.onnx.registry import translates
from lanewise.graph.nodes import Value
from lanewise.graph.types import working_dtype
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.primitives.elementwise import cast, elementwise, function_of, where
from lanewise.ops.primitives.reductions import REDUCE


def log_softmax(x: Value, axis: int) -> Value:
    wide = cast(x, working_dtype(x.dtype))
    gaps = wide - reduce(wide, "max", [axis])
    return cast(gaps - _log_total_weight(gaps, [axis]), x.dtype)


@translates("Log")
def log(x: Value) -> Value:
    """It finds `log(sum(exp(y - max(y))))`, which is how LogSoftmax's function body goes."""
    if total := _before_cast(x).comes_from(REDUCE):
        axes = total.attributes["axes"]
        gaps = _first_operand(_before_cast(total.operands[0]), "exp")
        logits = gaps and _first_operand(gaps, "subtract")
        if gaps and logits and logits.shape == gaps.shape and _is_total_weight(x, logits, axes):
            return cast(_log_total_weight(cast(gaps, working_dtype(x.dtype)), axes), x.dtype)
    return elementwise("log", x)


def _log_total_weight(gaps: Value, axes: Sequence[int]) -> Value:
    """Each gap is an element less the maximum along the axes."""
    is_largest = elementwise("equal", gaps, 0)
    ties = reduce(cast(is_largest, gaps.dtype), "sum", axes) - 1
    rest = reduce(where(is_largest, 0, elementwise("exp", gaps)), "sum", axes)
    return elementwise("log1p", ties + rest)


def _is_total_weight(total: Value, logits: Value, axes: Sequence[int]) -> bool:
    """The same operations on the same operands give the very same value."""
    gaps = logits - reduce(logits, "max", axes)
    return total is reduce(elementwise("exp", gaps), "sum", axes)


def _first_operand(value: Value, function: str) -> Value | None:
    return value.node.operands[0] if value.node and function_of(value) == function else None


def _before_cast(value: Value) -> Value:
    """A reduction of 16-bit floats lies between two casts."""
    return _first_operand(value, "cast") or value
