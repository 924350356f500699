"""Refuses a value with an absurd number of elements, before arithmetic on its size can wrap around.

A value that is fused takes no memory, so no failed allocation would stop it. A size is a sum of
products, and a large model has few distinct products, so those are what is checked.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from lanewise.frontends.models.source import OutOfMemoryError
from lanewise.graph.nodes import Assumption, Graph, Node, Value, defined_symbols
from lanewise.graph.rewriting import all_nodes, live_nodes, subgraphs
from lanewise.ir.sizes import Atom, Monomial, OpenSize, Size, evaluate, larger, size_of, symbols_of
from lanewise.ops.primitives.movement import GATHER, VIEW
from lanewise.runtime.executable import located
from lanewise.runtime.size_functions import size_function

MOST_VALUE_ELEMENTS = 1 << 40
_MOST_LABELS = 5  # In a message.
TOO_LARGE = f"a value would have over {MOST_VALUE_ELEMENTS:,} elements, which no memory holds"


class Product(NamedTuple):
    """Where a product of open sizes first appears, and the largest coefficient that it has."""

    coefficient: int
    position: int
    label: str


class SizeLimits:
    def __init__(self, graph: Graph, symbols: Sequence[Atom]) -> None:
        """`symbols` are those that a call gives. Other sizes are checked by the graph itself."""
        self._graph, self._symbols = graph, frozenset(symbols)
        self.given: list[tuple[Size, str]] = []  # What `check` limits, each with its node.
        self._guard(graph, is_body=False)
        self._given_sizes = size_function([size for size, _ in self.given])

    def check(self, sizes: Mapping[Atom, int]) -> None:
        for number, elements in enumerate(self._given_sizes(sizes)):
            if elements > MOST_VALUE_ELEMENTS:
                _, label = self.given[number]
                raise OutOfMemoryError(located(TOO_LARGE, [label]))

    def explain(self, error: MemoryError, sizes: Mapping[Atom, int]) -> OutOfMemoryError:
        """For an allocation that failed. It names the node with the largest result, if it can."""
        if "in node" in str(error):
            return OutOfMemoryError(str(error))
        if "depends on data" in str(error):  # A kernel that only copies has no node of its own.
            labels = [node.label for node in all_nodes(self._graph) if defined_symbols(node)]
            names = ", ".join(map(repr, list(dict.fromkeys(labels))[:_MOST_LABELS]))
            return OutOfMemoryError(f"{error}: such sizes are set in node {names}")
        nbytes, label = 0, ""
        for node in all_nodes(self._graph):
            for value in node.results:
                is_view = node.operation is VIEW and value not in self._graph.outputs
                if not is_view and symbols_of(value.shape) <= sizes.keys():
                    needed = evaluate(value.size, sizes) * value.dtype.itemsize
                    nbytes, label = max((nbytes, label), (needed, node.label))
        message = f"there is not enough memory, and the largest value takes {nbytes:,} bytes"
        return OutOfMemoryError(located(message, [label]))

    def _guard(self, graph: Graph, *, is_body: bool) -> None:
        for factors, product in _products(graph).items():
            size: Size = math.prod(map(size_of, factors), start=product.coefficient)
            if not factors:
                if product.coefficient > MOST_VALUE_ELEMENTS:
                    raise OutOfMemoryError(located(TOO_LARGE, [product.label]))
            elif symbols_of([size]) <= self._symbols and not is_body:
                self.given.append((size, product.label))
            else:
                _assume_small(graph, factors, product)
        for node in graph.nodes:
            for body in subgraphs(node):
                self._guard(body, is_body=True)


def _assume_small(graph: Graph, factors: Monomial, product: Product) -> None:
    """It divides the limit by each factor in turn, since multiplying them could overflow."""
    room: Size = MOST_VALUE_ELEMENTS // product.coefficient
    for factor in map(size_of, factors):
        assumption = Assumption(room - factor, TOO_LARGE, product.label)
        graph.assumptions.setdefault(assumption, product.position)
        room = room // larger(factor, 1)


def _products(graph: Graph) -> dict[Monomial, Product]:
    products: dict[Monomial, Product] = {}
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
                first = products.get(factors, Product(0, position, node.label))
                if abs(coefficient) > first.coefficient:
                    products[factors] = Product(abs(coefficient), first.position, node.label)
    return products


def _sized_values(node: Node) -> Iterator[Value]:
    """Those whose sizes are known before the node runs."""
    yield from node.operands
    if not defined_symbols(node):
        yield from node.results
