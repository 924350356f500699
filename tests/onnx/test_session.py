"""The same code runs on ONNX Runtime and on `lanewise.onnx`."""

import numpy as np
import pytest
from onnx import helper

import lanewise.onnx as ours
from lanewise.runtime import threads as pool
from tests.support.model_text import model_of, refused
from tests.support.tools import need_module

TEXT = """(float[batch, 2] x, int64[?] i, float[1] gain) => (float[batch, 2] y, float[?, 2] z) {
    y = Mul(x, gain)
    z = Gather(x, i)
}"""
FEED = {"x": np.float32([[1, 2], [3, 4]]), "i": np.array([1])}


def content():
    model = model_of(TEXT, gain=np.float32([2]))
    model.producer_name, model.model_version, model.doc_string = "a test", 3, "two outputs"
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    helper.set_model_props(model, {"character": "a\nb"})
    return model.SerializeToString()


def observations(runtime):
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.execution_mode = runtime.ExecutionMode.ORT_SEQUENTIAL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = [("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
    session = runtime.InferenceSession(content(), sess_options=options, providers=providers)
    ports = [*session.get_inputs(), *session.get_outputs(), *session.get_overridable_initializers()]
    meta = session.get_modelmeta()
    runs = [
        session.run(None, FEED),
        session.run([], FEED, runtime.RunOptions()),
        session.run(["z", "y"], {**FEED, "gain": np.float32([5])}),
        session.run(output_names=["z"], input_feed={"x": [[1, 2]], "i": [0]}),
    ]
    return [
        [(port.name, port.type, port.shape) for port in ports],
        [
            meta.producer_name,
            meta.graph_name,
            meta.version,
            meta.description,
            meta.custom_metadata_map,
        ],
        [(type(run), [(x.dtype, x.tolist()) for x in run]) for run in runs],
        [session.get_providers(), session.get_session_options().intra_op_num_threads],
        ["CPUExecutionProvider" in runtime.get_available_providers()],
    ]


def test_it_answers_as_onnx_runtime_does():
    assert observations(ours) == observations(need_module("onnxruntime"))


@pytest.mark.parametrize(("way", "key"), [("name", "batch"), ("denotation", "data_batch")])
def test_free_dimension_overrides(way, key, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(content())
    options = ours.SessionOptions()
    getattr(options, f"add_free_dimension_override_by_{way}")(key, 2)
    getattr(options, f"add_free_dimension_override_by_{way}")("unused", 7)
    session = ours.InferenceSession(path, options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [2, 2]


def test_a_thread_count_is_for_one_session(threads, monkeypatch):
    def limit(*_):
        return [np.array(pool._get_thread_local(pool._limit_key) or 0)]

    threads(3)
    options, sessions = ours.SessionOptions(), []
    for options.intra_op_num_threads in (1, 2, 0):
        sessions.append(ours.InferenceSession(content(), options))
        monkeypatch.setattr(sessions[-1].model, "named_results", limit)
    assert [session.run(None, FEED)[0] for session in sessions] == [1, 2, 0]
    assert pool.get_num_threads() == 3


def test_a_provider_that_is_not_here_is_passed_over():
    with pytest.warns(UserWarning, match="CoreML"):
        session = ours.InferenceSession(content(), providers=["CoreMLExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_refusals():
    session = ours.InferenceSession(content())
    with refused(ValueError, "output_names"):
        session.run(["w"], FEED)
    with refused(RuntimeError, "terminate"):
        session.run(None, FEED, ours.RunOptions(terminate=True))
    with refused(TypeError, "providers"):
        ours.InferenceSession(content(), providers="CPUExecutionProvider")


def test_the_backend_is_exported():
    assert ours.backend.run_node(helper.make_node("Neg", ["x"], ["y"]), [np.float32([1])])[0] == -1
