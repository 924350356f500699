"""Matrix and tensor products, and the determinant."""

from __future__ import annotations

from typing import Any

from lanewise.frontends.models.operands import require_rank
from lanewise.frontends.onnx.registry import translates
from lanewise.graph.nodes import Value, require_equal
from lanewise.graph.types import FLOAT64, is_floating, working_dtype
from lanewise.ops.composites.determinant import determinant
from lanewise.ops.composites.linear_algebra import contract, einsum_labels, matmul
from lanewise.ops.composites.shapes import swap_last_axes
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.movement import broadcast_to

translates("MatMul")(matmul)


def _scaled(x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    return x * factor if is_floating(x.dtype) else cast(cast(x, FLOAT64) * factor, x.dtype)


@translates("Gemm")
def general_product_of_matrices(a: Value, *others: Value, **options: Any) -> Value:
    require_rank(a, 2, "A")
    return general_product(a, *others, **options)


@translates("Gemm", since=29)
def general_product(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Value:
    require_rank(b, 2, "B")
    wide = working_dtype(a.dtype)
    left = swap_last_axes(a) if trans_a and a.ndim > 1 else a
    right = swap_last_axes(b) if trans_b else b
    result = _scaled(matmul(cast(left, wide), cast(right, wide)), alpha)
    if c is not None and beta != 0:
        result += broadcast_to(_scaled(cast(c, wide), beta), result.shape)
    return cast(result, a.dtype)


@translates("Einsum")
def einsum(*operands: Value, equation: str) -> Value:
    labels, result = einsum_labels(equation, [operand.ndim for operand in operands])
    dtype = operands[0].dtype
    return cast(
        contract([cast(operand, working_dtype(dtype)) for operand in operands], labels, result),
        dtype,
    )


@translates("Det")
def determinant_of(x: Value) -> Value:
    require_equal(min(x.ndim, 2), 2, "its input must have at least two axes")
    require_equal(x.shape[-2], x.shape[-1], f"its matrices of shape {x.shape} are not square")
    return cast(determinant(cast(x, working_dtype(x.dtype))), x.dtype)
