"""Chooses the stack or the heap for each allocation, and turns failures into returns.

The two belong together, since a failure must free what is held: each block of the heap begins
with the address of the one before it. Afterwards every `Allocate` is small and of constant size,
and there is no `Check` and no call that can fail.
"""

from dataclasses import replace

from lanewise.ir.expressions import Expr, where
from lanewise.ir.statements import (
    Allocate,
    Attach,
    Block,
    Call,
    Check,
    Failure,
    Function,
    Statement,
)
from lanewise.ir.traversal import rewrite_statements, with_blocks
from lanewise.kernel.control import when, while_loop
from lanewise.kernel.native import attach, call, leave
from lanewise.kernel.trace import Variable, emit, tracing

STACK_BYTES = 32 << 10  # For one function. Some systems give a thread only 128 KiB.
ALIGNMENT, ALWAYS_ON_STACK_BYTES = 64, 512
_LARGEST_BYTES = 1 << 56
NO_MEMORY = Failure("MemoryError", "a kernel could not allocate its temporary memory")


def _size_as_float(size: Expr) -> Expr:
    """A product of sizes as a float, which cannot overflow and look small."""
    if size.op == "multiply":
        return _size_as_float(size.operands[0]) * _size_as_float(size.operands[1])
    return size.astype("float64")


def check_sizes(block: Block) -> Block:
    """For a target that allocates by itself: a size whose product would overflow is a failure."""

    def rule(statement: Statement) -> Block:
        if isinstance(statement, Allocate) and statement.size.op == "multiply":
            return Check(_size_as_float(statement.size) < _LARGEST_BYTES, NO_MEMORY), statement
        return (statement,)

    return rewrite_statements(block, rule)


def manage_memory(function: Function, failures: list[Failure]) -> Function:
    """Appends to `failures` those that the function's statuses stand for."""
    stack_left = STACK_BYTES

    def fail_when(condition: Expr, status: Expr | int, held: list[Expr]) -> None:
        """Emits a return with this status, after freeing the chain of `held` heap blocks."""
        with when(condition):
            if held:
                pointer = Variable(held[-1], "pointer")
                for _ in while_loop(lambda: pointer.get() != 0):
                    earlier = attach(pointer.get())[0]
                    call("free", pointer.get())
                    pointer.set(earlier)
            leave(status)

    def fits_stack(size: Expr) -> bool:
        nonlocal stack_left
        # Closures and staged vectors are always welcome, however many there are.
        if size.op != "constant" or not 0 <= size.detail <= max(stack_left, ALWAYS_ON_STACK_BYTES):
            return False
        stack_left -= size.detail
        return True

    def lower(block: Block, outer: list[Expr]) -> Block:
        held = list(outer)
        with tracing() as trace:
            for statement in block:
                match statement:
                    case Allocate(buffer, size) if not fits_stack(size * buffer.dtype.bytes):
                        extent = _size_as_float(size) if size.op == "multiply" else size
                        possible = (size >= 0) & (extent < _LARGEST_BYTES // buffer.dtype.bytes)
                        wanted = where(possible, size * buffer.dtype.bytes, _LARGEST_BYTES)
                        pointer = call("malloc", wanted + 8 + ALIGNMENT)
                        fail_when(pointer == 0, NO_MEMORY.status_in(failures), held)
                        attach(pointer)[0] = held[-1] if held else 0
                        # The data starts at the first aligned address after that link.
                        emit(Attach(buffer, (pointer + 7 + ALIGNMENT) & -ALIGNMENT))
                        held.append(pointer)
                    case Check(condition, failure):
                        fail_when(~condition, failure.status_in(failures), held)
                    case Call(status, can_fail=True):
                        emit(replace(statement, can_fail=False))
                        fail_when(status != 0, status, held)
                    case _:
                        emit(with_blocks(statement, lambda inner: lower(inner, held)))
            for pointer in held[len(outer) :]:
                call("free", pointer)
        return trace.body

    return replace(function, body=lower(function.body, []))
