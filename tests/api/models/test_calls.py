"""What a model takes and gives."""

import copy
import os
import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import lanewise as lw
from tests.support.devices import need_device
from tests.support.model_text import model_of, refused
from tests.support.tools import need_module

WEIGHTS = np.random.default_rng(0).integers(-4, 5, (4, 3)).astype(np.float32)
DENSE = """(float[batch, 4] x, float[batch, 3] bias) => (float[batch, 3] y) {
    product = MatMul(x, w)
    sum = Add(product, bias)
    y = Relu(sum)
}"""


@pytest.fixture(scope="module")
def dense():
    return lw.compile(model_of(DENSE, w=WEIGHTS))


def case(batch=5):
    """Whole numbers, so that the result is exact."""
    random = np.random.default_rng(batch)
    x, bias = (random.integers(-9, 9, (batch, width)).astype(np.float32) for width in (4, 3))
    return x, bias, np.maximum(x @ WEIGHTS + bias, 0)


def identity(element):
    return lw.compile(model_of(f"({element}[n] x) => ({element}[n] y) {{ y = Identity(x) }}"))


def test_sources(tmp_path):
    proto, (x, bias, y) = model_of(DENSE, w=WEIGHTS), case()
    (path := tmp_path / "any.name").write_bytes(content := proto.SerializeToString())
    for source in (proto, content, bytearray(content), path, str(path)):
        assert np.array_equal(lw.compile(source)(x, bias), y)


def test_by_position_and_by_name(dense):
    x, bias, y = case()
    for result in (
        dense(x, bias=bias),
        dense(bias=bias, x=x),
        dense.run({"bias": bias, "x": x})["y"],
    ):
        assert np.array_equal(result, y)
    assert [(port.name, port.shape, port.dtype) for port in dense.outputs] == [
        ("y", ("batch", 3), "f4")
    ]
    for arguments, named, message in [
        ((x,), {}, "missing.*bias"),
        ((x, bias, x), {}, "3 arrays"),
        ((x, bias), {"x": x}, "twice"),
        ((), {"x": x, "offset": bias}, "'offset' is not among"),
    ]:
        with refused(TypeError, message):
            dense(*arguments, **named)
    with refused(TypeError, "must map names"):
        dense.run([x, bias])


def test_any_layout(dense):
    x, bias, y = case()
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    spread, backwards = x.repeat(2, 1)[:, ::2], x[::-1].copy()[::-1]
    layouts = [x, np.asfortranarray(x), spread, backwards, unaligned, x.astype(">f4"), x.tolist()]
    for given in 2 * layouts:  # The second turn may take the quick path.
        result = dense(given, bias)
        assert type(result) is np.ndarray and np.array_equal(result, y)
    assert np.array_equal(dense(np.broadcast_to(x[0], (5, 4)), bias), dense(x[[0] * 5], bias))


def test_results_are_the_callers():
    text = """(float[4, 3] x) => (x, same, view, w, copy, twice, twice) {
        same = Identity(x)
        view = Flatten(x)
        copy = Identity(w)
        twice = Add(x, x)
    }"""
    model, x = lw.compile(model_of(text, w=WEIGHTS)), WEIGHTS + 1
    for _ in range(3):
        for result, expected in zip(
            model(x), [x, x, x, WEIGHTS, WEIGHTS, 2 * x, 2 * x], strict=True
        ):
            assert np.array_equal(result, expected)
            result[...] = -77
        assert np.array_equal(x, WEIGHTS + 1)


def test_a_scatter_leaves_its_input():
    text = "(float[n] x, int64[1] i, float[1] new) => (y) { y = ScatterElements(x, i, new) }"
    x = np.zeros(3, np.float32)
    assert lw.compile(model_of(text))(x, [1], [5]).tolist() == [0, 5, 0] and not x.any()


@pytest.mark.parametrize(
    ("element", "given"),
    [
        ("float", np.array([0.5, 3])),
        ("float", np.array([2**24, -3])),
        ("float", np.array([True, False])),
        ("int32", np.array([-(2**31), 7])),
        ("int64", np.array([2**63 - 1], np.uint64)),
        ("uint8", [0, 255]),
        ("bool", [0, 1]),
        ("int64", []),
    ],
)
def test_conversions(element, given):
    model = identity(element)
    assert model(given).tolist() == list(given) and model(given).dtype == model.inputs[0].dtype


@pytest.mark.parametrize(
    ("element", "given", "kind"),
    [
        ("int64", np.array([1.0]), TypeError),
        ("int64", [1.5], TypeError),
        ("uint8", np.array([1]), TypeError),
        ("float", np.array([1j]), TypeError),
        ("float", ["one"], TypeError),
        ("float", [None], TypeError),
        ("float", np.ma.masked_array([1.0]), TypeError),
        ("float", [[1], [2, 3]], ValueError),
        ("float", np.array([2**24 + 1]), ValueError),
        ("double", np.array([2**63 - 1]), ValueError),
        ("float16", np.array([-(2**63)]), ValueError),
        ("int32", np.array([2**31]), ValueError),
        ("int64", np.array([2**63], np.uint64), ValueError),
        ("uint8", [-1], ValueError),
        ("bool", [2], ValueError),
        ("float", np.ones((2, 2), np.float32), ValueError),
    ],
)
def test_refused_conversions(element, given, kind):
    with refused(kind, "the input 'x'"):
        identity(element)(given)


def test_torch(dense):
    torch, (x, bias, y) = need_module("torch"), case()
    result = dense(x, torch.from_numpy(bias.T.copy()).T)
    assert isinstance(result, torch.Tensor) and np.array_equal(result, y)
    halves = torch.arange(3, dtype=torch.bfloat16)
    assert torch.equal(identity("bfloat16")(halves), halves)
    with refused(ValueError, "'x' requires grad"):
        dense(torch.tensor(x, requires_grad=True), bias)


