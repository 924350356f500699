"""Reads the target strings that `build` takes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from lanewise.codegen.llvm.machine import triple_of
from lanewise.codegen.targets import (
    AMD_MODELS,
    SOURCE_TARGETS,
    TARGETS,
    Target,
    amd_target,
    nvidia_target,
    target_named,
)
from lanewise.ir.errors import ArgumentError
from lanewise.runtime.gpu import discovery
from lanewise.runtime.host import host_target

# The kind of device that runs each GPU target. Code for rocm can only be saved.
GPU_KINDS = {"nvptx": "cuda", **{kind: kind for kind in ("opencl", "cuda", "vulkan", "rocm")}}
CPU_KINDS = ("cpu", "llvm", "interpreter")
_OTHER_KINDS = ("metal", "webgpu", "stackvm", "sdaccel", "aocl", "aocl_sw_emu")  # TVM's alone.


def split_target(text: str) -> tuple[str, dict[str, str]]:
    """The kind and the options of "llvm -mcpu=core-avx2", or of "llvm --mcpu core-avx2"."""
    joined = re.sub(r"(\s-[^\s=]+)\s+(?=[^\s-])", r"\1=", text)  # "-option value" gets an "=".
    kind, *words = joined.split() or [""]
    options = {}
    for word in words:
        option, _, value = word.lstrip("-").partition("=")
        options[option] = value
    return kind, options


def is_interpreter(text: str) -> bool:
    return split_target(text)[0] == "interpreter"


def device_kind(target: Target) -> str:
    return GPU_KINDS[target.architecture]


def any_target(text: str) -> Target:
    """The target that a string names. A GPU's is that of its first device.

    Code for NVIDIA and AMD also compiles on a machine with no such device.
    """
    kind, options = split_target(text)
    if kind not in GPU_KINDS:
        return cpu_target(text)
    model = options.get("arch", options.get("mcpu"))
    if kind == "rocm":
        if model not in (None, *AMD_MODELS):
            raise ArgumentError(f"target is {text!r}, but must be for {', '.join(AMD_MODELS)}")
        return amd_target(model or "gfx90a")
    if GPU_KINDS[kind] == "cuda" and (model or not discovery.backends("cuda")):
        if model and not re.fullmatch(r"sm_\d+[af]?", model):
            raise ArgumentError(f"target is {text!r}, but its architecture must be like sm_90")
        return nvidia_target(kind, model or "sm_90")
    return discovery.backend(GPU_KINDS[kind], 0).target_for(kind)


def cpu_target(text: str) -> Target:
    kind, options = split_target(text)
    if kind in SOURCE_TARGETS:
        return SOURCE_TARGETS[kind]
    if kind in GPU_KINDS:
        raise ArgumentError(f"target is {text!r}, but must be a CPU, c or hls")
    if kind in _OTHER_KINDS:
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
    levels = [level for level in TARGETS if level.architecture == architecture]
    if not levels or (named and named not in levels):
        raise ArgumentError(f"target is {text!r}, but must be an x86_64 or aarch64 CPU")
    if any(word in triple and word not in triple_of(levels[0]) for word in ("apple", "windows")):
        raise ArgumentError(f"target is {text!r}, but its code would be for {triple_of(levels[0])}")
    return named or levels[0]


def missing_features(architecture: str, features: tuple[str, ...]) -> str:
    """Why this machine cannot run such code, or nothing if it can."""
    host = host_target()
    if architecture != host.architecture:
        return f"it is for {architecture}, and this machine is {host.architecture}"
    lacking = [feature for feature in features if not host.has(feature)]
    return f"it needs {', '.join(lacking)}, and this CPU runs {host.name}" if lacking else ""


def requirements_of(target: Target) -> dict[str, Any]:
    """What a file's manifest says about the machine that its code needs."""
    system = triple_of(target).split("-")[2].rstrip("0123456789.")
    return {"architecture": target.architecture, "system": system, "features": target.features}


def unmet_requirement(manifest: Mapping[str, Any]) -> str:
    """Why this machine cannot run the code of a file, or nothing if it can."""
    reason = missing_features(manifest["architecture"], manifest["features"])
    if not reason and manifest["system"] != requirements_of(host_target())["system"]:
        return f"it is for {manifest['system']}"
    return reason
