"""A compiled model."""

from __future__ import annotations

import copy
import itertools
import operator
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lanewise.api.models.inputs import converted, in_order, like_inputs
from lanewise.frontends.models.plans import MOST_ROUTES, Binding, Plans, Route, planning_lock
from lanewise.frontends.models.source import Port, Source
from lanewise.graph.nodes import Graph
from lanewise.ir.errors import ArgumentError
from lanewise.runtime.arrays import Host, is_lazy
from lanewise.runtime.devices import CPU, Device
from lanewise.runtime.support import describer
from lanewise.runtime.torch_tensors import breaks_graph

if TYPE_CHECKING:
    from lanewise.api.models.profiling import Profile
    from lanewise.api.models.streams import Stream


class _Shortcut(NamedTuple):
    """For NumPy arrays that have been seen to need no conversion."""

    run: Callable[[Sequence[Any]], list[Any]]
    dtypes: list[Any]  # The key holds their addresses, so they must stay alive.


class Model:
    """What `lw.compile` gives. Call it with its inputs, by position or by name.

    `inputs` and `outputs` describe them. `optional_inputs` have values in the file, which a call
    may override by name.
    """

    def __init__(
        self, source: Source, device: Device, optional_inputs: Sequence[Port] = ()
    ) -> None:
        self.device, self.source = device, source
        self.plans = Plans(source, device)
        self.inputs: tuple[Port, ...] = tuple(source.inputs)
        self.optional_inputs: tuple[Port, ...] = tuple(optional_inputs)
        self.outputs: tuple[Port, ...] = self._described_outputs()
        self._input_names = [port.name for port in self.inputs]
        self._output_names = [port.name for port in self.outputs]
        self._calls = itertools.count()
        self._describe = describer()
        self._shortcuts: dict[bytes, _Shortcut] = {}
        self._overriding: dict[tuple[Port, ...], Model] = {}

    @breaks_graph
    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        """One array, or a tuple of them in the order of `outputs`."""
        if named or len(arrays) != len(self.inputs):
            results = self.named_results(arrays, named)
        else:
            results = self.results(arrays)
        return results[0] if len(results) == 1 else tuple(results)

    @breaks_graph
    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Takes arrays by their inputs' names, and gives the outputs by theirs."""
        return dict(zip(self._output_names, self.named_results((), inputs)))  # noqa: B905

    @breaks_graph
    def stream(
        self, feedback: Mapping[str, str], initial: Mapping[str, Any] | None = None
    ) -> Stream:
        """A function that keeps some outputs as the next call's inputs.

        `feedback` maps each such output's name to its input's. `initial` has those inputs' first
        values. One whose shape is fixed may be left out, and starts as zeros.
        """
        from lanewise.api.models.streams import Stream

        return Stream(self, feedback, {} if initial is None else initial)

    def profile(self, /, *arrays: Any, **named: Any) -> Profile:
        """Each kernel's time on these inputs, the nodes behind it, and its rates."""
        from lanewise.api.models.profiling import profile

        model = self.accepting(named)
        prepared = model.prepared(in_order(model.inputs, arrays, named))
        return profile(model.binding_for(prepared), prepared, self.device)

    @property
    def graph(self) -> Graph:
        """For any sizes, as the kernels see it."""
        if self.plans.open_plan is None:
            raise ArgumentError("this model's graph depends on its inputs: pass some to lw.explain")
        return self.plans.open_plan.optimised

    def results(self, given: Sequence[Any]) -> list[Any]:
        """An array for each output, from one for each input."""
        key = self._describe(*given)
        if (shortcut := self._shortcuts.get(key)) is not None:
            return shortcut.run(given)
        if (route := self.plans.open_route(given)) is not None:
            self._add_shortcut(key, route, given)
            return route.run(given)
        if any(type(value) is not np.ndarray and is_lazy(value) for value in given):
            from lanewise.api.models.lazy import lazy_results

            return lazy_results(self, given)
        prepared = self.prepared(given)
        route = self.plans.route(prepared)
        results = route.run(prepared)
        if self.device == CPU and all(map(operator.is_, given, prepared)):
            self._add_shortcut(key, route, given)
            return results
        return like_inputs(given, results, self.device)

    def named_results(self, positional: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        if not positional and type(named) is dict and len(named) == len(self._input_names):
            try:
                given = [named[name] for name in self._input_names]
            except KeyError:
                pass
            else:
                return self.results(given)
        model = self.accepting(named) if isinstance(named, Mapping) else self
        return model.results(in_order(model.inputs, positional, named))

    def accepting(self, names: Mapping[str, Any]) -> Model:
        """The model whose inputs include the optional ones among these. The rest stay constant."""
        overridden = tuple(port for port in self.optional_inputs if port.name in names)
        if not overridden:
            return self
        if overridden not in self._overriding:
            with planning_lock():
                source = copy.copy(self.source)
                source.inputs = [*self.inputs, *overridden]
                self._overriding[overridden] = Model(source, self.device)
        return self._overriding[overridden]

    def prepared(self, given: Sequence[Any]) -> list[Any]:
        """What a plan takes, from an array for each input."""
        device = self.device
        arrays = [converted(x, port, device) for x, port in zip(given, self.inputs, strict=True)]
        return arrays + self.entropy()

    def entropy(self) -> list[Host]:
        """What follows the inputs in a call: one array if the model draws random numbers."""
        if not self.source.draws_random_numbers:
            return []
        return [np.array([secrets.randbits(64), next(self._calls)], np.uint64)]

    def binding_for(self, prepared: Sequence[Any]) -> Binding:
        """It runs the model, since only that shows whether a plan suits the data."""
        return self.plans.choose(prepared, lambda binding: binding.run(prepared))[0]

    def _add_shortcut(self, key: bytes, route: Route, given: Sequence[Host]) -> None:
        def run_with_entropy(arrays: Sequence[Any]) -> list[Any]:
            return route.run([*arrays, *self.entropy()])

        if len(self._shortcuts) >= MOST_ROUTES:
            self._shortcuts.clear()
        run = run_with_entropy if self.source.draws_random_numbers else route.run
        self._shortcuts[key] = _Shortcut(run, [array.dtype for array in given])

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
        """The weights go too, so no file is needed. The other side plans again."""
        return Model, (self.source, self.device, self.optional_inputs)

    def __repr__(self) -> str:
        return f"<lanewise model on {self.device}: {self._input_names} -> {self._output_names}>"
