"""Finds the sizes in a graph that must be checked against the limit on a value's elements.

A size is a sum of products, and a large model has few distinct products, so those are checked.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise.frontends.models.size_limits import (
    MOST_VALUE_ELEMENTS,
    TOO_LARGE,
    NodeSize,
    SizeLimits,
)
from lanewise.frontends.models.source import OutOfMemoryError
from lanewise.graph.nodes import Assumption, Graph, Node, Value, defined_symbols
from lanewise.graph.rewriting import all_nodes, live_nodes, subgraphs
from lanewise.graph.types import TensorType
from lanewise.ir.sizes import Atom, Monomial, OpenSize, Size, larger, size_of, symbols_of
from lanewise.ops.primitives.movement import GATHER, VIEW
from lanewise.runtime.executable import located


class SizeProduct(NamedTuple):
    """Where a product of open sizes first appears, and the largest coefficient that it has."""

    coefficient: int
    position: int
    label: str


def guard_sizes(graph: Graph, symbols: Sequence[Atom]) -> SizeLimits:
    """The limits on `symbols`, which a call gives. For other sizes, the graph gains assumptions."""
    given = frozenset(symbols)
    products = list(_guard(graph, given))
    labels = [node.label for node in all_nodes(graph) if defined_symbols(node)]
    return SizeLimits(products, _value_bytes(graph, given), list(dict.fromkeys(labels)))


def _guard(graph: Graph, given: frozenset[Atom]) -> Iterator[NodeSize]:
    for factors, product in _products(graph).items():
        size: Size = math.prod(map(size_of, factors), start=product.coefficient)
        if not factors:
            if product.coefficient > MOST_VALUE_ELEMENTS:
                raise OutOfMemoryError(located(TOO_LARGE, [product.label]))
        elif symbols_of([size]) <= given:
            yield NodeSize(size, product.label)
        else:
            _assume_small(graph, factors, product)
    for node in graph.nodes:
        for body in subgraphs(node):
            yield from _guard(body, frozenset())  # A body may never run, so it checks for itself.


def _value_bytes(graph: Graph, given: frozenset[Atom]) -> list[NodeSize]:
    """One entry for each type of value that may be stored."""
    labels: dict[TensorType, str] = {}
    outputs = set(graph.outputs)
    for node in all_nodes(graph):
        for value in node.results:
            if node.operation is not VIEW or value in outputs:
                labels[value.type] = max(labels.get(value.type, ""), node.label)
    return [
        NodeSize(tensor_type.size * tensor_type.dtype.itemsize, label)
        for tensor_type, label in labels.items()
        if symbols_of(tensor_type.shape) <= given
    ]


def _assume_small(graph: Graph, factors: Monomial, product: SizeProduct) -> None:
    """It divides the limit by each factor in turn, since multiplying them could overflow."""
    room: Size = MOST_VALUE_ELEMENTS // product.coefficient
    for factor in map(size_of, factors):
        assumption = Assumption(room - factor, TOO_LARGE, product.label)
        graph.assumptions.setdefault(assumption, product.position)
        room = room // larger(factor, 1)


def _products(graph: Graph) -> dict[Monomial, SizeProduct]:
    products: dict[Monomial, SizeProduct] = {}
    seen, live = set(), live_nodes(graph)
    tables = {node.operands[0] for node in graph.nodes if node.operation is GATHER}
    for position, node in enumerate(graph.nodes):
        for value in _sized_values(node) if node in live else ():
            # A gather reads a view that repeats its whole table for each element of the result.
            if value.shape in seen or (value in tables and value.comes_from(VIEW)):
                continue
            seen.add(value.shape)
            size = math.prod(length for length in value.shape if length != 0)
            terms = size.terms if isinstance(size, OpenSize) else {(): size}
            for factors, coefficient in terms.items():
                first = products.get(factors, SizeProduct(0, position, node.label))
                if abs(coefficient) > first.coefficient:
                    products[factors] = SizeProduct(abs(coefficient), first.position, node.label)
    return products


def _sized_values(node: Node) -> Iterator[Value]:
    """Those whose sizes are known before the node runs."""
    yield from node.operands
    if not defined_symbols(node):
        yield from node.results
