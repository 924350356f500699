"""Saves a model: compiles every kernel of its plans, and describes them in a manifest."""

from __future__ import annotations

import ctypes
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lanewise.api.models.files import MODEL_SUFFIXES
from lanewise.api.models.formats import head_of
from lanewise.api.models.saved.container import MAGIC, FileWriter, Json
from lanewise.api.models.saved.encoding import SizeWriter, port_entry
from lanewise.driver.targets import requirements_of
from lanewise.frontends.models.appending import appending_plan, possible_feedbacks
from lanewise.frontends.models.foresight import plan_small_sizes
from lanewise.frontends.models.planning import ModelPlan
from lanewise.frontends.models.routes import Elements, planning_lock
from lanewise.frontends.models.source import UnsupportedError, UnwritableFileError
from lanewise.frontends.models.wording import type_text
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.runtime import support
from lanewise.runtime.devices import CPU
from lanewise.runtime.executable import Executable
from lanewise.runtime.gpu.backend import reach_of
from lanewise.runtime.host_calls import CallLayout
from lanewise.runtime.launch_table import LaunchTable
from lanewise.runtime.native_host import NativeHost

if TYPE_CHECKING:
    from lanewise.api.models.model import Model


def save(model: Model, path: str | os.PathLike[str]) -> None:
    if model.device != CPU:
        raise UnsupportedError(
            f"only a model on the CPU can be saved, and this is on {model.device}: "
            "compile it with device='cpu' to save it"
        )
    destination = _destination(path)
    writer = _ManifestWriter()
    with planning_lock():
        manifest = writer.manifest(model)
    try:
        writer.file.write(destination, manifest)
    except OSError as error:
        reason = error.strerror or error
        raise UnwritableFileError(f"{str(destination)!r} cannot be written: {reason}") from None


def _destination(path: str | os.PathLike[str]) -> Path:
    """It is checked first, since compiling every kernel takes a while."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"path is {type_text(path)}, but must be a path")
    resolved = Path(os.path.realpath(os.path.expanduser(os.fsdecode(path))))
    if not os.path.isdir(resolved.parent):
        raise UnwritableFileError(f"there is no folder {str(resolved.parent)!r}: create it first")
    if os.path.exists(resolved) and not os.path.isfile(resolved):
        raise UnwritableFileError(
            f"{str(resolved)!r} is not a plain file, so it is not replaced: "
            "name a file, such as 'model.lw'"
        )
    if _holds_source_model(resolved):
        raise UnwritableFileError(
            f"saving would replace the model {str(resolved)!r} with machine code, which only "
            f"lw.load opens: choose another name, such as {resolved.with_suffix('.lw').name!r}"
        )
    return resolved


def _holds_source_model(path: Path) -> bool:
    """The original cannot be recovered from a saved model, so it must not be written over."""
    if path.suffix.lower() not in MODEL_SUFFIXES:
        return False
    try:
        head = head_of(path)
    except OSError:
        return False
    return bool(head) and not head.startswith(MAGIC)


class _ManifestWriter:
    def __init__(self) -> None:
        self.file, self._sizes = FileWriter(), SizeWriter()
        self._constants: list[NDArray[Any]] = []  # The file reads their memory as it is written.

    def manifest(self, model: Model) -> Json:
        # A LiteRT model with variables is run by passing them all, so that form is always wanted.
        variables = getattr(model.source, "variables", ())
        model.accepting({port.name: None for port in variables})
        entries = [self._model(form) for form in (model, *model.overriding.values())]
        if not any(entry["plans"] for entry in entries):
            raise ArgumentError(
                "this model's graph depends on its inputs' ranks, sizes or values, so it has no "
                "plan to save yet: call it with each kind of input first, or compile it with shapes"
            )
        code = self.file.add_code(support.object_code())
        return {
            **requirements_of(model.device.target),
            "support": {"identity": support.identity(), "code": code},
            "atoms": self._sizes.atoms,
            "models": entries,
        }

    def _model(self, model: Model) -> Json:
        plans = model.plans
        plan_small_sizes(plans)
        return {
            "inputs": list(map(port_entry, model.inputs)),
            "outputs": list(map(port_entry, model.outputs)),
            "optional_inputs": list(map(port_entry, model.optional_inputs)),
            "draws_random_numbers": plans.draws_random_numbers,
            "batches": plans.batches(),
            "plans": [
                {"is_open": plan is plans.open_plan, **self._plan(plan, elements)}
                for plan, elements in plans.kept()
            ],
        }

    def _plan(self, plan: ModelPlan, elements: Elements) -> Json:
        sizes, limits = self._sizes, plan.limits
        return {
            "shapes": list(map(sizes.shape, plan.shapes)),
            "elements": [[number, content.hex()] for number, content in elements],
            "limits": {
                "given": [[sizes.size(size), label] for size, label in limits.given],
                "values": [[sizes.size(size), label] for size, label in limits.values],
                "data_labels": limits.data_labels,
            },
            "executable": self._executable(plan.executable),
            "streams": self._streams(plan),
        }

    def _streams(self, plan: ModelPlan) -> Json:
        """The ways to append in place: those that streams have used, and one for every cache."""
        appending_plan(plan, possible_feedbacks(plan))
        entries: dict[frozenset[object], Json] = {}
        for executable, appends in plan.variants.values():
            feedbacks = frozenset(append.feedback for append in appends)
            if feedbacks and feedbacks not in entries:
                entries[feedbacks] = {
                    "appends": [
                        [*feedback, axis, self._sizes.size(length), self._sizes.atom(capacity)]
                        for feedback, axis, length, capacity in appends
                    ],
                    "executable": self._executable(executable),
                }
        return list(entries.values())

    def _executable(self, executable: Executable) -> Json:
        image = NativeHost(executable).image()
        return {
            "assumptions": [
                [self._sizes.size(margin), message, label]
                for margin, message, label in executable.early_checks.steps
            ],
            "layout": self._layout(image.layout),
            "host": self.file.add_code(image.code),
            "table": self._table(image.table),
            "failures": [[status, *failure] for status, failure in image.failures.items()],
            "assumption_statuses": image.assumptions,
        }

    def _layout(self, layout: CallLayout) -> Json:
        sizes = self._sizes
        return {
            "symbols": list(map(sizes.atom, layout.symbols)),
            "changed": sorted(layout.changed),
            "frame_bytes": layout.frame_bytes,
            "arena_bytes": sizes.size(layout.arena_bytes),
            "work": sizes.size(layout.work),
            "results": [
                [sizes.shape(shape), list(map(int, order)), dtype.name, slot]
                for shape, order, dtype, slot in layout.results
            ],
            "heap_slots": layout.heap_slots,
            "size_slots": [
                [sizes.atom(symbol), slot] for symbol, slot in layout.size_slots.items()
            ],
        }

    def _table(self, table: LaunchTable) -> Json:
        words = list(map(int, table.words))
        for position, array in table.constants.items():
            words[position] += self._add_constant(array)
        kernels = [
            [position, self.file.add_code(kernel.artifact.code)]
            for position, kernel in table.kernels.items()
        ]
        return {"words": words, "kernels": kernels, "weights": list(table.constants)}

    def _add_constant(self, array: NDArray[Any]) -> int:
        """Gives the offset of its first element. Kernels know its strides, so it keeps them."""
        self._constants.append(array)
        low, high = reach_of(array)
        memory = (ctypes.c_uint8 * (high - low)).from_address(array.ctypes.data + low)
        return self.file.weights.add(np.frombuffer(memoryview(memory), np.uint8)) - low
