"""Finds the plan that serves a call, and remembers it for the next call with such shapes."""

from __future__ import annotations

import copy
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from lanewise.frontends.models.base_plan import AppendingPlan, BasePlan, Batch, Feedback
from lanewise.frontends.models.size_limits import TOO_LARGE
from lanewise.frontends.models.source import OutOfMemoryError, Port, UnsupportedError
from lanewise.ir.errors import ArgumentError, Error
from lanewise.ir.sizes import Atom, OpenSizeError
from lanewise.runtime.arrays import Host
from lanewise.runtime.devices import CPU, Device
from lanewise.runtime.executable import Runner
from lanewise.runtime.forking import after_fork
from lanewise.runtime.gpu.backend import DeviceArray

Shapes: TypeAlias = tuple[tuple[int, ...], ...]
Elements: TypeAlias = tuple[tuple[int, bytes], ...]  # Of some inputs, each with its number.
T = TypeVar("T")
PlanType = TypeVar("PlanType", bound=BasePlan)

MOST_ROUTES = 4096

_lock = threading.RLock()


def planning_lock() -> threading.RLock:
    """Threads that want the same plan make it once."""
    return _lock


def _replace_lock() -> None:
    global _lock
    _lock = threading.RLock()


after_fork(_replace_lock)


class Binding(NamedTuple, Generic[PlanType]):
    """A plan with the values of its open sizes, ready to run."""

    plan: PlanType
    sizes: dict[Atom, int]
    run: Runner


class Route:
    """Runs the calls whose inputs have certain shapes, with the bindings that have served them."""

    def __init__(self, plans: PlanSearch[Any], general: Binding[Any] | None = None) -> None:
        self._plans, self._general = plans, general
        # Bindings of the plans that fix some inputs' elements, and which inputs those are.
        self._specialised: dict[Elements, Binding[Any]] = {}
        self._fixed_input_sets: tuple[tuple[int, ...], ...] = ()

    def forget(self) -> None:
        self._general, self._specialised, self._fixed_input_sets = None, {}, ()

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        """The arrays are dense, and of the declared types. Entropy comes last, if it is needed."""
        binding = self._general
        for numbers in self._fixed_input_sets:
            binding = self._specialised.get(elements_of(arrays, numbers), binding)
        if binding is not None:
            try:
                return binding.run(arrays)  # type: ignore[return-value]
            except ArgumentError:  # Sizes that depend on data may now break an assumption.
                pass
            except MemoryError as error:
                raise binding.plan.limits.explain(error, binding.sizes) from None
        binding, results = self._plans.choose(arrays, lambda binding: binding.run(arrays))
        if numbers := binding.plan.fixed_inputs:
            self._specialised[elements_of(arrays, numbers)] = binding
            self._fixed_input_sets = tuple({*self._fixed_input_sets, numbers})
        else:
            self._general = binding
        return results  # type: ignore[return-value]


class PlanSearch(ABC, Generic[PlanType]):
    """A model's plans. A subclass makes them as calls need them, or reads them from a file."""

    def __init__(self, inputs: Sequence[Port], device: Device, draws_random_numbers: bool) -> None:
        self.device, self.draws_random_numbers = device, draws_random_numbers
        self.open_plan: PlanType | None = None  # It serves any sizes that meet its assumptions.
        self._routes: dict[Shapes, Route] = {}
        self._dtypes = [port.dtype for port in inputs]
        self._has_open_routes = device == CPU and not draws_random_numbers

    @abstractmethod
    def appending(self, plan: PlanType, feedbacks: tuple[Feedback, ...]) -> AppendingPlan:
        """What a stream with these feedbacks runs in place of the plan's own executable."""

    @abstractmethod
    def batches(self) -> Sequence[Batch]:
        """The ways in which a call of the open plan can be split."""

    @abstractmethod
    def _candidates(self, arrays: Sequence[Any], shapes: Shapes) -> Iterator[PlanType | Error]:
        """In the order in which a call tries them."""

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
        key = tuple(shapes)
        sizes = None if key in self._routes else plan.sizes_for(shapes)
        if sizes is None:
            return None
        try:
            plan.limits.check(sizes)
            run = plan.executable.bind(sizes, given, self.device)
        except (ArgumentError, MemoryError, OpenSizeError):
            return None
        route = self._routes[key] = Route(self, Binding(plan, sizes, run))
        return route

    def choose(
        self, arrays: Sequence[Any], use: Callable[[Binding[PlanType]], T]
    ) -> tuple[Binding[PlanType], T]:
        """The first binding with which `use` succeeds, and what that gave."""

        def attempt(plan: PlanType, sizes: dict[Atom, int]) -> tuple[Binding[PlanType], T]:
            binding = Binding(plan, sizes, plan.executable.bind(sizes, arrays, self.device))
            return binding, use(binding)

        return self.search(arrays, attempt)

    def search(self, arrays: Sequence[Any], attempt: Callable[[PlanType, dict[Atom, int]], T]) -> T:
        """Tries ever more particular plans, until one does not refuse the arrays' sizes."""
        shapes = tuple([array.shape for array in arrays[: len(self._dtypes)]])
        failure: Error = UnsupportedError(
            "the model cannot be planned for these inputs, since its graph depends "
            "on data in a way that lanewise does not support"
        )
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

    def _forget_routes(self) -> None:
        """A model's quick path may still hold them, so they must let go of their plans."""
        routes, self._routes = self._routes, {}
        for route in list(routes.values()):
            route.forget()


def elements_of(arrays: Sequence[Any], numbers: Sequence[int]) -> Elements:
    return tuple([(number, on_host(arrays[number]).tobytes()) for number in numbers])


def on_host(array: Any) -> Host:
    return array.numpy() if type(array) is DeviceArray else np.asarray(array)
