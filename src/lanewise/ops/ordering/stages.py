"""Sorting among tensor expressions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise import kernel as k
from lanewise import te
from lanewise.codegen.targets import Target
from lanewise.ir.errors import ProgramError
from lanewise.ir.expressions import Expr, constant, is_constant
from lanewise.ir.memory import Buffer
from lanewise.ir.statements import Function
from lanewise.kernel.trace import buffer_parameter, tracing
from lanewise.ops.layout import Structure
from lanewise.ops.ordering.operator import Order
from lanewise.ops.ordering.plan import choose
from lanewise.ops.stages import dense, emit_recipe


def tuned(operator: Order, tensors: Sequence[te.Tensor]) -> list[te.Tensor]:
    """A payload is one word to an element here, and has no axis for its parts."""
    x, axis = tensors[0], operator.axis
    before, length, after = x.sizes[:axis], x.sizes[axis], x.sizes[axis + 1 :]
    for role, tensor in zip(operator.sources, tensors, strict=True):
        wanted = (*before, *after) if role == "counts" else x.sizes
        same = len(wanted) == tensor.ndim and all(
            a is b for a, b in zip(wanted, tensor.sizes, strict=True)
        )
        if not same or (role == "counts" and not tensor.dtype.is_integer):
            raise ProgramError(
                f"{tensor} must have shape {wanted}" + ", and be integers" * (role == "counts")
            )
    kept = length if operator.kept is None else constant(operator.kept)
    if is_constant(kept > length, True):
        raise ProgramError(f"k is {kept}, but must be at most {length}, the axis's length")
    dtypes = {"sorted": x.dtype, "indices": operator.index_dtype, "carried": tensors[-1].dtype}
    results = [((*before, kept, *after), dtypes[role]) for role in operator.outputs]
    roles = (*operator.sources, *operator.outputs)
    arrays = [*((each.sizes, each.dtype) for each in tensors), *results]

    def trace(target: Target) -> Function:
        with tracing(target.vector_bytes, target.group) as traced:
            buffers = [
                buffer_parameter(role, dtype)
                for role, (_, dtype) in zip(roles, arrays, strict=True)
            ]
            if not all(size.op == "constant" for size in x.sizes):
                outer, inner = (math.prod(each, start=constant(1)) for each in (before, after))
                _emit_symbolic(operator, buffers, (outer, length, inner), kept, target)
            elif math.prod(size.detail for size in results[0][0]):
                shapes = ([size.detail for size in sizes] for sizes, _ in arrays)
                launch = operator.launch(list(map(dense, shapes, buffers)), target)
                emit_recipe(launch.recipe, buffers, launch.scalars, target)
        return traced.function("sort")

    return te.ExternOp("sort", results, tensors, trace, trusted=True).outputs


def _emit_symbolic(
    operator: Order,
    buffers: list[Buffer],
    sizes: tuple[Expr, Expr, Expr],
    kept: Expr,
    target: Target,
) -> None:
    """The plan for the longest rows takes any shape."""
    outer, length, inner = sizes
    scalars = {
        "size_0_0": outer,
        "size_0_1": inner,
        "size_1_0": length,
        "kept": kept,
        "parts": constant(1),
    }
    for at, buffer in enumerate(buffers):
        extent = {"counts": constant(1), "x": length, "payload": length}.get(buffer.name, kept)
        step = constant(0) if buffer.name == "counts" else inner
        scalars |= {
            f"stride_{at}_0_0": extent * inner,
            f"stride_{at}_0_1": constant(1),
            f"stride_{at}_1_0": step,
        }
    contiguous = tuple(is_constant(inner, 1) and each.name != "counts" for each in buffers)
    plan = choose(1, 2**40, 2**40, buffers[0].dtype, False, target)
    recipe = operator.recipe([each.dtype for each in buffers], Structure((2, 1), contiguous), plan)
    k.check(kept <= length, "k must be at most the length of the axis")
    with k.when(outer * kept * inner > 0):
        emit_recipe(recipe, buffers, scalars, target)
