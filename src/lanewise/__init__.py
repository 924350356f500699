"""A tensor compiler in pure Python, and fast operators written in it."""

import importlib
from typing import TYPE_CHECKING

from lanewise import kernel
from lanewise.api.quantization import dequantize, quantize
from lanewise.api.softmax import log_softmax, logsumexp, softmax
from lanewise.ops.quantization import Quantization
from lanewise.runtime.kernels import cache_info
from lanewise.runtime.support import get_num_threads, set_num_threads

__version__ = "0.1.0"

__all__ = [
    "Quantization",
    "build",
    "cache_info",
    "dequantize",
    "explain",
    "get_num_threads",
    "kernel",
    "log_softmax",
    "logsumexp",
    "lower",
    "quantize",
    "set_num_threads",
    "softmax",
]

# Loaded on first use, so that a program starts at the cost of what it calls.
_LATE = {"build": "driver.build", "lower": "driver.build", "explain": "api.explain"}

if TYPE_CHECKING:
    from lanewise.api.explain import explain
    from lanewise.driver.build import build, lower
else:

    def __getattr__(name):
        if name not in _LATE:
            raise AttributeError(f"module 'lanewise' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"lanewise.{_LATE[name]}"), name)
        return globals()[name]

    def __dir__():
        return __all__
