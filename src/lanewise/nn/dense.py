"""The two uses of a matrix of weights: a product, and a look-up of rows."""

from __future__ import annotations

import math
from typing import Any

from lanewise.graph.nodes import Value
from lanewise.graph.types import INT64, working_dtype
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.nn.arguments import array, floats, integer, refuse_training, same_dtype
from lanewise.nn.recording import record, traced
from lanewise.ops.composites.linear_algebra import matmul
from lanewise.ops.composites.shapes import swap_last_axes, take
from lanewise.ops.primitives.control import check
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import size_value


@traced
def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    """`input @ weight.T + bias`. The weight is (outputs, inputs), or a vector for one output."""
    x = floats(input, "input", 1)
    weights = same_dtype(weight, "weight", x, 1)
    if weights.ndim > 2 or weights._shape[-1] != x._shape[-1]:
        raise ArgumentError(
            f"the shape of weight is {weights._shape}, but must be (outputs, {x._shape[-1]})"
        )
    biases = None if bias is None else same_dtype(bias, "bias", x)
    outputs = weights._shape[:-1]
    if biases is not None and biases._shape not in (outputs, (1,) * len(outputs), ()):
        raise ArgumentError(f"the shape of bias is {biases._shape}, but must be {outputs}")
    return record(_linear, [x, weights, biases], fixed_sizes=weights._shape)


def _linear(x: Value, weights: Value, bias: Value | None) -> Value:
    wide = working_dtype(x.dtype)
    rows = reshape(cast(x, wide), (math.prod(x.shape[:-1]), x.shape[-1]))
    columns = swap_last_axes(weights) if weights.ndim == 2 else weights
    product = matmul(rows, cast(columns, wide))
    if bias is not None:
        product = product + cast(bias, wide)
    return reshape(cast(product, x.dtype), (*x.shape[:-1], *weights.shape[:-1]))


@traced
def embedding(
    input: Any,
    weight: Any,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Any:
    """The rows of `weight` at the indices in `input`. A negative index is an `IndexError` too.

    As in torch, `padding_idx` does not change the result.
    """
    indices, table = array(input, "input"), array(weight, "weight")
    if indices._dtype.kind not in "iu":
        raise ArgumentTypeError(f"the dtype of input is {indices._dtype}, but must be an integer")
    if table.ndim != 2:
        raise ArgumentError(f"weight has the shape {table._shape}, but must have 2 axes")
    if padding_idx is not None:
        integer(padding_idx, "padding_idx", -table._shape[0], table._shape[0] - 1)
    if max_norm is not None:
        raise ArgumentError("max_norm would change weight, but lw.nn is for inference only")
    refuse_training(scale_grad_by_freq, "scale_grad_by_freq")
    refuse_training(sparse, "sparse")
    return record(_embedding, [indices, table], fixed_sizes=table._shape)


def _embedding(indices: Value, table: Value) -> Value:
    wide, rows = cast(indices, INT64), table.shape[0]
    is_inside = (wide >= 0) & (wide < size_value(rows))
    check(is_inside, IndexError, f"an index in input is outside the {rows} rows of weight")
    return take(table, wide, 0)
