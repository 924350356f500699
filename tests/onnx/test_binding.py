"""The same code binds inputs and outputs on ONNX Runtime and on `lanewise.onnx`."""

import numpy as np
import pytest

import lanewise as lw
import lanewise.onnx as ours
from tests.support.devices import need_device
from tests.support.model_text import model_of, refused
from tests.support.tools import need_module

TEXT = """(float[n, 2] x, float[2] gain) => (float[n, 2] y, float[n, 2] z) {
    y = Mul(x, gain)
    z = Neg(x)
}"""
CONTENT = model_of(TEXT).SerializeToString()
X, GAIN = np.float32([[1, 2], [3, 4]]), np.float32([10, 100])


def observations(runtime):
    session = runtime.InferenceSession(CONTENT, providers=["CPUExecutionProvider"])
    x, gain, z, seen = X.copy(), GAIN.copy(), np.zeros_like(X), []
    value, binding = runtime.OrtValue.ortvalue_from_numpy(x), session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_input("gain", "cpu", 0, np.float32, gain.shape, gain.ctypes.data)
    binding.bind_output("z", "cpu", 0, 1, z.shape, z.ctypes.data)
    binding.bind_output("y")
    for _ in range(2):
        session.run_with_iobinding(binding)
        seen += [[y.tolist() for y in binding.copy_outputs_to_cpu()], z.tolist()]
        value.update_inplace(x + 1)
        gain *= 2
    y = binding.get_outputs()[1]
    seen += [y.shape(), y.data_type(), y.element_type(), y.device_name(), y.is_tensor()]
    binding.clear_binding_outputs()
    binding.bind_cpu_input("x", X[:1])
    row = runtime.OrtValue.ortvalue_from_shape_and_type([1, 2], np.float32)
    binding.bind_ortvalue_output("y", row)
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    feed = {"x": row, "gain": runtime.OrtValue.ortvalue_from_numpy(GAIN)}
    seen += [row.numpy().tolist(), session.run(["z"], feed)[0].tolist()]
    seen += [result.numpy().tolist() for result in session.run_with_ort_values(None, feed)]
    return [*seen, value.data_ptr() == x.ctypes.data]


def test_it_does_what_onnx_runtime_does():
    assert observations(ours) == observations(need_module("onnxruntime"))


def test_values_stay_on_a_device():
    device = need_device("opencl")
    session = ours.InferenceSession(CONTENT)
    session.model = lw.compile(CONTENT, device)
    binding, z = session.io_binding(), ours.OrtValue.ortvalue_from_numpy(X, "opencl")
    binding.bind_ortvalue_input("x", ours.OrtValue.ortvalue_from_numpy(X, "opencl"))
    binding.bind_cpu_input("gain", GAIN)
    binding.bind_output("y", "opencl")
    binding.bind_ortvalue_output("z", z)
    session.run_with_iobinding(binding)
    assert [value.device_name() for value in binding.get_outputs()] == ["opencl"] * 2
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [X * GAIN, -X])
    with refused(ValueError, "address"):
        binding.bind_input("x", "opencl", 0, np.float32, [2, 2], 4096)


def test_an_output_that_does_not_fit_leaves_the_others():
    session, y = ours.InferenceSession(CONTENT), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_cpu_input("gain", GAIN)
    with refused(ValueError, "no output is bound"):
        session.run_with_iobinding(binding)
    binding.bind_ortvalue_output("y", ours.OrtValue.ortvalue_from_numpy(y))
    binding.bind_ortvalue_output("z", ours.OrtValue.ortvalue_from_numpy(np.zeros((2, 2))))
    with refused(ValueError, "'z' is float32 .* bound to float64"):
        session.run_with_iobinding(binding)
    assert not y.any()


@pytest.mark.parametrize(
    ("kind", "message", "bind"),
    [
        (ValueError, "inputs", lambda binding: binding.bind_cpu_input("y", X)),
        (ValueError, "outputs", lambda binding: binding.bind_output("x")),
        (TypeError, "NumPy array", lambda binding: binding.bind_cpu_input("x", [1.0])),
        (TypeError, "OrtValue", lambda binding: binding.bind_ortvalue_input("x", X)),
        (ValueError, "address 0", lambda binding: binding.bind_input("x", "cpu", 0, 1, [2], 0)),
        (ValueError, "shape must", lambda binding: binding.bind_output("y", buffer_ptr=8)),
    ],
)
def test_refusals(kind, message, bind):
    with refused(kind, message):
        bind(ours.InferenceSession(CONTENT).io_binding())
