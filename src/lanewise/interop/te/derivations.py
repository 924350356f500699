"""Applies a function of graph values to tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lanewise import te
from lanewise.graph.definitions import as_list
from lanewise.graph.nodes import Graph, Node, Value, building
from lanewise.graph.rewriting import rewrite
from lanewise.graph.types import TensorType
from lanewise.interop.te.computes import Naming, as_computes
from lanewise.ir.errors import ArgumentTypeError, ProgramError
from lanewise.ir.sizes import OpenSizeError
from lanewise.ops.stages import Symbols

_ATTRIBUTE = "derivation"


class Derivation(NamedTuple):
    """A stage's tensor is `function` of the `operands`. It may be traced again at any time."""

    function: Callable[..., Value]
    operands: tuple[te.Tensor, ...]


def derive(
    function: Callable[..., Value], operands: Sequence[te.Tensor], naming: Naming
) -> te.Tensor:
    """The function's result, as stages that users can schedule."""
    for operand in operands:
        if not isinstance(operand, te.Tensor):
            raise ArgumentTypeError(f"{naming.name} takes tensors, not {operand!r}")
    symbols = Symbols()
    try:
        with building() as graph:
            graph.outputs = [
                function(*(graph.input(type_of(operand, symbols)) for operand in operands))
            ]
        graph = _primitives(graph)
    except OpenSizeError as error:
        raise ProgramError(f"{naming.name} needs {error.size} to be a constant") from None
    tensor = as_computes(graph, operands, symbols, naming)
    record_derivation(tensor, Derivation(function, tuple(operands)))
    return tensor


def type_of(tensor: te.Tensor, symbols: Symbols) -> TensorType:
    return TensorType(symbols.shape_of(tensor), tensor.dtype.numpy)


def record_derivation(tensor: te.Tensor, derivation: Derivation) -> None:
    tensor.op.attrs[_ATTRIBUTE] = derivation


def derivation_of(op: te.Operation) -> Derivation | None:
    return op.attrs.get(_ATTRIBUTE)


def _primitives(graph: Graph) -> Graph:
    """Every composite gives way to its definition, and what nothing reads is dropped."""

    def rule(node: Node, operands: tuple[Value, ...]) -> Sequence[Value] | None:
        definition = node.operation.decompose
        return None if definition is None else as_list(definition(*operands, **node.attributes))

    while any(node.operation.decompose for node in graph.nodes):
        graph = rewrite(graph, rule)
    return rewrite(graph)
