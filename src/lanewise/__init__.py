"""A tensor compiler in pure Python, and fast operators written in it."""

from lanewise import kernel
from lanewise.api.explain import explain
from lanewise.api.quantization import dequantize, quantize
from lanewise.api.softmax import log_softmax, logsumexp, softmax
from lanewise.ops.quantization import Quantization
from lanewise.runtime.kernels import cache_info
from lanewise.runtime.support import get_num_threads, set_num_threads

__version__ = "0.1.0"

__all__ = [
    "Quantization",
    "cache_info",
    "dequantize",
    "explain",
    "get_num_threads",
    "kernel",
    "log_softmax",
    "logsumexp",
    "quantize",
    "set_num_threads",
    "softmax",
]
