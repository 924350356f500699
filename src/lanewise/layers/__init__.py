"""Layers: validate on descriptions, configure once, and run with no compiling or allocating."""

from lanewise.layers.backends import Backend, backend_names, register_backend
from lanewise.layers.layer import Layer, Status
from lanewise.layers.memory import MemoryManager
from lanewise.layers.operators import FFT, LogSoftmax, Softmax, Sort, TopK
from lanewise.layers.profiler import Profiler
from lanewise.layers.tensors import Tensor, TensorInfo, ValidRegion
from lanewise.layers.workload import Plan, Workload

__all__ = [
    "FFT", "Backend", "Layer", "LogSoftmax", "MemoryManager", "Plan", "Profiler", "Softmax", "Sort",
    "Status", "Tensor", "TensorInfo", "TopK", "ValidRegion", "Workload", "backend_names",
    "register_backend",
]  # fmt: skip
