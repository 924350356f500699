"""The peers that run a model. Each keeps floats in float32, and returns its outputs in order."""

from __future__ import annotations

import ctypes
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from lanewise.api.models.compiling import is_litert
from lanewise.bench.models.accuracy import largest_error
from lanewise.bench.models.inputs import Feed
from lanewise.bench.peers import onnxruntime_session
from lanewise.runtime.arrays import Host

Inference: TypeAlias = Callable[[], Sequence[Host]]


class EngineRequest(NamedTuple):
    path: Path
    feed: Feed
    outputs: list[str]
    threads: int


def _onnxruntime(task: EngineRequest) -> Inference:
    session = onnxruntime_session(str(task.path), task.threads)
    return lambda: session.run(task.outputs, task.feed)


def nearest_answer(
    task: EngineRequest, usual: Sequence[Host], ours: Sequence[Host]
) -> Sequence[Host]:
    """ONNX Runtime's `usual` answer for a quantized model, or its careful one if that is nearer.

    By default its byte products saturate on a CPU without VNNI. It also rounds activations where
    the file allows that, which we do on most CPUs but not on all.
    """
    import onnx

    model = onnx.load(task.path)
    for node in model.graph.node:
        for attribute in node.attribute:
            if (node.op_type, attribute.name) == ("MatMulNBits", "accuracy_level"):
                attribute.i = 0
    exact_bytes = {"session.x64quantprecision": "1"}
    session = onnxruntime_session(model.SerializeToString(), task.threads, exact_bytes)
    careful: Sequence[Host] = session.run(task.outputs, task.feed)
    return min(usual, careful, key=lambda answer: largest_error(ours, answer))


def _litert(task: EngineRequest) -> Inference:
    """With its default delegate, XNNPACK."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_path=str(task.path), num_threads=task.threads)
    ports = {port["name"]: port["index"] for port in interpreter.get_input_details()}
    for name, array in task.feed.items():
        interpreter.resize_tensor_input(ports[name], array.shape)
    interpreter.allocate_tensors()
    outputs = [port["index"] for port in interpreter.get_output_details()]

    def infer() -> list[Host]:
        for name, array in task.feed.items():
            interpreter.set_tensor(ports[name], array)
        interpreter.invoke()
        return list(map(interpreter.get_tensor, outputs))

    return infer


def _openvino(task: EngineRequest) -> Inference:
    # Importing OpenVINO reports usage through this module, and does without it if it is missing.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    core = openvino.Core()
    model = core.read_model(task.path)
    model.reshape({name: openvino.PartialShape(array.shape) for name, array in task.feed.items()})
    settings = {
        "INFERENCE_NUM_THREADS": task.threads,
        "INFERENCE_PRECISION_HINT": "f32",  # The default is bfloat16 where the CPU has it.
        "PERFORMANCE_HINT": "LATENCY",
        # Pinning would also move the calling thread, which the other engines share.
        "ENABLE_CPU_PINNING": False,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    for name, array in task.feed.items():
        request.get_tensor(name).data[...] = array
    return lambda: request.infer(share_outputs=True).to_tuple()


# The `mnnconvert` script reports usage, so this calls the converter behind it.
_MNN_CONVERT = "import sys, _tools; _tools.mnnconvert(['mnnconvert', *sys.argv[1:]])"
_MNN_TRIAL = """
import pickle, sys
from lanewise.bench.models.engines import converted_mnn
converted_mnn(pickle.load(sys.stdin.buffer))()
"""


def _mnn(task: EngineRequest) -> Inference:
    """MNN can crash on a model that it does not support, so a child process tries it first."""
    with tempfile.TemporaryDirectory() as folder:
        converted = task._replace(path=Path(folder) / "model.mnn")
        arguments = ["-f", "ONNX", "--modelFile", str(task.path), "--MNNModel", str(converted.path)]
        command = [sys.executable, "-c", _MNN_CONVERT, *arguments]
        subprocess.run(command, capture_output=True, check=False)
        if not converted.path.exists():
            raise RuntimeError("its converter refuses the model")
        command = [sys.executable, "-c", _MNN_TRIAL]
        trial = subprocess.run(command, input=pickle.dumps(converted), capture_output=True)
        if trial.returncode:
            raise RuntimeError("it cannot run the converted model")
        with _without_native_output():
            inference = converted_mnn(converted)
            inference()
        return inference


def converted_mnn(task: EngineRequest) -> Inference:
    from MNN import expr, nn

    settings = {"backend": 0, "precision": "high", "numThread": task.threads}
    runtime = nn.create_runtime_manager((settings,))
    module = nn.load_module_from_file(
        str(task.path),
        list(task.feed),
        task.outputs,
        runtime_manager=runtime,
        shape_mutable=False,
        thread_num=task.threads,
    )
    variables = []
    for array in task.feed.values():
        is_float = array.dtype.kind == "f"
        narrow = array.astype(np.float32 if is_float else np.int32)  # MNN has no 64-bit types.
        element = expr.float if is_float else expr.int
        variables.append(expr.const(narrow, list(array.shape), expr.NCHW, element))

    # What `read` returns is a view, so its variable and the runtime must outlive the call.
    alive = {"runtime": runtime}

    def infer() -> list[Host]:
        alive["results"] = [expr.convert(result, expr.NCHW) for result in module.forward(variables)]
        if len(alive["results"]) != len(task.outputs):
            raise RuntimeError("it gives no results")
        return [result.read() for result in alive["results"]]

    return infer


@contextmanager
def _without_native_output() -> Iterator[None]:
    """MNN describes the CPU on C's standard output, which would spoil a JSON report."""
    sys.stdout.flush()
    saved = os.dup(1)
    try:
        with open(os.devnull, "wb") as sink:
            os.dup2(sink.fileno(), 1)
        yield
    finally:
        ctypes.CDLL("ucrtbase" if os.name == "nt" else None).fflush(None)
        os.dup2(saved, 1)
        os.close(saved)


REFERENCE = "onnxruntime"
# The first of each is the one whose answers every other engine's are compared with.
_ONNX_PEERS: dict[str, Callable[[EngineRequest], Inference]] = {
    REFERENCE: _onnxruntime,
    "openvino": _openvino,
    "MNN": _mnn,
}
_LITERT_PEERS: dict[str, Callable[[EngineRequest], Inference]] = {
    "ai_edge_litert": _litert,
    "openvino": _openvino,
}


def peers_for(path: Path) -> dict[str, Callable[[EngineRequest], Inference]]:
    """By the name of the module, whether or not it is installed."""
    return _LITERT_PEERS if is_litert(path) else _ONNX_PEERS


def installed() -> list[str]:
    return [name for name in _ONNX_PEERS | _LITERT_PEERS if find_spec(name)]
