"""Makes a model's graph for some description of its inputs, and compiles it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.codegen.targets import Target
from lanewise.frontends.models.guesses import NeedsValueError, guessing
from lanewise.frontends.models.known import MOST_ELEMENTS
from lanewise.frontends.models.source import Source, UnsupportedError
from lanewise.graph.nodes import Graph, Value, building
from lanewise.graph.types import TensorType
from lanewise.ir.errors import Error
from lanewise.ir.sizes import Atom, OpenSizeError, Shape, as_symbol, is_fixed
from lanewise.ops.geometry import dense_strides
from lanewise.runtime.executable import Executable
from lanewise.transforms.interface import Argument, Output
from lanewise.transforms.pipeline import compile_graph, optimise

ENTROPY_TYPE = TensorType((2,), np.dtype(np.uint64))


class TooGeneralError(Exception):
    """There is no plan for so open a description. One for a particular call may exist."""

    def __init__(self, inputs: frozenset[int] = frozenset()) -> None:
        """With the numbers of the inputs whose elements must be known."""
        self.inputs = inputs


class Plan:
    """A model's graph for inputs of some shapes, and perhaps with some of their elements fixed."""

    def __init__(
        self,
        source: Source,
        shapes: Sequence[Shape],
        elements: Mapping[int, NDArray[Any]],
        target: Target,
    ) -> None:
        self.shapes, self.target = shapes, target
        is_open = not all(map(is_fixed, shapes))
        with building() as self.graph, guessing() as guesses:
            inputs = [
                self.graph.input(TensorType(shape, np.dtype(port.dtype)))
                for port, shape in zip(source.inputs, shapes, strict=True)
            ]
            entropy = self.graph.input(ENTROPY_TYPE) if source.draws_random_numbers else None
            given = {
                port.name: elements.get(number, inputs[number])
                for number, port in enumerate(source.inputs)
            }
            try:
                self.graph.outputs = source.translate(given, entropy)
            except NeedsValueError as error:
                needed = guesses.inputs_behind([error.value])
                numbers = _small_inputs(needed, inputs)
                if not is_open and (not numbers or len(numbers) < len(needed)):
                    raise UnsupportedError(str(error)) from None
                raise TooGeneralError(numbers) from None
            except OpenSizeError as error:
                numbers = _small_inputs(guesses.inputs_behind(guesses.steering), inputs)
                if not is_open and not numbers:
                    raise UnsupportedError(f"{error}, but depends on data") from None
                raise TooGeneralError(numbers) from None
            except Error:
                numbers = _small_inputs(guesses.inputs_behind(guesses.steering), inputs)
                if not (is_open and guesses.about_sizes) and not numbers:
                    raise
                raise TooGeneralError(numbers) from None
        # These became sizes. If a call does not fit, it may get a plan that knows them.
        self.steering = _small_inputs(guesses.inputs_behind(guesses.steering), inputs)

    @cached_property
    def symbols(self) -> list[Atom]:
        sizes = (as_symbol(size) for shape in self.shapes for size in shape)
        return list(dict.fromkeys(filter(None, sizes)))

    @property
    def optimised(self) -> Graph:
        return optimise(self.graph, self.target)

    @cached_property
    def executable(self) -> Executable:
        graph: Graph = self.graph
        arguments = [
            Argument(number, dense_strides(value.shape))
            for number, value in enumerate(graph.inputs)
        ]
        outputs = [Output()] * len(graph.outputs)
        try:
            return compile_graph(graph, arguments, outputs, self.target, self.symbols)
        except OpenSizeError as error:
            if not self.symbols and not self.steering:
                raise UnsupportedError(f"{error}, but depends on data") from None
            raise TooGeneralError(self.steering) from None

    def sizes_for(self, shapes: Sequence[tuple[int, ...]]) -> dict[Atom, int] | None:
        """None if two sizes that share a name differ. Exporters do get names wrong."""
        sizes: dict[Atom, int] = {}
        for planned, shape in zip(self.shapes, shapes, strict=True):
            for size, length in zip(planned, shape, strict=True):
                symbol = as_symbol(size)
                if symbol is not None and sizes.setdefault(symbol, length) != length:
                    return None
        return sizes


def _small_inputs(chosen: set[Value], inputs: list[Value]) -> frozenset[int]:
    """Those that can be options. An open shape may turn out to be small."""
    return frozenset(
        number
        for number, value in enumerate(inputs)
        if value in chosen
        and is_fixed(value.shape)
        and int(math.prod(value.shape)) <= MOST_ELEMENTS
    )
