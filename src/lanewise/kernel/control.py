"""Control flow that happens when the kernel runs. Python's own happens while it is traced."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from lanewise.ir.expressions import Expr, Operand, Var, as_expr, as_index, where
from lanewise.ir.memory import active_mask
from lanewise.ir.statements import Check, Failure, For, If, Invoke, Let, Parallel, Routine, While
from lanewise.ir.vectors import iota
from lanewise.kernel.trace import Variable, current, emit, nested


class Chunk(NamedTuple):
    """`lanes` consecutive positions from `start`, of which only the first `active` may exist."""

    start: Expr
    lanes: int
    active: Expr | None = None

    @property
    def positions(self) -> Expr:
        return self.start if self.start.lanes > 1 else self.start + iota(self.lanes)

    def at(self, positions: Expr) -> Chunk:
        """The same lanes at a vector of other positions, to gather or scatter."""
        return self._replace(start=as_index(positions))

    @property
    def whole(self) -> Chunk:
        """The same chunk with every lane active, for a buffer that is padded to whole vectors."""
        return Chunk(self.start, self.lanes)

    def moved(self, distance: Operand) -> Chunk:
        return self._replace(start=self.start + distance)

    def fill(self, value: Expr, filler: Operand) -> Expr:
        """`value`, with `filler` in the lanes that do not exist."""
        return where(active_mask(self.active, self.lanes, value.dtype.bits), value, filler)


def chunk(start: Operand, lanes: int, active: Operand | None = None) -> Chunk:
    return Chunk(as_index(start), lanes, None if active is None else as_index(active))


def loop(
    begin: Operand, end: Operand | None = None, step: Operand = 1, *, name: str = "i"
) -> Iterator[Expr]:
    """`for i in loop(n)`, as with `range`. The step must be positive."""
    if end is None:
        begin, end = 0, begin
    var = Var(name)
    with nested() as body:
        yield var
    emit(For(var, as_index(begin), as_index(end), as_index(step), tuple(body)))


def vector_loop(
    begin: Operand, end: Operand | None = None, *, lanes: int, unroll: int = 1
) -> Iterator[Chunk]:
    """Cover a range with whole chunks of `lanes * unroll`, then partial ones of `lanes`.

    The body is traced twice, once for each kind.
    """
    if lanes < 1 or unroll < 1:
        raise ValueError(f"lanes and unroll are {lanes} and {unroll}, but must be at least 1")
    first, last = (as_index(0), as_index(begin)) if end is None else map(as_index, (begin, end))
    rest = where(last > first, last - (last - first) % (lanes * unroll), last)
    for start in loop(first, rest, lanes * unroll, name="start"):
        yield Chunk(start, lanes * unroll)
    if rest is not last:
        yield from partial_loop(rest, last, lanes=lanes)


def partial_loop(begin: Operand, end: Operand | None = None, *, lanes: int) -> Iterator[Chunk]:
    """Cover a range with partial chunks alone: slower than `vector_loop`, and half the code."""
    for start in loop(begin, end, lanes, name="start"):
        yield chunk(start, lanes, (begin if end is None else end) - start)


def parallel_ranges(extent: Operand, *, cost: Operand = 10_000) -> Iterator[tuple[Expr, Expr]]:
    """Share [0, extent) among threads as (begin, end). An iteration takes about `cost` ns."""
    begin, end, count = Var("begin"), Var("end"), as_index(extent)
    with nested() as body:
        yield begin, end
    emit(Parallel(begin, end, count, count * as_index(cost), tuple(body)))


def parallel_loop(extent: Operand, *, cost: Operand = 10_000, name: str = "i") -> Iterator[Expr]:
    """A loop whose iterations are independent, so that threads can share them."""
    for begin, end in parallel_ranges(extent, cost=cost):
        yield from loop(begin, end, name=name)


def routine(body: Callable[..., object]) -> Callable[..., None]:
    """A function of indices that is compiled once, however often the kernel calls it."""
    handle, parameters = Var(body.__name__), tuple(map(Var, inspect.signature(body).parameters))
    with nested() as statements:
        body(*parameters)
    emit(Let(handle, as_index(0)), Routine(handle, parameters, tuple(statements)))

    def invoke(*arguments: Operand) -> None:
        if len(arguments) != len(parameters):
            raise TypeError(f"{handle.name} takes {len(parameters)} indices, not {len(arguments)}")
        emit(Invoke(handle, tuple(map(as_index, arguments))))

    return invoke


def while_loop(condition: Callable[[], Expr]) -> Iterator[None]:
    """`for _ in while_loop(lambda: count.get() > 0)`."""
    going = Variable(condition(), "going")
    with nested() as body:
        yield None
        going.set(condition())
    emit(While(going.var, tuple(body)))


@contextmanager
def when(condition: Operand) -> Iterator[None]:
    with nested() as body:
        yield
    emit(If(as_expr(condition), tuple(body)))


@contextmanager
def otherwise() -> Iterator[None]:
    """The other branch of the `when` just before."""
    block = current().blocks[-1]
    last = block.pop() if block else None
    if not isinstance(last, If) or last.otherwise:
        raise RuntimeError("otherwise() must directly follow when()")
    with nested() as body:
        yield
    emit(If(last.condition, last.then, tuple(body)))


def check(condition: Operand, message: str) -> None:
    """Stop the kernel and raise ValueError, unless the condition holds."""
    emit(Check(as_expr(condition), Failure("ValueError", message)))
