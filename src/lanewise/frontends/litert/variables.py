"""The state that LiteRT keeps from one run to the next, and the names that it goes by here.

A recurrent layer updates a *variable tensor* in place. A *resource variable* is read and assigned
through a handle, and subgraphs and signatures share it by its name.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from lanewise.frontends.litert.file import ABSENT, FileOperator, FileTensor, LiteRtFile, Subgraph


class Handle(NamedTuple):
    name: str


def handle_for(options: Mapping[str, Any]) -> Handle:
    parts = ("variable", options.get("container"), options.get("shared_name", ""))
    return Handle(":".join(filter(None, parts)))


def variable_name(subgraph_index: int, tensor: FileTensor) -> str:
    return f"{subgraph_index}:{tensor.key}" if subgraph_index else tensor.key


def reachable_subgraphs(file: LiteRtFile, roots: Iterable[int]) -> list[int]:
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for index in found:
        for operator in file.subgraphs[index].operators:
            found += [called for called in dict.fromkeys(operator.subgraphs) if called not in seen]
            seen.update(operator.subgraphs)
    return found


def variables_in(file: LiteRtFile) -> dict[str, FileTensor]:
    """By name, a tensor that has each variable's type and declared shape."""
    variables: dict[str, FileTensor] = {}
    for index, subgraph in enumerate(file.subgraphs):
        handles: dict[int, Handle] = {}
        for tensor in subgraph.tensors:
            if tensor.is_variable:
                variables[variable_name(index, tensor)] = tensor
        for operator in subgraph.operators:
            if operator.title == "VAR_HANDLE" and operator.outputs:
                handles[operator.outputs[0]] = handle_for(operator.options)
            elif operator.title in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
                indices = (*operator.inputs, *operator.outputs)
                if len(indices) == 2 and indices[0] in handles:
                    variables.setdefault(handles[indices[0]].name, subgraph.tensors[indices[1]])
    return {name: tensor for name, tensor in variables.items() if tensor.dtype is not None}


def names_used(file: LiteRtFile, roots: Iterable[int]) -> set[str]:
    """Of the variables that these subgraphs, or those that they call, declare."""
    names: set[str] = set()
    for index in reachable_subgraphs(file, roots):
        subgraph = file.subgraphs[index]
        for tensor in subgraph.tensors:
            if tensor.is_variable:
                names.add(variable_name(index, tensor))
        for operator in subgraph.operators:
            if operator.title == "VAR_HANDLE":
                names.add(handle_for(operator.options).name)
    return names


def may_change_state(operator: FileOperator, subgraph: Subgraph) -> bool:
    """Such an operator runs even if nothing reads its results."""
    operands = (subgraph.tensors[index] for index in operator.inputs if index != ABSENT)
    is_recurrent = any(tensor.is_variable for tensor in operands)
    return is_recurrent or operator.title == "ASSIGN_VARIABLE" or bool(operator.subgraphs)
