"""`lanewise info` and `lanewise cache`."""

from __future__ import annotations

import argparse
import platform
from importlib.metadata import version

from lanewise import __version__
from lanewise.runtime.artifacts import disk_cache
from lanewise.runtime.devices import devices
from lanewise.runtime.host import host_target, runnable_targets
from lanewise.runtime.threads import get_num_threads


def info(options: argparse.Namespace) -> str:
    target = host_target()
    facts = {
        "lanewise": __version__,
        **{name: version(name) for name in ("numpy", "llvmlite")},
        "python": platform.python_version(),
        "target": f"{target.name}, with {8 * target.vector_bytes}-bit vectors",
        "can run": ", ".join(level.name for level in runnable_targets()),
        "devices": ", ".join(
            f"{device} {device.backend.target.llvm_cpu if device.backend else ''}".strip()
            for device in devices()
        ),
        "threads": get_num_threads(),
        "cache": disk_cache().folder,
    }
    return "\n".join(f"{name:10}{value}" for name, value in facts.items())


def cache(options: argparse.Namespace) -> str:
    kernels = disk_cache()
    if options.action == "clear":
        kernels.shrink(0)
    sizes = [status.st_size for status in kernels.entries().values()]
    mebibytes = f"{sum(sizes) / 2**20:.1f} of {kernels.limit >> 20} MiB"
    summary = f"{kernels.folder}: {len(sizes)} kernels, {mebibytes}"
    if kernels.folder.exists() and not kernels.is_private():
        return f"{summary}\nIt is not used, since other users can write to it."
    return summary
