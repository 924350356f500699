"""Turns each callback into a C call, with its number and its values as words.

status = lanewise_callback(number, words)
"""

from lanewise.ir.dtypes import INDEX
from lanewise.ir.expressions import Var, constant
from lanewise.ir.memory import address
from lanewise.ir.statements import Block, Call, Callback, Statement
from lanewise.ir.traversal import rewrite_statements
from lanewise.kernel.arrays import allocate
from lanewise.kernel.trace import emit, tracing
from lanewise.passes.pack_arguments import as_word

CALLBACK = "lanewise_callback"


def number_callbacks(block: Block) -> tuple[Block, list[Callback]]:
    callbacks: list[Callback] = []

    def rule(statement: Statement) -> Block:
        if not isinstance(statement, Callback):
            return (statement,)
        with tracing() as trace:
            words = allocate(INDEX, len(statement.values), "words")
            for position, value in enumerate(statement.values):
                words[position] = as_word(value)
            arguments = (constant(len(callbacks)), address(words.buffer))
            emit(Call(Var("status"), CALLBACK, arguments, can_fail=True))
        callbacks.append(statement)
        return trace.body

    return rewrite_statements(block, rule), callbacks
