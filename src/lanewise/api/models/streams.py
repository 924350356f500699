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
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.ir.sizes import Atom, evaluate
from lanewise.runtime.arrays import Host
from lanewise.runtime.devices import CPU, Device
from lanewise.runtime.torch_tensors import breaks_graph

if TYPE_CHECKING:
    from lanewise.api.models.base_model import BaseModel

_LEAST_CAPACITY = 16


class Kept(NamedTuple):
    """One array of the state. It fills a corner of a buffer, which may have room for more."""

    buffer: Any  # On the host, or on the model's device.
    shape: tuple[int, ...]

    @property
    def corner(self) -> Any:
        return (*map(slice, self.shape), ...)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Host:
        return np.array(on_host(self.buffer)[self.corner], dtype, copy=copy)

    def in_buffer_of(self, shape: tuple[int, ...], device: Device) -> Any:
        """Its own buffer, if that has this shape."""
        buffer = self.buffer
        if buffer.shape != shape:
            buffer = np.zeros(shape, buffer.dtype)
            buffer[self.corner] = np.asarray(self)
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
                f"feedback is of {type(feedback)}, but must map outputs' names to inputs'"
            )
        self.model = model = model.accepting(dict.fromkeys(map(str, feedback.values())))
        self._names, self._feedbacks = dict(feedback), _numbered(model, feedback)
        fed_outputs, fed_inputs = (set(numbers) for numbers in zip(*self._feedbacks, strict=True))
        self._free_inputs = [n for n in range(len(model.inputs)) if n not in fed_inputs]
        self._free_outputs = [n for n in range(len(model.outputs)) if n not in fed_outputs]
        self.inputs: tuple[Port, ...] = tuple(model.inputs[n] for n in self._free_inputs)
        self.outputs: tuple[Port, ...] = tuple(model.outputs[n] for n in self._free_outputs)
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
            arrays = tuple(in_order(self.inputs, arrays, named))
        results = self._step(arrays)
        return results[0] if len(results) == 1 else tuple(results)

    @breaks_graph
    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Takes arrays by their inputs' names, and gives the outputs by theirs."""
        results = self._step(in_order(self.inputs, (), inputs))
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

    def _new_state(self, arrays: Mapping[str, Any]) -> list[Kept]:
        if not isinstance(arrays, Mapping):
            raise ArgumentTypeError(f"a state is of {type(arrays)}, but must map names to arrays")
        complete = dict(arrays)
        for port in self._ports:
            shape: Any = port.shape
            is_fixed = shape is not None and all(isinstance(size, int) for size in shape)
            if is_fixed and port.name not in complete:
                complete[port.name] = np.broadcast_to(np.zeros((), port.dtype), shape)
        pairs = zip(in_order(self._ports, (), complete), self._ports, strict=True)
        hosts = [np.array(on_host(converted(x, port, self.model.device))) for x, port in pairs]
        return [Kept(host, host.shape) for host in hosts]

    def _copies(self, state: Sequence[Kept]) -> dict[str, Host]:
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

    def _carry(self, arrays: list[Any]) -> tuple[list[Kept], list[Any]]:
        for feedback, kept in zip(self._feedbacks, self._state, strict=True):
            arrays[feedback.input] = kept.buffer
        results = self.model.results(arrays)
        state = []
        for feedback, kept in zip(self._feedbacks, self._state, strict=True):
            state.append(Kept(results[feedback.output], results[feedback.output].shape))
            if state[-1].shape != kept.shape and self.model.plans.open_plan is None:
                self._is_plain = False  # With no open plan, only a call shows that it grows.
        return state, results

    def _append(self, arrays: list[Any]) -> tuple[list[Kept], list[Any]]:
        model = self.model
        for feedback, kept, port in zip(self._feedbacks, self._state, self._ports, strict=True):
            if kept.buffer.dtype != port.dtype:
                kept = Kept(converted(np.asarray(kept), port, model.device), kept.shape)
            check_shape(kept.shape, port)
            arrays[feedback.input] = kept
        arrays += model.entropy()
        return model.plans.search(arrays, lambda plan, sizes: self._attempt(plan, sizes, arrays))

    def _attempt(
        self, plan: BasePlan, sizes: dict[Atom, int], given: list[Any]
    ) -> tuple[list[Kept], list[Any]]:
        """One step with one plan. `given` has a `Kept` for each input that is fed."""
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
    ) -> tuple[list[Kept], list[Any]]:
        executable, appends = plan
        device, arrays = self.model.device, list(given)
        lengths = {size: evaluate(size, sizes) for size in {append.length for append in appends}}
        grown: dict[int, Kept] = {}  # By the number of the output.
        for feedback, axis, length, capacity in appends:
            kept = given[feedback.input]
            before, after = kept.shape[:axis], kept.shape[axis + 1 :]
            sizes[capacity] = _capacity_for(lengths[length])
            arrays[feedback.input] = kept.in_buffer_of((*before, sizes[capacity], *after), device)
            shape = (*before, lengths[length], *after)
            grown[feedback.output] = Kept(arrays[feedback.input], shape)
        for output, number in self._feedbacks:
            if output not in grown:
                arrays[number] = given[number].in_buffer_of(given[number].shape, device)
        computed = executable.bind(sizes, arrays, device)(arrays)
        assert computed is not None  # The buffers are the stream's own, so nothing overlaps them.
        rest = iter(computed)
        results = [None if n in grown else next(rest) for n in range(len(self.model.outputs))]
        for output, _ in self._feedbacks:
            if (result := results[output]) is not None:
                grown[output] = Kept(result, result.shape)
        return [grown[output] for output, _ in self._feedbacks], results

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy goes on from the same state, and shares no buffer."""
        return Stream, (self.model, self._names, self._copies(self._initial)), self.state

    def __setstate__(self, state: Mapping[str, Host]) -> None:
        self.reset(state)

    def __repr__(self) -> str:
        inputs, outputs = ([port.name for port in ports] for ports in (self.inputs, self.outputs))
        return f"<lanewise stream on {self.model.device}: {inputs} -> {outputs}>"


def _capacity_for(length: int) -> int:
    """The next power of two, so that growing copies each element about once in all."""
    return max(1 << (length - 1).bit_length(), _LEAST_CAPACITY)


def _numbered(model: BaseModel, feedback: Mapping[str, str]) -> tuple[Feedback, ...]:
    inputs, outputs = ([port.name for port in ports] for ports in (model.inputs, model.outputs))
    if not feedback:
        raise ArgumentError("feedback is empty, but must map some outputs' names to inputs'")
    numbered: list[Feedback] = []
    for output, name in feedback.items():
        if output not in outputs:
            raise ArgumentError(f"feedback has {output!r}, but the outputs are {outputs}")
        if name not in inputs:
            raise ArgumentError(f"feedback has {name!r}, but the inputs are {inputs}")
        if any(inputs[earlier.input] == name for earlier in numbered):
            raise ArgumentError(f"feedback gives the input {name!r} twice")
        numbered.append(Feedback(outputs.index(output), inputs.index(name)))
    return tuple(numbered)
