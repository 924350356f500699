"""Sets up the other libraries."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lanewise.bench.cases import Call, Contender
from lanewise.runtime.arrays import Host


def torch_peer(prepare: Callable[[Any], Call]) -> Contender:
    """`prepare` is given the torch module."""

    def contender(threads: int) -> Call:
        import torch

        torch.set_num_threads(threads)
        return prepare(torch)

    return contender


def onnxruntime_session(
    model: str | bytes, threads: int, settings: Mapping[str, str] | None = None
) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads this as it is imported.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # A failure is raised too, and would otherwise be told twice.
    for name, value in (settings or {}).items():
        options.add_session_config_entry(name, value)
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def onnx_peer(
    operator: str,
    x: Host,
    outputs: list[Host],
    constants: Mapping[str, Host] | None = None,
    **attributes: Any,
) -> Contender:
    """A prepared session of one node, with its input and outputs bound in advance."""

    def contender(threads: int) -> Call:
        from onnx import helper, numpy_helper

        def describe(name: str, array: Host) -> Any:
            element = helper.np_dtype_to_tensor_dtype(array.dtype)
            return helper.make_tensor_value_info(name, element, array.shape)

        results = {f"y{number}": output for number, output in enumerate(outputs)}
        fixed = constants or {}
        graph = helper.make_graph(
            [helper.make_node(operator, ["x", *fixed], list(results), **attributes)],
            operator,
            [describe("x", x)],
            [describe(name, output) for name, output in results.items()],
            [numpy_helper.from_array(np.asarray(value), name) for name, value in fixed.items()],
        )
        opsets = [helper.make_opsetid("", 13), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        session = onnxruntime_session(model.SerializeToString(), threads)
        binding = session.io_binding()
        binding.bind_cpu_input("x", x)
        for name, output in results.items():
            binding.bind_output(name, "cpu", 0, output.dtype.type, output.shape, output.ctypes.data)

        def call() -> Any:
            session.run_with_iobinding(binding)
            return outputs[0] if len(outputs) == 1 else outputs

        return call

    return contender
