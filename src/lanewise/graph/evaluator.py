"""Runs a graph slowly in NumPy. It folds constants, and tells tests what kernels must compute."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from lanewise.graph.definitions import as_list
from lanewise.graph.nodes import Graph, Node, building, defined_symbols
from lanewise.graph.types import TensorType
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import Atom, OpenSize, as_symbol, evaluate

# The sizes that are known so far. Control flow passes them on to its bodies.
_sizes: ContextVar[Mapping[Atom, int]] = ContextVar("sizes")


def evaluate_graph(
    graph: Graph, arrays: Sequence[Any], sizes: Mapping[Atom, int] | None = None
) -> list[Any]:
    known = {**_sizes.get({}), **(sizes or {})}
    values = dict(zip(graph.inputs, map(np.asarray, arrays), strict=True))
    for value, array in values.items():
        _learn_sizes(value.type, array, known)
    token = _sizes.set(known)
    try:
        for node in graph.nodes:
            _check_assumptions(graph, known)
            results = evaluate_node(node, [values[operand] for operand in node.operands], known)
            values.update(zip(node.results, results, strict=True))
            for result in node.results if defined_symbols(node) else ():
                _learn_sizes(result.type, values[result], known)
    finally:
        _sizes.reset(token)
    return [values[output] for output in graph.outputs]


def evaluate_node(node: Node, arrays: Sequence[Any], sizes: Mapping[Atom, int]) -> list[Any]:
    operation = node.operation
    attributes = {name: _with_sizes(value, sizes) for name, value in node.attributes.items()}
    if operation.evaluate is not None:
        with np.errstate(all="ignore"):
            results = operation.evaluate(*arrays, **attributes)
        return [
            np.asarray(array, value.dtype)
            for array, value in zip(results, node.results, strict=True)
        ]
    if operation.decompose is None:
        raise NotImplementedError(f"{operation} has only a kernel")
    with building() as body:
        inputs = [body.input(TensorType(array.shape, array.dtype)) for array in arrays]
        body.outputs = as_list(operation.decompose(*inputs, **attributes))
    return evaluate_graph(body, arrays)


def _learn_sizes(type_: TensorType, array: Any, known: dict[Atom, int]) -> None:
    for size, length in zip(type_.shape, array.shape, strict=True):
        if (symbol := as_symbol(size)) is not None:
            known[symbol] = length


def _check_assumptions(graph: Graph, known: Mapping[Atom, int]) -> None:
    for margin, message, _ in graph.assumptions:
        is_ready = isinstance(margin, OpenSize) and margin.symbols <= known.keys()
        if is_ready and evaluate(margin, known) < 0:
            raise ArgumentError(message)


def _with_sizes(attribute: Any, sizes: Mapping[Atom, int]) -> Any:
    """An attribute, with values in place of the open sizes that are known."""
    if isinstance(attribute, OpenSize):
        return evaluate(attribute, sizes) if attribute.symbols <= sizes.keys() else attribute
    if not isinstance(attribute, tuple):
        return attribute
    items = [_with_sizes(item, sizes) for item in attribute]
    return getattr(type(attribute), "_make", tuple)(items)
