"""`Log`, and the log-softmax that ONNX defines by it.

ONNX wants a log-probability near 0 to keep its digits. Rounding a sum that is near 1 would lose
them, so the maximum's exponential, which is exactly 1, stays out of the sum and `log1p` adds it.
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
    shifted = wide - reduce(wide, "max", [axis])
    return cast(shifted - _log_sum_of_exponentials(shifted, [axis]), x.dtype)


@translates("Log")
def log(x: Value) -> Value:
    """It finds `log(sum(exp(y - max(y))))`, which is how LogSoftmax's function body goes."""
    if total := _before_cast(x).comes_from(REDUCE):
        axes = total.attributes["axes"]
        shifted = _first_operand(_before_cast(total.operands[0]), "exp")
        logits = shifted and _first_operand(shifted, "subtract")
        if (
            shifted
            and logits
            and logits.shape == shifted.shape
            and _is_sum_of_exponentials(x, logits, axes)
        ):
            return cast(
                _log_sum_of_exponentials(cast(shifted, working_dtype(x.dtype)), axes), x.dtype
            )
    return elementwise("log", x)


def _log_sum_of_exponentials(shifted: Value, axes: Sequence[int]) -> Value:
    """`shifted` is the logits less their maximum along the axes."""
    is_largest = elementwise("equal", shifted, 0)
    ties = reduce(cast(is_largest, shifted.dtype), "sum", axes) - 1
    rest = reduce(where(is_largest, 0, elementwise("exp", shifted)), "sum", axes)
    return elementwise("log1p", ties + rest)


def _is_sum_of_exponentials(total: Value, logits: Value, axes: Sequence[int]) -> bool:
    """The same operations on the same operands give the very same value."""
    shifted = logits - reduce(logits, "max", axes)
    return total is reduce(elementwise("exp", shifted), "sum", axes)


def _first_operand(value: Value, function: str) -> Value | None:
    return value.node.operands[0] if value.node and function_of(value) == function else None


def _before_cast(value: Value) -> Value:
    """A reduction of 16-bit floats lies between two casts."""
    return _first_operand(value, "cast") or value
