"""The order of the passes."""

from dataclasses import replace

from lanewise.ir.statements import Failure, Function, Program
from lanewise.ir.verifier import verify
from lanewise.passes.capabilities import Capabilities
from lanewise.passes.expand_operations import expand_operations
from lanewise.passes.expand_partial_accesses import expand_partial_accesses
from lanewise.passes.manage_memory import manage_memory
from lanewise.passes.outline_parallel import outline_parallel
from lanewise.passes.place_values import place_values
from lanewise.passes.widen_halves import widen_halves


def lower_for_cpu(program: Program, capabilities: Capabilities) -> Program:
    """Bring a program down to what the LLVM generator reads."""
    failures: list[Failure] = []
    lowered: list[Function] = []
    for whole in program.functions:
        verify(whole)
        for function in outline_parallel(whole):
            function = manage_memory(function, failures)
            body = widen_halves(function.body, capabilities)
            body = expand_operations(body, capabilities)
            body = expand_partial_accesses(body, capabilities)
            lowered.append(replace(function, body=place_values(body)))
    return Program(tuple(lowered), tuple(failures))
