"""Translates the operators of one subgraph, in order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from lanewise.frontends.litert import quantization
from lanewise.frontends.litert.activations import clamped
from lanewise.frontends.litert.file import ABSENT, FileOperator, FileTensor, LiteRtFile, Subgraph
from lanewise.frontends.litert.options import custom_options
from lanewise.frontends.litert.registry import LiteRtTranslation, translation_of
from lanewise.frontends.litert.variables import Handle, may_change_state, variable_name
from lanewise.frontends.models.known import KnownTensor, evaluate_known
from lanewise.frontends.models.nodes import MOST_NODES, NODE_FAULTS, checked_result, error_in_node
from lanewise.frontends.models.source import ModelError, UnsupportedError
from lanewise.graph.nodes import Value, building, current_graph
from lanewise.ir.sizes import Size
from lanewise.ops.composites.shapes import full

Item: TypeAlias = Value | KnownTensor | Handle  # What a tensor's index stands for.

_ACTIVATION = "fused_activation_function"


@dataclass
class LiteRtContext:
    """What the scopes of one translation share."""

    file: LiteRtFile
    variables: dict[str, FileTensor]
    nodes: int = 0  # A loop whose sizes change is translated again, so this is counted here too.


class SubgraphScope:
    def __init__(self, context: LiteRtContext, index: int, state: dict[str, Item]) -> None:
        """`state` has the variables that are no longer as LiteRT first makes them."""
        self.context, self.index, self.state = context, index, state
        self.subgraph = context.file.subgraphs[index]
        self.items: dict[int, Item] = {}

    def inline(self, index: int, inputs: Sequence[Item], state: dict[str, Item]) -> list[Item]:
        """Translates another subgraph, which may change the state that it is given."""
        scope = SubgraphScope(self.context, index, state)
        declared = scope.subgraph.inputs
        if len(inputs) != len(declared):
            raise ModelError(
                f"subgraph {index} takes {len(declared)} inputs, and not {len(inputs)}"
            )
        for position, item in zip(declared, inputs, strict=True):
            scope.assign(position, item)
        return scope.run(scope.subgraph.outputs)

    def run(self, outputs: Sequence[int]) -> list[Item]:
        """The scope already has the subgraph's inputs."""
        graph = current_graph()
        outer_label = graph.label
        for operator in needed_operators(self.subgraph, outputs):
            graph.label = operator.label
            try:
                self._visit(operator)
            except NODE_FAULTS as error:
                raise error_in_node(error, operator.title, operator.label) from None
        graph.label = outer_label
        return list(map(self.item, outputs))

    def item(self, index: int) -> Item:
        tensor = self.subgraph.tensors[index]
        if tensor.is_variable:
            return self.variable(variable_name(self.index, tensor))
        if index in self.items:
            return self.items[index]
        if tensor.dtype is None:
            raise unsupported_type(tensor)
        if tensor.data is None:
            raise ModelError(f"nothing gives the tensor {tensor.key!r}")
        return KnownTensor(tensor.data)

    def assign(self, index: int, item: Item) -> None:
        tensor = self.subgraph.tensors[index]
        if isinstance(item, Handle):
            if tensor.type_name != "RESOURCE":
                raise ModelError(f"{tensor.key!r} is of {tensor.type_name}, but is given a handle")
        elif tensor.dtype is None:
            raise unsupported_type(tensor)
        elif item.dtype != tensor.dtype:
            raise ModelError(f"{tensor.key!r} is of {tensor.dtype}, but is given {item.dtype}")
        if tensor.is_variable:
            self.state[variable_name(self.index, tensor)] = item
        else:
            self.items[index] = checked_result(item) if isinstance(item, Value) else item

    def variable(self, name: str, shape: Sequence[Size] | None = None) -> Item:
        """One that nothing has set is zeros, of this shape or else of its declared one."""
        if name in self.state:
            return self.state[name]
        if name not in self.context.variables:
            raise UnsupportedError(f"the type of the variable {name!r} is not known")
        tensor = self.context.variables[name]
        zero = quantization.zero_point(tensor)
        return full(tensor.shape if shape is None else shape, zero, tensor.dtype)

    def _visit(self, operator: FileOperator) -> None:
        self.context.nodes += 1
        if self.context.nodes > MOST_NODES:
            raise UnsupportedError(f"with its subgraphs, the model has over {MOST_NODES:,} nodes")
        call = OperatorCall(self, operator, translation_of(operator, self.subgraph))
        operands = [None if index == ABSENT else self.item(index) for index in operator.inputs]
        are_small = all(
            item is None or (isinstance(item, KnownTensor) and item.is_small) for item in operands
        )
        results: Sequence[Item] | None = None
        if are_small and not call.translation.uses_scope:
            results = _folded(call, operands)
        if results is None:
            results = call.results(operands)
        if len(results) != len(operator.outputs):
            raise ModelError(f"it gives {len(results)} outputs, and not {len(operator.outputs)}")
        for index, result in zip(operator.outputs, results, strict=True):
            self.assign(index, result)


