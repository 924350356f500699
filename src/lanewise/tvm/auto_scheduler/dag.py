"""A workload's tensors, and the operations between them."""

from __future__ import annotations

from collections.abc import Iterable

from lanewise.ir.errors import ArgumentTypeError
from lanewise.ir.notation import expression_text
from lanewise.te import ComputeOp, PlaceholderOp, Tensor
from lanewise.te.tensors import operations_behind


class ComputeDAG:
    """A computation that prints as a line for each tensor, producers first."""

    def __init__(self, tensors: Iterable[Tensor]) -> None:
        self.tensors = list(tensors) if isinstance(tensors, list | tuple) else []
        if not self.tensors or not all(isinstance(tensor, Tensor) for tensor in self.tensors):
            raise ArgumentTypeError(f"a workload must return a list of tensors, not {tensors!r}")
        self.ops = operations_behind(tensor.op for tensor in self.tensors)
        # An argument that another stage reads is an output too, so it is never inlined.
        computed = (
            tensor.op for tensor in self.tensors if not isinstance(tensor.op, PlaceholderOp)
        )
        self.outputs = list(dict.fromkeys(computed))

    def __repr__(self) -> str:
        return "\n".join(_definition(tensor) for op in self.ops for tensor in op.outputs)


def _definition(tensor: Tensor) -> str:
    op = tensor.op
    if not isinstance(op, ComputeOp):
        kind = type(op).__name__.removesuffix("Op").lower()
        return f"{tensor.name} = {kind} of {tensor.dtype} {list(tensor.shape)}"
    element = f"{tensor.name}[{', '.join(axis.name for axis in op.axis)}]"
    value = expression_text(op.values[tensor.value_index])
    if op.reduce_axis:
        value = f"reduce over {', '.join(axis.name for axis in op.reduce_axis)} of {value}"
    return f"{element} = {value}"
