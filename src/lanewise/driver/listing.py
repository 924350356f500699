"""A kernel at each stage, for people to read."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.codegen.kernels import gpu_source
from lanewise.codegen.llvm import machine
from lanewise.codegen.llvm.generator import module_text
from lanewise.codegen.targets import Target
from lanewise.ir.printer import function_text, program_text
from lanewise.ir.statements import Function
from lanewise.passes.pipeline import lower_for_cpu
from lanewise.runtime.kernels import as_program

STAGES = ("ir", "lowered", "llvm", "assembly")


class Listing(str):
    """Text with the graph, the plan, the IR and the assembly. Each is also an attribute."""

    graph: str
    plan: str
    ir: str
    assembly: str

    def __new__(
        cls, plan: str, kernels: Sequence[Function], target: Target, graph: str = ""
    ) -> Listing:
        ir, assembly = (
            "\n\n".join(source(kernel, target, stage) for kernel in kernels)
            for stage in ("ir", "assembly")
        )
        parts = {
            "Graph": graph,
            "Plan": plan,
            "IR": ir,
            f"{'Source' if target.group else 'Assembly'} for {target.name}": assembly,
        }
        text = "\n\n".join(f"== {title} ==\n{part}" for title, part in parts.items() if part)
        self = super().__new__(cls, text)
        self.graph, self.plan, self.ir, self.assembly = graph, plan, ir, assembly
        return self

    def __repr__(self) -> str:
        return str(self)


def source(function: Function, target: Target, stage: str) -> str:
    """A function as it stands at one of `STAGES`."""
    if stage not in STAGES:
        raise ValueError(f"stage is {stage!r}, but must be one of {', '.join(STAGES)}")
    if stage == "ir":
        return function_text(function)
    if target.group:
        return gpu_source(function, target)[1]
    lowered = lower_for_cpu(as_program(function), target.capabilities)
    if stage == "lowered":
        return program_text(lowered)
    text = module_text(lowered, target)
    return text if stage == "llvm" else machine.assembly(text, target)