class OperatorCall(NamedTuple):
    """An operator that is being translated. A position counts its inputs, or its outputs."""

    scope: SubgraphScope
    operator: FileOperator
    translation: LiteRtTranslation

    def input(self, position: int) -> FileTensor:
        return self.scope.subgraph.tensors[self.operator.inputs[position]]

    def output(self, position: int = 0) -> FileTensor:
        return self.scope.subgraph.tensors[self.operator.outputs[position]]

    def real(self, position: int, operand: Value) -> Value:
        """The operand may have been reshaped, if it has one scale."""
        return quantization.real(operand, self.input(position))

    def finished(self, result: Value, activation: int = 0, position: int = 0) -> Value:
        """With a fused activation, and stored as an output is."""
        tensor = self.output(position)
        return quantization.stored(clamped(result, activation, tensor), tensor)

    def results(self, items: Sequence[Item | None]) -> list[Item]:
        translation = self.translation
        options = {**self.operator.options, "call": self}
        if "custom" in options and "custom" not in translation.keywords:
            options |= custom_options(options["custom"], translation.keywords)
        operands: list[Any] = list(items) if translation.uses_scope else values(items)
        if translation.on_reals:
            operands = [
                operand and self.real(position, operand)
                for position, operand in enumerate(operands)
            ]
        keywords = {name: options[name] for name in translation.keywords if name in options}
        results = translation.function(*operands, **keywords)
        activation = 0 if _ACTIVATION in keywords else options.get(_ACTIVATION, 0)
        return [
            self.finished(result, activation, position) if isinstance(result, Value) else result
            for position, result in enumerate(results if type(results) is tuple else [results])
        ]


def _folded(call: OperatorCall, operands: Sequence[Item | None]) -> list[KnownTensor] | None:
    """This is how arithmetic on shapes becomes sizes."""
    with building() as scratch:
        scratch.outputs = values(call.results(operands))
        known = evaluate_known(scratch)
    graph = current_graph()
    for assumption in scratch.assumptions if known else ():
        graph.assume(assumption._replace(label=graph.label))
    return known


def needed_operators(subgraph: Subgraph, outputs: Iterable[int]) -> list[FileOperator]:
    used, operators = set(outputs), []
    for operator in reversed(subgraph.operators):
        if not used.isdisjoint(operator.outputs) or may_change_state(operator, subgraph):
            operators.append(operator)
            used.update(operator.inputs)
    return operators[::-1]


def values(items: Iterable[Item | None]) -> list[Any]:
    """In the graph that is being built."""
    result = []
    for item in items:
        if isinstance(item, Handle):
            raise UnsupportedError("a variable's handle is used where a tensor must be")
        result.append(item.value() if isinstance(item, KnownTensor) else item)
    return result


def unsupported_type(tensor: FileTensor) -> UnsupportedError:
    return UnsupportedError(
        f"{tensor.key!r} is of {tensor.type_name}, which is not supported: "
        "convert the model with tensors of numbers only"
    )
