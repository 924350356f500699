"""Statements that keep parts of a schedule open until the target is known."""

from __future__ import annotations

from dataclasses import dataclass

from lanewise.ir import statements as s
from lanewise.ir.expressions import Expr, Var
from lanewise.ir.memory import Buffer
from lanewise.te.externs import ExternOp
from lanewise.te.reducers import Combiner


@dataclass(eq=False)
class Extern(s.Statement):
    """An extern stage."""

    op: ExternOp
    buffers: list[Buffer]


@dataclass(eq=False)
class IntrinsicCall(s.Statement):
    """A kernel in place of a stage's loops. `traces` go by the width of the target's vectors."""

    traces: dict[int, s.Block]
    arguments: dict[Var | Buffer, Expr | Buffer]


@dataclass(eq=False)
class Indivisible(s.Statement):
    """An intrinsic's statements, which one thread runs from start to end."""

    body: s.Block
    blocks = ("body",)


@dataclass(eq=False)
class Section(s.Statement):
    """A compute stage's loops, with the sections that are attached to them."""

    outputs: list[Buffer]
    scope: str
    body: s.Block
    blocks = ("body",)


@dataclass(eq=False)
class Gather(s.Statement):
    """If threads have shared the loops of `counters`, each now gets all their totals combined."""

    totals: tuple[Expr, ...]  # Loads.
    combiner: Combiner
    counters: tuple[Var, ...]
    reads = ("totals",)


@dataclass(eq=False)
class Meeting(s.Statement):
    """A barrier, before or after a section that fills shared memory."""

    opens: bool
