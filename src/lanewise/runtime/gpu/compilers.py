"""The compilers that need no device."""

from __future__ import annotations

from lanewise.codegen.llvm import machine
from lanewise.codegen.targets import Target
from lanewise.ir.errors import Error


def compile_offline(source: str, target: Target) -> bytes:
    """A cubin for CUDA C, and from LLVM text PTX or an AMDGPU object."""
    if target.architecture == "rocm":
        return machine.object_code(source, target)
    if target.architecture == "nvptx":
        return machine.assembly(source, target).encode() + b"\0"
    try:
        from cuda.core import Program, ProgramOptions
    except ImportError:
        raise Error("the cuda target needs NVRTC: pip install 'lanewise[cuda]'") from None
    # Only what the IR fuses is fused, so that a comparison goes the same way as on a CPU.
    options = ProgramOptions(arch=target.llvm_cpu, fma=False)
    return bytes(Program(source, "c++", options).compile("cubin").code)
