"""A graph as text."""

from __future__ import annotations

import textwrap
from typing import Any

from lanewise.graph.nodes import Graph, Node, Value


def graph_text(graph: Graph) -> str:
    names = {value: f"input{number}" for number, value in enumerate(graph.inputs)}
    lines = [f"{name}: {value.type}" for value, name in names.items()]
    for node in graph.nodes:
        for result in node.results:
            names[result] = f"t{len(names) - len(graph.inputs)}"
        lines.append(_node_text(node, names))
    lines += [f"assume {assumption.margin} >= 0" for assumption in graph.assumptions]
    return "\n".join([*lines, f"return {', '.join(names[value] for value in graph.outputs)}"])


def _node_text(node: Node, names: dict[Value, str]) -> str:
    attributes = dict(node.attributes)
    title = attributes.pop("function", attributes.pop("kind", node.operation.name))
    title = f"running_{title}" if node.operation.name == "scan" else title
    bodies = {name: value for name, value in attributes.items() if isinstance(value, Graph)}
    # The results' types already show these.
    hidden = {*bodies, "shape", "dtype", "types", "defines", "copy"}
    options = attributes.pop("options", None)
    if options is not None:
        title = options.title
        attributes |= _chosen_options(options)
    shown = [f"{name}={value}" for name, value in attributes.items() if name not in hidden]
    text = f"{title}({', '.join([*(names[operand] for operand in node.operands), *shown])})"
    if node.results:
        text = f"{', '.join(f'{names[value]}: {value.type}' for value in node.results)} = {text}"
    if node.label:
        text += f"  # {node.label!r}"
    for name, body in bodies.items():
        text += f"\n  {name}:\n{textwrap.indent(graph_text(body), '    ')}"
    return text


def _chosen_options(options: Any) -> dict[str, Any]:
    """The fields of a tuned operator that do not have their defaults."""
    fields = options._asdict().items()
    defaults = options._field_defaults
    return {
        name: value for name, value in fields if name not in defaults or defaults[name] != value
    }
