"""What layers run on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lanewise.codegen.targets import Target
from lanewise.graph.nodes import building
from lanewise.graph.types import TensorType
from lanewise.ir.dtypes import DType, numpy_dtype
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.layers.memory import MemoryManager
from lanewise.layers.tensors import TensorInfo
from lanewise.ops.geometry import spans_in_place
from lanewise.runtime.devices import CPU, Device, devices, existing
from lanewise.runtime.entry import Span
from lanewise.runtime.executable import Executable
from lanewise.runtime.float_mode import default_float_mode
from lanewise.runtime.launch import Launch
from lanewise.runtime.scratch import scratch_sizes
from lanewise.transforms.interface import Argument, Output
from lanewise.transforms.pipeline import compile_graph

if TYPE_CHECKING:
    from lanewise.layers.layer import Layer

Infos = Sequence[TensorInfo]  # The source's, then the results'.
_MOST_GROWTH = 256  # From a layer's largest tensor to the largest array that its kernels use.


class Compiled(NamedTuple):
    """`function` takes the source's array and the results'. It gives a status, or None."""

    function: Callable[..., Any]
    error: Callable[[int], Exception] | None = None  # What a positive status stands for.
    launch: Launch | None = None  # That of the operator's kernel.


class Backend(ABC):
    """To add one, give it a `name` and the two methods, and pass it to `register_backend`."""

    name: str
    device: Device = CPU  # Where its arrays are.

    def refusal(self, layer: Layer, infos: Infos) -> str:
        """Why it cannot run a layer that is valid in itself, or nothing if it can."""
        return ""

    @abstractmethod
    def compile(
        self, layer: Layer, infos: Infos, memory: MemoryManager
    ) -> Callable[..., Any] | Compiled:
        """A function of the source's array and the results'. A new layout asks again."""


class _Reference(Backend):
    name = "reference"

    def compile(self, layer: Layer, infos: Infos, memory: MemoryManager) -> Callable[..., Any]:
        def run(x: Any, *results: Any) -> None:
            with np.errstate(all="ignore"):
                for result, values in zip(results, layer.reference(x, infos), strict=True):
                    np.copyto(result, values, "unsafe")

        return run


class _OnDevice(Backend):
    """The CPU or a GPU, which runs the layer's graph as an executable."""

    def __init__(self, name: str, device: Device) -> None:
        self.name, self.device = name, device

    def refusal(self, layer: Layer, infos: Infos) -> str:
        driver = self.device.backend
        if driver is None:
            return ""
        operator = layer.operator(infos[0], infos[1:])
        dtypes = [info.geometry.dtype for info in infos]
        if hasattr(operator, "compute_dtype"):
            dtypes.append(operator.compute_dtype(*dtypes))
        if DType.float64 in dtypes and not driver.target.has("float64"):
            return f"the dtype that it needs is float64, but {self.name} has none: use float32"
        size, most = max(info.nbytes for info in infos), driver.largest_array
        # Scratch and tables can be larger still, but planning them is too slow to do always.
        if most // _MOST_GROWTH < size <= most:
            executable = _executable(layer, infos, driver.target)
            launches = [launch for _, launch in executable.launches({})]
            tables = [table.nbytes for launch in launches for table in launch.constants]
            size = max([size, *tables, *scratch_sizes(launches, driver.target, threads=1)])
        if size > most:
            return f"a shape needs {size:,} bytes, but an array on {self.name} has at most {most:,}"
        return ""

    def compile(self, layer: Layer, infos: Infos, memory: MemoryManager) -> Compiled:
        executable = _executable(layer, infos, self.device.target)
        function, error = executable.prepare(_spans(infos), memory, self.device)
        launches = [launch for _, launch in executable.launches({})]
        return Compiled(function, error, launches[0] if launches else None)


@default_float_mode()
def _executable(layer: Layer, infos: Infos, target: Target) -> Executable:
    """Its arguments are the source's array, and then those that the results are written to."""
    with building() as graph:
        source = graph.input(TensorType(infos[0].shape, numpy_dtype(infos[0].dtype)))
        graph.outputs = list(layer.build(source, infos))
        for result in graph.outputs:
            graph.input(result.type)
    arguments = []
    for number, info in enumerate(infos):
        strides = info.geometry.strides
        # A result may run on into its rows' padding, even where a row is a single element.
        arguments.append(Argument(number, (*strides[:-1], 1) if strides else ()))
    outputs = [Output(replaces=number) for number in range(1, len(infos))]
    return compile_graph(graph, arguments, outputs, target)


def _spans(infos: Infos) -> Sequence[Span]:
    """A layer with one result may write it over a source that has the same layout."""
    source, *results = (info.geometry for info in infos)
    if len(results) == 1:
        return spans_in_place(source, results[0])
    return [source.span(written=False), *(result.span(written=True) for result in results)]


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
