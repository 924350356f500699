"""A subgraph of a LiteRT file as a model's source."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import lanewise.frontends.litert.operators  # noqa: F401  It fills the table of translations.
from lanewise.frontends.litert.file import FileTensor, LiteRtFile
from lanewise.frontends.litert.quantization import described
from lanewise.frontends.litert.registry import TRANSLATIONS
from lanewise.frontends.litert.scope import (
    Item,
    LiteRtProgress,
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
from lanewise.frontends.models.known import Known
from lanewise.frontends.models.nodes import lacking_error
from lanewise.frontends.models.source import ModelError, Port
from lanewise.graph.nodes import Value, building
from lanewise.graph.types import TensorType
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import OpenSizeError, is_fixed

Wanted = tuple[str, int | None]  # An output's name, and its tensor's index unless it is a variable.


class LiteRtSource:
    """Each of the `variables` starts as LiteRT first makes it, unless a call passes it by name."""

    draws_random_numbers = False

    def __init__(
        self, file: LiteRtFile, index: int, inputs: Mapping[str, int], outputs: Sequence[Wanted]
    ) -> None:
        self.file, self._index = file, index
        self._inputs, self._outputs = dict(inputs), list(outputs)
        if not outputs:
            raise ModelError("the model has no outputs")
        self._refuse_lacking_operators()
        tensors, used = file.subgraphs[index].tensors, names_used(file, [index])
        self._variables = variables_in(file)
        self.inputs: Sequence[Port] = [_port(name, tensors[n]) for name, n in inputs.items()]
        self.outputs: Sequence[Port] = [
            _port(name, self._variables[name] if n is None else tensors[n]) for name, n in outputs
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
        entry = None if signature is None else file.signatures[signature]
        index = entry.subgraph if entry else 0
        subgraph = file.subgraphs[index]
        inputs = entry.inputs if entry else {subgraph.tensors[n].key: n for n in subgraph.inputs}
        declared: list[Wanted] = [(subgraph.tensors[n].key, n) for n in subgraph.outputs]
        if entry:
            declared = list(entry.outputs.items())
        if outputs is None:
            return cls(file, index, inputs, declared)
        choices: dict[str, int | None] = dict.fromkeys(variables_in(file))
        choices |= {tensor.key: n for n, tensor in enumerate(subgraph.tensors)} | dict(declared)
        for name in outputs:
            if name not in choices:
                raise ArgumentError(f"outputs has {name!r}, but the graph has no such value")
        return cls(file, index, inputs, [(name, choices[name]) for name in outputs])

    def translate(
        self, inputs: Mapping[str, Value | NDArray[Any]], entropy: Value | None
    ) -> list[Value]:
        scope = self._translated_scope(inputs)
        return values(
            scope.variable(name) if n is None else scope.item(n) for name, n in self._outputs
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
                n: scope.item(n) for n, x in tensors if x.is_variable and x.dtype is not None
            }
        shapes = {
            index: item.array.shape if isinstance(item, Known) else item.shape
            for index, item in (scope.items | updated).items()
            if not isinstance(item, Handle)
        }
        return {index: tuple(map(int, shape)) for index, shape in shapes.items() if is_fixed(shape)}

    def _translated_scope(self, inputs: Mapping[str, Value | NDArray[Any]]) -> SubgraphScope:
        """It has every tensor that the outputs depend on."""
        scope = SubgraphScope(LiteRtProgress(self.file, self._variables), self._index, {})
        for name, given in inputs.items():
            item: Item = given if isinstance(given, Value) else Known(given)
            if name in self._inputs:
                scope.assign(self._inputs[name], item)
            else:
                scope.state[name] = item
        scope.run(self._output_indices)
        return scope

    @property
    def _output_indices(self) -> list[int]:
        return [index for _, index in self._outputs if index is not None]

    def _refuse_lacking_operators(self) -> None:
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
            raise lacking_error(lacking)


def _port(name: str, tensor: FileTensor) -> Port:
    """The file names no open size, but that of a first axis is nearly always the batch."""
    if tensor.dtype is None:
        raise unsupported_type(tensor)
    shape = tuple(
        size if size >= 0 else None if axis else "batch"
        for axis, size in enumerate(tensor.signature)
    )
    return Port(name, shape, tensor.dtype, described(tensor.steps) if tensor.is_quantized else None)
