"""Translates the nodes of one graph, subgraph or function body, in order."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from lanewise.frontends.models.known import KnownTensor, evaluate_known
from lanewise.frontends.models.nodes import (
    MOST_DEPTH,
    MOST_NODES,
    NODE_FAULTS,
    checked_result,
    error_in_node,
)
from lanewise.frontends.models.source import ModelError, UnsupportedError
from lanewise.frontends.onnx.file import OnnxFile, OnnxFunction, OnnxGraph, OnnxNode, Reference
from lanewise.frontends.onnx.registry import OnnxTranslation, keyword_of, translation_of
from lanewise.frontends.onnx.schemas import schema_of
from lanewise.graph.nodes import Value, building, current_graph

# What a name stands for. A list is a sequence, and None an optional that is empty.
Item: TypeAlias = Value | KnownTensor | list[Value] | None

ENTROPY = "\0entropy"  # No file has such a name.


@dataclass
class OnnxContext:
    """What the scopes of one translation share."""

    file: OnnxFile
    nodes: int = 0
    folded: dict[object, Any] = field(default_factory=dict)  # The results of constant folding.

    def next_number(self) -> int:
        """Counts the nodes, since functions that call each other can multiply them."""
        number = self.nodes
        self.nodes += 1
        if number > MOST_NODES:
            raise UnsupportedError(f"with its functions, the model has over {MOST_NODES:,} nodes")
        return number


@dataclass
class Scope:
    context: OnnxContext
    opsets: Mapping[str, int]
    items: dict[str, Item]
    arguments: Mapping[str, Any] = field(default_factory=dict)  # The attributes of a function call.
    depth: int = 0
    label: str = ""  # That of the node whose function body this is.

    def inner(self, items: dict[str, Item], **changes: Any) -> Scope:
        if self.depth >= MOST_DEPTH:
            raise UnsupportedError(f"subgraphs and functions are nested over {MOST_DEPTH} deep")
        return replace(self, items=items, depth=self.depth + 1, **changes)

    def inline(self, graph: OnnxGraph, inputs: Sequence[Item]) -> list[Item]:
        """Translates a subgraph, which sees this scope's names."""
        if len(inputs) != len(graph.inputs):
            raise ModelError(f"a subgraph takes {len(graph.inputs)} inputs, and not {len(inputs)}")
        items = {name: self.items.get(name) for name in (ENTROPY, *graph.free_names)}
        items.update(
            (port.name, _item(item)) for port, item in zip(graph.inputs, inputs, strict=True)
        )
        return self.inner(items).run(graph)

    def run(self, graph: OnnxGraph, outputs: Sequence[str] | None = None) -> list[Item]:
        """The scope already has the graph's inputs, and the names that it reads from outside."""
        for name, array in graph.initializers.items():
            self.items.setdefault(name, KnownTensor(array))
        names = [port.name for port in graph.outputs] if outputs is None else outputs
        nodes, used = needed_nodes(graph, names)
        target = current_graph()
        outer_label = target.label
        for node in nodes:
            target.label = self.label or node.label
            try:
                self._visit(node, tuple(name in used for name in node.outputs))
            except NODE_FAULTS as error:
                raise error_in_node(error, node.title, target.label) from None
        target.label = outer_label
        return [self.items[name] if name else None for name in names]

    def _visit(self, node: OnnxNode, wanted: tuple[bool, ...]) -> None:
        self.context.next_number()
        operands = [self.items[name] if name else None for name in node.inputs]
        attributes = self._attributes(node)
        opset = self.opsets.get(node.domain, 1)
        function = self.context.file.functions.get((node.domain, node.operator, node.overload))
        translation = translation_of(node.title, opset)
        schema = schema_of(node.operator, node.domain, opset) if function is None else None
        if schema is not None:
            schema.check(node, attributes, [getattr(item, "dtype", item) for item in operands])
        results: Any = NotImplemented
        if function is not None:
            results = self._call(function, operands, attributes, self.label)
        elif translation is not None:
            if schema is None:
                translation.check(attributes)
            results = self._translated(translation, operands, attributes, wanted)
        if results is NotImplemented:
            if schema is None or not schema.has_body:
                raise UnsupportedError(
                    "this combination of its inputs and attributes is not supported"
                )
            types = [item.type if isinstance(item, Value) else None for item in values(operands)]
            body = schema.body(node, attributes, types, opset)
            results = self._call(body, operands, attributes, current_graph().label)
        if any(wanted[len(results) :]):
            raise ModelError(f"it gives {len(results)} outputs, and not {len(node.outputs)}")
        self.items.update(zip(node.outputs, results, strict=False))

    def _attributes(self, node: OnnxNode) -> Mapping[str, Any]:
        return {
            name: self.arguments[value.name] if isinstance(value, Reference) else value
            for name, value in node.attributes.items()
            if not isinstance(value, Reference) or value.name in self.arguments
        }

    def _call(
        self,
        function: OnnxFunction,
        operands: list[Item],
        attributes: Mapping[str, Any],
        label: str,
    ) -> list[Item]:
        names = [port.name for port in function.body.inputs]
        if len(operands) > len(names):
            raise ModelError(f"its function takes {len(names)} inputs, and not {len(operands)}")
        items = {ENTROPY: self.items.get(ENTROPY), **dict(itertools.zip_longest(names, operands))}
        arguments = {**function.defaults, **attributes}
        opsets = {**self.opsets, **function.opsets}
        return self.inner(items, opsets=opsets, arguments=arguments, label=label).run(function.body)

    def _translated(
        self,
        translation: OnnxTranslation,
        operands: list[Item],
        attributes: Mapping[str, Any],
        wanted: tuple[bool, ...],
    ) -> list[Item]:
        keywords = {keyword_of(name): value for name, value in attributes.items()}
        if "outputs" in translation.keywords:
            keywords["outputs"] = wanted
        if "scope" in translation.keywords:
            keywords["scope"] = self
        are_small = all(
            item is None or (isinstance(item, KnownTensor) and item.is_small) for item in operands
        )
        if operands and are_small and "scope" not in keywords:
            known = self._folded(translation, operands, keywords)
            if known is not None:
                return known
        results = translation.function(*values(operands), **keywords)
        return results if results is NotImplemented else list(map(_item, _as_tuple(results)))

    def _folded(
        self, translation: OnnxTranslation, operands: list[Item], keywords: dict[str, Any]
    ) -> list[Item] | None:
        """Layers repeat their arithmetic on shapes, so each result is remembered."""
        elements = [item.key if isinstance(item, KnownTensor) else None for item in operands]
        options = [
            (name, KnownTensor(option).key if hasattr(option, "dtype") else option)
            for name, option in keywords.items()
        ]
        key = (translation, *elements, *options)
        if key not in self.context.folded:
            with building() as scratch:
                scratch.outputs = values(
                    _as_tuple(translation.function(*values(operands), **keywords))
                )
                are_tensors = all(isinstance(result, Value) for result in scratch.outputs)
                known = evaluate_known(scratch) if are_tensors else None
            self.context.folded[key] = known, list(scratch.assumptions) if known else []
        known, assumptions = self.context.folded[key]
        graph = current_graph()
        for assumption in assumptions:
            graph.assume(assumption._replace(label=graph.label))
        return None if known is None else list(known)


def needed_nodes(graph: OnnxGraph, outputs: Iterable[str]) -> tuple[list[OnnxNode], set[str]]:
    """The nodes that some outputs depend on, and the names that those use."""
    used, nodes = set(outputs), []
    for node in reversed(graph.nodes):
        if not used.isdisjoint(node.outputs):
            nodes.append(node)
            used.update(node.reads)
    return nodes[::-1], used


def values(items: Iterable[Item]) -> list[Any]:
    """In the graph that is being built."""
    return [item.value() if isinstance(item, KnownTensor) else item for item in items]


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if type(results) is tuple else (results,)


def _item(result: Item) -> Item:
    return checked_result(result) if isinstance(result, Value) else result
