"""Chooses the plan for each call: the most general one that suits it.

1. The *open* plan serves any sizes. It takes an open size not to be a 1 that broadcasts, nor a 0.
2. A call that breaks such an assumption gets a plan in which its sizes of 0 and 1 are fixed.
3. Failing that, it gets one for exactly its sizes. Only this plan's errors are the user's.

At each level, a plan is also for the elements of any small inputs that it must know, such as a
reduction's axes. Which plans a call tries depends on that call alone, so none can spoil another.
"""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from lanewise.frontends.models.planning import Plan, TooGeneralError
from lanewise.frontends.models.size_limits import TOO_LARGE
from lanewise.frontends.models.source import OutOfMemoryError, Source, UnsupportedError
from lanewise.ir.errors import ArgumentError, Error
from lanewise.ir.sizes import Atom, OpenSizeError, Shape, Size, symbol
from lanewise.runtime.arrays import Host
from lanewise.runtime.devices import CPU, Device
from lanewise.runtime.executable import Runner
from lanewise.runtime.forking import after_fork
from lanewise.runtime.gpu.backend import DeviceArray

Shapes: TypeAlias = tuple[tuple[int, ...], ...]
Elements: TypeAlias = tuple[tuple[int, bytes], ...]  # Of some inputs, each with its number.
Outcome: TypeAlias = Plan | TooGeneralError | Error
T = TypeVar("T")

MOST_ROUTES = 4096
# A model's plans are kept until they have this many nodes. Each counts as at least the second.
_MOST_KEPT_NODES, _LEAST_NODES = 200_000, 100
_UNNAMED = ("?", "-1")  # Some exporters call every open size so.

_lock = threading.RLock()


def planning_lock() -> threading.RLock:
    """Threads that want the same plan make it once."""
    return _lock


def _replace_lock() -> None:
    global _lock
    _lock = threading.RLock()


after_fork(_replace_lock)


class Binding(NamedTuple):
    plan: Plan
    sizes: dict[Atom, int]
    run: Runner


class Route:
    """Runs the calls whose inputs have certain shapes, with the bindings that have served them."""

    def __init__(self, plans: Plans, general: Binding | None = None) -> None:
        self._plans, self._general = plans, general
        self._steered: dict[Elements, Binding] = {}
        self._steering: tuple[tuple[int, ...], ...] = ()  # The sets of inputs in those keys.

    def forget(self) -> None:
        self._general, self._steered, self._steering = None, {}, ()

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        """The arrays are dense, and of the declared types. Entropy comes last, if it is needed."""
        binding = self._general
        for numbers in self._steering:
            binding = self._steered.get(_elements(arrays, numbers), binding)
        if binding is not None:
            try:
                return binding.run(arrays)  # type: ignore[return-value]
            except ArgumentError:  # Sizes that depend on data may now break an assumption.
                pass
            except MemoryError as error:
                raise binding.plan.limits.explain(error, binding.sizes) from None
        binding, results = self._plans.choose(arrays, lambda binding: binding.run(arrays))
        if numbers := binding.plan.fixed_inputs:
            self._steered[_elements(arrays, numbers)] = binding
            self._steering = tuple({*self._steering, numbers})
        else:
            self._general = binding
        return results  # type: ignore[return-value]


