"""Chooses the stack or the heap for each allocation, and turns failures into returns.

The two belong together, since a failure must free what is held. Afterwards every `Allocate`
is small and of constant size, and there is no `Check` and no call that can fail.
"""

from dataclasses import replace

from lanewise.ir.expressions import Expr, where
from lanewise.ir.statements import Allocate, Attach, Block, Call, Check, Failure, Function
from lanewise.ir.traversal import with_blocks
from lanewise.kernel.control import when
from lanewise.kernel.native import call, leave
from lanewise.kernel.trace import emit, tracing

STACK_BYTES = 32 << 10  # For one function. Some systems give a thread only 128 KiB.
ALIGNMENT = 64
_LARGEST_BYTES = 1 << 56
_NO_MEMORY = Failure("MemoryError", "a kernel could not allocate its temporary memory")


def manage_memory(function: Function, failures: list[Failure]) -> Function:
    """Appends to `failures` those that the function's statuses stand for."""
    stack_left = STACK_BYTES

    def status_of(failure: Failure) -> int:
        if failure not in failures:
            failures.append(failure)
        return failures.index(failure) + 1

    def fail_when(condition: Expr, status: Expr | int, held: list[Expr]) -> None:
        with when(condition):
            for pointer in held:
                call("free", pointer)
            leave(status)

    def fits_stack(size: Expr) -> bool:
        nonlocal stack_left
        # Closures and staged vectors are always welcome, however many there are.
        if size.op != "constant" or not 0 <= size.detail <= max(stack_left, 512):
            return False
        stack_left -= size.detail
        return True

    def lower(block: Block, outer: list[Expr]) -> Block:
        held = list(outer)
        with tracing() as trace:
            for statement in block:
                match statement:
                    case Allocate(buffer, size) if not fits_stack(size * buffer.dtype.bytes):
                        possible = (size >= 0) & (size < _LARGEST_BYTES // buffer.dtype.bytes)
                        wanted = where(possible, size * buffer.dtype.bytes, _LARGEST_BYTES)
                        pointer = call("malloc", wanted + ALIGNMENT)
                        fail_when(pointer == 0, status_of(_NO_MEMORY), held)
                        emit(Attach(buffer, pointer + ALIGNMENT - 1 & -ALIGNMENT))
                        held.append(pointer)
                    case Check(condition, failure):
                        fail_when(~condition, status_of(failure), held)
                    case Call(status, can_fail=True):
                        emit(replace(statement, can_fail=False))
                        fail_when(status != 0, status, held)
                    case _:
                        emit(with_blocks(statement, lambda inner: lower(inner, held)))
            for pointer in held[len(outer) :]:
                call("free", pointer)
        return trace.body

    return replace(function, body=lower(function.body, []))
