"""A tuning: what a search found, as data that can be saved and given to the compiler."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lanewise.api.models.model import Model
from lanewise.codegen.choices import Choices, Knob
from lanewise.codegen.llvm.machine import llvm
from lanewise.driver.toolchain import write_files
from lanewise.frontends.models.source import MissingFileError, Port, Source, UnreadableFileError
from lanewise.frontends.models.wording import type_text
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.runtime.devices import CPU, Device
from lanewise.runtime.host import host_target
from lanewise.tuning.documents import Format, checksum

_FORMAT = Format("tuning", 1, ("subject", "cpu", "gain", "choices"))
_MOST_BYTES = 16 << 20


def this_cpu() -> str:
    with llvm() as binding:
        return f"{host_target().name} on {binding.get_host_cpu_name()}"


@dataclass(frozen=True)
class Tuning:
    """What `lw.tune` gives. It is used only where `tuning=` names it, or its file."""

    subject: str  # The model or the function that it is for.
    cpu: str
    picked: dict[Knob, str]
    gain: float  # How many times as fast it measured.

    def save(self, path: str | os.PathLike[str]) -> None:
        """As JSON."""
        choices = [[*knob, option] for knob, option in sorted(self.picked.items())]
        body = {"subject": self.subject, "cpu": self.cpu, "gain": self.gain, "choices": choices}
        content = _FORMAT.document(body)
        write_files({Path(path).expanduser(): json.dumps(content, indent=1).encode() + b"\n"})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Tuning:
        name = repr(os.fsdecode(path))
        try:
            with Path(path).expanduser().open("rb") as file:
                data = file.read(_MOST_BYTES)
        except FileNotFoundError:
            raise MissingFileError(
                f"there is no tuning at {name}: `lanewise tune` or lw.tune(...).save() writes one"
            ) from None
        except OSError as error:
            reason = error.strerror
            raise UnreadableFileError(f"the tuning {name} cannot be read: {reason}") from None
        return _FORMAT.parse(data, name, cls._from_fields)

    @classmethod
    def _from_fields(cls, subject: Any, cpu: Any, gain: Any, choices: Any) -> Tuning:
        picked = {Knob(str(layer), str(knob)): str(option) for layer, knob, option in choices}
        return cls(str(subject), str(cpu), picked, float(gain))

    def check_subject(self, subject: str) -> None:
        if self.subject != subject:
            raise ArgumentError(
                f"the tuning is for {self.subject}, but this is another: {subject}. "
                "Tune this one, or compile with the shapes and outputs that were tuned"
            )

    def __str__(self) -> str:
        lines = [
            f"{layer}: {name} is {option}" for (layer, name), option in sorted(self.picked.items())
        ]
        return "\n".join([f"{self.gain:.2f} times as fast, with {len(lines)} changes", *lines])


def as_tuning(given: Any) -> Tuning:
    """From a tuning or its file. Raises unless it was made on this kind of CPU."""
    tuning = Tuning.load(given) if isinstance(given, str | os.PathLike) else given
    if not isinstance(tuning, Tuning):
        raise ArgumentTypeError(
            f"tuning is {type_text(given)}, but must be from lw.tune, or a path"
        )
    if tuning.cpu != this_cpu():
        raise ArgumentError(
            f"the tuning is for another CPU, {tuning.cpu}: this is {this_cpu()}. "
            "Tune again on this machine, or leave the tuning out"
        )
    return tuning


def tuned_model(source: Source, device: Device, optional: Sequence[Port], given: Any) -> Model:
    tuning = as_tuning(given)
    if device != CPU:
        raise ArgumentError(f"a tuning is for the CPU, but the device is {device}: leave it out")
    model = Model(source, device, optional, Choices(tuning.picked))
    tuning.check_subject(describe_model(model))
    return model


def describe_model(model: Model) -> str:
    """By its inputs and its operations, but not its weights, which may be trained further."""
    plan = model.plans.open_plan
    nodes = plan.graph.nodes if plan else ()
    fixed_sizes = [
        [size for result in node.results for size in result.shape if isinstance(size, int)]
        for node in nodes
    ]
    operations = [node.operation.name for node in nodes]
    outline = operations, fixed_sizes, [port.name for port in model.outputs]
    inputs = ", ".join(f"{port.name}: {port.dtype} {port.shape}" for port in model.inputs)
    return f"the model {checksum(outline)} of {inputs}"


def describe_function(function: Any) -> str:
    """By the names that it uses, since its bytecode changes with Python's version."""
    code = getattr(function, "__code__", None)
    names = sorted({*code.co_names, *code.co_varnames}) if code else []
    name = getattr(function, "__qualname__", type(function).__qualname__)
    return f"the function {name}, {checksum(names)}"
