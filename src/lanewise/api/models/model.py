"""A compiled model."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from lanewise.api.models.base_model import BaseModel
from lanewise.api.models.inputs import in_order
from lanewise.codegen.choices import Choices
from lanewise.frontends.models.planning import ModelPlan
from lanewise.frontends.models.plans import Plans
from lanewise.frontends.models.routes import Binding, planning_lock
from lanewise.frontends.models.source import Port, Source
from lanewise.frontends.numpy.purity import Traceable
from lanewise.graph.nodes import Graph
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.ir.sizes import Size
from lanewise.runtime.devices import Device

if TYPE_CHECKING:
    from lanewise.api.models.profiling import Profile
    from lanewise.driver.module import Module
    from lanewise.driver.source_module import SourceModule


class Model(BaseModel, Traceable):
    """What `lw.compile` gives. Call it with its inputs, by position or by name.

    `inputs` and `outputs` describe them. `optional_inputs` have values in the file, which a call
    may override by name.
    """

    plans: Plans

    def __init__(
        self,
        source: Source,
        device: Device,
        optional_inputs: Sequence[Port] = (),
        choices: Choices | None = None,
    ) -> None:
        self.source = source
        self.plans = Plans(source, device, choices)
        super().__init__(self.plans, source.inputs, self._described_outputs(), optional_inputs)
        self.has_effects = source.draws_random_numbers
        # The models that calls have needed, by the optional inputs that each takes.
        self.overriding: dict[tuple[Port, ...], Self] = {}

    def profile(self, /, *arrays: Any, **named: Any) -> Profile:
        """Each kernel's time on these inputs, the nodes behind it, and its rates."""
        from lanewise.api.models.profiling import profile

        model = self.accepting(named)
        prepared = model.prepared(in_order(model.inputs, arrays, named))
        return profile(model.binding_for(prepared), prepared, self.device)

    def build(
        self, /, *examples: Any, target: str = "cpu", name: str = "model", **named: Any
    ) -> Module | SourceModule:
        """A module for a CPU or for "c". It takes the inputs, and then an array for each output.

        Sizes stay open, unless an example of each input fixes them. In C it is `lw_` and its name.
        """
        from lanewise.api.models.exporting import build

        return build(self, examples, named, target, name)

    def export_library(
        self,
        path: str | os.PathLike[str],
        /,
        *examples: Any,
        target: str = "cpu",
        name: str = "model",
        **linking: Any,
    ) -> None:
        """Write what `build` gives as a shared library, with a C header beside it.

        `cc=` names the linker, and `options=` adds to its command.
        """
        for keyword in linking.keys() - {"cc", "options", "fcompile"}:
            if keyword in self._input_names:
                raise ArgumentTypeError(
                    f"export_library takes the example for {keyword!r} by position, after the path"
                )
        self.build(*examples, target=target, name=name).export_library(path, **linking)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file of machine code and packed weights, which `lw.load` opens.

        Open sizes stay open. A call that needs a plan of its own must have been made before.
        """
        from lanewise.api.models.saved.writing import save

        save(self, path)

    @property
    def graph(self) -> Graph:
        """The optimised graph of the open plan, which serves any sizes."""
        if self.plans.open_plan is None:
            raise ArgumentError("this model's graph depends on its inputs: pass some to lw.explain")
        return self.plans.open_plan.optimised

    def _taking(self, overridden: tuple[Port, ...]) -> Self:
        if overridden not in self.overriding:
            with planning_lock():
                source = copy.copy(self.source)
                source.inputs = [*self.inputs, *overridden]
                self.overriding[overridden] = type(self)(
                    source, self.device, (), self.plans.choices
                )
        return self.overriding[overridden]

    def binding_for(self, prepared: Sequence[Any]) -> Binding[ModelPlan]:
        """It runs the model, since only that shows whether a plan suits the data."""
        return self.plans.choose(prepared, lambda binding: binding.run(prepared))[0]

    def _described_outputs(self) -> tuple[Port, ...]:
        """Declared shapes are only hints, so what the graph shows comes first."""
        if self.plans.open_plan is None:
            return tuple(self.source.outputs)
        ports = []
        for port, value in zip(
            self.source.outputs, self.plans.open_plan.graph.outputs, strict=True
        ):
            hints = port.shape or ()
            if len(hints) != value.ndim:
                hints = (None,) * value.ndim
            shape = tuple(map(_described_size, value.shape, hints))
            ports.append(port._replace(shape=shape, dtype=value.dtype))
        return tuple(ports)

    def __reduce__(self) -> tuple[Any, ...]:
        """The weights go too, so no file is needed. The other side plans again."""
        return Model, (self.source, self.device, self.optional_inputs, self.plans.choices)


def _described_size(size: Size, hint: int | str | None) -> int | str:
    """An open size goes by the file's name for it, or else by its formula."""
    if isinstance(size, int):
        return size
    return hint if isinstance(hint, str) else str(size)
