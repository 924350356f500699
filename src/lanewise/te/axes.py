"""The axes that a computation ranges over, and that a schedule turns into loops."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from lanewise.ir.dtypes import DType
from lanewise.ir.errors import ProgramError
from lanewise.ir.expressions import Expr, Var, constant
from lanewise.ir.linear import Linear
from lanewise.te.values import ConstantSize, ScalarValue, Symbol, as_position, from_position


class AxisVar(Var):
    """An axis's variable, as against a size or a scalar argument."""

    __slots__ = ()


class Domain(NamedTuple):
    """An axis's range: `size` values from `begin` on. `min` and `extent` are TVM's names."""

    begin: Expr
    size: Expr

    @property
    def last(self) -> Expr:
        return Linear.of(self.begin + self.size - 1).expr

    @property
    def min(self) -> ScalarValue | ConstantSize:
        return from_position(self.begin)

    @property
    def extent(self) -> ScalarValue | ConstantSize:
        return from_position(self.size)


class Axis(Symbol):
    """`role` is spatial, reduction, scan or thread. An axis that a schedule made has no `dom`."""

    def __init__(
        self, name: str, role: str, dom: Domain | None = None, thread_tag: str = ""
    ) -> None:
        super().__init__(AxisVar(str(name)), DType.int32)
        self.role, self.dom, self.thread_tag = role, dom, thread_tag

    @property
    def var(self) -> Symbol:
        return self

    @property
    def domain(self) -> Domain:
        if self.dom is None:
            raise ProgramError(f"the axis {self.name!r} has no range of its own")
        return self.dom

    def __eq__(self, other: object) -> Any:
        """An expression. Between two axes it is also true or false, so that `in` works on lists."""
        result = super().__eq__(other)
        return _Comparison(result, self is other) if isinstance(other, Axis) else result

    __hash__ = ScalarValue.__hash__


class _Comparison(ScalarValue):
    def __init__(self, value: ScalarValue, same: bool) -> None:
        super().__init__(value.node)
        self.same = same

    def __bool__(self) -> bool:
        return super().__bool__() if _in_body.get() else self.same


_in_body = ContextVar("in_body", default=False)


@contextmanager
def tracing_bodies() -> Iterator[None]:
    """Marks a compute's function as running. There, `if i == j` on two axes is an error."""
    token = _in_body.set(True)
    try:
        yield
    finally:
        _in_body.reset(token)


def spatial_axis(name: str, size: Expr) -> Axis:
    return Axis(name, "spatial", Domain(constant(0), size))


def _domain(dom: Any) -> Domain:
    if isinstance(dom, Domain):
        return dom
    if not isinstance(dom, tuple | list) or len(dom) != 2:
        raise ProgramError(f"an axis's range is {dom!r}, but must be (begin, end)")
    begin, end = (as_position(bound, "the end of a range") for bound in dom)
    return Domain(begin, Linear.of(end - begin).expr)


def reduce_axis(dom: Any, name: str = "rv") -> Axis:
    """An axis to reduce over, from `dom[0]` up to `dom[1]`. Those may depend on the element."""
    return Axis(name, "reduction", _domain(dom))


def thread_axis(dom: Any = None, tag: str = "", name: str = "") -> Axis:
    """A GPU axis to bind a loop to: blockIdx.x, threadIdx.y and so on, or vthread.

    Classic FPGA schedules bind to "pipeline", which leaves the loop as it is.
    """
    if isinstance(dom, str):
        dom, tag = None, dom
    if not re.fullmatch(r"(blockIdx|threadIdx)\.[xyz]|[vc]thread(\.[xyz])?|pipeline", tag):
        raise ProgramError(f"tag is {tag!r}, but must be like blockIdx.x, threadIdx.x or vthread")
    return Axis(name or tag, "thread", None if dom is None else _domain(dom), tag)
