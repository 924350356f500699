"""The products at the top of `tvm.topi`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise import te
from lanewise.graph.nodes import Value, require_equal
from lanewise.interop.te.computes import Naming, SummedAxis
from lanewise.interop.te.derivations import derive
from lanewise.ir.errors import ArgumentError
from lanewise.ops.composites.linear_algebra import contract, einsum_labels
from lanewise.ops.primitives.elementwise import cast
from lanewise.tvm.topi import nn
from lanewise.tvm.topi.arguments import axes_of


def matmul(a: te.Tensor, b: te.Tensor, transp_a: bool = False, transp_b: bool = False) -> te.Tensor:
    return nn.matmul(a, b, transpose_a=transp_a, transpose_b=transp_b)


def tensordot(a: te.Tensor, b: te.Tensor, axes: Any) -> te.Tensor:
    if not isinstance(axes, Sequence):
        axes = range(-axes, 0), range(axes)
    left_axes, right_axes = axes_of(axes[0], a.ndim), axes_of(axes[1], b.ndim)
    if len(left_axes) != len(right_axes):
        raise ArgumentError(f"axes is {axes}, but must name as many of each tensor")
    partners = dict(zip(right_axes, left_axes, strict=True))
    left_labels = range(a.ndim)
    right_labels = [partners.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    kept = [label for label in (*left_labels, *right_labels) if label not in left_axes]

    def definition(left: Value, right: Value) -> Value:
        message = f"the shapes {left.shape} and {right.shape} differ along the axes {axes}"
        for right_axis, left_axis in partners.items():
            require_equal(left.shape[left_axis], right.shape[right_axis], message)
        return contract([left, cast(right, left.dtype)], [left_labels, right_labels], kept)

    summed = [
        SummedAxis(f"k{place}", a.shape[axis], place)
        for place, axis in enumerate(sorted(left_axes))
    ]
    return derive(definition, [a, b], Naming("T_tensordot", "matmul", summed))


def einsum(subscripts: str, *operand: te.Tensor) -> te.Tensor:
    labels, result = einsum_labels(subscripts, [tensor.ndim for tensor in operand])

    def definition(*values: Value) -> Value:
        return contract([cast(value, values[0].dtype) for value in values], labels, result)

    return derive(definition, operand, Naming("T_einsum", "einsum"))
