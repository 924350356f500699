"""Checks that a graph is well formed, which every pass must leave it."""

from __future__ import annotations

from collections.abc import Iterable

from lanewise.graph.nodes import Graph, building, defined_symbols
from lanewise.graph.rewriting import subgraphs
from lanewise.ir.errors import ProgramError
from lanewise.ir.sizes import Atom, symbols_of


def verify(graph: Graph, symbols: Iterable[Atom] = ()) -> None:
    """`symbols` are the sizes that it is given, besides those in its inputs' shapes."""
    values = set(graph.inputs)
    known = {*symbols, *symbols_of(size for value in graph.inputs for size in value.shape)}
    for node in graph.nodes:
        if not values.issuperset(node.operands):
            raise ProgramError(f"{node.operation} reads a value that is not defined before it")
        with building():  # A type rule may record what it assumes.
            types = [operand.type for operand in node.operands]
            expected = list(node.operation.infer(*types, **node.attributes))
        found = [result.type for result in node.results]
        if found != expected:
            raise ProgramError(f"{node.operation} gives {found}, but its rule gives {expected}")
        known.update(defined_symbols(node))
        if unknown := symbols_of(size for type_ in found for size in type_.shape) - known:
            raise ProgramError(
                f"{node.operation} uses the sizes {set(unknown)}, which nothing sets"
            )
        for body in subgraphs(node):
            verify(body, known)
        values.update(node.results)
    if not values.issuperset(graph.outputs):
        raise ProgramError("an output is not defined in the graph")
