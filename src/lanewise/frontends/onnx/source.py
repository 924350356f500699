"""An ONNX file as a model's source."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

import lanewise.frontends.onnx.operators  # noqa: F401  It fills the table of translations.
from lanewise.frontends.models.known import KnownTensor
from lanewise.frontends.models.nodes import unknown_output_error, unsupported_operators_error
from lanewise.frontends.models.source import ModelError, Port, UnsupportedError
from lanewise.frontends.onnx.file import OnnxFile, OnnxNode
from lanewise.frontends.onnx.registry import OLDEST_OPSET, translation_of
from lanewise.frontends.onnx.schemas import NEWEST_OPSET, schema_of
from lanewise.frontends.onnx.scope import ENTROPY, Item, OnnxContext, Scope, needed_nodes, values
from lanewise.graph.nodes import Value


class OnnxSource:
    def __init__(self, file: OnnxFile, outputs: Sequence[str] | None = None) -> None:
        """`outputs` may name any values of the main graph."""
        graph, self.file = file.graph, file
        self.inputs: Sequence[Port] = [
            port for port in graph.inputs if port.name not in graph.initializers
        ]
        self.outputs: Sequence[Port] = graph.outputs if outputs is None else self._chosen(outputs)
        if not self.outputs:
            raise ModelError("the model has no outputs")
        if not 1 <= file.opsets.get("", OLDEST_OPSET) <= NEWEST_OPSET:
            raise _opset_error(file.opsets[""])
        self.draws_random_numbers = False
        self._check_operators(needed_nodes(graph, [port.name for port in self.outputs])[0])
        if file.refusal:
            raise UnsupportedError(file.refusal)

    def translate(
        self, inputs: Mapping[str, Value | NDArray[Any]], entropy: Value | None
    ) -> list[Value]:
        items: dict[str, Item] = {ENTROPY: entropy}
        items |= {
            name: given if isinstance(given, Value) else KnownTensor(given)
            for name, given in inputs.items()
        }
        names = [port.name for port in self.outputs]
        scope = Scope(OnnxContext(self.file), self.file.opsets, items)
        results = values(scope.run(self.file.graph, names))
        for name, result in zip(names, results, strict=True):
            if not isinstance(result, Value):
                kind = "an empty optional" if result is None else "a sequence"
                raise UnsupportedError(
                    f"the output {name!r} is {kind}, but must be a tensor: "
                    "choose other values of the graph with lw.compile(..., outputs=[...])"
                )
        return results

    def _chosen(self, names: Sequence[str]) -> list[Port]:
        graph = self.file.graph
        inner = [*graph.initializers, *(name for node in graph.nodes for name in node.outputs)]
        ports = {name: Port(name, None, None) for name in inner if name}
        ports |= {port.name: port for port in (*graph.inputs, *graph.outputs)}
        for name in names:
            if name not in ports:
                raise unknown_output_error(name, ports, [port.name for port in graph.outputs])
        return [ports[name] for name in names]

    def _check_operators(self, nodes: list[OnnxNode]) -> None:
        """Refuses all unsupported operators in one message, and notes if any node is random."""
        unsupported = defaultdict(list)
        for node, opset in self._reachable(nodes):
            if opset is None:
                raise ModelError(f"node {node.label!r} is in a domain that the model does not list")
            if not node.domain and opset < OLDEST_OPSET and _has_changed(node.operator, opset):
                raise _opset_error(opset, f", since {node.title} had another meaning then")
            if translation := translation_of(node.title, opset):
                self.draws_random_numbers |= translation.draws_for(node)
                continue
            schema = schema_of(node.operator, node.domain, opset)
            if schema is None or not schema.has_body:
                unsupported[node.title].append(node.label)
        if unsupported:
            raise unsupported_operators_error(unsupported)

    def _reachable(self, nodes: Iterable[OnnxNode]) -> Iterator[tuple[OnnxNode, int | None]]:
        """Each node that is no call, with its domain's version, through subgraphs and functions."""
        pending = [(node, self.file.opsets) for node in nodes]
        pending.reverse()  # It is a stack, and messages list nodes in the file's order.
        called = set()
        while pending:
            node, opsets = pending.pop()
            pending += [(inner, opsets) for graph in node.subgraphs for inner in graph.nodes]
            key = (node.domain, node.operator, node.overload)
            function = self.file.functions.get(key)
            if function is None:
                yield node, opsets.get(node.domain, 1 if node.domain else None)
            elif key not in called:
                called.add(key)
                pending += [(inner, {**opsets, **function.opsets}) for inner in function.body.nodes]


def _has_changed(operator: str, opset: int) -> bool:
    """Whether it differs between an older opset and the oldest that we translate."""
    old, new = (schema_of(operator, "", version) for version in (opset, OLDEST_OPSET))
    return (old and old.since) != (new and new.since)


def _opset_error(opset: int, reason: str = "") -> UnsupportedError:
    return UnsupportedError(
        f"the model's opset is {opset}, but must be from {OLDEST_OPSET} to {NEWEST_OPSET}{reason}: "
        "onnx.version_converter can change it"
    )
