"""Moves each parallel body into a task function, which the runtime's parallel-for calls.

status = lanewise_parallel_for(task, closure, extent, grain)
status = task(closure, begin, end)
"""

from dataclasses import replace

from lanewise.ir.dtypes import INDEX
from lanewise.ir.expressions import Var
from lanewise.ir.memory import Buffer, address, load, symbol
from lanewise.ir.statements import Block, Call, Function, Let, Parallel, Statement
from lanewise.ir.traversal import free_names, rewrite_statements
from lanewise.kernel.arrays import allocate
from lanewise.kernel.control import chunk
from lanewise.kernel.trace import emit, tracing
from lanewise.passes.pack_arguments import as_word, unpack

PARALLEL_FOR = "lanewise_parallel_for"


def outline_parallel(function: Function, pool: Var | None = None) -> list[Function]:
    """`pool` holds the address of a parallel-for to call in place of the runtime's."""
    tasks: list[Function] = []

    def rule(statement: Statement) -> Block:
        if not isinstance(statement, Parallel):
            return (statement,)
        captured: list[Var | Buffer] = []
        reloads: list[Statement] = []
        with tracing() as trace:
            for name in free_names((statement,)):
                if isinstance(name, Var) and name.lanes > 1:  # Too large for a word.
                    spilled = allocate(name.dtype, name.lanes, name.name)
                    spilled[chunk(0, name.lanes)] = name
                    reloads.append(Let(name, load(spilled.buffer, 0, name.lanes)))
                    name = spilled.buffer
                captured.append(name)
            closure = allocate(INDEX, len(captured), "closure")
            for position, name in enumerate(captured):
                closure[position] = as_word(name)
            task = f"{function.name}_task_{len(tasks)}"
            arguments = (symbol(task), address(closure.buffer), statement.extent, statement.grain)
            if pool is None:
                emit(Call(Var("status"), PARALLEL_FOR, arguments, can_fail=True))
            else:
                emit(Call(Var("status"), None, (pool, *arguments), can_fail=True))
        words = Buffer("closure", INDEX)
        body = (*unpack(captured, words), *reloads, *statement.body)
        tasks.append(Function(task, (words, statement.begin, statement.end), body, exported=False))
        return trace.body

    body = rewrite_statements(function.body, rule)
    return [replace(function, body=body), *tasks]
