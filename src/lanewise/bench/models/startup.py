"""Measures a new process that loads a model and gets one answer."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lanewise.api.models.model import Model
from lanewise.bench.models.engines import REFERENCE
from lanewise.bench.models.inputs import Feed
from lanewise.ir.errors import Error

_PROLOGUE = """
import os, sys
import numpy as np
path, arrays, threads, *names = sys.argv[1:]
feed = dict(zip(names, np.load(arrays).values()))
"""
_LANEWISE = """
import lanewise as lw
lw.set_num_threads(int(threads))
lw.compile(path).run(feed)
"""
_SAVED = """
import lanewise as lw
lw.set_num_threads(int(threads))
lw.load(path).run(feed)
"""
_ONNXRUNTIME = """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(threads)
onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"]).run(None, feed)
"""
# On Linux, `ru_maxrss` starts from the parent's peak, so the peak is read from /proc.
_EPILOGUE = """
peak = 0
if sys.platform == "linux":
    peak = 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
elif sys.platform == "darwin":
    import resource
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print(peak, flush=True)
os._exit(0)
"""


class StartupCost(NamedTuple):
    seconds: float
    peak_bytes: int  # Resident memory, or 0 on a system where it is not measured.


def startup(
    model: Model, path: Path, feed: Feed, threads: int, rounds: int
) -> dict[str, StartupCost]:
    """The medians with a `warm` and a `cold` kernel cache, from a `saved` file, and ONNX Runtime's.

    The `model` is compiled from the `path`, and has already run on the `feed`.
    """
    with tempfile.TemporaryDirectory() as root:
        arrays = os.path.join(root, "inputs.npz")
        np.savez(arrays, *feed.values())
        arguments = [str(path), arrays, str(threads), *feed]
        saved = os.path.join(root, "model.lw")
        model.save(saved)
        contenders: dict[str, Callable[[], StartupCost]] = {
            "warm": lambda: _run(_LANEWISE, arguments, root),
            "cold": lambda: _run(_LANEWISE, arguments, tempfile.mkdtemp(dir=root)),
            "saved": lambda: _run(_SAVED, [saved, *arguments[1:]], tempfile.mkdtemp(dir=root)),
        }
        if find_spec(REFERENCE):
            contenders[REFERENCE] = lambda: _run(_ONNXRUNTIME, arguments, root)
        contenders["warm"]()
        samples = [{name: run() for name, run in contenders.items()} for _ in range(rounds)]
    return {
        name: StartupCost(
            statistics.median(sample[name].seconds for sample in samples),
            statistics.median_low(sample[name].peak_bytes for sample in samples),
        )
        for name in contenders
    }


def _run(program: str, arguments: list[str], cache: str) -> StartupCost:
    command = [sys.executable, "-c", _PROLOGUE + program + _EPILOGUE, *arguments]
    environment = {**os.environ, "LANEWISE_CACHE_DIR": cache, "ORT_DISABLE_TELEMETRY": "1"}
    start = time.perf_counter()
    child = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - start
    if child.returncode:
        reason = child.stderr.strip().rpartition("\n")[2] or f"status {child.returncode}"
        raise Error(f"a new process failed: {reason}")
    return StartupCost(seconds, int(child.stdout.split()[-1]))
