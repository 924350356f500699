"""Layers: validate on descriptions, configure once, and run with no compiling or allocating."""

from lanewise.layers.activation import Activation
from lanewise.layers.backends import Backend, backend_names, register_backend
from lanewise.layers.elementwise import Elementwise
from lanewise.layers.infos import TensorInfo, ValidRegion
from lanewise.layers.layer import Layer, Status
from lanewise.layers.memory import MemoryManager
from lanewise.layers.normalization import Normalization
from lanewise.layers.operators import FFT, LogSoftmax, Softmax, Sort, TopK
from lanewise.layers.plans import KernelPlan, Plan
from lanewise.layers.pooling import Pooling
from lanewise.layers.products import Convolution, DepthwiseConvolution, FullyConnected
from lanewise.layers.profiler import Profiler
from lanewise.layers.tensors import Tensor
from lanewise.layers.workload import Workload

__all__ = [
    "FFT", "Activation", "Backend", "Convolution", "DepthwiseConvolution", "Elementwise",
    "FullyConnected", "KernelPlan", "Layer", "LogSoftmax", "MemoryManager", "Normalization", "Plan",
    "Pooling", "Profiler", "Softmax", "Sort", "Status", "Tensor", "TensorInfo", "TopK",
    "ValidRegion", "Workload", "backend_names", "register_backend",
]  # fmt: skip
