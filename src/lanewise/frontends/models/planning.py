"""Makes a model's graph for some description of its inputs, and compiles it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.codegen.targets import Target
from lanewise.frontends.models.base_plan import BasePlan
from lanewise.frontends.models.guesses import Guesses, NeedsValueError, guessing
from lanewise.frontends.models.known import MOST_ELEMENTS
from lanewise.frontends.models.size_guards import guard_sizes
from lanewise.frontends.models.source import OutOfMemoryError, Source, UnsupportedError
from lanewise.graph.nodes import Assumption, Graph, Value, building
from lanewise.graph.types import TensorType
from lanewise.ir.errors import Error
from lanewise.ir.sizes import Atom, OpenSizeError, Shape, Size, is_fixed
from lanewise.ops.geometry import dense_strides
from lanewise.runtime.executable import Executable
from lanewise.runtime.float_mode import default_float_mode
from lanewise.transforms.interface import Argument, Output
from lanewise.transforms.pipeline import compile_graph, optimise

ENTROPY_TYPE = TensorType((2,), np.dtype(np.uint64))


class TooGeneralError(Exception):
    """No one plan serves all inputs of these shapes, though one for a particular call may exist."""

    def __init__(self, inputs: frozenset[int] = frozenset()) -> None:
        """With the numbers of the inputs whose elements must be known."""
        self.inputs = inputs


class ModelPlan(BasePlan):
    """A model's graph for inputs of some shapes, and perhaps with some of their elements fixed."""

    executable: Executable

    def __init__(
        self,
        source: Source,
        shapes: Sequence[Shape],
        elements: Mapping[int, NDArray[Any]],
        target: Target,
    ) -> None:
        super().__init__(shapes, tuple(elements))
        self.target = target
        self.variants: dict[object, Any] = {}  # What streams have made from this plan.
        self.graph: Graph
        with guessing() as guesses, default_float_mode(), np.errstate(all="ignore"):
            try:
                self._translate(source, elements)
                self.limits = guard_sizes(self.graph, self.symbols)
                outputs = [Output()] * len(self.graph.outputs)
                self.executable = compile_dense(self.graph, outputs, target, self.symbols)
            except (NeedsValueError, OpenSizeError, Error) as error:
                raise self._diagnose(error, guesses) from None
            except RecursionError:
                raise UnsupportedError("the model nests too deeply for Python's stack") from None
            except MemoryError:
                raise OutOfMemoryError("there is not enough memory to compile the model") from None
        # The small inputs whose elements became open sizes. If a call does not fit this plan, it
        # may get one in which those elements are constants.
        self.size_inputs = self._small_inputs(guesses.inputs_behind(guesses.size_sources))

    @property
    def optimised(self) -> Graph:
        return optimise(self.graph, self.target)

    def _translate(self, source: Source, elements: Mapping[int, NDArray[Any]]) -> None:
        with building() as graph:
            self.graph = graph
            given = {}
            for number, (port, shape) in enumerate(zip(source.inputs, self.shapes, strict=True)):
                value = graph.input(TensorType(shape, np.dtype(port.dtype)))
                given[port.name] = elements.get(number, value)
            entropy = graph.input(ENTROPY_TYPE) if source.draws_random_numbers else None
            graph.outputs = source.translate(given, entropy)
        # Every layer repeats the same assumptions, and each call would check them all.
        first_by_margin: dict[Size, Assumption] = {}
        for assumption in graph.assumptions:
            first_by_margin.setdefault(assumption.margin, assumption)
        graph.assumptions = {first: graph.assumptions[first] for first in first_by_margin.values()}

    def _diagnose(self, error: Exception, guesses: Guesses) -> Exception:
        """Whether a failure to plan is the model's fault, or that of too general a description."""
        if isinstance(error, NeedsValueError):
            needed = guesses.inputs_behind([error.value])
            numbers = self._small_inputs(needed)
            if needed and len(numbers) == len(needed):
                return TooGeneralError(numbers)
            return TooGeneralError() if self.symbols else UnsupportedError(str(error))
        size_inputs = self._small_inputs(guesses.inputs_behind(guesses.size_sources))
        if isinstance(error, OpenSizeError):
            if error.size.symbols <= {*self.symbols}:
                return TooGeneralError()
            if self.symbols or size_inputs:
                return TooGeneralError(size_inputs)
            return UnsupportedError(f"{error}, but depends on data")
        if self.symbols and (guesses.about_sizes or size_inputs):
            return TooGeneralError()
        return TooGeneralError(size_inputs) if size_inputs else error

    def _small_inputs(self, chosen: set[Value]) -> frozenset[int]:
        """The numbers of the chosen inputs that are small enough for a plan to fix as constants."""
        return frozenset(
            number
            for number, value in enumerate(self.graph.inputs[: len(self.shapes)])
            if value in chosen and is_fixed(value.shape) and int(value.size) <= MOST_ELEMENTS
        )


def compile_dense(
    graph: Graph, outputs: Sequence[Output], target: Target, symbols: Sequence[Atom]
) -> Executable:
    """For a call that gives each input as an array of its own, in row-major order."""
    arguments = [
        Argument(number, dense_strides(value.shape)) for number, value in enumerate(graph.inputs)
    ]
    return compile_graph(graph, arguments, outputs, target, symbols)
