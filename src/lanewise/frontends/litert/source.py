"""A subgraph of a LiteRT file as a model's source."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import lanewise.frontends.litert.operators  # noqa: F401  It fills the table of translations.
from lanewise.frontends.litert.file import FileTensor, LiteRtFile
from lanewise.frontends.litert.quantization import described
from lanewise.frontends.litert.registry import TRANSLATIONS
from lanewise.frontends.litert.scope import (
    Item,
    LiteRtContext,
    SubgraphScope,
    needed_operators,
    unsupported_type,
    values,
)
from lanewise.frontends.litert.variables import (
    Handle,
    names_used,
    reachable_subgraphs,
    variables_in,
)
from lanewise.frontends.models.guesses import NeedsValueError, guessing
from lanewise.frontends.models.known import KnownTensor
from lanewise.frontends.models.nodes import unknown_output_error, unsupported_operators_error
from lanewise.frontends.models.source import ModelError, Port
from lanewise.graph.nodes import Value, building
from lanewise.graph.types import TensorType
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import OpenSizeError, is_fixed


class WantedOutput(NamedTuple):
    name: str
    tensor_index: int | None  # None if the output is a variable.


class LiteRtSource:
    """Each of the `variables` starts as LiteRT first makes it, unless a call passes it by name."""

    draws_random_numbers = False

    def __init__(
        self,
        file: LiteRtFile,
        index: int,
        inputs: Mapping[str, int],
        outputs: Sequence[WantedOutput],
    ) -> None:
        self.file, self._index = file, index
        self._inputs = dict(inputs)
        self._outputs = list(outputs)
        if not outputs:
            raise ModelError("the model has no outputs")
        self._refuse_unsupported_operators()
        tensors = file.subgraphs[index].tensors
        used = names_used(file, [index])
        self._variables = variables_in(file)
        self.inputs: Sequence[Port] = [
            _port(name, tensors[tensor_index]) for name, tensor_index in inputs.items()
        ]
        self.outputs: Sequence[Port] = [
            _port(name, self._variables[name] if tensor_index is None else tensors[tensor_index])
            for name, tensor_index in outputs
        ]
        self.variables = [
            _port(name, tensor)
            for name, tensor in self._variables.items()
            if name in used and name not in inputs
        ]

    @classmethod
    def named(
        cls, file: LiteRtFile, signature: str | None, outputs: Sequence[str] | None
    ) -> LiteRtSource:
        """Of the main subgraph, or of a signature. `outputs` may name any tensors or variables."""
        if signature is not None and signature not in list(file.signatures):
            raise ArgumentError(
                f"signature is {signature!r}, but the file has {[*file.signatures]}"
            )
        if signature is None:
            index, main = 0, file.subgraphs[0]
            inputs = {main.tensors[number].key: number for number in main.inputs}
            declared = [WantedOutput(main.tensors[number].key, number) for number in main.outputs]
        else:
            entry = file.signatures[signature]
            index, inputs = entry.subgraph, entry.inputs
            declared = [WantedOutput(name, number) for name, number in entry.outputs.items()]
        if outputs is None:
            return cls(file, index, inputs, declared)
        choices: dict[str, int | None] = dict.fromkeys(variables_in(file))
        tensors = file.subgraphs[index].tensors
        choices.update((tensor.key, number) for number, tensor in enumerate(tensors))
        choices.update(declared)
        for name in outputs:
            if name not in choices:
                raise unknown_output_error(name, choices, [output.name for output in declared])
        return cls(file, index, inputs, [WantedOutput(name, choices[name]) for name in outputs])

    def translate(
        self, inputs: Mapping[str, Value | NDArray[Any]], entropy: Value | None
    ) -> list[Value]:
        scope = self._translated_scope(inputs)
        return values(
            scope.variable(name) if index is None else scope.item(index)
            for name, index in self._outputs
        )

    def tensor_shapes(self, input_shapes: Sequence[tuple[int, ...]]) -> dict[int, tuple[int, ...]]:
        """By index, the shapes that follow from the inputs'. Data decides the others."""
        with guessing(), building() as graph, np.errstate(all="ignore"):
            inputs = {
                port.name: graph.input(TensorType(shape, np.dtype(port.dtype)))
                for port, shape in zip(self.inputs, input_shapes, strict=True)
            }
            try:
                scope = self._translated_scope(inputs)
            except (NeedsValueError, OpenSizeError):
                return {}
            tensors = enumerate(scope.subgraph.tensors)
            updated = {
                number: scope.item(number)
                for number, tensor in tensors
                if tensor.is_variable and tensor.dtype is not None
            }
        shapes = {
            index: item.array.shape if isinstance(item, KnownTensor) else item.shape
            for index, item in (scope.items | updated).items()
            if not isinstance(item, Handle)
        }
        return {index: tuple(map(int, shape)) for index, shape in shapes.items() if is_fixed(shape)}

    def _translated_scope(self, inputs: Mapping[str, Value | NDArray[Any]]) -> SubgraphScope:
        """It has every tensor that the outputs depend on."""
        scope = SubgraphScope(LiteRtContext(self.file, self._variables), self._index, {})
        for name, given in inputs.items():
            item: Item = given if isinstance(given, Value) else KnownTensor(given)
            if name in self._inputs:
                scope.assign(self._inputs[name], item)
            else:
                scope.state[name] = item
        scope.run(self._output_indices)
        return scope

    @property
    def _output_indices(self) -> list[int]:
        return [index for _, index in self._outputs if index is not None]

    def _refuse_unsupported_operators(self) -> None:
        operators = needed_operators(self.file.subgraphs[self._index], self._output_indices)
        called = [index for operator in operators for index in operator.subgraphs]
        for index in reachable_subgraphs(self.file, called):
            subgraph = self.file.subgraphs[index]
            operators += needed_operators(subgraph, subgraph.outputs)
        lacking = defaultdict(list)
        for operator in operators:
            if operator.title not in TRANSLATIONS:
                lacking[operator.title].append(operator.label)
        if lacking:
            raise unsupported_operators_error(lacking)


def _port(name: str, tensor: FileTensor) -> Port:
    """The file names no open size, but that of a first axis is nearly always the batch."""
    if tensor.dtype is None:
        raise unsupported_type(tensor)
    shape: list[int | str | None] = [size if size >= 0 else None for size in tensor.signature]
    if shape and shape[0] is None:
        shape[0] = "batch"
    quantization = described(tensor.quantization) if tensor.is_quantized else None
    return Port(name, tuple(shape), tensor.dtype, quantization)
