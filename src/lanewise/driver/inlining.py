"""Kernels inside another function: a schedule's, or one for an FPGA or the interpreter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.copying import copy_block
from lanewise.ir.dtypes import DType
from lanewise.ir.errors import ProgramError
from lanewise.ir.expressions import Expr, as_index, conform, is_constant
from lanewise.ir.memory import Buffer
from lanewise.ir.sizes import evaluate
from lanewise.ir.statements import Block, Check, Function, Statement
from lanewise.ir.traversal import rewrite_statements, shift_accesses
from lanewise.kernel.trace import emit, tracing
from lanewise.runtime.executable import Executable, Home, KernelCall, Memory, Operand
from lanewise.runtime.launch import Launch


class BufferOffset(NamedTuple):
    buffer: Buffer
    start: int | Expr = 0  # In elements.


def as_function(name: str, executable: Executable, parameters: Sequence[Buffer]) -> Function:
    """The parameters are the arguments, and then an array for each result."""
    if not executable.is_static:
        raise ProgramError(
            f"cannot export {name!r} for this target: it has open sizes or control flow"
        )
    with tracing(executable.target.vector_bytes) as trace:
        trace.parameters += parameters
        places = _Places(executable, parameters)
        for call in executable.calls:
            emit(*_inline_call(call, places, executable.target))
    return trace.function(name)


class _Places:
    """The buffer that holds each memory, and where in it that starts."""

    def __init__(self, executable: Executable, parameters: Sequence[Buffer]) -> None:
        count = len(parameters) - len(executable.results)
        self.arguments = parameters[:count]
        memories = (result.memory for result in executable.results)
        self.buffers = dict(zip(memories, parameters[count:], strict=True))
        # C lets memory be reused only within one type, so each type has an arena of its own.
        temporaries = {operand.memory for call in executable.calls for operand in call.operands}
        self.offsets: dict[Memory, int] = {}
        self.arenas: dict[DType, Buffer] = {}
        in_arena = [memory for memory in temporaries if memory.home is Home.arena]
        for dtype in sorted({memory.dtype for memory in in_arena}):
            size = self._compact([memory for memory in in_arena if memory.dtype is dtype])
            self.arenas[dtype] = k.allocate(dtype, -(-size // dtype.bytes), "arena").buffer

    def _compact(self, memories: list[Memory]) -> int:
        """Closes the gaps that other types leave between these memories, and gives their span."""
        end = removed = 0
        for memory in sorted(memories, key=lambda memory: evaluate(memory.offset, {})):
            start = evaluate(memory.offset, {})
            removed += max(start - end, 0) // 16 * 16
            self.offsets[memory] = start - removed
            end = max(end, start + evaluate(memory.nbytes, {}))
        return end - removed

    def locate(self, operand: Operand) -> BufferOffset:
        memory, offset = operand.memory, evaluate(operand.offset, {})
        if memory.home is Home.argument:
            buffer = self.arguments[memory.number]
        elif memory.home is Home.arena:
            buffer, offset = self.arenas[memory.dtype], offset + self.offsets[memory]
        else:
            if memory not in self.buffers:
                flat = np.ravel(memory.data, "K").view(memory.dtype.numpy)
                self.buffers[memory] = k.constants(flat).buffer
            buffer = self.buffers[memory]
        return BufferOffset(buffer, offset // memory.dtype.bytes)


def inline_launch(launch: Launch, places: Sequence[BufferOffset], target: Target) -> Block:
    """The kernel's statements on these arrays. Its scalars may be expressions."""
    function = launch.recipe.trace(target)
    tables = [BufferOffset(k.constants(table).buffer) for table in launch.constants]
    buffers = [parameter for parameter in function.parameters if isinstance(parameter, Buffer)]
    arguments: dict[object, Expr | Buffer] = {}
    shifts: dict[Buffer, Expr] = {}
    for parameter, place in zip(buffers, [*tables, *places], strict=True):
        arguments[parameter] = place.buffer
        start = as_index(place.start)
        if not is_constant(start, 0):
            shifts[parameter] = start
    for scalar in function.parameters[len(buffers) :]:
        arguments[scalar] = conform(launch.scalars[scalar.name], scalar.dtype, 1)
    return copy_block(shift_accesses(function.body, shifts), arguments)


def _inline_call(call: KernelCall, places: _Places, target: Target) -> Block:
    if not call.launches:
        return ()
    (launch,) = call.launches

    def with_calls_failure(statement: Statement) -> list[Statement]:
        if isinstance(statement, Check) and call.failure:
            return [Check(statement.condition, call.failure)]
        return [statement]

    body = inline_launch(launch, list(map(places.locate, call.operands)), target)
    return rewrite_statements(body, with_calls_failure)
