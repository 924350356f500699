"""The order of the passes."""

from dataclasses import replace

from lanewise.ir.expressions import Var
from lanewise.ir.memory import Buffer
from lanewise.ir.statements import Failure, Function, Program
from lanewise.ir.verifier import verify
from lanewise.kernel.trace import Group
from lanewise.passes.capabilities import Capabilities
from lanewise.passes.expand_operations import expand_operations
from lanewise.passes.expand_partial_accesses import expand_partial_accesses
from lanewise.passes.expand_slow_paths import expand_slow_paths
from lanewise.passes.lift_allocations import lift_allocations
from lanewise.passes.manage_memory import check_sizes, manage_memory
from lanewise.passes.outline_grids import GridProgram, outline_grids
from lanewise.passes.outline_parallel import outline_parallel
from lanewise.passes.place_values import place_values
from lanewise.passes.remove_unused import remove_unused
from lanewise.passes.scalarize import scalarize
from lanewise.passes.serialize import serialize
from lanewise.passes.share_loops import share_loops
from lanewise.passes.unroll_loops import unroll_loops
from lanewise.passes.vectorize_loops import vectorize_loops
from lanewise.passes.widen_halves import widen_halves


def lower_loops(function: Function, vector_bytes: int, *, is_for_gpu: bool = False) -> Function:
    """Carry out what a schedule asked of each loop. The interpreter can still run the result.

    A target with no vectors has 0 `vector_bytes`, and its loops stay as they were written.
    """
    body = function.body
    if not vector_bytes:
        return replace(function, body=unroll_loops(lift_allocations(body)))
    if not is_for_gpu:
        body = share_loops(lift_allocations(body), vector_bytes)
    body = vectorize_loops(body, vector_bytes)
    return replace(function, body=unroll_loops(body))


def lower_for_cpu(program: Program, capabilities: Capabilities, pool: Var | None = None) -> Program:
    """Bring a program down to what the LLVM generator reads. See `outline_parallel` for `pool`."""
    failures: list[Failure] = []
    lowered: list[Function] = []
    for whole in program.functions:
        verify(whole)
        for function in outline_parallel(whole, pool):
            function = manage_memory(function, failures)
            body = widen_halves(function.body, capabilities)
            body = expand_operations(body, capabilities)
            body = expand_partial_accesses(body, capabilities)
            body = expand_slow_paths(place_values(body), capabilities)
            lowered.append(replace(function, body=body))
    return Program(tuple(lowered), tuple(failures), program.constants)


def lower_for_c(function: Function) -> Function:
    """Bring a function down to scalars on one thread, which is what portable C has."""
    verify(function)
    capabilities = Capabilities(
        rounding=True, float16_conversion=False, masked_load_bits=(), masked_store_bits=()
    )
    body = scalarize(check_sizes(serialize(function.body, keeps_routines=True)), ())
    body = expand_operations(widen_halves(body, capabilities), capabilities)
    body = expand_slow_paths(place_values(body), capabilities)
    return replace(function, body=remove_unused(body))


def lower_for_gpu(
    function: Function, limits: Group, capabilities: Capabilities, has_wide_access: bool
) -> GridProgram:
    """Bring a function of grids down to what the generators read."""
    verify(function)
    program = outline_grids(function, limits)
    for key, kernel in program.kernels.items():
        wide = {name for name in kernel.function.parameters if isinstance(name, Buffer)}
        body = scalarize(kernel.function.body, wide if has_wide_access else ())
        body = place_values(expand_operations(widen_halves(body, capabilities), capabilities))
        body = expand_slow_paths(body, capabilities)
        program.kernels[key] = kernel._replace(function=replace(kernel.function, body=body))
    return program
