"""The CPU that this process generates code for."""

import functools
import os

from lanewise.codegen.llvm.machine import llvm
from lanewise.codegen.targets import TARGETS, Target, target_named


@functools.cache
def runnable_targets() -> tuple[Target, ...]:
    """Every level that this machine can run, lowest first."""
    with llvm() as binding:
        architecture = binding.get_process_triple().split("-")[0].replace("arm64", "aarch64")
        levels = [target for target in TARGETS if target.architecture == architecture]
        if not levels:
            raise RuntimeError(f"lanewise runs on x86-64 and AArch64, not on {architecture}")
        try:
            features = binding.get_host_cpu_features()
        except RuntimeError:  # Some systems cannot list an Arm CPU's, and get the lowest level.
            features = {}
    features = {**features, "neon": True}  # Every AArch64 has it, though not every system says so.
    return (levels[0], *(level for level in levels[1:] if all(map(features.get, level.features))))


@functools.cache
def host_target() -> Target:
    """The highest level that this machine runs and `LANEWISE_CPU` allows."""
    best = runnable_targets()[-1]
    name = os.environ.get("LANEWISE_CPU", "").strip().lower()
    if name in ("", "native"):
        return best
    try:
        wanted = runnable_targets()[0] if name == "generic" else target_named(name)
    except ValueError as error:
        raise ValueError(f"LANEWISE_CPU: {error}") from None
    if wanted.architecture != best.architecture:
        raise ValueError(
            f"LANEWISE_CPU is {name!r}, an {wanted.architecture} CPU, "
            f"but this machine is {best.architecture}"
        )
    return wanted if wanted in runnable_targets() else best
