"""The elementwise primitive, whose functions are those of `ops.functions`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise import kernel as k
from lanewise.graph.definitions import primitive
from lanewise.graph.nodes import Value, python_operators
from lanewise.graph.types import BOOL, Element, TensorType, element_of, part_dtype
from lanewise.ir.dtypes import DType
from lanewise.ir.errors import ArgumentTypeError, ProgramError
from lanewise.ir.expressions import Expr, Var
from lanewise.ir.nodes import postorder
from lanewise.ir.operations import OPERATIONS
from lanewise.ops.arithmetic import Parts
from lanewise.ops.functions.complex import COMPLEX
from lanewise.ops.functions.layers import LAYERS
from lanewise.ops.functions.real import REAL, convert
from lanewise.ops.primitives.movement import broadcast_shape, broadcast_to
from lanewise.ops.primitives.sources import literal

_ON_REALS = REAL | LAYERS


def on_elements(function: str, operands: Sequence[Parts], dtype: Element | None = None) -> Parts:
    """The expressions for one element of the result. Only a cast has a `dtype`."""
    first = operands[0]
    match function:
        case "cast" if dtype is not None:
            return _cast(first, dtype)
        case "bit_cast" if dtype is not None:
            return [first[0].view(part_dtype(dtype))]
        case "where":
            return [k.where(first[0], *sides) for sides in zip(*operands[1:], strict=True)]
        case "complex":
            return [first[0], operands[1][0]]
        case "real":
            return first[:1]
        case "imag":
            return first[1:] or [k.constant(0, first[0].dtype)]
    if not has_function(function, len(first) == 2):
        raise ArgumentTypeError(f"{function} is not defined on complex numbers")
    if len(first) == 2:
        return COMPLEX[function](*operands)
    return [_ON_REALS[function](*(parts[0] for parts in operands))]


def has_function(function: str, is_complex: bool) -> bool:
    return function in (COMPLEX if is_complex else _ON_REALS)


def _cast(parts: Parts, dtype: Element) -> Parts:
    target = part_dtype(dtype)
    converted = [convert(part, target) for part in parts]
    if dtype.kind == "c":
        return converted if len(converted) == 2 else [converted[0], k.constant(0, target)]
    if target is DType.bool:  # A complex number is true if either part is.
        return [converted[0] | converted[-1]]
    return converted[:1]


@functools.lru_cache(4096)
def _traced(
    function: str, dtypes: tuple[Element, ...], dtype: Element | None
) -> tuple[list[list[Var]], Parts]:
    """The function on a variable for each part of each operand."""
    operands = [
        [Var("x", part_dtype(element)) for _ in range(2 if element.kind == "c" else 1)]
        for element in dtypes
    ]
    return operands, on_elements(function, operands, dtype)


def _evaluate(*arrays: Any, function: str, dtype: Element | None = None, **hints: Any) -> Any:
    """By the reference semantics of the kernel language, on whole arrays."""
    variables, parts = _traced(function, tuple(array.dtype for array in arrays), dtype)
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    values: dict[Expr, Any] = {}
    for names, array in zip(variables, arrays, strict=True):
        flat = np.broadcast_to(array, shape).reshape(-1)
        values.update(
            zip(names, (flat.real, flat.imag) if len(names) == 2 else [flat], strict=True)
        )
    count = int(np.prod(shape))
    for node in postorder(parts, values):
        operands = [values[operand] for operand in node.operands]
        match node.op:
            case "constant":
                values[node] = np.full(count, node.detail, node.dtype.numpy)
            case "cast":
                values[node] = operands[0].astype(node.dtype.numpy)
            case "view":
                values[node] = np.ascontiguousarray(operands[0]).view(node.dtype.numpy)
            case "where":
                values[node] = np.where(*operands)
            case _:
                values[node] = OPERATIONS[node.op].reference(*operands)
    joined = np.stack([values[part] for part in parts], -1)
    return joined.view(element_of(parts[0].dtype, len(parts) == 2)).reshape(shape)


@primitive(_evaluate)
def ELEMENTWISE(
    *operands: TensorType,
    function: str,
    dtype: Element | None = None,
    copy: int = 0,
    reads_memory: bool = False,
) -> TensorType:
    """Its operands have one shape, except that any may be a scalar.

    Nodes that differ in `copy` are kept apart, for a pass that wants work done twice. The
    operands of one that `reads_memory` are stored.
    """
    shapes = {operand.shape for operand in operands} - {()}
    if len(shapes) > 1:
        raise ProgramError(f"the operands of {function} have the shapes {shapes}")
    _, parts = _traced(function, tuple([operand.dtype for operand in operands]), dtype)
    return TensorType(shapes.pop() if shapes else (), element_of(parts[0].dtype, len(parts) == 2))


@functools.lru_cache(4096)
def cost_of(function: str, dtypes: tuple[Element, ...], dtype: Element | None) -> int:
    """About how many simple instructions an element takes."""
    _, parts = _traced(function, dtypes, dtype)
    nodes = (node for node in postorder(parts) if node.operands)
    return sum(_COSTS.get(node.op, 20 if node.op in OPERATIONS else 1) for node in nodes)


_SIMPLE = (
    "add subtract multiply negate abs minimum maximum multiply_add floor ceil trunc rint and or "
    "xor not shift_left shift_right equal not_equal less less_equal"
)
_COSTS = {**dict.fromkeys(_SIMPLE.split(), 1), "divide": 8, "sqrt": 8}


def elementwise(function: str, *operands: Value | float) -> Value:
    """The operands broadcast. They have one dtype, which any Python number among them takes."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    dtype = values[-1].dtype
    typed = [x if isinstance(x, Value) else literal(x, dtype) for x in operands]
    return ELEMENTWISE(*_broadcast(typed), function=function)[0]


def _broadcast(operands: Sequence[Value]) -> list[Value]:
    shape = broadcast_shape(*[operand.shape for operand in operands])
    return [broadcast_to(operand, shape) if operand.shape else operand for operand in operands]


def cast(x: Value, dtype: Any) -> Value:
    element = np.dtype(dtype)
    return x if x.dtype == element else ELEMENTWISE(x, function="cast", dtype=element)[0]


def bit_cast(x: Value, dtype: Element) -> Value:
    """The same bits, as another real type of the same width. A bool is a byte that is 0 or 1."""
    if BOOL in (x.dtype, dtype):
        return cast(x, dtype)
    return ELEMENTWISE(x, function="bit_cast", dtype=dtype)[0]


def where(condition: Value, if_true: Value | float, if_false: Value | float) -> Value:
    """At least one side is a value."""
    return elementwise("where", cast(condition, BOOL), if_true, if_false)


def function_of(value: Value) -> str | None:
    """The name of the elementwise function that gives a value."""
    node = value.comes_from(ELEMENTWISE)
    return node.attributes["function"] if node else None


python_operators.update({name: functools.partial(elementwise, name) for name in REAL})
