"""What every layer does: it validates, and it configures."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.layers.backends import Backend, backend_named
from lanewise.layers.description import Description, Infos
from lanewise.layers.infos import TensorInfo
from lanewise.layers.memory import MemoryManager
from lanewise.layers.tensors import Tensor
from lanewise.layers.workload import Workload
from lanewise.runtime.devices import Device
from lanewise.runtime.torch_tensors import breaks_graph

_MOST_BYTES = 1 << 46
_MOST_AXES = 63

Choice = str | Device | Backend


class Status(NamedTuple):
    """True if the layer will configure and run. If not, `reason` says why."""

    reason: str = ""

    def __bool__(self) -> bool:
        return not self.reason


class Layer(Description):
    """It takes the sources that `inputs` names, and then the results that `outputs` names."""

    def validate(self, src: Any, *others: Any, backend: Choice = "cpu") -> Status:
        """On descriptions, or tensors. A result that is left out is taken as empty."""
        given = [src, *others]
        if len(given) >= len(self.inputs):
            given += [None] * (len(self.tensor_names) - len(given))
        infos = [_info_of(tensor) for tensor in given]
        self._check_kinds(infos, TensorInfo)
        try:
            self._check_results_are_apart(given)
            settled = self._settled(infos)
            return Status(backend_named(backend).refusal(self, settled))
        except (TypeError, ValueError) as error:
            return Status(str(error))

    @breaks_graph
    def configure(
        self,
        src: Tensor,
        *others: Tensor,
        backends: Sequence[Choice] | Choice = ("cpu",),
        memory: MemoryManager | None = None,
        name: str | None = None,
    ) -> Workload:
        """Fill in empty results, grow the padding, and compile on the first backend to accept."""
        tensors = [src, *others]
        self._check_kinds(tensors, Tensor)
        choices = [backends] if isinstance(backends, str | Device | Backend) else backends
        return Workload(
            layer=copy.copy(self),
            backend=self._first_to_accept(choices, tensors),
            memory=memory or MemoryManager(),
            tensors=tensors,
            infos=self._settled([tensor.info for tensor in tensors]),
            name=name or type(self).__name__,
        )

    def _first_to_accept(self, choices: Sequence[Choice], tensors: Sequence[Tensor]) -> Backend:
        refusals = ""
        for choice in choices:
            status = self.validate(*tensors, backend=choice)
            if status:
                return backend_named(choice)
            refusals += f"\n  {getattr(choice, 'name', choice)}: {status.reason}"
        raise ArgumentError(f"no backend accepts {self}{refusals or ': none is listed'}")

    def _check_kinds(self, given: Sequence[object], kind: type) -> None:
        """Raises unless there is one `kind` for each source and each result."""
        names = self.tensor_names
        wanted = f"{type(self).__name__} takes {', '.join(names)}, each a {kind.__name__}"
        if len(given) != len(names):
            raise ArgumentTypeError(
                f"{wanted}, but is given {len(given)} in place of {len(names)}. "
                f"An empty layers.{kind.__name__}() will do for a result"
            )
        for name, tensor in zip(names, given, strict=True):
            if not isinstance(tensor, kind):
                raise ArgumentTypeError(
                    f"{wanted}, but {name} is of type {type(tensor).__name__}: "
                    "describe it with layers.TensorInfo(shape, dtype), "
                    "and pass that to layers.Tensor for a tensor"
                )

    def _check_results_are_apart(self, given: Sequence[object]) -> None:
        """One description may serve several tensors, so only tensors are compared."""
        if self.runs_in_place:
            return
        names = self.tensor_names
        for position in range(len(self.inputs), len(names)):
            result = given[position]
            for earlier in range(position):
                if isinstance(result, Tensor) and result is given[earlier]:
                    raise ValueError(
                        f"{names[position]} and {names[earlier]} are one tensor, but must be two: "
                        "this layer does not run in place"
                    )

    def _settled(self, infos: Infos) -> list[TensorInfo]:
        """The descriptions as `configure` leaves them. Raises for what it would refuse."""
        sources, results = infos[: len(self.inputs)], infos[len(self.inputs) :]
        for name, source in zip(self.inputs, sources, strict=True):
            if source.is_empty:
                raise ValueError(f"{name} is empty, but must have a shape and a dtype")
        settled = [copy.copy(source) for source in sources]
        required = self.result_infos(sources, results)
        for name, result, wanted in zip(self.outputs, results, required, strict=True):
            if result.is_empty:
                settled.append(wanted)
            else:
                _check_result(name, result, wanted)
                settled.append(copy.copy(result))
        paddings = self.paddings(sources)
        for name, info, least in zip(self.tensor_names, settled, paddings, strict=True):
            _grow_padding(name, info, least)
            if info.nbytes > _MOST_BYTES or len(info.shape) > _MOST_AXES:
                raise ValueError(f"the shape of {name} is {info.shape}, but no array is so large")
        return settled


def _info_of(given: Any) -> Any:
    if isinstance(given, Tensor):
        return given.info
    return TensorInfo() if given is None else given


def _grow_padding(name: str, info: TensorInfo, least: int) -> None:
    if info.padding < least and not info.resizable:
        raise ValueError(
            f"the padding of {name} is {info.padding} and cannot grow, but must be {least}"
        )
    info.padding = max(info.padding, least)


def _check_result(name: str, given: TensorInfo, wanted: TensorInfo) -> None:
    fields = ["dtype", "shape"]
    if wanted.is_quantized:
        fields.append("quantization")
    for field in fields:
        if getattr(given, field) != getattr(wanted, field):
            raise ValueError(
                f"the {field} of {name} is {getattr(given, field)}, "
                f"but must be {getattr(wanted, field)}"
            )
