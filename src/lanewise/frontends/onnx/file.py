"""What an ONNX file says, as plain Python. The protobuf is dropped, so weights are held once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from numpy.typing import NDArray

from lanewise.frontends.models.source import Port


class Reference(NamedTuple):
    """In a function's body, an attribute that takes its value from one of the call's."""

    name: str


@dataclass(eq=False)
class OnnxNode:
    name: str
    operator: str
    domain: str  # The default one is "".
    overload: str
    inputs: tuple[str, ...]  # One that is left out is "".
    outputs: tuple[str, ...]
    # Numbers, text, arrays, graphs, references, or tuples of those.
    attributes: Mapping[str, Any]

    @property
    def title(self) -> str:
        return f"{self.domain}.{self.operator}" if self.domain else self.operator

    @property
    def label(self) -> str:
        return self.name or f"{self.operator} -> {', '.join(self.outputs)}"

    @property
    def subgraphs(self) -> list[OnnxGraph]:
        return [value for value in self.attributes.values() if isinstance(value, OnnxGraph)]

    @property
    def reads(self) -> list[str]:
        """Its inputs, and the names that its subgraphs take from around them."""
        captured = (name for graph in self.subgraphs for name in graph.free_names)
        return [*filter(None, self.inputs), *captured]


@dataclass(eq=False)
class OnnxGraph:
    name: str
    inputs: list[Port]
    outputs: list[Port]
    initializers: dict[str, NDArray[Any]]
    nodes: list[OnnxNode]  # In an order that can run.

    @cached_property
    def free_names(self) -> list[str]:
        defined = {*(port.name for port in self.inputs), *self.initializers}
        defined.update(name for node in self.nodes for name in node.outputs)
        used = [name for node in self.nodes for name in node.reads]
        used += [port.name for port in self.outputs]
        return [name for name in dict.fromkeys(used) if name and name not in defined]

    def all_nodes(self) -> Iterator[OnnxNode]:
        for node in self.nodes:
            yield node
            for graph in node.subgraphs:
                yield from graph.all_nodes()


class OnnxFunction(NamedTuple):
    body: OnnxGraph
    defaults: Mapping[str, Any]  # Of its attributes.
    opsets: Mapping[str, int]


class Metadata(NamedTuple):
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class OnnxFile(NamedTuple):
    graph: OnnxGraph
    opsets: Mapping[str, int]  # By domain.
    functions: Mapping[tuple[str, str, str], OnnxFunction]  # By domain, name and overload.
    metadata: Metadata
    # Why it cannot run, if it has types that we lack. Operators that we lack are named first.
    refusal: str | None = None
