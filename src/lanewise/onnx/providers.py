"""ONNX Runtime's execution providers, as lanewise's devices."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.runtime.devices import CPU, Device, existing

CPU_PROVIDER, CUDA_PROVIDER = "CPUExecutionProvider", "CUDAExecutionProvider"

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions: TypeAlias = Sequence[Mapping[str, Any]]


def get_available_providers() -> list[str]:
    return [CUDA_PROVIDER, CPU_PROVIDER] if Device("cuda").exist else [CPU_PROVIDER]


def get_device() -> str:
    return "GPU" if Device("cuda").exist else "CPU"


def device_for(providers: Providers | None, options: ProviderOptions | None) -> Device:
    """That of the first provider that is available. As in ONNX Runtime, the CPU is the last."""
    if not isinstance(providers, list | tuple | None):
        raise ArgumentTypeError(
            f"providers is {providers!r}, but must be a list, such as [{CPU_PROVIDER!r}]"
        )
    providers = providers or []
    if options and len(options) != len(providers):
        raise ArgumentError("provider_options must have one entry for each of the providers")
    for number, provider in enumerate(providers):
        if isinstance(provider, str):
            provider = provider, options[number] if options else {}
        if not isinstance(provider, tuple) or len(provider) != 2:
            raise ArgumentTypeError(
                f"providers has {provider!r}, but each must be a name, or a name and its options"
            )
        name, settings = provider
        if name == CPU_PROVIDER:
            return CPU
        available = get_available_providers()
        if name in available:
            return existing(f"cuda:{settings.get('device_id', 0)}")
        warnings.warn(f"the provider {name!r} is not among those here, {available}", stacklevel=3)
    return CPU
