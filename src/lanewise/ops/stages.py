"""Operators as stages among tensor expressions. The kernel is inlined, so it can be exported."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lanewise import te
from lanewise.codegen.targets import Target
from lanewise.ir.copying import copy_block
from lanewise.ir.expressions import Expr, Operand, conform
from lanewise.ir.memory import Buffer
from lanewise.kernel.trace import emit
from lanewise.ops.geometry import Geometry
from lanewise.ops.launch import Operator
from lanewise.runtime.launch import Recipe


def as_stages(operator: Operator, tensors: Sequence[te.Tensor]) -> list[te.Tensor]:
    from lanewise.ops.ordering import stages as ordering
    from lanewise.ops.ordering.operator import Order
    from lanewise.ops.softmax import stages as softmax
    from lanewise.ops.softmax.operator import Softmax

    if isinstance(operator, Order):
        return ordering.tuned(operator, tensors)
    if isinstance(operator, Softmax) and operator.kind != "logsumexp":
        return [softmax.tuned(operator, tensors[0])]
    raise TypeError("this operator does not take a te tensor")


def emit_recipe(
    recipe: Recipe, buffers: Sequence[Buffer], scalars: Mapping[str, Operand], target: Target
) -> None:
    function = recipe.trace(target)
    values = (
        conform(scalars[each.name], each.dtype, 1) for each in function.parameters[len(buffers) :]
    )
    arguments: list[Expr | Buffer] = [*buffers, *values]
    emit(*copy_block(function.body, dict(zip(function.parameters, arguments, strict=True))))


def dense(shape: Sequence[int], buffer: Buffer) -> Geometry:
    return Geometry.dense(shape, buffer.dtype, range(len(shape)))
