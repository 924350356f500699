"""Runs a kernel's parallel loops on one thread, and inlines its routines unless they are kept."""

from lanewise.ir import statements as s
from lanewise.ir.copying import copy_block
from lanewise.ir.expressions import Var, constant
from lanewise.ir.traversal import rewrite_statements


def serialize(block: s.Block, keeps_routines: bool = False) -> s.Block:
    routines: dict[Var, s.Routine] = {}

    def rule(statement: s.Statement) -> s.Block:
        match statement:
            case s.Parallel(begin, end, extent, _, body):
                return (s.If(extent > 0, (s.Let(begin, constant(0)), s.Let(end, extent), *body)),)
            case s.Routine(handle) if not keeps_routines:
                routines[handle] = statement
                return ()
            case s.Invoke(handle, arguments) if not keeps_routines:
                routine = routines[handle]
                return copy_block((*map(s.Let, routine.parameters, arguments), *routine.body), {})
        return (statement,)

    return rewrite_statements(block, rule)
