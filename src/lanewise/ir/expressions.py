"""Expressions: an interned DAG, so equal expressions are one object and `is` compares them.

An expression has no side effect. One that reads memory or a mutable variable is not `pure`:
its value is taken when the statement that holds it runs, and never reused by another.
Constructors check types and fold constants. A scalar is a vector of one lane.
"""

from __future__ import annotations

import itertools
import struct
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from lanewise.ir.dtypes import INDEX, DType, as_dtype, promote
from lanewise.ir.nodes import constant_lanes
from lanewise.ir.notation import expression_text
from lanewise.ir.operations import OPERATIONS, Lanes

Operand: TypeAlias = "Expr | int | float"

_KNOWN = ("constant", "vector")
_serials = itertools.count()
_interned: weakref.WeakValueDictionary[object, Expr] = weakref.WeakValueDictionary()


def _binary(name: str, *, swap: bool = False) -> Callable[[Expr, Operand], Expr]:
    """The method for a binary operator. With `swap`, the expression is its right operand."""

    def method(self: Expr, other: Operand) -> Expr:
        if not isinstance(other, Expr | int | float | np.generic):
            return NotImplemented
        return apply(name, other, self) if swap else apply(name, self, other)

    return method


class Expr:
    """A value that exists when the kernel runs. Python's operators build larger ones."""

    __slots__ = ("__weakref__", "detail", "dtype", "lanes", "op", "operands", "pure", "serial")
    __array_ufunc__ = None  # A NumPy scalar on the left defers to the operators below.

    def __init__(
        self, op: str, dtype: DType, lanes: int, operands: tuple[Expr, ...], detail: Any
    ) -> None:
        self.op, self.dtype, self.lanes = op, dtype, lanes
        self.operands, self.detail = operands, detail
        self.pure: bool = op != "load" and all(operand.pure for operand in operands)
        self.serial = next(_serials)

    __add__, __radd__ = _binary("add"), _binary("add", swap=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", swap=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", swap=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", swap=True)
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _binary("floor_divide", swap=True)
    __mod__, __rmod__ = _binary("modulo"), _binary("modulo", swap=True)
    __and__, __rand__ = _binary("and"), _binary("and", swap=True)
    __or__, __ror__ = _binary("or"), _binary("or", swap=True)
    __xor__, __rxor__ = _binary("xor"), _binary("xor", swap=True)
    __lshift__, __rlshift__ = _binary("shift_left"), _binary("shift_left", swap=True)
    __rshift__, __rrshift__ = _binary("shift_right"), _binary("shift_right", swap=True)
    __lt__, __gt__ = _binary("less"), _binary("less", swap=True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", swap=True)
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]

    def __hash__(self) -> int:
        return self.serial

    def __neg__(self) -> Expr:
        return apply("negate", self)

    def __abs__(self) -> Expr:
        return apply("abs", self)

    def __invert__(self) -> Expr:
        return apply("not", self)

    def __bool__(self) -> bool:
        if self.op != "constant":
            raise TypeError(
                "this value is only known when the kernel runs, so Python cannot branch on it: "
                "use when() or where(), and & | ~ in place of and, or, not"
            )
        return bool(self.detail)

    def __repr__(self) -> str:
        return expression_text(self)

    @property
    def type(self) -> str:
        return f"{self.dtype}x{self.lanes}" if self.lanes > 1 else self.dtype.value

    def astype(self, dtype: Any) -> Expr:
        """Convert each lane, as C does. A float beyond an integer's range gives any value."""
        target = as_dtype(dtype)
        if target is self.dtype:
            return self
        if self.op == "constant":
            if self.dtype.is_integer and target is INDEX and self.detail < 2**63:
                return intern("constant", INDEX, self.lanes, (), self.detail)
            with np.errstate(all="ignore"):
                return from_lanes(constant_lanes(self).astype(target.numpy))
        return intern("cast", target, self.lanes, (self,))

    def view(self, dtype: Any) -> Expr:
        """The same bits as another type, with as many lanes as they fill."""
        target = as_dtype(dtype)
        lanes, spare = divmod(self.lanes * self.dtype.bits, target.bits)
        if target is self.dtype:
            return self
        if spare or DType.bool in (target, self.dtype):
            raise TypeError(f"cannot view {self.type} as {target}")
        if self.op in ("constant", "vector"):
            return from_lanes(constant_lanes(self).view(target.numpy))
        if self.op == "view":
            return self.operands[0].view(target)
        return intern("view", target, lanes, (self,))


class Var(Expr):
    """A name bound by a parameter, a loop or a `Let`. Each is distinct, whatever it is called."""

    __slots__ = ("name",)

    def __init__(
        self, name: str, dtype: DType = INDEX, lanes: int = 1, *, mutable: bool = False
    ) -> None:
        super().__init__("variable", dtype, lanes, (), None)
        self.name, self.pure = name, not mutable


def intern(
    op: str, dtype: DType, lanes: int, operands: tuple[Expr, ...] = (), detail: Any = None
) -> Expr:
    """The one node with these fields. Checks nothing: the constructors do."""
    # Floats go by their bits, since 0.0 == -0.0 and NaN differs from itself.
    identity = struct.pack("d", detail) if isinstance(detail, float) else detail
    key = (op, dtype, lanes, identity, *[operand.serial for operand in operands])
    node = _interned.get(key)
    if node is None:
        node = _interned[key] = Expr(op, dtype, lanes, operands, detail)
    return node


def constant(value: int | float, dtype: Any = None, lanes: int = 1) -> Expr:
    """`value` in every lane. By default integers are 64-bit and floats 32-bit."""
    target = _literal_dtype(value) if dtype is None else as_dtype(dtype)
    if target is DType.float64:
        value = float(value)
    elif target.is_float:
        with np.errstate(over="ignore"):
            value = float(target.numpy.type(float(value)))
    elif not (target.lowest <= value <= target.highest and value == int(value)):
        raise ValueError(f"{value} is not a value of {target}")
    else:
        value = bool(value) if target is DType.bool else int(value)
    return intern("constant", target, lanes, (), value)


def from_lanes(values: Lanes) -> Expr:
    """A constant with these lanes."""
    dtype, data = as_dtype(values.dtype), values.tobytes()
    if data == data[: dtype.bytes] * len(values):
        uniform = constant(values[0].item(), dtype, len(values))
        if constant_lanes(uniform).tobytes() == data:  # A Python float may alter a NaN's bits.
            return uniform
    return intern("vector", dtype, len(values), (), data)


def is_constant(node: Expr, value: int | float) -> bool:
    return node.op == "constant" and node.detail == value


def as_expr(value: Operand) -> Expr:
    return value if isinstance(value, Expr) else constant(value)


def as_index(value: Operand) -> Expr:
    node = as_expr(value)
    if not node.dtype.is_integer:
        raise TypeError(f"an index or a size must be an integer, not {node.dtype}")
    return node.astype(INDEX)


def splat(value: Operand, lanes: int) -> Expr:
    """A scalar copied to every lane."""
    node = as_expr(value)
    if node.lanes == lanes:
        return node
    if node.lanes != 1:
        raise TypeError(
            f"cannot combine {node.lanes} lanes with {lanes}: "
            "vectors must have the same length, unless one is a scalar"
        )
    if node.op == "constant":
        return intern("constant", node.dtype, lanes, (), node.detail)
    return intern("splat", node.dtype, lanes, (node,))


def conform(value: Operand, dtype: DType, lanes: int) -> Expr:
    """Give a number or an expression this type."""
    if isinstance(value, Expr):
        return splat(value.astype(dtype), lanes)
    return constant(value, dtype, lanes)


def unify(operands: Sequence[Operand], lanes: int = 1) -> tuple[Expr, ...]:
    """Bring operands to one type. A Python number adopts the expressions' type if it can."""
    nodes = [operand for operand in operands if isinstance(operand, Expr)]
    alike = len(nodes) == len(operands) == 2 and nodes[0].dtype is nodes[1].dtype
    if alike and nodes[0].lanes == nodes[1].lanes >= lanes:  # Most operations: nothing to do.
        return nodes[0], nodes[1]
    dtype = DType.bool
    for node in nodes:
        dtype, lanes = promote(dtype, node.dtype), max(lanes, node.lanes)
    for operand in operands:
        if not isinstance(operand, Expr):
            literal = _literal_dtype(operand)
            if dtype is DType.bool or (literal.is_float and not dtype.is_float):
                dtype = literal
    return tuple(conform(operand, dtype, lanes) for operand in operands)


def _literal_dtype(value: object) -> DType:
    if isinstance(value, bool | np.bool_):
        return DType.bool
    if isinstance(value, int | np.integer):
        return INDEX
    if isinstance(value, float | np.floating):
        return DType.float32
    raise TypeError(f"expected a number or an expression, not {type(value).__name__}")


def apply(name: str, *arguments: Operand) -> Expr:
    """One of the elementwise `OPERATIONS`."""
    operation, operands = OPERATIONS[name], unify(arguments)
    first = operands[0]
    if first.dtype.kind not in operation.kinds:
        hint = "; use // or astype()" if name == "divide" else ""
        raise TypeError(f"{name} is not defined on {first.dtype}{hint}")
    if first.op in _KNOWN and all(operand.op in _KNOWN for operand in operands):
        with np.errstate(all="ignore"):
            return from_lanes(operation.reference(*map(constant_lanes, operands)))
    if len(operands) == 2 and (folded := _fold(name, first, operands[1])) is not None:
        return folded
    return intern(name, DType.bool if operation.compares else first.dtype, first.lanes, operands)


def _fold(name: str, left: Expr, right: Expr) -> Expr | None:
    """Identities that hold for every value. Floats have few: x + 0 loses the sign of -0."""
    if name in ("multiply", "divide") and is_constant(right, 1):
        return left
    if name == "multiply" and is_constant(left, 1):
        return right
    if left.dtype.is_float:
        return None
    if left is right:
        if name in ("minimum", "maximum", "and", "or"):
            return left
        if name in ("subtract", "xor"):
            return constant(0, left.dtype, left.lanes)
        if OPERATIONS[name].compares:
            return constant(name in ("equal", "less_equal"), DType.bool, left.lanes)
    if name in ("less", "less_equal"):
        low, high = (right, left) if name == "less" else (left, right)
        if is_constant(low, low.dtype.lowest) or is_constant(high, high.dtype.highest):
            return constant(name == "less_equal", DType.bool, left.lanes)
    if name in ("subtract", "shift_left", "shift_right") and is_constant(right, 0):
        return left
    if name == "floor_divide" and is_constant(right, 1):
        return left
    if name == "modulo" and is_constant(right, 1):
        return constant(0, left.dtype, left.lanes)
    for known, other in ((left, right), (right, left)):
        if is_constant(known, 0) and name in ("add", "or", "xor", "multiply", "and"):
            return known if name in ("multiply", "and") else other
        if known.dtype is DType.bool and is_constant(known, 1) and name in ("and", "or"):
            return other if name == "and" else known
    return None


def where(condition: Operand, if_true: Operand, if_false: Operand) -> Expr:
    """Choose lane by lane. Both sides are computed."""
    mask = as_expr(condition)
    if mask.dtype is not DType.bool:
        raise TypeError(f"a condition must be bool, not {mask.dtype}: compare it, as in x != 0")
    first, second = unify((if_true, if_false), mask.lanes)
    if mask.op == "constant" or first is second:
        return first if mask.detail else second
    if mask.lanes > 1:
        mask = splat(mask, first.lanes)
    return intern("where", first.dtype, first.lanes, (mask, first, second))


def minimum(first: Operand, second: Operand) -> Expr:
    """The lesser. A NaN in `second` is the result; one in `first` alone may be dropped."""
    return apply("minimum", first, second)


def maximum(first: Operand, second: Operand) -> Expr:
    """The greater. A NaN in `second` is the result; one in `first` alone may be dropped."""
    return apply("maximum", first, second)


def multiply_add(first: Operand, second: Operand, addend: Operand) -> Expr:
    """`first * second + addend`, in one instruction where the target has it."""
    return apply("multiply_add", first, second, addend)
