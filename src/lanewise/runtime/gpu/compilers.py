"""The compilers that need no device."""

from __future__ import annotations

from typing import Any

from lanewise.codegen.llvm import machine
from lanewise.codegen.targets import Target
from lanewise.ir.errors import Error


def compile_offline(source: str, target: Target) -> bytes:
    """A cubin for CUDA C, and from LLVM text PTX or an AMDGPU object."""
    if target.architecture == "rocm":
        return machine.object_code(source, target)
    if target.architecture == "nvptx":
        return machine.assembly(source, target).encode() + b"\0"
    return _cubin(source, target.llvm_cpu)


def nvrtc_version() -> str:
    major, minor = _checked(_nvrtc().nvrtcVersion())
    return f"NVRTC {major}.{minor}"


def _nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # The first call loads the library.
    except (ImportError, OSError, RuntimeError) as error:
        raise Error(
            f"the cuda target needs NVRTC, from pip install 'lanewise[cuda]': {error}"
        ) from error
    return nvrtc


def _checked(returned: tuple[Any, ...]) -> list[Any]:
    """Every function of NVRTC's returns a status, and then its results."""
    status, *results = returned
    if status:
        raise Error(f"NVRTC failed with {status.name}")
    return results


def _cubin(source: str, architecture: str) -> bytes:
    nvrtc = _nvrtc()
    # Only what the IR fuses is fused, so that a comparison goes the same way as on a CPU.
    options = [f"--gpu-architecture={architecture}".encode(), b"--fmad=false"]
    (program,) = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status:
            log = _output(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            reason = log.rstrip(b"\0\n").decode(errors="replace") or status.name
            raise Error(f"{nvrtc_version()} cannot compile for {architecture}: {reason}")
        return _output(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _output(program: Any, get_size: Any, get_contents: Any) -> bytes:
    (size,) = _checked(get_size(program))
    contents = bytearray(size)
    _checked(get_contents(program, contents))
    return bytes(contents)
