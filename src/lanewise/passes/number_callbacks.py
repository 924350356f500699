"""Turns each callback into a C call, with its number and its values as words.

status = lanewise_callback(number, words)
"""

from lanewise.ir.expressions import Var, constant
from lanewise.ir.statements import Block, Call, Callback, Statement
from lanewise.ir.traversal import rewrite_statements
from lanewise.kernel.trace import emit, tracing
from lanewise.passes.pack_arguments import pack

CALLBACK = "lanewise_callback"


def number_callbacks(block: Block) -> tuple[Block, list[Callback]]:
    callbacks: list[Callback] = []

    def rule(statement: Statement) -> Block:
        if not isinstance(statement, Callback):
            return (statement,)
        with tracing() as trace:
            arguments = (constant(len(callbacks)), pack(statement.values))
            emit(Call(Var("status"), CALLBACK, arguments, can_fail=True))
        callbacks.append(statement)
        return trace.body

    return rewrite_statements(block, rule), callbacks
