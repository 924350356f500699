"""Operators as stages among tensor expressions. Kernels are inlined, so they can be exported.

Each symbolic size of a tensor becomes an open size. The operator plans for those as it does in a
graph, and its launches' sizes become expressions again.
"""

from __future__ import annotations

import operator as python_operators
from collections.abc import Sequence

from lanewise import kernel as k
from lanewise import te
from lanewise.codegen.targets import Target
from lanewise.driver.inlining import BufferOffset, inline_launch
from lanewise.ir.dtypes import DType
from lanewise.ir.errors import ProgramError
from lanewise.ir.expressions import Expr, as_index
from lanewise.ir.sizes import Atom, OpenSize, OpenSizeError, Shape, Size, fold, size_of
from lanewise.ir.statements import Function
from lanewise.kernel.trace import buffer_parameter, emit, tracing
from lanewise.ops.geometry import Geometry
from lanewise.ops.launch import Operator
from lanewise.ops.ordering.operator import Order
from lanewise.runtime.launch import Launch

_ON_EXPRESSIONS = {"//": python_operators.floordiv, "min": k.minimum, "max": k.maximum}


def as_stages(operator: Operator, tensors: Sequence[te.Tensor], name: str) -> list[te.Tensor]:
    """The operator's results, each of which has the first tensor's rank."""
    symbols = Symbols()
    sources = [_dense(symbols.shape_of(tensor), tensor.dtype) for tensor in tensors]
    try:
        planned = operator.results(*_with_parts(operator, sources))
    except OpenSizeError:
        names = " and ".join(map(str, tensors))
        raise ProgramError(
            f"{name} needs constant shapes along its axis, but has {names}: "
            "give that axis a fixed size"
        ) from None
    except ValueError as error:
        raise ProgramError(str(error)) from None
    results = [_dense(result.shape[: tensors[0].ndim], result.dtype) for result in planned]
    arrays = [*sources, *results]

    def trace(target: Target) -> Function:
        with tracing(target.vector_bytes, target.group) as traced:
            places = [BufferOffset(buffer_parameter("array", array.dtype)) for array in arrays]
            if isinstance(operator, Order) and operator.kept is not None:
                length = symbols.expression(sources[0].shape[operator.axis])
                k.check(length >= operator.kept, "k must be at most the length of the axis")
            launches = _launches(operator, arrays, target) if results[0].size != 0 else []
            for launch in launches:
                has_work = symbols.expression(results[0].size) > 0
                with k.when(has_work & (symbols.expression(launch.condition) > 0)):
                    emit(*inline_launch(symbols.resolved(launch), places, target))
        return traced.function(name)

    types = [([*map(symbols.expression, result.shape)], result.dtype) for result in results]
    return te.ExternOp(name, types, tensors, trace, trusted=True).outputs


def _dense(shape: Shape, dtype: DType) -> Geometry:
    return Geometry.dense(shape, dtype, range(len(shape)))


def _with_parts(operator: Operator, sources: list[Geometry]) -> list[Geometry]:
    """A sort's payload has an axis for the words of an element. A tensor's element is one word."""
    if not isinstance(operator, Order):
        return sources
    return [
        _dense((*source.shape, 1), source.dtype) if role == "payload" else source
        for role, source in zip(operator.sources, sources, strict=True)
    ]


def _launches(operator: Operator, arrays: Sequence[Geometry], target: Target) -> list[Launch]:
    if hasattr(operator, "variants"):
        return list(operator.variants(arrays, target))
    return [operator.launch(arrays, target)]


class Symbols:
    """Translates between tensors' sizes, which are expressions, and open sizes."""

    def __init__(self) -> None:
        self._symbols: dict[Expr, Atom] = {}

    def shape_of(self, tensor: te.Tensor) -> Shape:
        return tuple(map(self.size_of, tensor.sizes))

    def size_of(self, expression: Expr) -> Size:
        if expression.op == "constant":
            return int(expression.detail)
        return size_of(self._symbols.setdefault(expression, Atom(str(expression))))

    def expression(self, size: Size) -> Expr:
        expressions = {symbol: expression for expression, symbol in self._symbols.items()}
        return as_index(fold(size, expressions.__getitem__, _ON_EXPRESSIONS))

    def resolved(self, launch: Launch) -> Launch:
        """With an expression for each open size among its scalars."""
        scalars = {
            name: self.expression(value) if isinstance(value, OpenSize) else value
            for name, value in launch.scalars.items()
        }
        return launch._replace(scalars=scalars)
