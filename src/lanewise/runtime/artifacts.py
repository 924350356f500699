"""Object code with what is needed to call it, compiled only if the disk cache lacks it."""

from __future__ import annotations

import functools
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from lanewise.codegen.llvm import machine
from lanewise.codegen.targets import Target
from lanewise.ir.statements import Failure, Program
from lanewise.runtime.disk_cache import DiskCache


class Artifact(NamedTuple):
    code: bytes
    failures: tuple[Failure, ...]
    parameters: tuple[str, ...] = ()  # Their names, in the order of the argument words.

    def serialise(self) -> bytes:
        return json.dumps([self.failures, self.parameters]).encode() + b"\n" + self.code

    @classmethod
    def parse(cls, data: bytes) -> Artifact:
        header, _, code = data.partition(b"\n")
        failures, parameters = json.loads(header)
        return cls(code, tuple(Failure(*failure) for failure in failures), tuple(parameters))


def compile_program(program: Program, target: Target) -> Artifact:
    # A process whose kernels are all cached never loads the compiler.
    from lanewise.codegen.llvm.generator import module_text
    from lanewise.passes.pipeline import lower_for_cpu

    lowered = lower_for_cpu(program, target.capabilities)
    return Artifact(machine.object_code(module_text(lowered, target), target), lowered.failures)


def cached(identity: str, target: Target, make: Callable[[], Artifact]) -> tuple[Artifact, bool]:
    """The artifact that `identity` describes, and whether `make` had to be called for it."""
    key = "\n".join([compiler_identity(), machine.triple_of(target), repr(target), identity])
    if (data := disk_cache().read(key)) is not None:
        return Artifact.parse(data), False
    artifact = make()
    disk_cache().write(key, artifact.serialise())
    return artifact, True


@functools.cache
def disk_cache() -> DiskCache:
    return DiskCache.default()


@functools.cache
def compiler_identity() -> str:
    """Changes with any edit to lanewise's source, and with LLVM's version."""
    digest = hashlib.sha256()
    # Every process reads all the files, and pathlib would take three times as long to.
    for folder, folders, names in os.walk(Path(__file__).parents[1]):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                digest.update(file.read())
    with machine.llvm() as binding:
        return f"{digest.hexdigest()} {binding.llvm_version_info}"
