"""How operations are defined: primitives, composites made of them, and tuned implementations."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, cast

from lanewise.graph.nodes import Graph, Node, Operation, Value, building, current_graph
from lanewise.graph.types import TensorType

Parameters = ParamSpec("Parameters")
Results = TypeVar("Results")
Function = TypeVar("Function", bound=Callable[..., Any])


def primitive(
    evaluate: Callable[..., Any] | None, *, has_effect: bool = False
) -> Callable[[Callable[..., Any]], Operation]:
    """Decorates a type rule. It and `evaluate`, the NumPy reference, give one result or several."""

    def define(infer: Callable[..., Any]) -> Operation:
        name = infer.__name__.lower()
        return Operation(name, _listing(infer), evaluate and _listing(evaluate), None, has_effect)

    return define


def _listing(function: Callable[..., Any]) -> Callable[..., Sequence[Any]]:
    return lambda *operands, **attributes: as_list(function(*operands, **attributes))


def as_list(results: Any) -> list[Any]:
    return list(results) if type(results) in (list, tuple) else [results]


def composite(decompose: Callable[Parameters, Results]) -> Callable[Parameters, Results]:
    """Decorates a function of values, with its attributes as keywords, that calls other operations.

    A call adds one node. The definition gives that node its types, its reference, and its code on
    every device that has no implementation of it.
    """

    @functools.lru_cache(1024, typed=True)
    def traced(*types: TensorType, **attributes: Any) -> tuple[Graph, bool]:
        with building() as body:
            results = cast(Any, decompose)(*map(body.input, types), **attributes)
        body.outputs = as_list(results)
        return body, isinstance(results, Value)

    def infer(*types: TensorType, **attributes: Any) -> list[TensorType]:
        body, _ = traced(*types, **attributes)
        graph = current_graph()
        for assumption in body.assumptions:
            graph.assume(assumption._replace(label=graph.label))
        return [output.type for output in body.outputs]

    operation = Operation(decompose.__name__, infer, decompose=decompose)

    @functools.wraps(decompose)
    def call(*operands: Value, **attributes: Any) -> Any:
        results = operation(*operands, **attributes)
        _, gives_one = traced(*[operand.type for operand in operands], **attributes)
        return results[0] if gives_one else results

    vars(call)["operation"] = operation
    return cast(Callable[Parameters, Results], call)


def operation_of(function: Callable[..., Any]) -> Operation:
    """What the nodes of a primitive or a composite have as their `operation`."""
    operation: Operation = getattr(function, "operation", function)  # type: ignore[arg-type]
    return operation


def implements(function: Callable[..., Any], device: str = "any") -> Callable[[Function], Function]:
    """Decorates a function of a node and a target, which gives the tuned operator that computes it.

    `device` is "cpu", "gpu" or "any". The function may give None, to leave that node to its
    decomposition.
    """

    def register(implementation: Function) -> Function:
        for kind in ("cpu", "gpu") if device == "any" else (device,):
            operation_of(function).implementations[kind] = implementation
        return implementation

    return register


def options_as_operator(node: Node, target: object) -> Any:
    """The implementation of a composite whose `options` are themselves its tuned operator."""
    return node.attributes["options"]
