"""Computes, once, what depends only on constants."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lanewise.graph.evaluator import evaluate_node
from lanewise.graph.nodes import Graph, Node, Value, defined_symbols
from lanewise.graph.rewriting import rewrite, subgraphs
from lanewise.ir.sizes import estimate, is_fixed
from lanewise.ops.primitives.control import CHECK
from lanewise.ops.primitives.movement import VIEW
from lanewise.ops.primitives.sources import (
    CONSTANT,
    COORDINATE,
    LITERAL,
    UNDEFINED,
    constant,
    known_array,
    literal,
)

# A result may be this large whatever its operands are, so a small file cannot make a huge constant.
_ALWAYS_FOLDED_ELEMENTS = 4096


def fold_constants(graph: Graph) -> Graph:
    return rewrite(graph, _folded)


def _folded(node: Node, operands: tuple[Value, ...]) -> Sequence[Value] | None:
    # A view of a constant is as cheap to read as a copy would be.
    if node.operation in (LITERAL, CONSTANT, UNDEFINED, VIEW) or not can_evaluate(node):
        return None
    if node.operation is COORDINATE and node.results[0].shape:  # It is cheaper than a load.
        return None
    sources = [_source(operand) for operand in operands]
    if any(source is None for source in sources):
        return None
    stored = sum(estimate(source.size) for source in sources if source is not None)
    largest = max(estimate(value.size) for value in (*operands, *node.results))
    if largest > max(stored, _ALWAYS_FOLDED_ELEMENTS):
        return None
    arrays = list(map(constant_value, operands))
    if node.operation is CHECK:  # One that fails must wait until the call reaches it.
        return [] if arrays[0].all() else None
    results = evaluate_node(node, arrays, {})
    are_literals = bool(sources) and all(
        source and source.comes_from(LITERAL) for source in sources
    )
    if are_literals and not any(result.shape for result in results):
        return [literal(result, result.dtype) for result in results]
    return [constant(_without_gaps(result)) for result in results]


def _without_gaps(array: np.ndarray) -> np.ndarray:
    return array if array.flags.c_contiguous or array.flags.f_contiguous else array.copy()


def can_evaluate(node: Node) -> bool:
    """Tuned composites are left to their kernels, since their definitions can be very slow."""
    if node.operation.evaluate is None or subgraphs(node) or defined_symbols(node):
        return False
    return _is_static(node)


def _is_static(node: Node) -> bool:
    items = [*node.attributes.values(), *(value.shape for value in (*node.operands, *node.results))]
    while items:
        item = items.pop()
        if isinstance(item, tuple):
            items += item
        elif not is_fixed([item]):
            return False
    return True


def _source(value: Value) -> Value | None:
    """The literal, constant or coordinate that a value is, or is a view of."""
    if view := value.comes_from(VIEW):
        if not _is_static(view):
            return None
        value = view.operands[0]
    node = value.node
    is_known = node is not None and node.operation in (LITERAL, CONSTANT, COORDINATE, UNDEFINED)
    if not (node and is_known and _is_static(node)):
        return None
    is_computed = node.operation in (COORDINATE, UNDEFINED)
    return None if is_computed and estimate(value.size) > _ALWAYS_FOLDED_ELEMENTS else value


def constant_value(value: Value) -> np.ndarray:
    """The elements of a value that `_source` accepts."""
    array = known_array(value)
    if array is not None:
        return array
    assert value.node is not None
    operands = list(map(constant_value, value.node.operands))
    result: np.ndarray = evaluate_node(value.node, operands, {})[0]
    return result
