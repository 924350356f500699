"""What every layer does: it validates, and it configures."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise.graph.nodes import Value
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.layers.backends import Backend, backend_named
from lanewise.layers.memory import MemoryManager
from lanewise.layers.tensors import Tensor, TensorInfo
from lanewise.layers.workload import Workload
from lanewise.ops.launch import Operator
from lanewise.runtime.arrays import Host
from lanewise.runtime.devices import Device
from lanewise.runtime.torch_tensors import breaks_graph

_MOST_BYTES, _MOST_AXES = 1 << 46, 63

Choice = str | Device | Backend


class Status(NamedTuple):
    """True if the layer will configure and run. If not, `reason` says why."""

    reason: str = ""

    def __bool__(self) -> bool:
        return not self.reason


class Layer(ABC):
    """It takes a source, `src`, and gives the results that `outputs` names."""

    outputs: tuple[str, ...] = ("dst",)

    @abstractmethod
    def operator(self, source: TensorInfo, results: Sequence[TensorInfo]) -> Operator:
        """Raises for a source or an option that will not do. The results may still be empty."""

    @abstractmethod
    def build(self, x: Value, infos: Sequence[TensorInfo]) -> Sequence[Value]:
        """The results as values in the graph that is being built."""

    @abstractmethod
    def reference(self, x: Host, infos: Sequence[TensorInfo]) -> list[Host]:
        """The results in plain NumPy, in float64."""

    def results(self, source: TensorInfo, given: Sequence[TensorInfo]) -> list[TensorInfo]:
        made = self.operator(source, given).results(source.geometry)
        return [TensorInfo(result.shape, result.numpy) for result in made]

    def paddings(self, source: TensorInfo) -> list[int]:
        """The least that the source and each result need."""
        return [0] * (1 + len(self.outputs))

    def validate(self, src: Any, *dst: Any, backend: Choice = "cpu") -> Status:
        """On descriptions, or tensors. A result that is left out is taken as empty."""
        infos = [given.info if isinstance(given, Tensor) else given for given in (src, *dst)]
        infos = [TensorInfo() if info is None else info for info in infos]
        infos += [TensorInfo() for _ in self.outputs[len(dst) :]]
        self._check_kinds(infos, TensorInfo)
        try:
            if (
                len(dst) > 1
                and len({*map(id, (src, *dst))}) <= len(dst)
                and isinstance(src, Tensor)
            ):
                raise ValueError(f"{', '.join(self.outputs)} and src must be three tensors")
            settled = self._settled(infos)
            return Status(backend_named(backend).refusal(self, settled))
        except (TypeError, ValueError) as error:
            return Status(str(error))

    @breaks_graph
    def configure(
        self,
        src: Tensor,
        *dst: Tensor,
        backends: Sequence[Choice] | Choice = ("cpu",),
        memory: MemoryManager | None = None,
        name: str | None = None,
    ) -> Workload:
        """Fill in empty results, grow the padding, and compile on the first backend to accept."""
        tensors, refusals = [src, *dst], []
        self._check_kinds(tensors, Tensor)
        for choice in [backends] if isinstance(backends, str | Device | Backend) else backends:
            if status := self.validate(*tensors, backend=choice):
                break
            refusals.append(f"\n  {getattr(choice, 'name', choice)}: {status.reason}")
        else:
            raise ArgumentError(
                f"no backend accepts {self}{''.join(refusals) or ': none is listed'}"
            )
        infos = self._settled([tensor.info for tensor in tensors])
        memory, name = memory or MemoryManager(), name or type(self).__name__
        return Workload(copy.copy(self), backend_named(choice), memory, tensors, infos, name)

    def _check_kinds(self, given: Sequence[object], kind: type) -> None:
        if len(given) != 1 + len(self.outputs) or not all(isinstance(item, kind) for item in given):
            names = ", ".join(["src", *self.outputs])
            raise ArgumentTypeError(f"{self} takes {names}, each a {kind.__name__}, not {given}")

    def _settled(self, infos: Sequence[TensorInfo]) -> list[TensorInfo]:
        """The descriptions as `configure` leaves them. Raises for what it would refuse."""
        source, *given = infos
        if source.is_empty:
            raise ValueError("src is empty, but must have a shape and a dtype")
        settled = [copy.copy(source)]
        results = self.results(source, given)
        for name, result, wanted in zip(self.outputs, given, results, strict=True):
            if not result.is_empty:
                _check_result(name, result, wanted)
            settled.append(wanted if result.is_empty else copy.copy(result))
        names = ("src", *self.outputs)
        for name, info, least in zip(names, settled, self.paddings(source), strict=True):
            if info.padding < least and not info.resizable:
                raise ValueError(
                    f"the padding of {name} is {info.padding} and cannot grow, but must be {least}"
                )
            info.padding = max(info.padding, least)
            if info.nbytes > _MOST_BYTES or len(info.shape) > _MOST_AXES:
                raise ValueError(f"the shape of {name} is {info.shape}, but no array is so large")
        return settled

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({options})"


def _check_result(name: str, given: TensorInfo, wanted: TensorInfo) -> None:
    fields = ["dtype", "shape"]
    if "int" in wanted.dtype and wanted.quantization:
        fields.append("quantization")
    for field in fields:
        if getattr(given, field) != getattr(wanted, field):
            raise ValueError(
                f"the {field} of {name} is {getattr(given, field)}, "
                f"but must be {getattr(wanted, field)}"
            )
