"""Reads the target strings that `build` takes."""

from __future__ import annotations

from lanewise.codegen.targets import TARGETS, Target, target_named
from lanewise.ir.errors import ArgumentError
from lanewise.runtime.host import host_target

CPU_KINDS = ("cpu", "llvm", "interpreter")
LATER_KINDS = ("c", "cuda", "nvptx", "opencl", "vulkan", "rocm", "metal", "hls", "sdaccel", "aocl")


def split_target(text: str) -> tuple[str, dict[str, str]]:
    """The kind and the options of a string such as "llvm -mcpu=core-avx2"."""
    kind, *words = text.split() or [""]
    return kind, dict(word.lstrip("-").partition("=")[::2] for word in words)


def cpu_target(text: str) -> Target:
    kind, options = split_target(text)
    if kind in LATER_KINDS:
        raise ArgumentError(f"target is {text!r}, but lanewise has no {kind} back end")
    try:
        if kind not in CPU_KINDS:
            return target_named(kind)
        triple, model = options.get("mtriple", options.get("target")), options.get("mcpu")
        named = None if model in (None, "native", "generic") else target_named(model or "")
    except ValueError as error:
        raise ArgumentError(f"target is {text!r}: {error}") from None
    if triple is None:
        return named or host_target()
    architecture = triple.split("-")[0].replace("arm64", "aarch64")
    levels = [each for each in TARGETS if each.architecture == architecture]
    if not levels or (named and named not in levels):
        raise ArgumentError(f"target is {text!r}, but must be an x86_64 or aarch64 CPU")
    return named or levels[0]


def missing_features(architecture: str, features: tuple[str, ...]) -> str:
    """Why this machine cannot run such code, or nothing if it can."""
    host = host_target()
    if architecture != host.architecture:
        return f"it is for {architecture}, and this machine is {host.architecture}"
    lacking = [feature for feature in features if not host.has(feature)]
    return f"it needs {', '.join(lacking)}, and this CPU runs {host.name}" if lacking else ""
