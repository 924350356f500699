"""How a model is called, whether it was just compiled or comes from a file."""

from __future__ import annotations

import itertools
import operator
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from lanewise.api.models.inputs import converted, in_order, like_inputs
from lanewise.frontends.models.routes import MOST_ROUTES, PlanSearch, Route
from lanewise.frontends.models.source import Port
from lanewise.runtime.arrays import Deferred, Host, is_lazy
from lanewise.runtime.devices import CPU
from lanewise.runtime.support import describer
from lanewise.runtime.torch_tensors import breaks_graph

if TYPE_CHECKING:
    from lanewise.api.models.streams import Stream


class _Shortcut(NamedTuple):
    """The fast path for NumPy arrays whose shapes, strides and dtypes need no conversion."""

    run: Callable[[Sequence[Any]], list[Any]]
    dtypes: list[Any]  # The key holds their addresses, so they must stay alive.


class BaseModel(ABC):
    """Call it with its inputs, by position or by name.

    `inputs` and `outputs` describe them. `optional_inputs` have values in the file, which a call
    may override by name.
    """

    def __init__(
        self,
        plans: PlanSearch[Any],
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        optional_inputs: Sequence[Port],
    ) -> None:
        self.plans, self.device = plans, plans.device
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self.optional_inputs = tuple(optional_inputs)
        self._input_names = [port.name for port in self.inputs]
        self._output_names = [port.name for port in self.outputs]
        self._calls = itertools.count()
        self._describe = describer()
        self._shortcuts: dict[bytes, _Shortcut] = {}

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

    def results(self, given: Sequence[Any]) -> list[Any]:
        """An array for each output, from one for each input. The cheapest cases come first."""
        key = self._describe(*given)
        if (shortcut := self._shortcuts.get(key)) is not None:
            return shortcut.run(given)
        if (route := self.plans.open_route(given)) is not None:
            self._add_shortcut(key, route, given)
            return route.run(given)
        if self.device == CPU and any(isinstance(value, Deferred) for value in given):
            from lanewise.api.models.tracing import traced_results

            return traced_results(self, given)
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

    def accepting(self, names: Mapping[str, Any]) -> Self:
        """The model whose inputs include the optional ones among these. The rest stay constant."""
        overridden = tuple(port for port in self.optional_inputs if port.name in names)
        return self._taking(overridden) if overridden else self

    @abstractmethod
    def _taking(self, overridden: tuple[Port, ...]) -> Self:
        """The same model, with these after its inputs."""

    def prepared(self, given: Sequence[Any]) -> list[Any]:
        """What a plan takes, from an array for each input."""
        device = self.device
        arrays = [
            converted(value, port, device) for value, port in zip(given, self.inputs, strict=True)
        ]
        return arrays + self.entropy()

    def entropy(self) -> list[Host]:
        """What follows the inputs in a call: one array if the model draws random numbers."""
        if not self.plans.draws_random_numbers:
            return []
        return [np.array([int.from_bytes(os.urandom(8)), next(self._calls)], np.uint64)]

    def _add_shortcut(self, key: bytes, route: Route, given: Sequence[Host]) -> None:
        def run_with_entropy(arrays: Sequence[Any]) -> list[Any]:
            return route.run([*arrays, *self.entropy()])

        if len(self._shortcuts) >= MOST_ROUTES:
            self._shortcuts.clear()
        run = run_with_entropy if self.plans.draws_random_numbers else route.run
        self._shortcuts[key] = _Shortcut(run, [array.dtype for array in given])

    def __repr__(self) -> str:
        return f"<lanewise model on {self.device}: {self._input_names} -> {self._output_names}>"
