"""The matrix products of `tvm.topi.nn`. Operands are cast to `out_dtype` before they multiply."""

from __future__ import annotations

from typing import Any

from lanewise import te
from lanewise.graph.nodes import Value
from lanewise.graph.types import working_dtype
from lanewise.interop.te.computes import Naming
from lanewise.interop.te.derivations import derive
from lanewise.ir.errors import ArgumentError
from lanewise.ops.composites import linear_algebra
from lanewise.ops.composites.shapes import swap_last_axes
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.movement import broadcast_to
from lanewise.tvm.topi.arguments import require_rank, result_dtype


def matmul(
    tensor_a: te.Tensor,
    tensor_b: te.Tensor,
    bias: te.Tensor | None = None,
    out_dtype: Any = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> te.Tensor:
    """Leading axes broadcast."""
    if min(tensor_a.ndim, tensor_b.ndim) < 2:
        raise ArgumentError(f"{tensor_a} and {tensor_b} must have at least 2 dimensions")
    dtype = result_dtype(out_dtype, tensor_a)
    wide = working_dtype(dtype)

    def definition(left: Value, right: Value, shift: Value | None = None) -> Value:
        left = swap_last_axes(left) if transpose_a else left
        right = swap_last_axes(right) if transpose_b else right
        product = linear_algebra.matmul(cast(left, wide), cast(right, wide))
        if shift is not None:
            product += broadcast_to(cast(shift, wide), product.shape)
        return cast(product, dtype)

    name = f"T_matmul_{'NT'[bool(transpose_a)]}{'NT'[bool(transpose_b)]}"
    if bias is None:
        return derive(definition, [tensor_a, tensor_b], Naming(name, "matmul"))
    return derive(definition, [tensor_a, tensor_b, bias], Naming(name, "broadcast"))


def dense(
    data: te.Tensor, weight: te.Tensor, bias: te.Tensor | None = None, out_dtype: Any = None
) -> te.Tensor:
    """The weights are (outputs, inputs)."""
    return matmul(data, weight, bias, out_dtype, transpose_b=True)


def batch_matmul(
    tensor_a: te.Tensor,
    tensor_b: te.Tensor,
    oshape: Any = None,
    out_dtype: Any = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> te.Tensor:
    """`oshape` is not needed, since the operands give the result's shape."""
    require_rank(tensor_a, 3)
    require_rank(tensor_b, 3)
    return matmul(tensor_a, tensor_b, None, out_dtype, transpose_a, transpose_b)
