"""What every layer does: it validates, and it configures."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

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
    def reference(self, x: Host, infos: Sequence[TensorInfo]) -> list[Host]:
        """The results in plain NumPy, in float64."""

    def results(self, source: TensorInfo, given: Sequence[TensorInfo]) -> list[TensorInfo]:
        made = self.operator(source, given).results(source.geometry)
        return [TensorInfo(each.shape, each.numpy) for each in made]

    def paddings(self, source: TensorInfo) -> list[int]:
        """The least that the source and each result need."""
        return [0] * (1 + len(self.outputs))

    def validate(self, src: Any, *dst: Any, backend: Choice = "cpu") -> Status:
        """On descriptions, or tensors. A result that is left out is taken as empty."""
        infos = [each.info if isinstance(each, Tensor) else each for each in (src, *dst)]
        infos = [TensorInfo() if each is None else each for each in infos]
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
        for each in [backends] if isinstance(backends, str | Device | Backend) else backends:
            if status := self.validate(*tensors, backend=each):
                break
            refusals.append(f"\n  {getattr(each, 'name', each)}: {status.reason}")
        else:
            raise ArgumentError(
                f"no backend accepts {self}{''.join(refusals) or ': none is listed'}"
            )
        infos = self._settled([tensor.info for tensor in tensors])
        own = copy.copy(self), backend_named(each), memory or MemoryManager()
        return Workload(*own, tensors, infos, name or type(self).__name__)

    def _check_kinds(self, given: Sequence[object], kind: type) -> None:
        if len(given) != 1 + len(self.outputs) or not all(isinstance(each, kind) for each in given):
            names = ", ".join(["src", *self.outputs])
            raise ArgumentTypeError(f"{self} takes {names}, each a {kind.__name__}, not {given}")

    def _settled(self, infos: Sequence[TensorInfo]) -> list[TensorInfo]:
        """The descriptions as `configure` leaves them. Raises for what it would refuse."""
        source, *given = infos
        if source.is_empty:
            raise ValueError("src is empty, but must have a shape and a dtype")
        settled = [copy.copy(source)]
        for name, own, wanted in zip(self.outputs, given, self.results(source, given), strict=True):
            is_quantized = "int" in wanted.dtype and wanted.quantization
            for field in (
                () if own.is_empty else ("dtype", "shape", "quantization")[: 2 + bool(is_quantized)]
            ):
                if getattr(own, field) != getattr(wanted, field):
                    raise ValueError(
                        f"the {field} of {name} is {getattr(own, field)}, "
                        f"but must be {getattr(wanted, field)}"
                    )
            settled.append(wanted if own.is_empty else copy.copy(own))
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
