"""A model that keeps some of its outputs as the next call's inputs."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lanewise.api.models.inputs import check_shape, converted, in_order, like_inputs
from lanewise.frontends.models.base_plan import WRITES_THE_PAST, AppendingPlan, BasePlan, Feedback
from lanewise.frontends.models.routes import on_host
from lanewise.frontends.models.source import Port
from lanewise.frontends.models.wording import port_text, suggestion, type_text
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.ir.sizes import Atom, evaluate
from lanewise.runtime.arrays import Host
from lanewise.runtime.devices import CPU, Device
from lanewise.runtime.torch_tensors import breaks_graph

if TYPE_CHECKING:
    from lanewise.api.models.base_model import BaseModel

_LEAST_CAPACITY = 16


class StateArray(NamedTuple):
    """One array of the state. It lies at the start of a buffer, which may have room for more."""

    buffer: Any  # On the host, or on the model's device.
    shape: tuple[int, ...]

    @property
    def filled(self) -> Any:
        """The index of the part of the buffer that is in use."""
        return (*map(slice, self.shape), ...)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Host:
        return np.array(on_host(self.buffer)[self.filled], dtype, copy=copy)

    def in_buffer_of(self, shape: tuple[int, ...], device: Device) -> Any:
        """A buffer of this shape on the device. The elements move only if it must be new."""
        buffer = self.buffer
        if buffer.shape != shape:
            buffer = np.zeros(shape, buffer.dtype)
            buffer[self.filled] = np.asarray(self)
        if device.backend and isinstance(buffer, np.ndarray):
            return device.backend.queue.upload(buffer)
        return buffer


class Stream:
    """What `model.stream` gives. Call it with the other inputs, and it gives the other outputs."""

    def __init__(
        self, model: BaseModel, feedback: Mapping[str, str], initial: Mapping[str, Any]
    ) -> None:
        if not isinstance(feedback, Mapping):
            raise ArgumentTypeError(
                f"feedback is {type_text(feedback)}, but must map outputs' names to inputs', "
                "as {'present': 'past'} does"
            )
        self.model = model = model.accepting(dict.fromkeys(map(str, feedback.values())))
        self._names = dict(feedback)
        self._feedbacks = _numbered(model, feedback)
        fed_outputs, fed_inputs = (set(numbers) for numbers in zip(*self._feedbacks, strict=True))
        self._free_inputs = [
            number for number in range(len(model.inputs)) if number not in fed_inputs
        ]
        self._free_outputs = [
            number for number in range(len(model.outputs)) if number not in fed_outputs
        ]
        self.inputs: tuple[Port, ...] = tuple(model.inputs[number] for number in self._free_inputs)
        self.outputs: tuple[Port, ...] = tuple(
            model.outputs[number] for number in self._free_outputs
        )
        self._ports = [model.inputs[feedback.input] for feedback in self._feedbacks]
        self._state = self._initial = self._new_state(initial)
        self._lock = threading.Lock()
        self._writes_the_past = False  # Once a step has, the later ones are likely to.
        # A state that keeps its shape on the CPU just goes through the model's quick path.
        plan = model.plans.open_plan
        appends = plan is not None and model.plans.appending(plan, self._feedbacks).appends
        self._is_plain = model.device == CPU and not appends

    @breaks_graph
    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        """One array, or a tuple of them in the order of `outputs`."""
        if named or len(arrays) != len(self.inputs):
            arrays = tuple(self._in_order(arrays, named))
        results = self._step(arrays)
        return results[0] if len(results) == 1 else tuple(results)

    @breaks_graph
    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Takes arrays by their inputs' names, and gives the outputs by theirs."""
        results = self._step(self._in_order((), inputs))
        return {port.name: result for port, result in zip(self.outputs, results, strict=True)}

    @property
    def state(self) -> dict[str, Host]:
        """A copy of what the next call will take, by the inputs' names."""
        with self._lock:
            return self._copies(self._state)

    def reset(self, state: Mapping[str, Any] | None = None) -> None:
        """Go back to the initial state, or to one that `state` gave earlier."""
        new_state = self._initial if state is None else self._new_state(state)
        with self._lock:
            self._state, self._writes_the_past = new_state, False

    def _in_order(self, arrays: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        try:
            return in_order(self.inputs, arrays, named)
        except ArgumentTypeError as error:
            state_names = [port.name for port in self._ports]
            names_state = isinstance(named, Mapping) and not named.keys().isdisjoint(state_names)
            if not names_state and len(arrays) <= len(self.inputs):
                raise
            raise ArgumentTypeError(
                f"{error}. The stream feeds {state_names} itself: to set those, call its reset()"
            ) from None

    def _new_state(self, arrays: Mapping[str, Any]) -> list[StateArray]:
        names = [port.name for port in self._ports]
        if not isinstance(arrays, Mapping):
            raise ArgumentTypeError(
                f"a state is {type_text(arrays)}, but must map the names {names} to arrays"
            )
        for name in arrays:
            if name not in names:
                raise ArgumentTypeError(
                    f"the state has {name!r}, but must go by the names of the fed inputs, {names}"
                )
        hosts = []
        for port in self._ports:
            value = arrays[port.name] if port.name in arrays else _zeros_for(port)
            hosts.append(np.array(on_host(converted(value, port, self.model.device))))
        return [StateArray(host, host.shape) for host in hosts]

    def _copies(self, state: Sequence[StateArray]) -> dict[str, Host]:
        return {port.name: np.array(kept) for port, kept in zip(self._ports, state, strict=True)}

    def _step(self, given: Sequence[Any]) -> list[Any]:
        device = self.model.device
        arrays: list[Any] = [None] * len(self.model.inputs)
        for number, value, port in zip(self._free_inputs, given, self.inputs, strict=True):
            arrays[number] = converted(value, port, device)
        with self._lock:
            # The state changes in one assignment, so a failure or Ctrl-C leaves it whole.
            self._state, results = self._carry(arrays) if self._is_plain else self._append(arrays)
        return like_inputs(given, [results[number] for number in self._free_outputs], device)

    def _carry(self, arrays: list[Any]) -> tuple[list[StateArray], list[Any]]:
        for feedback, kept in zip(self._feedbacks, self._state, strict=True):
            arrays[feedback.input] = kept.buffer
        results = self.model.results(arrays)
        state = []
        for feedback, kept in zip(self._feedbacks, self._state, strict=True):
            state.append(StateArray(results[feedback.output], results[feedback.output].shape))
            if state[-1].shape != kept.shape and self.model.plans.open_plan is None:
                self._is_plain = False  # With no open plan, only a call shows that it grows.
        return state, results

    def _append(self, arrays: list[Any]) -> tuple[list[StateArray], list[Any]]:
        model = self.model
        for feedback, kept, port in zip(self._feedbacks, self._state, self._ports, strict=True):
            if kept.buffer.dtype != port.dtype:
                kept = StateArray(converted(np.asarray(kept), port, model.device), kept.shape)
            check_shape(kept.shape, port)
            arrays[feedback.input] = kept
        arrays += model.entropy()
        return model.plans.search(arrays, lambda plan, sizes: self._attempt(plan, sizes, arrays))

    def _attempt(
        self, plan: BasePlan, sizes: dict[Atom, int], given: list[Any]
    ) -> tuple[list[StateArray], list[Any]]:
        """One step with one plan. `given` has a `StateArray` for each input that is fed."""
        if not self._writes_the_past:
            try:
                return self._run(self.model.plans.appending(plan, self._feedbacks), sizes, given)
            except ArgumentError as error:
                if WRITES_THE_PAST not in str(error):
                    raise
                self._writes_the_past = True
        return self._run(AppendingPlan(plan.executable, []), sizes, given)

    def _run(
        self, plan: AppendingPlan, sizes: dict[Atom, int], given: list[Any]
    ) -> tuple[list[StateArray], list[Any]]:
        executable, appends = plan
        device, arrays = self.model.device, list(given)
        lengths = {size: evaluate(size, sizes) for size in {append.length for append in appends}}
        grown: dict[int, StateArray] = {}  # By the number of the output.
        for feedback, axis, length, capacity in appends:
            kept = given[feedback.input]
            before, after = kept.shape[:axis], kept.shape[axis + 1 :]
            sizes[capacity] = _capacity_for(lengths[length])
            arrays[feedback.input] = kept.in_buffer_of((*before, sizes[capacity], *after), device)
            shape = (*before, lengths[length], *after)
            grown[feedback.output] = StateArray(arrays[feedback.input], shape)
        for output, number in self._feedbacks:
            if output not in grown:
                arrays[number] = given[number].in_buffer_of(given[number].shape, device)
        computed = executable.bind(sizes, arrays, device)(arrays)
        assert computed is not None  # The buffers are the stream's own, so nothing overlaps them.
        # An output that is appended in place is already in its buffer, so it has no result.
        results = list[Any](computed)
        for output in sorted(grown):
            results.insert(output, None)
        for output, _ in self._feedbacks:
            if (result := results[output]) is not None:
                grown[output] = StateArray(result, result.shape)
        return [grown[output] for output, _ in self._feedbacks], results

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy goes on from the same state, and shares no buffer."""
        return Stream, (self.model, self._names, self._copies(self._initial)), self.state

    def __setstate__(self, state: Mapping[str, Host]) -> None:
        self.reset(state)

    def __repr__(self) -> str:
        inputs, outputs = ([port.name for port in ports] for ports in (self.inputs, self.outputs))
        return f"<lanewise stream on {self.model.device}: {inputs} -> {outputs}>"


def _zeros_for(port: Port) -> Host:
    """The first value of a state that the caller leaves out."""
    shape: Any = port.shape
    if shape is None or not all(isinstance(size, int) for size in shape):
        raise ArgumentTypeError(
            f"the state {port.name!r} is missing, and has open sizes, so it cannot start as zeros. "
            f"Give it a first value of {port_text(port)}; an empty cache has a length of 0"
        )
    return np.broadcast_to(np.zeros((), port.dtype), shape)


def _capacity_for(length: int) -> int:
    """The next power of two, so that growing copies each element about once in all."""
    return max(1 << (length - 1).bit_length(), _LEAST_CAPACITY)


def _numbered(model: BaseModel, feedback: Mapping[str, str]) -> tuple[Feedback, ...]:
    inputs, outputs = ([port.name for port in ports] for ports in (model.inputs, model.outputs))
    if not feedback:
        raise ArgumentError("feedback is empty, but must map some outputs' names to inputs'")
    numbered: list[Feedback] = []
    for output, name in feedback.items():
        if output not in outputs and output in inputs and name in outputs:
            raise ArgumentError(
                f"feedback has {output!r} before {name!r}, but must map each output to an input: "
                f"write {{{name!r}: {output!r}}}"
            )
        if output not in outputs:
            raise ArgumentError(
                f"feedback has {output!r}, but the outputs are {outputs}"
                f"{suggestion(output, outputs)}"
            )
        if name not in inputs:
            raise ArgumentError(
                f"feedback has {name!r}, but the inputs are {inputs}{suggestion(name, inputs)}"
            )
        if any(inputs[earlier.input] == name for earlier in numbered):
            raise ArgumentError(f"feedback gives the input {name!r} twice")
        numbered.append(Feedback(outputs.index(output), inputs.index(name)))
    return tuple(numbered)
