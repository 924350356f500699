"""Moves each parallel body and each routine into a task function, with a closure of what it uses.

status = lanewise_parallel_for(task, closure, extent, work)
status = task(closure, begin, end)
"""

from dataclasses import replace

from lanewise.ir import statements as s
from lanewise.ir.dtypes import INDEX
from lanewise.ir.expressions import Expr, Var
from lanewise.ir.memory import Buffer, load, symbol
from lanewise.ir.symbols import PARALLEL_FOR
from lanewise.ir.traversal import definitions_of, free_names, rewrite_statements
from lanewise.kernel.arrays import allocate
from lanewise.kernel.control import chunk
from lanewise.kernel.trace import emit, tracing
from lanewise.passes.pack_arguments import pack, unpack


def outline_parallel(function: s.Function, pool: Var | None = None) -> list[s.Function]:
    """`pool` holds the address of a parallel-for to call in place of the runtime's."""
    tasks: list[s.Function] = []
    routines: dict[Var, tuple[Expr, Expr]] = {}

    def outline(statement: s.Parallel | s.Routine) -> tuple[Expr, Expr]:
        """Emit the closure, and give the addresses of the task and of it."""
        captured: list[Var | Buffer] = []
        reloads: list[s.Statement] = []
        for name in free_names((statement,)):
            if isinstance(name, Var) and name.lanes > 1:  # Too large for a word.
                spilled = allocate(name.dtype, name.lanes, name.name)
                spilled[chunk(0, name.lanes)] = name
                reloads.append(s.Let(name, load(spilled.buffer, 0, name.lanes)))
                name = spilled.buffer
            captured.append(name)
        closure = pack(captured, "closure")
        task, words = f"{function.name}_task_{len(tasks)}", Buffer("closure", INDEX)
        body = (*unpack(captured, words), *reloads, *statement.body)
        tasks.append(s.Function(task, (words, *definitions_of(statement)), body, exported=False))
        return symbol(task), closure

    def call(callee: str | None, *arguments: Expr) -> None:
        emit(s.Call(Var("status"), callee, arguments, can_fail=True))

    def rule(statement: s.Statement) -> s.Block:
        if not isinstance(statement, s.Parallel | s.Routine | s.Invoke):
            return (statement,)
        with tracing() as trace:
            if isinstance(statement, s.Routine):
                routines[statement.handle] = outline(statement)
            elif isinstance(statement, s.Invoke):
                call(None, *routines[statement.handle], *statement.arguments)
            elif pool is None:
                call(PARALLEL_FOR, *outline(statement), statement.extent, statement.work)
            else:
                call(None, pool, *outline(statement), statement.extent, statement.work)
        return trace.body

    body = rewrite_statements(function.body, rule)
    return [replace(function, body=body), *tasks]
