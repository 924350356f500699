"""Removes the values that nothing reads, and the scratch memory that nothing loads.

LLVM does this for itself. A C compiler does too, but warns of each one.
"""

from collections import defaultdict

from lanewise.ir import statements as s
from lanewise.ir.expressions import Var
from lanewise.ir.memory import Buffer
from lanewise.ir.traversal import blocks_of, rewrite_statements, uses_of, walk


def remove_unused(block: s.Block) -> s.Block:
    """Repeats until nothing changes, since removing a loop can leave its bounds unused."""
    while True:
        before, block = sum(1 for _ in walk(block)), _remove_once(block)
        if sum(1 for _ in walk(block)) == before:
            return block


def _remove_once(block: s.Block) -> s.Block:
    scratch = {statement.buffer for statement in walk(block) if isinstance(statement, s.Allocate)}

    def served_name(statement: s.Statement) -> Var | Buffer | None:
        """The name that a statement only serves, or None if it must run anyway."""
        match statement:
            case s.Let(name) | s.Assign(name) | s.Routine(name):
                return name
            case s.Allocate(buffer) | s.Attach(buffer) | s.Constants(buffer):
                return buffer
            case s.Store(buffer) if buffer in scratch:
                return buffer
        return None

    # Mark and sweep, from the statements that must run.
    needs: dict[Var | Buffer | None, list[Var | Buffer]] = defaultdict(list)
    for statement in walk(block):
        needs[served_name(statement)] += uses_of(statement, set())
    used: set[Var | Buffer | None] = set()
    waiting: list[Var | Buffer | None] = [None]
    while waiting:
        if (name := waiting.pop()) not in used:
            used.add(name)
            waiting += needs[name]

    def rule(statement: s.Statement) -> s.Block:
        is_empty = isinstance(statement, s.For | s.If) and not any(blocks_of(statement))
        return () if is_empty or served_name(statement) not in used else (statement,)

    return rewrite_statements(block, rule)
