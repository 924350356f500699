"""What a back end needs to know of a layer: its tensors, and what it computes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from lanewise.graph.nodes import Graph, Value, building
from lanewise.graph.types import TensorType
from lanewise.ir.dtypes import DType, numpy_dtype
from lanewise.layers.infos import TensorInfo
from lanewise.runtime.arrays import Host

# Unless a name says otherwise, they describe the sources and then the results.
Infos: TypeAlias = Sequence[TensorInfo]


class Description(ABC):
    """A layer's options. It holds no tensor and no compiled code."""

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the sources, in the order in which they are passed."""
        return ("src",)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the results, which are passed after the sources."""
        return ("dst",)

    @property
    def tensor_names(self) -> tuple[str, ...]:
        return (*self.inputs, *self.outputs)

    @property
    def runs_in_place(self) -> bool:
        """Whether its result may be written over a source that has the same layout."""
        return False

    @abstractmethod
    def result_infos(self, sources: Infos, given: Infos) -> list[TensorInfo]:
        """What the results must be, where the `given` ones may still be empty.

        It raises a `TypeError` or a `ValueError` for a source or an option that will not do.
        """

    @abstractmethod
    def result_values(self, sources: Sequence[Value], infos: Infos) -> Sequence[Value]:
        """The results as values in the graph that is being built."""

    @abstractmethod
    def result_arrays(self, sources: Sequence[Host], infos: Infos) -> Sequence[Host]:
        """The results in NumPy, computed in float64."""

    def paddings(self, sources: Infos) -> list[int]:
        """The least padding that each source and each result needs."""
        return [0] * len(self.tensor_names)

    def read_step(self, sources: Infos) -> int:
        """The number of elements that rows are padded to be read by, or 1 if they are not."""
        return 1

    def compute_dtypes(self, infos: Infos) -> list[DType]:
        """Those that a tuned kernel computes in, which the graph's types do not show."""
        return []

    def graph(self, infos: Infos) -> Graph:
        """Its inputs are the sources, and then the arrays that the results are written to."""
        with building() as graph:
            sources = [graph.input(tensor_type(info)) for info in infos[: len(self.inputs)]]
            graph.outputs = list(self.result_values(sources, infos))
            for result in graph.outputs:
                graph.input(result.type)
        return graph

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={_briefly(value)}" for name, value in vars(self).items())
        return f"{type(self).__name__}({options})"


def tensor_type(info: TensorInfo) -> TensorType:
    return TensorType(info.shape, numpy_dtype(info.dtype))


def _briefly(option: object) -> str:
    if isinstance(option, np.ndarray):
        return repr(TensorType(option.shape, option.dtype))
    return repr(option)
