"""What layers run on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lanewise.ir.dtypes import DType
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.layers.memory import MemoryManager
from lanewise.layers.tensors import TensorInfo
from lanewise.runtime.cores import default_threads
from lanewise.runtime.devices import CPU, Device, devices, existing
from lanewise.runtime.float_mode import default_float_mode
from lanewise.runtime.gpu.backend import Backend as Driver
from lanewise.runtime.host import host_target
from lanewise.runtime.kernels import Kernel
from lanewise.runtime.launch import Launch
from lanewise.runtime.scratch import Slots, needs_of
from lanewise.runtime.threads import get_num_threads

if TYPE_CHECKING:
    from lanewise.layers.layer import Layer

Infos = Sequence[TensorInfo]  # The source's, then the results'.
_MOST_GROWTH = 256  # From a layer's largest tensor to the largest array that its kernels use.


class Compiled(NamedTuple):
    """`function` takes the source's array and the results'. It gives a status, or None."""

    function: Callable[..., Any]
    launch: Launch | None = None
    kernel: Kernel | None = None
    slots: Slots | None = None  # The kernel calls into them, so they must stay alive.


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


@default_float_mode()
def _launch(layer: Layer, infos: Infos, target: Any) -> Launch | None:
    arrays = [each.geometry for each in infos]
    return layer.operator(infos[0], infos[1:]).launch(arrays, target) if arrays[1].size else None


class _Cpu(Backend):
    name = "cpu"

    def compile(self, layer: Layer, infos: Infos, memory: MemoryManager) -> Compiled:
        if not (launch := _launch(layer, infos, target := host_target())):
            return Compiled(lambda *_: 0)
        threads = max(get_num_threads(), default_threads())
        memory.reserve(
            slots := Slots(needs_of(launch.recipe.trace(target), launch.scalars, threads))
        )
        kernel, native = launch.bind(target, slots.imports)
        return Compiled(native, launch, kernel, slots)


class _Gpu(Backend):
    def __init__(self, name: str, device: Device, driver: Driver) -> None:
        self.name, self.device, self._backend = name, device, driver

    def refusal(self, layer: Layer, infos: Infos) -> str:
        operator: Any = layer.operator(infos[0], infos[1:])
        dtypes = [each.geometry.dtype for each in infos]
        dtypes += [operator.compute_dtype(*dtypes)] if hasattr(operator, "compute_dtype") else []
        if DType.float64 in dtypes and not self._backend.target.has("float64"):
            return f"the dtype that it needs is float64, but {self.name} has none: use float32"
        target, most = self._backend.target, self._backend.largest_array
        size = max(each.nbytes for each in infos)
        # Scratch and tables can be larger still, but planning them is too slow to do always.
        if most // _MOST_GROWTH < size <= most and (launch := _launch(layer, infos, target)):
            scratch = needs_of(launch.recipe.trace(target), launch.scalars, 1)
            size = max([size, *scratch, *(each.nbytes for each in launch.constants)])
        if size > most:
            return f"a shape needs {size:,} bytes, but an array on {self.name} has at most {most:,}"
        return ""

    def compile(self, layer: Layer, infos: Infos, memory: MemoryManager) -> Compiled:
        if not (launch := _launch(layer, infos, self._backend.target)):
            return Compiled(lambda *_: 0)
        run = launch.bind_on(self._backend)
        queue = memory.lender(self._backend, list(run.sizes.values()))
        return Compiled(lambda *arrays: run(queue, arrays), launch)


_registry: dict[str, Backend] = {each.name: each for each in (_Reference(), _Cpu())}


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
        return _Gpu(name, device, device.backend) if device.backend else _registry["cpu"]
    except (ValueError, TypeError) as error:
        raise ArgumentError(
            f"backend is {name!r}, but must be one of {', '.join(backend_names())} ({error})"
        ) from None
