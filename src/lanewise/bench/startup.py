"""Times a new process that makes one call."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time

from lanewise.bench.timing import medians

FIRST_CALLS = {
    "softmax": "lw.softmax(np.ones((64, 1000), np.float32))",
    "sort": "lw.sort(np.ones(5000, np.float32))",
    "argsort": "lw.argsort(np.ones(5000))",
    "fft": "lw.fft.fft(np.ones(1000, np.complex64))",
    "attention": "lw.jit(lambda x: lw.softmax(x * 0.125 + x[0]))(np.ones((12, 512, 512), 'f4'))",
    "topk": "lw.topk(np.ones(5000, np.float32), 5)",
}


def startup(group: str, rounds: int) -> dict[str, float]:
    """Seconds to import NumPy alone, and to make the call with a warm and a cold kernel cache."""
    program = f"import numpy as np, lanewise as lw; {FIRST_CALLS[group]}"
    with tempfile.TemporaryDirectory() as root:
        _run(program, root)
        timers = {
            "numpy": lambda: _run("import numpy", root),
            "warm": lambda: _run(program, root),
            "cold": lambda: _run(program, tempfile.mkdtemp(dir=root)),
        }
        return medians(timers, rounds)


def _run(program: str, cache: str) -> float:
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", program], check=True, env={**os.environ, "LANEWISE_CACHE_DIR": cache}
    )
    return time.perf_counter() - start