class Plans:
    def __init__(self, source: Source, device: Device) -> None:
        """Raises whatever is wrong with the model for every size."""
        self.source, self.device = source, device
        self.made = 0  # How many times the model has been translated.
        self._symbols: dict[object, Size] = {}
        self._outcomes: dict[tuple[tuple[Shape, ...], Elements], Outcome] = {}
        self._kept_nodes = 0
        self._routes: dict[Shapes, Route] = {}
        self._dtypes = [port.dtype for port in source.inputs]
        self._has_open_routes = device == CPU and not source.draws_random_numbers
        self.open_plan: Plan | None = None
        if all(port.shape is not None for port in source.inputs):
            self.open_plan = self._first_plan()

    def route(self, arrays: Sequence[Any]) -> Route:
        shapes = tuple([array.shape for array in arrays])
        if (route := self._routes.get(shapes)) is None:
            if len(self._routes) >= MOST_ROUTES:
                self._forget_routes()
            route = self._routes[shapes] = Route(self)
        return route

    def open_route(self, given: Sequence[Any]) -> Route | None:
        """A short way to `route`, for NumPy arrays of new shapes that the open plan takes as is.

        It is None for any other call, which must check and convert its arrays, and then search.
        """
        plan, shapes = self.open_plan, []
        if plan is None or not self._has_open_routes or len(self._routes) >= MOST_ROUTES:
            return None
        for array, dtype in zip(given, self._dtypes, strict=True):
            if type(array) is not np.ndarray or array.dtype is not dtype:
                return None
            if not (array.flags.c_contiguous and array.flags.aligned):
                return None
            shapes.append(array.shape)
        if (key := tuple(shapes)) in self._routes or (sizes := plan.sizes_for(shapes)) is None:
            return None
        try:
            plan.limits.check(sizes)
            run = plan.executable.bind(sizes, given, self.device)
        except (ArgumentError, MemoryError, OpenSizeError):
            return None
        route = self._routes[key] = Route(self, Binding(plan, sizes, run))
        return route

    def choose(self, arrays: Sequence[Any], use: Callable[[Binding], T]) -> tuple[Binding, T]:
        """The first binding with which `use` succeeds, and what that gave."""

        def attempt(plan: Plan, sizes: dict[Atom, int]) -> tuple[Binding, T]:
            binding = Binding(plan, sizes, plan.executable.bind(sizes, arrays, self.device))
            return binding, use(binding)

        return self.search(arrays, attempt)

    def search(self, arrays: Sequence[Any], attempt: Callable[[Plan, dict[Atom, int]], T]) -> T:
        """Tries ever more particular plans, until one does not refuse the arrays' sizes."""
        shapes = tuple([array.shape for array in arrays[: len(self.source.inputs)]])
        failure: Error = UnsupportedError("the model cannot be planned for these inputs")
        for plan in self._candidates(arrays, shapes):
            if isinstance(plan, Error):
                failure = copy.copy(plan)  # The kept one must not gather tracebacks.
            elif (sizes := plan.sizes_for(shapes)) is not None:
                try:
                    plan.limits.check(sizes)
                    return attempt(plan, sizes)
                except (OutOfMemoryError, ArgumentError) as error:
                    if isinstance(error, OutOfMemoryError) or TOO_LARGE in str(error):
                        failure = OutOfMemoryError(str(error))
                    else:
                        failure = error
                except OpenSizeError as error:
                    failure = UnsupportedError(f"{error}, but depends on data")
                except MemoryError as error:
                    raise plan.limits.explain(error, sizes) from None
        raise failure

    def _first_plan(self) -> Plan | None:
        planned = self._open_shapes(None, fixes_small=False)
        outcome = self._outcome(planned, ())
        if isinstance(outcome, ArgumentError):
            # Sizes that can never be equal may still broadcast, if one of them is 1.
            ones = tuple(tuple(x if isinstance(x, int) else 1 for x in shape) for shape in planned)
            if not isinstance(self._outcome(ones, ()), Error):
                return None
        if isinstance(outcome, Error) and not isinstance(outcome, MemoryError):
            raise outcome
        return outcome if isinstance(outcome, Plan) else None

    def _candidates(self, arrays: Sequence[Any], shapes: Shapes) -> Iterator[Plan | Error]:
        if self.open_plan is not None:  # Most calls end here, so they skip the work below.
            yield self.open_plan
        levels = [self._open_shapes(shapes, fixes_small=small) for small in (False, True)]
        for planned in dict.fromkeys([*levels, shapes]):
            known: frozenset[int] = frozenset()
            while True:
                outcome = self._outcome(planned, _elements(arrays, sorted(known)))
                wanted = outcome.inputs if isinstance(outcome, TooGeneralError) else frozenset()
                if not isinstance(outcome, TooGeneralError) and outcome is not self.open_plan:
                    yield outcome
                if isinstance(outcome, Plan) and planned == shapes:
                    wanted = outcome.steering
                if wanted <= known:
                    break
                known |= wanted

    def _open_shapes(self, shapes: Shapes | None, *, fixes_small: bool) -> tuple[Shape, ...]:
        """Exporters get names wrong, so two sizes share a symbol only if they are also equal."""
        planned, lengths = [], dict[object, list[int | None]]()
        for number, port in enumerate(self.source.inputs):
            actual = shapes[number] if shapes else [None] * len(port.shape or ())
            declared = port.shape if port.shape is not None else [None] * len(actual)
            shape: list[Size] = []
            for axis, (size, length) in enumerate(zip(declared, actual, strict=True)):
                if isinstance(size, int):
                    shape.append(size)
                elif fixes_small and length in (0, 1):
                    shape.append(length)
                else:
                    name = size if size and size not in _UNNAMED else f"{port.name}.shape[{axis}]"
                    if length not in (seen := lengths.setdefault(name, [])):
                        seen.append(length)
                    shape.append(self._symbols.setdefault((name, seen.index(length)), symbol(name)))
            planned.append(tuple(shape))
        return tuple(planned)

    def _outcome(self, shapes: tuple[Shape, ...], elements: Elements) -> Outcome:
        """Failures are kept too, so that a description is translated only once."""
        if (outcome := self._outcomes.get((shapes, elements))) is not None:
            return outcome
        with planning_lock():
            if (outcome := self._outcomes.get((shapes, elements))) is None:
                outcome = self._new_outcome(shapes, elements)
                # Memory that was lacking may be there for the next call.
                if not isinstance(outcome, MemoryError) or TOO_LARGE in str(outcome):
                    self._keep(shapes, elements, outcome)
            return outcome

    def _new_outcome(self, shapes: tuple[Shape, ...], elements: Elements) -> Outcome:
        ports = self.source.inputs
        arrays = {
            number: np.frombuffer(content, ports[number].dtype).reshape(shapes[number])
            for number, content in elements
        }
        self.made += 1
        try:
            return Plan(self.source, shapes, arrays, self.device.target)
        except (TooGeneralError, Error) as error:
            error.__context__ = None  # It and the traceback would keep the graph alive.
            return error.with_traceback(None)

    def _keep(self, shapes: tuple[Shape, ...], elements: Elements, outcome: Outcome) -> None:
        """Past the limit, the oldest plans go."""
        for key, old in list(self._outcomes.items()) if self._kept_nodes > _MOST_KEPT_NODES else ():
            if old is not self.open_plan and self._kept_nodes > _MOST_KEPT_NODES // 2:
                self._kept_nodes -= _weight(self._outcomes.pop(key))
                self._forget_routes()
        self._outcomes[shapes, elements] = outcome
        self._kept_nodes += _weight(outcome)

    def _forget_routes(self) -> None:
        """A model's quick path may still hold them, so they must let go of their plans."""
        routes, self._routes = self._routes, {}
        for route in list(routes.values()):
            route.forget()


def _weight(outcome: Outcome) -> int:
    return max(len(outcome.graph.nodes) if isinstance(outcome, Plan) else 0, _LEAST_NODES)


def _elements(arrays: Sequence[Any], numbers: Sequence[int]) -> Elements:
    return tuple([(number, on_host(arrays[number]).tobytes()) for number in numbers])


def on_host(array: Any) -> Host:
    return array.numpy() if type(array) is DeviceArray else np.asarray(array)
