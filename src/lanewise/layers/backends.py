"""What layers run on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.codegen.targets import Target
from lanewise.graph.types import FLOAT64
from lanewise.ir.dtypes import DType
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.layers.description import Description, Infos
from lanewise.layers.memory import MemoryManager
from lanewise.ops.geometry import spans_in_place
from lanewise.ops.primitives.sources import known_array
from lanewise.runtime.devices import CPU, Device, devices, existing
from lanewise.runtime.entry import Span
from lanewise.runtime.executable import Executable
from lanewise.runtime.float_mode import default_float_mode
from lanewise.runtime.scratch import scratch_sizes
from lanewise.transforms.interface import Argument, Output
from lanewise.transforms.pipeline import compile_graph, optimise

# The arrays that a layer's kernels use are at most this many times its largest tensor or constant.
_MOST_GROWTH = 256


class Compiled(NamedTuple):
    """`function` takes the sources' arrays and the results'. It gives a status, or None."""

    function: Callable[..., Any]
    error: Callable[[int], Exception] | None = None  # What a positive status stands for.
    executable: Executable | None = None  # The workload's plan is read from it.


class Backend(ABC):
    """To add one, give it a `name` and the two methods, and pass it to `register_backend`."""

    name: str
    device: Device = CPU  # Where its arrays are.

    def refusal(self, layer: Description, infos: Infos) -> str:
        """Why it cannot run a layer that is valid in itself, or nothing if it can."""
        return ""

    @abstractmethod
    def compile(
        self, layer: Description, infos: Infos, memory: MemoryManager
    ) -> Callable[..., Any] | Compiled:
        """A function of the sources' arrays and the results'. A new layout asks again."""


class _Reference(Backend):
    name = "reference"

    def compile(
        self, layer: Description, infos: Infos, memory: MemoryManager
    ) -> Callable[..., Any]:
        first_result = len(layer.inputs)

        def run(*arrays: Any) -> None:
            with np.errstate(all="ignore"):
                computed = layer.result_arrays(arrays[:first_result], infos)
                for result, values in zip(arrays[first_result:], computed, strict=True):
                    np.copyto(result, values, "unsafe")

        return run


class _OnDevice(Backend):
    """The CPU or a GPU, which runs the layer's graph as an executable."""

    def __init__(self, name: str, device: Device) -> None:
        self.name = name
        self.device = device

    def refusal(self, layer: Description, infos: Infos) -> str:
        driver = self.device.backend
        if driver is None:
            return ""
        if not driver.target.has("float64") and _needs_float64(layer, infos, driver.target):
            return f"the dtype that it needs is float64, but {self.name} has none: use float32"
        size = _largest_operand(layer, infos)
        most = driver.largest_array
        # Planning is too slow to do always, so it is done only near the limit.
        if most // _MOST_GROWTH < size <= most:
            size = max(size, _largest_working_array(layer, infos, driver.target))
        if size > most:
            return f"a shape needs {size:,} bytes, but an array on {self.name} has at most {most:,}"
        return ""

    def compile(self, layer: Description, infos: Infos, memory: MemoryManager) -> Compiled:
        executable = _executable(layer, infos, self.device.target)
        function, error = executable.prepare(_spans(layer, infos), memory, self.device)
        return Compiled(function, error, executable)


@default_float_mode()
def _needs_float64(layer: Description, infos: Infos, target: Target) -> bool:
    if DType.float64 in [*(info.geometry.dtype for info in infos), *layer.compute_dtypes(infos)]:
        return True
    # A deep product of 16-bit integers is summed in float64, which only the passes decide.
    nodes = optimise(layer.graph(infos), target).nodes
    return any(value.dtype == FLOAT64 for node in nodes for value in node.results)


def _largest_operand(layer: Description, infos: Infos) -> int:
    """The bytes in the largest of its tensors and constants."""
    values = [value for node in layer.graph(infos).nodes for value in node.results]
    constants = [array for array in map(known_array, values) if array is not None]
    return max([*(info.nbytes for info in infos), *(array.nbytes for array in constants)])


def _largest_working_array(layer: Description, infos: Infos, target: Target) -> int:
    """The bytes in the largest of its temporaries, packed weights, tables and scratch."""
    executable = _executable(layer, infos, target)
    launches = [launch for _, launch in executable.launches({})]
    sizes = [int(operand.memory.nbytes) for call in executable.calls for operand in call.operands]
    sizes += [table.nbytes for launch in launches for table in launch.constants]
    sizes += scratch_sizes(launches, target, threads=1)
    return max(sizes, default=0)


@default_float_mode()
def _executable(layer: Description, infos: Infos, target: Target) -> Executable:
    """Its arguments are the sources' arrays, and then those that the results are written to."""
    arguments = []
    for number, info in enumerate(infos):
        strides = info.geometry.strides
        # A result may run on into its rows' padding, even where a row is a single element.
        arguments.append(Argument(number, (*strides[:-1], 1) if strides else ()))
    outputs = [Output(replaces=number) for number in range(len(layer.inputs), len(infos))]
    return compile_graph(layer.graph(infos), arguments, outputs, target)


def _spans(layer: Description, infos: Infos) -> Sequence[Span]:
    """The memory that each array covers, and which of them may be the very same memory."""
    first_result = len(layer.inputs)
    geometries = [info.geometry for info in infos]
    spans = [
        geometry.span(written=position >= first_result)
        for position, geometry in enumerate(geometries)
    ]
    if layer.runs_in_place:
        for position in range(first_result):
            source_span, result_span = spans_in_place(geometries[position], geometries[-1])
            if source_span.group:
                spans[position], spans[-1] = source_span, result_span
    return spans


_registry: dict[str, Backend] = {"reference": _Reference(), "cpu": _OnDevice("cpu", CPU)}


def register_backend(backend: Backend) -> None:
    if not isinstance(backend, Backend) or not isinstance(getattr(backend, "name", None), str):
        raise ArgumentTypeError(f"backend is {backend!r}, but must be a Backend with a name")
    if backend.name in _registry:
        raise ArgumentError(f"a backend called {backend.name!r} is already registered")
    _registry[backend.name] = backend


def backend_names() -> list[str]:
    """A device is called by its kind if it is the first of that kind, and as "cuda:1" if not."""
    gpus = (f"{kind}:{number}" if number else kind for kind, number in devices()[1:])
    return [*_registry, *gpus]


def backend_named(name: str | Device | Backend) -> Backend:
    if isinstance(name, Backend):
        return name
    if isinstance(name, Device):
        name = f"{name.kind}:{name.device_id}"
    try:
        if name in _registry:
            return _registry[name]
        device = existing(name)
        return _registry["cpu"] if device == CPU else _OnDevice(name, device)
    except (ValueError, TypeError) as error:
        raise ArgumentError(
            f"backend is {name!r}, but must be one of {', '.join(backend_names())} ({error})"
        ) from None
