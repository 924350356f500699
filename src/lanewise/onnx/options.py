"""ONNX Runtime's options. Those that only tune its own engine are accepted, and change nothing."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum

from lanewise.api.models.compiling import checked_size
from lanewise.ir.errors import ArgumentError


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True)
class SessionOptions:
    """`intra_op_num_threads` and the overrides of free dimensions take effect."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    sizes_by_name: dict[str, int] = field(default_factory=dict)
    sizes_by_denotation: dict[str, int] = field(default_factory=dict)
    _entries: dict[str, str] = field(default_factory=dict)

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        self.sizes_by_name[name] = checked_size(value, f"the override gives {name!r}")

    def add_free_dimension_override_by_denotation(self, denotation: str, value: int) -> None:
        size = checked_size(value, f"the override gives {denotation!r}")
        self.sizes_by_denotation[denotation.lower()] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


@dataclass(slots=True)
class RunOptions:
    """`terminate` is read as a run starts."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


def set_default_logger_severity(level: int) -> None:
    """lanewise logs nothing."""


def disable_telemetry_events() -> None:
    """lanewise sends none."""


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise ArgumentError(f"the options have no entry {key!r}: those added are {list(entries)}")
    return entries[key]
