"""A tensor compiler in pure Python, and fast operators written in it."""

from typing import TYPE_CHECKING

from lanewise.codegen.thread_stack import check_stack as _check_stack
from lanewise.ir.errors import Error
from lanewise.runtime import forking as _forking  # noqa: F401  It guards the imports below.

__version__ = "0.1.0"

__all__ = [
    "Array", "Error", "Quantization", "Tuning", "argsort", "build", "cache_info", "compile",
    "constant", "dequantize", "devices", "explain", "fft", "get_num_threads", "jit", "kernel",
    "layers", "load", "log_softmax", "logsumexp", "lower", "nms", "nn", "quantize", "register_func",
    "sample", "set_num_threads", "softmax", "sort", "sort_by_key", "te", "to_device", "topk",
    "tune",
]  # fmt: skip

# Loaded on first use, so that a program starts at the cost of what it calls.
_LATE = {
    **dict.fromkeys(("softmax", "log_softmax", "logsumexp"), "api.softmax"),
    **dict.fromkeys(("quantize", "dequantize"), "api.quantization"),
    **dict.fromkeys(("get_num_threads", "set_num_threads"), "runtime.threads"),
    **dict.fromkeys(("Array", "devices"), "runtime.devices"),
    "Quantization": "ops.quantization",
    "to_device": "runtime.arrays",
    "cache_info": "runtime.kernels",
    "kernel": "kernel",
    **dict.fromkeys(("sort", "argsort", "sort_by_key", "topk"), "api.ordering"),
    "nms": "api.detection",
    "sample": "api.sampling",
    "build": "driver.build",
    "compile": "api.models.compiling",
    "explain": "api.explain",
    "constant": "api.jit",
    "jit": "api.jit",
    "load": "api.loading",
    "lower": "driver.build",
    "tune": "api.tuning.trials",
    "Tuning": "api.tuning.saved",
    "register_func": "runtime.callbacks",
    "fft": "fft",
    "layers": "layers",
    "nn": "nn",
    "te": "te",
}

# Names that people look for here, and where they are.
_ELSEWHERE = {
    "InferenceSession": "import it from lanewise.onnx",
    "Interpreter": "import it from lanewise.litert",
    "onnx": "import lanewise.onnx first",
    "litert": "import lanewise.litert first",
    "save": "call model.save(path) on what lw.compile gave",
    "run": "call what lw.compile gave, as in lw.compile(path)(x)",
}

if TYPE_CHECKING:
    from lanewise import fft, kernel, layers, nn, te
    from lanewise.api.detection import nms
    from lanewise.api.explain import explain
    from lanewise.api.jit import constant, jit
    from lanewise.api.loading import load
    from lanewise.api.models.compiling import compile
    from lanewise.api.ordering import argsort, sort, sort_by_key, topk
    from lanewise.api.quantization import dequantize, quantize
    from lanewise.api.sampling import sample
    from lanewise.api.softmax import log_softmax, logsumexp, softmax
    from lanewise.api.tuning.saved import Tuning
    from lanewise.api.tuning.trials import tune
    from lanewise.driver.build import build, lower
    from lanewise.ops.quantization import Quantization
    from lanewise.runtime.arrays import to_device
    from lanewise.runtime.callbacks import register_func
    from lanewise.runtime.devices import Array, devices
    from lanewise.runtime.kernels import cache_info
    from lanewise.runtime.threads import get_num_threads, set_num_threads
else:

    def __getattr__(name):
        if name not in _LATE:
            advice = f": {_ELSEWHERE[name]}" if name in _ELSEWHERE else ""
            raise AttributeError(f"module 'lanewise' has no attribute {name!r}{advice}")
        _check_stack()  # Nested imports can overflow a small stack.
        from lanewise.runtime.float_mode import import_in_default_mode

        module = import_in_default_mode(f"lanewise.{_LATE[name]}")
        globals()[name] = module if name == _LATE[name] else getattr(module, name)
        return globals()[name]

    def __dir__():
        return __all__
