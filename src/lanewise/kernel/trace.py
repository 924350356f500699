"""Records the statements that a Python function emits as it runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from lanewise.ir.dtypes import INDEX, as_dtype
from lanewise.ir.expressions import Expr, Operand, Var, as_expr, conform
from lanewise.ir.groups import Group as Group
from lanewise.ir.memory import Buffer
from lanewise.ir.statements import Assign, Block, Function, Let, Statement


class KernelTrace:
    """What a kernel has emitted so far. `blocks` has the open blocks, innermost last."""

    def __init__(self, vector_bytes: int, group: Group | None) -> None:
        self.vector_bytes, self.group = vector_bytes, group
        self.parameters: list[Var | Buffer] = []
        self.blocks: list[list[Statement]] = [[]]
        self.abandoned = False  # Python has left a loop's generator before its end.
        self.asked_width = False  # It has called `lanes`, so the trace depends on the target.

    @property
    def body(self) -> Block:
        if self.abandoned or len(self.blocks) > 1:
            raise RuntimeError(
                "Python left a kernel's loop with break or return, which the kernel cannot do "
                "when it runs: use while_loop() or when()"
            )
        return tuple(self.blocks[0])

    def function(self, name: str) -> Function:
        return Function(name, tuple(self.parameters), self.body)

    def kernel(self, name: str) -> Function:
        """The function with its buffers before its scalars, as the runtime passes them."""
        ordered = sorted(self.parameters, key=lambda parameter: isinstance(parameter, Var))
        return Function(name, tuple(ordered), self.body)


_current: ContextVar[KernelTrace] = ContextVar("trace")


@contextmanager
def tracing(vector_bytes: int = 16, group: Group | None = None) -> Iterator[KernelTrace]:
    trace = KernelTrace(vector_bytes, group)
    token = _current.set(trace)
    try:
        yield trace
    finally:
        _current.reset(token)


def current() -> KernelTrace:
    trace = _current.get(None)
    if trace is None:
        raise RuntimeError("this works only inside a kernel, while lanewise.build traces it")
    return trace


def emit(*statements: Statement) -> None:
    current().blocks[-1].extend(statements)


@contextmanager
def nested() -> Iterator[list[Statement]]:
    """Collect statements in a block of their own."""
    trace = current()
    trace.blocks.append([])
    try:
        yield trace.blocks[-1]
    except GeneratorExit:
        trace.abandoned = True
        raise
    finally:
        trace.blocks.pop()


def lanes(dtype: Any) -> int:
    """How many elements of this type fill one of the target's vector registers."""
    current().asked_width = True
    return current().vector_bytes // as_dtype(dtype).bytes


def scalar_parameter(name: str, dtype: Any = INDEX) -> Var:
    var = Var(name, as_dtype(dtype))
    current().parameters.append(var)
    return var


def buffer_parameter(name: str, dtype: Any, shape: Sequence[Operand] | None = None) -> Buffer:
    buffer = Buffer(name, as_dtype(dtype), shape)
    current().parameters.append(buffer)
    return buffer


def let(value: Expr, name: str = "t") -> Expr:
    """Take a value now, under a name that the printed kernel shows."""
    if value.pure and not value.operands:
        return value
    var = Var(name, value.dtype, value.lanes)
    emit(Let(var, value))
    return var


class Variable:
    """A value that changes as the kernel runs. It keeps the type of its first value."""

    def __init__(self, initial: Operand, name: str = "variable") -> None:
        value = as_expr(initial)
        self.var = Var(name, value.dtype, value.lanes, mutable=True)
        emit(Let(self.var, value))

    def get(self) -> Expr:
        return let(self.var, self.var.name)

    def set(self, value: Operand) -> None:
        if isinstance(value, Expr) and value.dtype is not self.var.dtype:
            raise TypeError(f"{self.var.name!r} holds {self.var.dtype}, not {value.dtype}")
        emit(Assign(self.var, conform(value, self.var.dtype, self.var.lanes)))
