"""Replaces each composite that has no tuned kernel for the target by its definition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.codegen.targets import Target
from lanewise.graph.definitions import as_list
from lanewise.graph.nodes import Graph, Node, Value
from lanewise.graph.rewriting import all_nodes, rewrite


def tuned_operator(node: Node, target: Target) -> Any:
    """The operator that implements a composite's node, or None."""
    implementation = node.operation.implementations.get("gpu" if target.group else "cpu")
    return implementation and implementation(node, target)


def decompose(graph: Graph, target: Target) -> Graph:
    def lacks_kernel(node: Node) -> bool:
        return node.operation.decompose is not None and tuned_operator(node, target) is None

    def rule(node: Node, operands: tuple[Value, ...]) -> Sequence[Value] | None:
        if node.operation.decompose is None or not lacks_kernel(node):
            return None
        return as_list(node.operation.decompose(*operands, **node.attributes))

    while any(map(lacks_kernel, all_nodes(graph))):  # A definition may use other composites.
        graph = rewrite(graph, rule)
    return graph
