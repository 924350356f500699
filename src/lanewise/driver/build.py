"""`lower` and `build`."""

from __future__ import annotations

from dataclasses import replace

from lanewise.codegen.targets import Target, target_named
from lanewise.driver.interpreted import Interpreted
from lanewise.driver.module import Callee
from lanewise.driver.signature import Signature
from lanewise.ir.statements import Function
from lanewise.kernel.definition import Definition
from lanewise.passes import check_bounds as bounds
from lanewise.runtime.host import host_target
from lanewise.runtime.kernels import Kernel, compile_kernel


def lower(program: Definition) -> Function:
    return program.trace(host_target().vector_bytes)


def build(program: Definition, *, target: str = "cpu", check_bounds: bool = True) -> Callee:
    machine: Target = host_target() if target in ("cpu", "interpreter") else target_named(target)
    function = program.trace(machine.vector_bytes)
    signature = Signature.of(function)
    body = bounds.check_bounds(function.body) if check_bounds else function.body
    function = replace(function, parameters=(*signature.buffers, *signature.scalars), body=body)
    if target == "interpreter":
        return Callee(function.name, signature, Interpreted(function))
    return Callee(function.name, signature, Kernel(compile_kernel(function, machine)))
