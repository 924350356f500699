"""A compiled model."""

from __future__ import annotations

import itertools
import secrets
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.api.models.inputs import converted, in_order
from lanewise.frontends.models.plans import Binding, Plans
from lanewise.frontends.models.source import Port, Source
from lanewise.graph.nodes import Graph
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.runtime.arrays import as_kind, is_array, to_device
from lanewise.runtime.devices import CPU, Device
from lanewise.runtime.torch_tensors import breaks_graph

if TYPE_CHECKING:
    from lanewise.api.models.profiling import Profile


class Model:
    """What `lw.compile` gives. Call it with its inputs, by position or by name."""

    def __init__(self, source: Source, device: Device) -> None:
        self.device, self.source = device, source
        self.plans = Plans(source, device)
        self.inputs: tuple[Port, ...] = tuple(source.inputs)
        self.outputs: tuple[Port, ...] = self._described_outputs()
        self._calls = itertools.count()

    @breaks_graph
    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        """One array, or a tuple of them in the order of `outputs`."""
        if named or len(arrays) != len(self.inputs):
            arrays = tuple(in_order(self.inputs, arrays, named))
        results = self._results(arrays)
        return results[0] if len(results) == 1 else tuple(results)

    @breaks_graph
    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Takes arrays by their inputs' names, and gives the outputs by theirs."""
        if not isinstance(inputs, Mapping):
            raise ArgumentTypeError(f"inputs is of {type(inputs)}, but must map names to arrays")
        results = self._results(in_order(self.inputs, (), inputs))
        return {port.name: result for port, result in zip(self.outputs, results, strict=True)}

    def profile(self, /, *arrays: Any, **named: Any) -> Profile:
        """Each kernel's time on these inputs, the nodes behind it, and its rates."""
        from lanewise.api.models.profiling import profile

        prepared = self.prepared(in_order(self.inputs, arrays, named))
        return profile(self.binding_for(prepared), prepared, self.device)

    @property
    def graph(self) -> Graph:
        """For any sizes, as the kernels see it."""
        if self.plans.open_plan is None:
            raise ArgumentError("this model's graph depends on its inputs: pass some to lw.explain")
        return self.plans.open_plan.optimised

    def prepared(self, given: Sequence[Any]) -> list[Any]:
        """What a plan takes, from an array for each input."""
        device = self.device
        arrays = [converted(x, port, device) for x, port in zip(given, self.inputs, strict=True)]
        if self.source.draws_random_numbers:
            entropy = np.array([secrets.randbits(64), next(self._calls)], np.uint64)
            arrays.append(entropy if device == CPU else to_device(entropy, device).data)
        return arrays

    def binding_for(self, prepared: Sequence[Any]) -> Binding:
        """It runs the model, since only that shows whether a plan suits the data."""
        return self.plans.choose(prepared, lambda binding: binding.run(prepared))[0]

    def _results(self, given: Sequence[Any]) -> list[Any]:
        results = self.plans.run(self.prepared(given))
        kind = next((type(x) for x in given if type(x) is not np.ndarray and is_array(x)), None)
        if self.device != CPU and (kind is None or kind.__module__.startswith("torch")):
            results = [result.numpy() for result in results]
        return results if kind is None else [as_kind(kind, result) for result in results]

    def _described_outputs(self) -> tuple[Port, ...]:
        """Declared shapes are only hints, so what the graph shows comes first."""
        if self.plans.open_plan is None:
            return tuple(self.source.outputs)
        ports = []
        for port, value in zip(
            self.source.outputs, self.plans.open_plan.graph.outputs, strict=True
        ):
            declared = port.shape if len(port.shape or ()) == value.ndim else None
            shape = tuple(
                size if isinstance(size, int) else hint if isinstance(hint, str) else str(size)
                for size, hint in zip(value.shape, declared or [None] * value.ndim, strict=True)
            )
            ports.append(port._replace(shape=shape, dtype=value.dtype))
        return tuple(ports)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.source, self.device)

    def __repr__(self) -> str:
        inputs, outputs = ([port.name for port in ports] for ports in (self.inputs, self.outputs))
        return f"<lanewise model on {self.device}: {inputs} -> {outputs}>"
