"""Statements: a tree. A name is in scope from its statement to the end of the block."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeAlias

from lanewise.ir.errors import FAILURES
from lanewise.ir.expressions import Expr, Var
from lanewise.ir.memory import Buffer


class Statement:
    """Each kind lists its fields by role, so that most passes need not know the kinds."""

    reads: ClassVar[tuple[str, ...]] = ()  # An expression, a tuple of them, or None.
    blocks: ClassVar[tuple[str, ...]] = ()
    defines: ClassVar[tuple[str, ...]] = ()  # In scope in its blocks if it has any, else after it.
    targets: ClassVar[tuple[str, ...]] = ()  # A name from elsewhere that it acts on.


Block: TypeAlias = tuple[Statement, ...]


@dataclass(eq=False)
class Let(Statement):
    var: Var
    value: Expr
    reads, defines = ("value",), ("var",)


@dataclass(eq=False)
class Assign(Statement):
    var: Var
    value: Expr
    reads, targets = ("value",), ("var",)


@dataclass(eq=False)
class Store(Statement):
    """Where a vector index repeats, the last lane wins."""

    buffer: Buffer
    index: Expr
    value: Expr
    active: Expr | None = None
    reads, targets = ("index", "value", "active"), ("buffer",)


@dataclass(eq=False)
class Prefetch(Statement):
    """A hint, which may point anywhere."""

    buffer: Buffer
    index: Expr
    write: bool
    is_distant: bool = False  # It is not needed soon, so it should stay out of the first cache.
    reads, targets = ("index",), ("buffer",)


@dataclass(eq=False)
class Allocate(Statement):
    """Uninitialised memory for `buffer`, until the block ends."""

    buffer: Buffer
    size: Expr
    scope: str = ""  # Where a GPU keeps it. A schedule's buffers have one, and may be lifted.
    reads, defines = ("size",), ("buffer",)


@dataclass(eq=False)
class For(Statement):
    """As Python's `range`, with a positive step.

    Its `kind` says how to run it, and never changes what it does: serial, unrolled, vectorized,
    parallel, or the GPU axis that it is bound to. A vectorized loop holds no other loop.
    """

    var: Var
    begin: Expr
    end: Expr
    step: Expr
    body: Block
    kind: str = "serial"
    reduces: bool = False  # Its steps add to the same totals.
    reads, blocks, defines = ("begin", "end", "step"), ("body",), ("var",)


@dataclass(eq=False)
class While(Statement):
    """Repeats as long as the mutable `condition`, which the body assigns, is true."""

    condition: Expr
    body: Block
    reads, blocks = ("condition",), ("body",)


@dataclass(eq=False)
class If(Statement):
    condition: Expr
    then: Block
    otherwise: Block = ()
    reads, blocks = ("condition",), ("then", "otherwise")


@dataclass(eq=False)
class Parallel(Statement):
    """Runs the body on ranges that cover [0, extent), in any order and on any threads.

    `work` is a guess at how many nanoseconds it would all take on one.
    """

    begin: Var
    end: Var
    extent: Expr
    work: Expr
    body: Block
    reads, blocks, defines = ("extent", "work"), ("body",), ("begin", "end")


@dataclass(eq=False)
class Grid(Statement):
    """One launch on a GPU. The body runs once for each thread of each block."""

    block: Var
    thread: Var
    extent: Expr
    threads: int
    body: Block
    reads, blocks, defines = ("extent",), ("body",), ("block", "thread")


@dataclass(eq=False)
class Routine(Statement):
    """Code that is compiled once, and run by each `Invoke` of its `handle`."""

    handle: Var
    parameters: tuple[Var, ...]
    body: Block
    blocks, defines, targets = ("body",), ("parameters",), ("handle",)


@dataclass(eq=False)
class Invoke(Statement):
    handle: Var
    arguments: tuple[Expr, ...]
    reads, targets = ("arguments",), ("handle",)


@dataclass(eq=False)
class Constants(Statement):
    """Read-only memory that is part of the compiled code."""

    buffer: Buffer
    data: bytes
    defines = ("buffer",)


class Failure(NamedTuple):
    """What a failed check raises: the name of one of `FAILURES`, and its message."""

    exception: str
    message: str

    def error(self) -> Exception:
        return FAILURES[self.exception](self.message)

    def status_in(self, failures: list[Failure]) -> int:
        """The status that stands for it: its position in the list, from 1. A new one is added."""
        if self not in failures:
            failures.append(self)
        return failures.index(self) + 1


@dataclass(eq=False)
class Check(Statement):
    """Stops the program unless the condition holds."""

    condition: Expr
    failure: Failure
    reads = ("condition",)


@dataclass(eq=False)
class Attach(Statement):
    """Names the memory at an address. Native code only."""

    buffer: Buffer
    address: Expr
    reads, defines = ("address",), ("buffer",)


@dataclass(eq=False)
class Call(Statement):
    """Calls a C function, by name or address, or one of `INTRINSICS`. Native code only.

    If it `can_fail`, a result other than 0 stops the program with that status.
    """

    result: Var
    callee: str | None  # With None, the first argument is the address.
    arguments: tuple[Expr, ...]
    can_fail: bool = False
    reads, defines = ("arguments",), ("result",)


# The atomics are sequentially consistent, take the address of an int64, and give its old value.
# A float mode is a thread's control register: how it rounds, and whether it flushes subnormals.
INTRINSICS = (
    "atomic_load",
    "atomic_add",
    "atomic_exchange",
    "atomic_compare_exchange",
    "pause",
    "get_float_mode",
    "set_float_mode",
)
# A grid has these too: barrier(), exchange(uint32, mask), block_index() and thread_index().


class ArrayArgument(NamedTuple):
    """Takes the address of a buffer, then `rank` sizes, from a callback's values."""

    rank: int
    written: bool


@dataclass(eq=False)
class Callback(Statement):
    """Calls the Python function that is registered under a name.

    Each of `arguments` is an `ArrayArgument`, `...` for the next of the values, or a Python value.
    """

    name: str
    arguments: tuple[object, ...]
    values: tuple[Expr, ...]
    reads = ("values",)


@dataclass(eq=False)
class Return(Statement):
    """Native code only. A function that reaches its end returns 0."""

    value: Expr
    reads = ("value",)


@dataclass(eq=False)
class Function:
    """A function of scalars and buffers, which returns a status. `printer.py` gives its text."""

    name: str
    parameters: tuple[Var | Buffer, ...]
    body: Block
    exported: bool = True


@dataclass(eq=False)
class Program:
    """Functions that are compiled together. A status of n stands for `failures[n - 1]`."""

    functions: tuple[Function, ...]
    failures: tuple[Failure, ...] = ()
    constants: tuple[tuple[str, bytes], ...] = ()  # Exported under their names.
