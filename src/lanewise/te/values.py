"""The scalar expressions that users write, with the classic rules for their types.

A Python int is an int32 and a float a float32, and mixed operands are promoted as in C. Axes and
sizes are int32 as values. Each expression of them also carries a *position*: the same arithmetic
in 64 bits, which is what an index or a comparison uses.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.ir.dtypes import INDEX, DType, as_dtype, promote
from lanewise.ir.errors import ArgumentTypeError, ProgramError
from lanewise.ir.expressions import Expr, Var, apply, constant
from lanewise.ir.linear import Linear
from lanewise.ir.operations import OPERATIONS

# The operations whose result has a position, if their operands do.
_POSITIONAL = (
    "add",
    "subtract",
    "multiply",
    "negate",
    "floor_divide",
    "modulo",
    "minimum",
    "maximum",
)


def _binary(name: str, *, swap: bool = False) -> Callable[[ScalarValue, Any], ScalarValue]:
    def method(self: ScalarValue, other: Any) -> ScalarValue:
        if not isinstance(other, ScalarValue | int | float | np.generic):
            return NotImplemented  # type: ignore[no-any-return]
        return operate(name, other, self) if swap else operate(name, self, other)

    return method


class ScalarValue:
    """A value in a compute's body. `position` is its 64-bit form, if it is index arithmetic."""

    __array_ufunc__ = None

    def __init__(self, node: Expr, position: Expr | None = None) -> None:
        self._node, self.position = node, position
        if (
            position is None
            and node.op == "constant"
            and node.dtype.is_integer
            and abs(node.detail) < 2**62
        ):
            self.position = node.astype(INDEX)

    __add__, __radd__ = _binary("add"), _binary("add", swap=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", swap=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", swap=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", swap=True)
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _binary("floor_divide", swap=True)
    __mod__, __rmod__ = _binary("modulo"), _binary("modulo", swap=True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", swap=True)
    __and__, __rand__ = _binary("and"), _binary("and", swap=True)
    __or__, __ror__ = _binary("or"), _binary("or", swap=True)
    __xor__, __rxor__ = _binary("xor"), _binary("xor", swap=True)
    __lshift__, __rlshift__ = _binary("shift_left"), _binary("shift_left", swap=True)
    __rshift__, __rrshift__ = _binary("shift_right"), _binary("shift_right", swap=True)
    __lt__, __gt__ = _binary("less"), _binary("less", swap=True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", swap=True)
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> ScalarValue:
        return operate("negate", self)

    def __abs__(self) -> ScalarValue:
        return operate("abs", self)

    def __invert__(self) -> ScalarValue:
        return operate("not", self)

    def __bool__(self) -> bool:
        if self.node.op != "constant":
            raise ProgramError(
                f"{self} is only known when the function runs, so Python cannot branch on it: "
                "use te.if_then_else, and te.all and te.any in place of `and` and `or`"
            )
        return bool(self.node.detail)

    def __index__(self) -> int:
        if not isinstance(self.value, int):
            raise ArgumentTypeError(f"{self} is not an integer")
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        return repr(self.node if self.position is None else self.position)

    @property
    def node(self) -> Expr:
        """The expression in the IR, as a kernel takes it."""
        return self._node

    @property
    def dtype(self) -> DType:
        return self._node.dtype

    @property
    def value(self) -> int | float:
        """The number that a constant stands for."""
        known = self.node if self.position is None else self.position
        if known.op != "constant":
            raise ArgumentTypeError(f"{self} is not a constant")
        number: int | float = known.detail
        return number

    def astype(self, dtype: Any) -> ScalarValue:
        target = as_dtype(dtype)
        exact = target in (DType.int32, INDEX) and self.position is not None
        if self.position is not None and target.bits == 64:  # An index past 2**31 stays whole.
            return ScalarValue(self.position.astype(target), self.position if exact else None)
        return ScalarValue(self.node.astype(target), self.position if exact else None)

    def equal(self, other: Any) -> ScalarValue:
        return operate("equal", self, other)

    def same_as(self, other: object) -> bool:
        return isinstance(other, ScalarValue) and self.node is other.node


class Symbol(ScalarValue):
    """A size or a scalar argument, which gets its value at the call."""

    def __init__(self, variable: Var, dtype: DType) -> None:
        self.variable, self.name = variable, variable.name
        super().__init__(variable.astype(dtype), variable if variable.dtype is INDEX else None)


class ConstantSize(int):
    """A constant dimension. It is an int, and also answers as an expression does."""

    dtype = DType.int32

    @property
    def value(self) -> int:
        return int(self)

    def astype(self, dtype: Any) -> ScalarValue:
        return const(int(self), dtype)


def var(name: str = "n", dtype: Any = "int32") -> Symbol:
    """A symbolic size, or a scalar argument."""
    kind = as_dtype(dtype)
    return Symbol(Var(str(name), INDEX if kind in (DType.int32, INDEX) else kind), kind)


def const(value: Any, dtype: Any = None) -> ScalarValue:
    number = value.value if isinstance(value, ScalarValue) else value
    kind = _literal_dtype(value) if dtype is None else as_dtype(dtype)
    number = number.item() if isinstance(number, np.generic) else number
    return ScalarValue(constant(number if kind.is_float else int(number), kind))


def _literal_dtype(value: Any) -> DType:
    if isinstance(value, ScalarValue | np.generic):
        return as_dtype(value.dtype)
    if isinstance(value, bool):
        return DType.bool
    if isinstance(value, int):
        if -(2**31) <= value < 2**31:
            return DType.int32
        return INDEX if value < 2**63 else DType.uint64
    if isinstance(value, float):
        return DType.float32
    raise ArgumentTypeError(f"expected a number or an expression, not a {type(value).__name__}")


def as_value(value: Any) -> ScalarValue:
    if hasattr(value, "as_scalar"):
        value = value.as_scalar()
    return value if isinstance(value, ScalarValue) else const(value)


def unified(*operands: Any) -> list[ScalarValue]:
    """Operands in their common type. A Python float beside a float64 keeps all its digits."""
    values = list(map(as_value, operands))
    dtype = functools.reduce(promote, [value.dtype for value in values])
    return [
        const(operand, dtype) if isinstance(operand, float) else value.astype(dtype)
        for operand, value in zip(operands, values, strict=True)
    ]


def operate(name: str, *operands: Any) -> ScalarValue:
    """One of the IR's operations."""
    values = unified(*operands)
    nodes, dtype = [value.node for value in values], values[0].dtype
    if dtype.is_float and name == "pow" and nodes[1].op == "constant" and nodes[1].detail == 2:
        return ScalarValue(nodes[0] * nodes[0])
    if dtype.kind not in OPERATIONS[name].kinds:
        hint = "it is ambiguous, so use // or astype()" if name == "divide" else "use astype()"
        raise ArgumentTypeError(f"{name} is not defined on {dtype}: {hint}")
    positions = [value.position for value in values if value.position is not None]
    if len(positions) == len(values) and dtype in (DType.int32, INDEX):
        if OPERATIONS[name].compares:
            return ScalarValue(apply(name, *positions))
        if name in _POSITIONAL:
            return ScalarValue(apply(name, *nodes), Linear.of(apply(name, *positions)).expr)
    return ScalarValue(apply(name, *nodes))


def as_position(value: Any, role: str = "an index") -> Expr:
    """A user's index or size, as a 64-bit expression. An error calls it `role`."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    known = as_value(value)
    if not known.dtype.is_integer:
        raise ArgumentTypeError(f"{role} is {known}, a {known.dtype}, but must be an integer")
    return known.node.astype(INDEX) if known.position is None else known.position


def from_position(position: Expr) -> ScalarValue | ConstantSize:
    """An index or a size of the IR, as users see it."""
    if position.op == "constant":
        return ConstantSize(position.detail)
    if isinstance(position, Var):
        return Symbol(position, DType.int32)
    return ScalarValue(position.astype(DType.int32), position)
