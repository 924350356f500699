"""Tensors, and the operations that make them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from lanewise.ir.dtypes import DType, as_dtype
from lanewise.ir.errors import ArgumentTypeError, ProgramError
from lanewise.ir.expressions import Expr
from lanewise.ir.nodes import postorder
from lanewise.ir.traversal import producers_first
from lanewise.te.axes import Axis, AxisVar
from lanewise.te.reads import read
from lanewise.te.values import ConstantSize, ScalarValue, as_position, from_position

_MOST_BYTES = 2**62


class Operation:
    """What makes one or more tensors."""

    axis: Sequence[Axis] = ()
    reduce_axis: Sequence[Axis] = ()

    def __init__(
        self,
        name: str,
        results: Iterable[tuple[Sequence[Expr], DType]],
        inputs: Iterable[Tensor] = (),
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self.name, self.tag, self.attrs = str(name), tag, dict(attrs or {})
        self.input_tensors = list(dict.fromkeys(inputs))
        results = list(results)
        self.outputs: list[Tensor] = []
        for index, (sizes, dtype) in enumerate(results):
            output_name = self.name if len(results) == 1 else f"{name}.v{index}"
            self.outputs.append(Tensor(self, index, output_name, sizes, dtype))

    @property
    def num_outputs(self) -> int:
        return len(self.outputs)

    def output(self, index: int) -> Tensor:
        return self.outputs[index]

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class PlaceholderOp(Operation):
    """An input."""


def _broadcasting(
    function: Callable[..., Any], *, swap: bool = False
) -> Callable[[Tensor, Any], Any]:
    """The method for a binary operator. With `swap`, the tensor is its right operand."""

    def method(self: Tensor, other: Any) -> Any:
        if not self.ndim and not isinstance(other, Tensor):
            # In a compute's body, `scale * A[i]` means the one element of `scale`.
            element = self.as_scalar()
            return function(other, element) if swap else function(element, other)
        operands = (other, self) if swap else (self, other)
        return Tensor.elementwise(function, *operands, name=f"T_{function.__name__}")

    return method


class Tensor:
    """Index or call it to read an element. Its operators broadcast, and make new tensors."""

    __array_ufunc__ = None  # A NumPy scalar on the left defers to the operators below.
    # Each operator makes a compute, and computes are built on tensors. So this file only declares
    # the function that does it, and `broadcasting.py` supplies it when `te` is imported.
    elementwise: ClassVar[Callable[..., Any]]

    def __init__(
        self, op: Operation, value_index: int, name: str, sizes: Sequence[Expr], dtype: DType
    ) -> None:
        self.op, self.value_index, self.name = op, value_index, name
        self.sizes, self.dtype, self.ndim = tuple(sizes), dtype, len(sizes)
        known = math.prod(size.detail for size in sizes if size.op == "constant")
        if known * dtype.bytes > _MOST_BYTES:
            raise ProgramError(f"{name!r} has shape {self.shape}, which no memory could hold")

    __add__, __radd__ = _broadcasting(operator.add), _broadcasting(operator.add, swap=True)
    __sub__, __rsub__ = _broadcasting(operator.sub), _broadcasting(operator.sub, swap=True)
    __mul__, __rmul__ = _broadcasting(operator.mul), _broadcasting(operator.mul, swap=True)
    __truediv__ = _broadcasting(operator.truediv)
    __rtruediv__ = _broadcasting(operator.truediv, swap=True)
    __floordiv__ = _broadcasting(operator.floordiv)
    __rfloordiv__ = _broadcasting(operator.floordiv, swap=True)
    __mod__, __rmod__ = _broadcasting(operator.mod), _broadcasting(operator.mod, swap=True)
    __lt__, __gt__ = _broadcasting(operator.lt), _broadcasting(operator.gt)
    __le__, __ge__ = _broadcasting(operator.le), _broadcasting(operator.ge)

    def __neg__(self) -> Any:
        return Tensor.elementwise(operator.neg, self, name="T_negative")

    @property
    def shape(self) -> tuple[ScalarValue | ConstantSize, ...]:
        return tuple(map(from_position, self.sizes))

    def __call__(self, *indices: Any) -> ScalarValue:
        if len(indices) != self.ndim:
            raise ProgramError(f"{self.name!r} needs {self.ndim} indices, but got {len(indices)}")
        return ScalarValue(
            read(self, [as_position(index, f"an index of {self.name!r}") for index in indices])
        )

    def __getitem__(self, key: Any) -> Any:
        return _Slice(self, ())[key]

    def __iter__(self) -> Any:
        raise ArgumentTypeError(f"{self.name!r} is one tensor, and cannot be iterated over")

    def as_scalar(self) -> ScalarValue:
        return self()

    def astype(self, dtype: Any) -> Any:
        return Tensor.elementwise(lambda value: value.astype(dtype), self, name="T_cast")

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, {self.shape}, {self.dtype})"


class _Slice:
    """The first indices of `A[i][j]`."""

    def __init__(self, tensor: Tensor, indices: tuple[Any, ...]) -> None:
        self.tensor, self.indices = tensor, indices

    def __getitem__(self, key: Any) -> Any:
        indices = (*self.indices, *(key if isinstance(key, tuple | list) else [key]))
        if len(indices) < self.tensor.ndim:
            return _Slice(self.tensor, indices)
        return self.tensor(*indices)

    def as_scalar(self) -> ScalarValue:
        return self.tensor(*self.indices)


def sizes_of(shape: Any, name: str) -> tuple[Expr, ...]:
    """A shape as users give it: one size or several, each a whole number or an expression."""
    given = shape if isinstance(shape, tuple | list | np.ndarray) else [shape]
    sizes = tuple(as_position(size, f"a size of {name!r}") for size in given)
    if any(size.op == "constant" and size.detail < 0 for size in sizes):
        raise ProgramError(f"{name!r} has shape {sizes}, but no size may be negative")
    if any(isinstance(node, AxisVar) or node.op == "read" for node in postorder(sizes)):
        raise ProgramError(f"{name!r} has shape {sizes}, but a size may depend only on te.var")
    return sizes


def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> Tensor:
    """An input, of float32 by default."""
    return PlaceholderOp(name, [(sizes_of(shape, name), as_dtype(dtype or "float32"))]).output(0)


def operations_behind(ops: Iterable[Operation]) -> list[Operation]:
    """These operations and all that they depend on, producers first."""
    return producers_first(ops, lambda op: [tensor.op for tensor in op.input_tensors])
