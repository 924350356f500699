"""Makes a kernel fail if its driver has cut a loop short.

Mesa's CPU driver gives each thread 65,535 iterations for all of its loops. After that, every loop
silently stops after one. So a loop of two iterations, at the very end, shows whether that happened.
"""

from dataclasses import replace

from lanewise.ir import statements as s
from lanewise.ir.nodes import postorder
from lanewise.ir.traversal import expressions_of, rewrite_statements, walk
from lanewise.kernel.control import loop
from lanewise.kernel.trace import Variable, emit, tracing

_CUT = s.Failure(
    "ValueError",
    "a thread's loops took over 65,535 turns, which is this device's limit: "
    "share the work among more threads, or use another device",
)


def _has_loop(block: s.Block) -> bool:
    """Whether a block loops. A float remainder counts, since a later pass gives it a loop."""
    statements = list(walk(block))
    nodes = postorder(root for statement in statements for root in expressions_of(statement))
    return any(isinstance(statement, s.For | s.While) for statement in statements) or any(
        node.op in ("fmod", "modulo", "floor_divide") and node.dtype.is_float for node in nodes
    )


def watch_loops(block: s.Block) -> s.Block:
    def rule(statement: s.Statement) -> s.Block:
        if not isinstance(statement, s.Grid) or not _has_loop(statement.body):
            return (statement,)
        with tracing() as trace:
            turns = Variable(0, "turns")
            for _ in loop(2 + (statement.thread >> 20)):  # The driver must not know the count.
                turns.set(turns.get() + 1)
            emit(s.Check(turns.get() == 2, _CUT))
        return (replace(statement, body=statement.body + trace.body),)

    return rewrite_statements(block, rule)
