"""ONNX Runtime's spellings, and ONNX's backend API."""

import importlib
from typing import TYPE_CHECKING

from lanewise.onnx.binding import IOBinding
from lanewise.onnx.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    set_default_logger_severity,
)
from lanewise.onnx.providers import get_available_providers, get_device
from lanewise.onnx.session import InferenceSession, NodeArg
from lanewise.onnx.values import OrtValue

__all__ = [
    "ExecutionMode", "ExecutionOrder", "GraphOptimizationLevel", "IOBinding", "InferenceSession",
    "NodeArg", "OrtValue", "RunOptions", "SessionOptions", "backend", "disable_telemetry_events",
    "get_available_providers", "get_device", "set_default_logger_severity",
]  # fmt: skip

if TYPE_CHECKING:
    from lanewise.onnx import backend
else:

    def __getattr__(name):
        """The backend is loaded on first use, since a session needs none of what it imports."""
        if name != "backend":
            raise AttributeError(f"module 'lanewise.onnx' has no attribute {name!r}")
        return importlib.import_module("lanewise.onnx.backend")
