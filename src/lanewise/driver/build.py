"""`lower` and `build`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lanewise.codegen.targets import Target, nvidia_target
from lanewise.driver.module import Module
from lanewise.driver.runners import Foreign, Interpreted, Native, Runner
from lanewise.driver.signature import Signature
from lanewise.driver.source_module import SourceModule
from lanewise.driver.targets import any_target, cpu_target, is_interpreter, missing_features
from lanewise.ir.errors import ArgumentTypeError, ProgramError
from lanewise.ir.expressions import Var
from lanewise.ir.printer import function_text
from lanewise.ir.statements import Function
from lanewise.ir.traversal import free_names
from lanewise.ir.verifier import verify
from lanewise.kernel.definition import Definition
from lanewise.passes import check_bounds as bounds
from lanewise.passes.in_grids import in_grids
from lanewise.passes.pipeline import lower_loops
from lanewise.runtime.float_mode import default_float_mode
from lanewise.runtime.host import host_target
from lanewise.runtime.torch_tensors import breaks_graph
from lanewise.te.lowering import LoweredSchedule, lower_schedule
from lanewise.te.schedules import Schedule


class Lowered:
    """A loop nest. It prints as one, and `build` takes it."""

    def __init__(self, program: LoweredSchedule | Definition, name: str, checks: bool) -> None:
        self.program, self.name, self.checks = program, name, checks

    def function(self, target: Target) -> Function:
        if isinstance(self.program, Definition):
            return replace(self.program.trace(target.vector_bytes, target.group), name=self.name)
        return replace(self.program.for_target(target), name=self.name)

    def __repr__(self) -> str:
        try:
            return function_text(self.function(host_target()))
        except ProgramError:  # A kernel with a grid is only for a GPU.
            return function_text(self.function(nvidia_target("cuda")))

    script = __repr__

    def show(self) -> None:
        print(self)


@breaks_graph
def lower(
    program: Schedule | Definition | Lowered,
    args: Sequence[Any] | None = None,
    name: str | None = None,
    *,
    check_bounds: bool = True,
) -> Lowered:
    """The loop nest of a kernel, or of a schedule as a function of `args`."""
    if isinstance(program, Lowered):
        return Lowered(program.program, name or program.name, program.checks and check_bounds)
    if isinstance(program, Definition) and args is None:
        return Lowered(program, name or program.body.__name__, check_bounds)
    if not isinstance(program, Schedule) or args is None:
        raise ArgumentTypeError(
            "expected a schedule and its arguments, or a kernel alone, "
            f"not {program!r} and {args!r}"
        )
    return Lowered(
        lower_schedule(program, args, check_bounds), name or "default_function", check_bounds
    )


@breaks_graph
@default_float_mode()
def build(
    program: Schedule | Definition | Lowered,
    args: Sequence[Any] | None = None,
    target: str = "cpu",
    name: str | None = None,
    *,
    check_bounds: bool = True,
) -> Any:
    """Compile a kernel, a schedule with its arguments, or what `lower` gave.

    Args:
        args: The tensors and variables that the function takes, inputs and outputs alike.
        target: "cpu" for this one, "interpreter", a CPU such as "haswell" or "aarch64",
            "llvm" with -mcpu or -mtriple, "c" or "hls" for source,
            or for a GPU "opencl", "vulkan", "cuda", "nvptx" or "rocm".
        check_bounds: Whether the function checks the indices that cannot be proved safe.
            A schedule that is already lowered keeps the checks that it was lowered with.
    """
    machine, interprets = any_target(str(target)), is_interpreter(str(target))
    lowered = lower(program, args, name, check_bounds=check_bounds)
    if isinstance(lowered.program, LoweredSchedule) and not (interprets or machine.group):
        for stage, axis in lowered.program.gpu_axes.items():
            raise ProgramError(
                f"stage {stage!r}: it is bound to {axis}, but the target is a CPU: "
                "build it for a GPU, or use parallel() in place of bind()"
            )
    function, signature = _finished(lowered, machine)
    if not machine.group:
        return module_of(function, str(target), signature)
    from lanewise.driver.device_module import DeviceModule  # Late, since it loads the GPU runtime.

    def for_device(device: Target) -> Function:
        return function if device == machine else _finished(lowered, device)[0]

    return DeviceModule(for_device, signature, machine)


def _finished(lowered: Lowered, machine: Target) -> tuple[Function, Signature]:
    """The function with its checks added and its loops lowered, and what a caller passes it."""
    function = lowered.function(machine)
    signature, body = Signature.of(function), function.body
    if isinstance(lowered.program, Definition):
        body = bounds.check_bounds(body) if lowered.checks else body
        body = in_grids(body, machine.group) if machine.group else body
    function = replace(function, parameters=(*signature.buffers, *signature.scalars), body=body)
    if isinstance(lowered.program, LoweredSchedule):
        _check_variables(function)
    verify(function)
    vector_bytes = 0 if machine.is_source else machine.vector_bytes
    return lower_loops(function, vector_bytes, is_for_gpu=bool(machine.group)), signature


def module_of(function: Function, target: str, signature: Signature) -> Module | SourceModule:
    """A lowered function as the kind of module that a CPU or source target needs."""
    machine = cpu_target(target)
    if machine.is_source:
        return SourceModule(function, signature, machine)
    runner: Runner
    if is_interpreter(target):
        runner = Interpreted(function)
    elif reason := missing_features(machine.architecture, machine.features):
        runner = Foreign(reason)
    else:
        runner = Native.of(function, machine)
    return Module(function, signature, machine, runner)


def _check_variables(function: Function) -> None:
    given = set(function.parameters)
    for name in free_names(function.body):
        if isinstance(name, Var) and name not in given:
            raise ProgramError(f"nothing gives {name.name!r} a value: add it to the arguments")
