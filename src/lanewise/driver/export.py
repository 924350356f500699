"""Object code and shared libraries that need no Python."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from lanewise.codegen.llvm.generator import module_text
from lanewise.codegen.targets import Target
from lanewise.driver import capsule
from lanewise.driver.header import header
from lanewise.driver.runners import compiled
from lanewise.driver.signature import Signature
from lanewise.ir.errors import ProgramError
from lanewise.ir.expressions import Expr, Var, constant, where
from lanewise.ir.memory import Buffer, symbol
from lanewise.ir.notation import identifier
from lanewise.ir.statements import Callback, Check, Failure, Function, Program
from lanewise.ir.traversal import walk
from lanewise.kernel.control import when
from lanewise.kernel.native import call, leave
from lanewise.kernel.trace import scalar_parameter, tracing
from lanewise.passes.pack_arguments import pack, pack_arguments
from lanewise.passes.pipeline import lower_for_cpu

_BODY, SERIAL_FOR = "lanewise_body", "lanewise_serial_for"


class Standalone(NamedTuple):
    llvm_text: str  # It imports only from the C library.
    header: str


def standalone(
    function: Function, signature: Signature, target: Target, sealed: bool
) -> Standalone:
    """A function with its C entry points and its capsule. See `capsule.pack` for `sealed`."""
    for statement in walk(function.body):
        if isinstance(statement, Callback):
            raise ProgramError(
                f"{function.name!r} calls the Python function {statement.name!r}, "
                "so cannot be exported: write that stage in the kernel language"
            )
    name, pool = symbol_of(function.name), Var("pool")
    body = Function(_BODY, (*function.parameters, pool), (*size_checks(signature), *function.body))
    functions = (
        replace(pack_arguments(body), exported=False),
        serial_for(),
        _entry(name, signature, takes_pool=False),
        _entry(f"{name}_parallel", signature, takes_pool=True),
    )
    record = capsule.pack(function.name, signature, target, compiled(function, target), sealed)
    program = Program(functions, constants=((f"{name}_module", record),))
    lowered = lower_for_cpu(program, target.capabilities, pool)
    return Standalone(
        module_text(lowered, target), header(name, signature, target, lowered.failures)
    )


def symbol_of(name: str) -> str:
    """A function's C name. The prefix keeps `free` or `sin` from replacing the C library's."""
    return f"lw_{identifier(name)}"


def size_checks(signature: Signature) -> list[Check]:
    """Checks that no size is negative, since a C caller gives the sizes itself."""
    sizes = dict.fromkeys(
        size for buffer in signature.buffers for size in buffer.shape or () if isinstance(size, Var)
    )
    return [
        Check(size >= 0, Failure("ValueError", f"the size {size.name!r} is negative"))
        for size in sizes
    ]


def serial_for() -> Function:
    """A parallel-for that runs the whole range on the caller's thread."""
    with tracing() as trace:
        task, closure, extent, _ = map(scalar_parameter, ("task", "closure", "extent", "work"))
        with when(extent > 0):
            leave(call(task, closure, 0, extent))
    return replace(trace.function(SERIAL_FOR), exported=False)


def _entry(name: str, signature: Signature, takes_pool: bool) -> Function:
    with tracing() as trace:
        trace.parameters += [*signature.parameters, *signature.sizes]
        pool = scalar_parameter("pool") if takes_pool else constant(0)
        values: list[Expr | Buffer] = [
            *signature.buffers,
            *signature.scalars,
            where(pool == 0, symbol(SERIAL_FOR), pool),
        ]
        leave(call(_BODY, pack(values)))
    return trace.function(name)
