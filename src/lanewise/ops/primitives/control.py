"""Primitives through which data decides what runs: checks, sizes, branches and loops.

A body is a graph of its own, and reads only its inputs. A node's `defines` are the symbols that it
sets when it runs. Each is a whole size in the shape of one of its results.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.graph.definitions import primitive
from lanewise.graph.evaluator import evaluate_graph
from lanewise.graph.nodes import Graph, Value, building, current_graph
from lanewise.graph.types import BOOL, INT64, TensorType
from lanewise.ir.errors import ArgumentError, ProgramError
from lanewise.ir.sizes import Atom, Size, as_symbol, size_of, symbols_of
from lanewise.ir.statements import Failure

Body = Callable[..., Sequence[Value]]


def _check(condition: Any, *, failure: Failure) -> list[Any]:
    if not condition.all():
        raise failure.error()
    return []


@primitive(_check, has_effect=True)
def CHECK(condition: TensorType, *, failure: Failure) -> list[TensorType]:
    """Stops the call unless every element is true."""
    return []


@primitive(lambda count, *, defines: np.arange(max(int(count), 0)))
def RANGE(count: TensorType, *, defines: tuple[Atom]) -> TensorType:
    """0, 1, 2 and so on, as many as an int64 scalar says."""
    if count != TensorType((), INT64):
        raise ProgramError(f"a count is {count}, but must be one int64")
    return TensorType((size_of(defines[0]),), INT64)


def _branch(condition: Any, *operands: Any, then: Graph, otherwise: Graph, **_: Any) -> Any:
    return evaluate_graph(then if condition else otherwise, operands)


@primitive(_branch)
def BRANCH(
    condition: TensorType,
    *operands: TensorType,
    then: Graph,
    otherwise: Graph,
    types: tuple[TensorType, ...],
    defines: tuple[Atom, ...],
) -> list[TensorType]:
    """Runs one of two bodies on the operands."""
    return list(types)


def _loop(condition: Any, *operands: Any, body: Graph, **_: Any) -> Any:
    count = len(body.outputs) - 1
    carried = list(operands[:count])
    while condition:
        condition, *carried = evaluate_graph(body, [*carried, *operands[count:]])
    return carried


@primitive(_loop)
def LOOP(
    condition: TensorType, *operands: TensorType, body: Graph, defines: tuple[Atom, ...]
) -> list[TensorType]:
    """While the condition holds, the body gives the next one and new values of the first operands.

    Those are the *carried* values, and the results. The other operands never change.
    """
    return [value.type for value in body.inputs[: len(body.outputs) - 1]]


def check(condition: Value, exception: type[Exception], message: str) -> None:
    CHECK(condition, failure=Failure(exception.__name__, message))


def size_from(count: Value, name: str = "count", most: Size | None = None) -> Size:
    """An int64 scalar as an open size. A negative one counts as 0.

    An export sets memory aside in advance, so it needs to know the `most` that the size can be.
    """
    (positions,) = RANGE(count, defines=(Atom(name, most=most),))
    return positions.shape[0]


def _traced(body: Body, types: Sequence[TensorType]) -> Graph:
    label = current_graph().label
    with building() as graph:
        graph.label = label
        graph.outputs = list(body(*map(graph.input, types)))
    return graph


def _inner_symbols(graph: Graph) -> frozenset[Atom]:
    return frozenset(atom for node in graph.nodes for atom in node.attributes.get("defines", ()))


def _joined(first: TensorType, second: TensorType, stale: frozenset[Atom], new: list[Atom]) -> Any:
    """A type that describes both. It has a new symbol where they differ, or use a `stale` one."""
    if first.dtype != second.dtype or len(first.shape) != len(second.shape):
        raise ArgumentError(
            f"a value is {first} on one path and {second} on another, "
            "but must have one dtype and one rank on both"
        )
    shape = list(first.shape)
    for axis, (left, right) in enumerate(zip(first.shape, second.shape, strict=True)):
        is_joined = as_symbol(left) in new
        if not is_joined and (left != right or stale & symbols_of([left])):
            new.append(Atom("size"))
            shape[axis] = size_of(new[-1])
    return first._replace(shape=tuple(shape))


def branch(condition: Value, then: Body, otherwise: Body, *operands: Value) -> tuple[Value, ...]:
    """The bodies take the operands. Their results agree in dtype and rank, but not in sizes."""
    _check_condition(condition)
    operand_types = [operand.type for operand in operands]
    first, second = _traced(then, operand_types), _traced(otherwise, operand_types)
    stale, new = _inner_symbols(first) | _inner_symbols(second), list[Atom]()
    pairs = zip(first.outputs, second.outputs, strict=True)
    types = tuple(_joined(left.type, right.type, stale, new) for left, right in pairs)
    attributes = {"then": first, "otherwise": second, "types": types, "defines": tuple(new)}
    return BRANCH(condition, *operands, **attributes)


def while_loop(
    condition: Value, body: Body, carried: Sequence[Value], *operands: Value
) -> tuple[Value, ...]:
    """`body(*carried, *operands)` gives the next condition, and then the next carried values."""
    _check_condition(condition)
    types, new = [value.type for value in carried], list[Atom]()
    while True:  # Each size that the body changes becomes a symbol, which may change others.
        graph = _traced(body, [*types, *(value.type for value in operands)])
        _check_condition(graph.outputs[0])
        pairs = zip(types, graph.outputs[1:], strict=True)
        widened = [_joined(before, after.type, frozenset(), new) for before, after in pairs]
        if widened == types:
            return LOOP(condition, *carried, *operands, body=graph, defines=tuple(new))
        types = widened


def _check_condition(condition: Value) -> None:
    if condition.type != TensorType((), BOOL):
        raise ArgumentError(f"a condition is {condition.type}, but must be one bool")
