"""An executable as one function with its kernels inside, which can be exported."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lanewise import kernel as k
from lanewise.ir.copying import copy_block
from lanewise.ir.dtypes import DType, as_dtype
from lanewise.ir.errors import ProgramError
from lanewise.ir.expressions import Expr, conform
from lanewise.ir.memory import Buffer
from lanewise.ir.sizes import evaluate
from lanewise.ir.statements import Block, Check, Function, Statement
from lanewise.ir.traversal import rewrite_statements, shift_accesses
from lanewise.kernel.trace import current, emit, tracing
from lanewise.runtime.executable import Call, Executable, Home, Memory, Operand


def as_function(name: str, executable: Executable, arguments: Sequence[Buffer]) -> Function:
    """It takes the arguments, and then an array for each result. All sizes must be fixed."""
    calls = executable.calls
    if executable.symbols or len(calls) < len(executable.steps):
        raise ProgramError(f"cannot export {name!r}: it has open sizes or control flow")
    with tracing(executable.target.vector_bytes) as trace:
        trace.parameters += arguments
        places = _Places(executable, arguments)
        for call in calls:
            emit(*_inlined(call, executable, places))
    return trace.function(name)


class _Places:
    """The buffer that holds each memory, and where in it that starts."""

    def __init__(self, executable: Executable, arguments: Sequence[Buffer]) -> None:
        self.arguments, self.buffers = arguments, dict[Memory, Buffer]()
        for number, (memory, shape, _, dtype) in enumerate(executable.results):
            parts = [2] if dtype.kind == "c" else []
            sizes = [evaluate(size, {}) for size in shape]
            self.buffers[memory] = Buffer(f"result_{number}", memory.dtype, [*sizes, *parts])
            current().parameters.append(self.buffers[memory])
        # C lets memory be reused only within one type, so each type has an arena of its own.
        temporaries = {x.memory for call in executable.calls for x in call.operands}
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

    def locate(self, operand: Operand) -> tuple[Buffer, int]:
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
        return buffer, offset // as_dtype(memory.dtype).bytes


def _inlined(call: Call, executable: Executable, places: _Places) -> Block:
    if not call.launches:
        return ()
    (launch,) = call.launches
    function = launch.recipe.trace(executable.target)
    located = [(k.constants(table).buffer, 0) for table in launch.constants]
    located += map(places.locate, call.operands)
    buffers = [name for name in function.parameters if isinstance(name, Buffer)]
    shifts = {name: k.constant(offset) for name, (_, offset) in zip(buffers, located, strict=True)}
    values: dict[object, Expr | Buffer] = {
        name: buffer for name, (buffer, _) in zip(buffers, located, strict=True)
    }
    for name in function.parameters[len(buffers) :]:
        values[name] = conform(launch.scalars[name.name], name.dtype, 1)

    def renamed(statement: Statement) -> list[Statement]:
        if isinstance(statement, Check) and call.failure:
            return [Check(statement.condition, call.failure)]
        return [statement]

    return rewrite_statements(copy_block(shift_accesses(function.body, shifts), values), renamed)
