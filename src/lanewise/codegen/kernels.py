"""The text of a function's GPU kernels, in the target's language."""

from __future__ import annotations

from dataclasses import replace

from lanewise.codegen.llvm.gpu import gpu_module_text
from lanewise.codegen.source.dialects import CudaGenerator, Hip, OpenClGenerator
from lanewise.codegen.source.wgsl import Wgsl
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.errors import ArgumentTypeError
from lanewise.ir.statements import Function, Let
from lanewise.ir.traversal import walk
from lanewise.passes.outline_grids import GridProgram
from lanewise.passes.pipeline import lower_for_gpu
from lanewise.passes.watch_loops import watch_loops

DIALECTS = {"opencl": OpenClGenerator, "cuda": CudaGenerator, "hip": Hip, "vulkan": Wgsl}


def gpu_source(function: Function, target: Target) -> tuple[GridProgram, str]:
    assert target.group
    if target.has("loop-limit"):
        function = replace(function, body=watch_loops(function.body))
    program = lower_for_gpu(function, target.group, target.capabilities, target.has("wide-access"))
    kernels = program.kernels.values()
    values = (statement for kernel in kernels for statement in walk(kernel.function.body))
    used = {statement.var.dtype for statement in values if isinstance(statement, Let)}
    if DType.float64 in used and not target.has("float64"):
        raise ArgumentTypeError(
            f"this needs float64, which {target.name} does not have: use float32, or another device"
        )
    if target.architecture in DIALECTS:
        return program, DIALECTS[target.architecture]().text(kernels)
    return program, gpu_module_text(kernels, target)
