"""Builds a graph from another, a node at a time. Nothing here recurses along a graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from lanewise.graph.nodes import Graph, Node, Value, building, current_graph, defined_symbols
from lanewise.ir.sizes import Atom

# Takes a node and its operands in the new graph. Gives its new results, or None to keep it.
Rule: TypeAlias = Callable[[Node, tuple[Value, ...]], Sequence[Value] | None]


def rewrite(graph: Graph, rule: Rule = lambda node, operands: None) -> Graph:
    """Apply a rule to every node that matters, in order, and inside control flow too."""
    with building() as result:
        inputs = [result.input(value.type) for value in graph.inputs]
        result.outputs = inline(graph, inputs, rule)
    return result


def inline(
    graph: Graph, inputs: Sequence[Value], rule: Rule = lambda node, operands: None
) -> list[Value]:
    """Add a graph's work to the one that is being built, and give its outputs there."""
    target, values = current_graph(), dict(zip(graph.inputs, inputs, strict=True))
    outer_label, live = target.label, live_nodes(graph)
    assumptions = defaultdict(list)
    for assumption, position in graph.assumptions.items():
        assumptions[position].append(assumption)
    for position, node in enumerate([*graph.nodes, None]):
        for assumption in assumptions.get(position, ()):
            target.assume(assumption)
        if node is None or node not in live:
            continue
        target.label = node.label or outer_label
        operands = tuple([values[operand] for operand in node.operands])
        results = rule(node, operands)
        if results is None:
            results = copy_node(node, operands, rule)
        values.update(zip(node.results, results, strict=True))
    target.label = outer_label
    return [values[output] for output in graph.outputs]


def copy_node(node: Node, operands: tuple[Value, ...], rule: Rule | None = None) -> Sequence[Value]:
    attributes = node.attributes
    if rule is not None and Graph in map(type, attributes.values()):
        attributes = {
            name: rewrite(value, rule) if isinstance(value, Graph) else value
            for name, value in attributes.items()
        }
    types = [result.type for result in node.results]
    return current_graph().add(node.operation, operands, attributes, types)


def subgraphs(node: Node) -> list[Graph]:
    return [value for value in node.attributes.values() if isinstance(value, Graph)]


def has_effect(node: Node) -> bool:
    """A node that sets a size counts, since types may use the size without reading the node."""
    return (
        node.operation.has_effect
        or bool(defined_symbols(node))
        or any(has_effect(inner) for graph in subgraphs(node) for inner in graph.nodes)
    )


def live_nodes(graph: Graph) -> set[Node]:
    needed, live = set(graph.outputs), set()
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.results) or has_effect(node):
            live.add(node)
            needed.update(node.operands)
    return live


def readers_of(graph: Graph) -> dict[Value, list[Node | None]]:
    """The live nodes that read each value, once for each use. None stands for being an output."""
    readers: dict[Value, list[Node | None]] = defaultdict(list)
    live = live_nodes(graph)
    for node in filter(live.__contains__, graph.nodes):
        for operand in node.operands:
            readers[operand].append(node)
    for output in graph.outputs:
        readers[output].append(None)
    return readers


def size_nodes(graph: Graph) -> dict[Atom, str]:
    """The label of the node that sets each size that depends on data."""
    return {symbol: node.label for node in all_nodes(graph) for symbol in defined_symbols(node)}


def all_nodes(graph: Graph) -> Iterable[Node]:
    """With those inside control flow."""
    for node in graph.nodes:
        yield node
        for inner in subgraphs(node):
            yield from all_nodes(inner)
