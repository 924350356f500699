"""A model that runs from a saved file."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any, NoReturn, Self

import numpy as np

from lanewise.api.models.base_model import BaseModel
from lanewise.api.models.saved.container import SavedFile
from lanewise.api.models.saved.encoding import read_port
from lanewise.api.models.saved.executables import SavedCode
from lanewise.api.models.saved.plans import ADVICE, SavedPlans
from lanewise.driver.targets import unmet_requirement
from lanewise.frontends.models.source import Port, UnsupportedError
from lanewise.ir.errors import ArgumentError
from lanewise.runtime import support
from lanewise.runtime.workspaces import aligned_bytes


class SavedModel(BaseModel):
    """What `lw.load` gives for a saved model. It is called as the original was."""

    def __init__(self, code: SavedCode, number: int = 0) -> None:
        """After the first, the file's models take some of the first one's optional inputs."""
        entry = code.file.manifest["models"][number]
        inputs, outputs, optional_inputs = (
            list(map(read_port, entry[key])) for key in ("inputs", "outputs", "optional_inputs")
        )
        super().__init__(SavedPlans(entry, inputs, code), inputs, outputs, optional_inputs)
        self._code, self._number = code, number
        self._overriding: dict[tuple[Port, ...], Self] = {}

    def _taking(self, overridden: tuple[Port, ...]) -> Self:
        if overridden not in self._overriding:
            self._overriding[overridden] = type(self)(self._code, self._number_taking(overridden))
        return self._overriding[overridden]

    def _number_taking(self, overridden: tuple[Port, ...]) -> int:
        names = [port.name for port in overridden]
        for number, entry in enumerate(self._code.file.manifest["models"]):
            if [port["name"] for port in entry["inputs"]] == [*self._input_names, *names]:
                return number
        raise ArgumentError(
            f"the saved model has no plan that takes the optional inputs {names}. {ADVICE}"
        )

    def _needs_graph(self, /, *arguments: Any, **keywords: Any) -> NoReturn:
        """A saved model can only be called."""
        raise UnsupportedError(
            "a saved model has code but no graph, so it cannot be profiled, exported or saved "
            "again: use lw.compile on the original, or copy the file"
        )

    profile = build = export_library = save = _needs_graph

    def __reduce__(self) -> tuple[Any, ...]:
        """The content goes too, for a process that does not find the same file."""
        file = self._code.file
        return _unpickled, (file.path, file.digest, file.content.tobytes(), self._number)


def load_model(path: str | os.PathLike[str]) -> SavedModel:
    return _model_in(SavedFile.open(os.path.abspath(path)))


def _model_in(file: SavedFile, number: int = 0) -> SavedModel:
    if reason := unmet_requirement(file.manifest):
        raise ArgumentError(
            f"the saved model {file.path!r} cannot run here: {reason}. "
            "Compile and save the original model on this machine"
        )
    saved_support = file.manifest["support"]
    support.offer(saved_support["identity"], file.code(saved_support["code"]))
    return SavedModel(SavedCode(file), number)


def _unpickled(path: str, digest: bytes, content: bytes, number: int) -> SavedModel:
    """Processes that map the same file share its memory."""
    file = None
    with suppress(OSError, ValueError):
        file = SavedFile.open(path) if os.path.isfile(path) else None
    if file is None or file.digest != digest:
        memory = aligned_bytes(len(content))
        memory[:] = np.frombuffer(content, np.uint8)
        file = SavedFile(memory, path)
    return _model_in(file, number)
