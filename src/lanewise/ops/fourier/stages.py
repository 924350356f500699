"""The split transform among tensor expressions."""

from __future__ import annotations

from lanewise import te
from lanewise.codegen.targets import Target
from lanewise.ir.errors import ProgramError
from lanewise.ir.statements import Function
from lanewise.kernel.arrays import constants
from lanewise.kernel.trace import buffer_parameter, tracing
from lanewise.ops.fourier.operator import Transform
from lanewise.ops.geometry import Geometry
from lanewise.ops.stages import dense, emit_recipe


def dft(re: te.Tensor, im: te.Tensor, inverse: bool = False) -> list[te.Tensor]:
    """Over the last axis. Its tables are constants of the function, so its shape must be too."""
    if not re.ndim or not all(size.op == "constant" for size in (*re.sizes, *im.sizes)):
        raise ProgramError(f"{re} and {im} must have constant shapes, with at least one axis")
    operator = Transform("split", re.ndim - 1, None, bool(inverse), float(bool(inverse)))
    given = [
        Geometry.dense(list(map(int, each.shape)), each.dtype, range(each.ndim))
        for each in (re, im)
    ]
    results = operator.results(*given)

    def trace(target: Target) -> Function:
        with tracing(target.vector_bytes, target.group) as traced:
            buffers = [buffer_parameter("part", each.dtype) for each in (*given, *results)]
            if given[0].size:
                launch = operator.launch([dense(given[0].shape, each) for each in buffers], target)
                tables = [constants(each).buffer for each in launch.constants]
                emit_recipe(launch.recipe, [*tables, *buffers], launch.scalars, target)
        return traced.function("dft")

    return te.ExternOp(
        "dft", [(re.sizes, each.dtype) for each in results], [re, im], trace, trusted=True
    ).outputs
