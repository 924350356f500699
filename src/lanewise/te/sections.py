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
    """An extern stage, to be traced for the target. `buffers` has its inputs, then its outputs."""

    op: ExternOp
    buffers: list[Buffer]


@dataclass(eq=False)
class IntrinsicCall(s.Statement):
    """An intrinsic's kernel, in place of a stage's loops. `traces` go by vector width."""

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
class AllReduce(s.Statement):
    """Combines the threads' partial `totals`, if they shared the loops of `counters`.

    Every thread gets the result. On a CPU it does nothing.
    """

    totals: tuple[Expr, ...]  # Loads.
    combiner: Combiner
    counters: tuple[Var, ...]
    reads = ("totals",)


@dataclass(eq=False)
class Barrier(s.Statement):
    """A barrier around a section that fills shared memory.

    The one that `opens` the section waits for those who still read the old contents. The one that
    closes it waits for the new contents.
    """

    opens: bool