def test_dlpack(dense):
    class Foreign:
        def __dlpack__(self, **options):
            return x.__dlpack__(**options)

        def __dlpack_device__(self):
            return x.__dlpack_device__()

    x, bias, y = case()
    assert np.array_equal(dense(Foreign(), bias), y)
    assert isinstance(result := dense(lw.to_device(x), bias), lw.Array)
    assert np.array_equal(result.numpy(), y)


def test_dask(dense):
    arrays, (x, bias, y) = need_module("dask") and need_module("dask.array"), case()
    result = dense(arrays.from_array(x.astype(np.float64), chunks=2), bias)
    bias[...] = 0
    assert isinstance(result, arrays.Array) and (result.shape, result.dtype) == (y.shape, y.dtype)
    assert np.array_equal(result.compute(), y)
    with refused(ValueError, "node"):
        dense(arrays.ones((2, 4)), bias)
    nonzero = lw.compile(model_of("(float[n] x) => (y) { y = NonZero(x) }"))(arrays.arange(3.0))
    assert np.isnan(nonzero.shape[1]) and nonzero.compute().tolist() == [[1, 2]]


def test_another_device(dense, monkeypatch):
    device, (x, bias, y) = need_device("opencl"), case()
    model = lw.compile(model_of(DENSE, w=WEIGHTS), device)
    assert type(result := model(x, bias)) is np.ndarray and np.array_equal(result, y)
    assert np.array_equal(model(lw.to_device(x.astype(np.float64), device), bias).numpy(), y)
    placed = lw.to_device(x, device)
    with monkeypatch.context() as patch:
        patch.setattr(type(device.backend), "read", None)
        result = model(placed, bias)
    assert result.device == device and np.array_equal(result.numpy(), y)
    with refused(ValueError, "'x' is on opencl"):
        dense(placed, bias)


def test_shapes():
    proto = model_of(DENSE, w=WEIGHTS)
    for shapes in ({"batch": 5}, {"x": (5, 4), "bias": [np.int64(5), None]}):
        model = lw.compile(proto, shapes=shapes)
        assert [port.shape for port in (*model.inputs, *model.outputs)] == [(5, 4), (5, 3), (5, 3)]
        assert np.array_equal(model(*case()[:2]), case()[2])
        with refused(ValueError, r"\(2, 4\), but must have \(5, 4\)"):
            model(*case(2)[:2])
    for shapes in (
        {"rows": 1},
        {"x": 1},
        {"x": (1, 5)},
        {"x": (1,)},
        {"batch": -1},
        {"batch": 1.5},
    ):
        with refused(ValueError, "shapes"):
            lw.compile(proto, shapes=shapes)


def test_outputs():
    proto, (x, bias, y) = model_of(DENSE, w=WEIGHTS), case()
    results = lw.compile(proto, outputs=["y", "product"]).run({"x": x, "bias": bias})
    assert list(results) == ["y", "product"]
    assert np.array_equal(results["y"], y) and np.array_equal(results["product"], x @ WEIGHTS)
    for outputs, kind in [
        (["z"], ValueError),
        ([], ValueError),
        ([["y"]], TypeError),
        (3, TypeError),
    ]:
        with refused(kind, "outputs"):
            lw.compile(proto, outputs=outputs)


def test_an_initializer_that_is_an_input_can_be_overridden():
    text = "(float[k] gain, float[n] x) => (y) { y = Mul(x, gain) }"
    model = lw.compile(model_of(text, gain=np.float32([2])))
    assert [port.name for port in (*model.inputs, *model.optional_inputs)] == ["x", "gain"]
    for model in (model, pickle.loads(pickle.dumps(model))):  # noqa: B020
        assert model([1, 2], gain=[3, 4]).tolist() == [3, 8]
        assert model.run({"gain": [5], "x": [1, 2]})["y"].tolist() == [5, 10]
        assert model([1, 2]).tolist() == [2, 4]


def test_pickling_takes_external_data_along(tmp_path):
    path, (x, bias, y) = tmp_path / "model.onnx", case()
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(model_of(DENSE, w=WEIGHTS), path, **options)
    model = lw.compile(path, shapes={"batch": 5})
    (tmp_path / "weights").unlink()
    path.unlink()
    for other in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert other.inputs == model.inputs and np.array_equal(other(x, bias), y)


def test_threads():
    model = lw.compile(model_of(DENSE, w=WEIGHTS))

    def check(turn):
        x, bias, y = case([0, 1, 2, 7, 40_000][turn % 5])
        return np.array_equal(model(x, bias), y)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(check, range(100)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_plan_while_its_parent_was_planning(dense):
    from lanewise.frontends.models.routes import planning_lock

    x, bias, _ = case(40_000)
    dense(x, bias)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(planning_lock().acquire).result()
        if not (child := os.fork()):
            signal.alarm(60)
            try:
                os._exit(
                    not np.array_equal(dense(x, bias[:1]), np.maximum(x @ WEIGHTS + bias[0], 0))
                )
            finally:
                os._exit(2)
        pool.submit(planning_lock().release).result()
    assert os.waitpid(child, 0)[1] == 0


def test_profile_and_explain(dense):
    x, bias, _ = case()
    profile = dense.profile(x, bias=bias)
    assert "MatMul -> product" in [name for kernel in profile.kernels for name in kernel.nodes]
    assert "GFLOP/s" in str(profile) and "kernel 1" in lw.explain(dense, x, bias).plan
