"""The tuned softmax as a stage among tensor expressions."""

from __future__ import annotations

import math
from typing import Any

from lanewise import kernel as k
from lanewise import te
from lanewise.codegen.targets import Target
from lanewise.ir.errors import ProgramError
from lanewise.ir.expressions import Expr, constant
from lanewise.ir.memory import Buffer
from lanewise.ir.statements import Function
from lanewise.kernel.trace import buffer_parameter, tracing
from lanewise.ops.geometry import Geometry
from lanewise.ops.softmax.operator import Softmax
from lanewise.ops.softmax.plan import LONGEST_STRIP, UNSHARED_BYTES, Algorithm, Plan
from lanewise.ops.stages import dense, emit_recipe


def use_tuned_kernels(schedule: te.Schedule) -> te.Schedule:
    """Compute each softmax `expression` in a schedule with the tuned kernel."""
    for stage in schedule.stages:
        if "operator" in stage.op.attrs:
            schedule.redefine(stage, tuned(*stage.op.attrs["operator"]).op)
    return schedule


def tuned(operator: Softmax, x: te.Tensor) -> te.Tensor:
    dtype = operator.results(Geometry((), (), x.dtype))[0].dtype
    first, last = min(operator.axes, default=x.ndim), max(operator.axes, default=x.ndim)
    known = all(size.op == "constant" for size in x.sizes)
    if not known and last - first >= max(len(operator.axes), 1):
        raise ProgramError(
            f"{x.name!r} has symbolic sizes, so the axes {operator.axes} must be neighbours"
        )

    def trace(target: Target) -> Function:
        with tracing(target.vector_bytes, target.group) as traced:
            buffers = buffer_parameter("x", x.dtype), buffer_parameter("out", dtype)
            if known:
                _emit(operator, [size.detail for size in x.sizes], buffers, target, {})
            else:
                parts = x.sizes[:first], x.sizes[first : last + 1], x.sizes[last + 1 :]
                sizes = [math.prod(part, start=constant(1)) for part in parts]
                _emit_symbolic(operator._replace(axes=(1,)), sizes, buffers, target)
        return traced.function(operator.kind)

    return te.ExternOp(operator.kind, [(x.sizes, dtype)], [x], trace, trusted=True).output(0)


def _emit_symbolic(
    operator: Softmax, sizes: list[Expr], buffers: tuple[Buffer, Buffer], target: Target
) -> None:
    """Branches between the plans that take any length, each planned for a typical shape."""
    outer, length, columns = sizes
    by_rows = columns is constant(1)
    limit = UNSHARED_BYTES // 8 if by_rows else LONGEST_STRIP
    values = {f"size_{axis}_0": size for axis, size in enumerate(sizes)}
    for array in range(2):
        values |= {f"stride_{array}_0_0": length * columns, f"stride_{array}_1_0": columns}
    short, long = ((2, size) if by_rows else (2, size, 1024) for size in (limit, 2**20))
    with k.when(outer * length * columns > 0):
        with k.when(length <= limit):
            _emit(operator, short, buffers, target, values)
        with k.otherwise():
            _emit(operator, long, buffers, target, values)


def _emit(
    operator: Softmax,
    shape: Any,
    buffers: tuple[Buffer, Buffer],
    target: Target,
    values: dict[str, Expr],
) -> None:
    if not all(shape):
        return
    launch = operator.launch([dense(shape, buffer) for buffer in buffers], target)
    recipe: Any = launch.recipe
    if (
        values and not target.group and recipe.plan.algorithm is Algorithm.table
    ):  # It takes only some lengths.
        recipe = recipe._replace(plan=Plan(Algorithm.pipelined, vectors=4))
    emit_recipe(recipe, buffers, {**launch.scalars, **values}, target)
