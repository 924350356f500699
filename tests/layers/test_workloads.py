import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lanewise as lw
from lanewise import layers
from lanewise.layers import FFT, LogSoftmax, Softmax, Sort, Tensor, TensorInfo, TopK
from lanewise.runtime.devices import Device
from tests.support.fourier import signal
from tests.support.fusion import assert_same
from tests.support.guard import guarded

axes = st.sampled_from([-1, 0, 1, 2, (0, 1), (0, 0), 1.0])
betas = st.sampled_from([1.0, 1.0, -2.0, 0, np.nan, "1"])
any_layer = st.one_of(
    st.builds(Softmax, betas, axes, pad_rows=st.booleans()),
    st.builds(LogSoftmax, betas, axes, pad_rows=st.booleans()),
    st.builds(Sort, axes, descending=st.booleans(), indices=st.booleans()),
    st.builds(TopK, st.integers(-1, 4), axes),
    st.builds(FFT, st.sampled_from([None, 0, 6]), axes, inverse=st.booleans(), real=st.booleans()),
)
any_info = st.builds(
    TensorInfo,
    st.lists(st.sampled_from([0, 1, 3, 3, 16, 27]), max_size=3),
    st.sampled_from(["float32", "float32", "float16", "uint8", "int16", "complex64", "bool"]),
    st.sampled_from([None, lw.Quantization(0.5, 3), lw.Quantization(1 / 256)]),
    padding=st.sampled_from([0, 0, 5, 13]),
    resizable=st.booleans(),
)


def results_of(layer, info, given, backend, x):
    src, dst = Tensor(info), [Tensor(output_info) for output_info in given]
    workload = layer.configure(src, *dst, backends=backend)
    for tensor in (src, *dst):
        tensor.allocate()
    src.write(x)
    workload.run()
    return [tensor.read() for tensor in dst]


@settings(max_examples=400)
@given(any_layer, any_info, st.data())
def test_validate_and_configure_agree(layer, info, data):
    given = [data.draw(st.sampled_from([None, None, info]) | any_info) for _ in layer.outputs]
    x = np.random.default_rng(0).integers(0, 9, info.shape).astype(info.dtype)
    if not (status := layer.validate(info, *given)):
        with pytest.raises(ValueError) as caught:
            results_of(layer, info, given, "cpu", x)
        assert status.reason in str(caught.value)
        return
    pairs = (results_of(layer, info, given, backend, x) for backend in ("cpu", "reference"))
    for result, expected in zip(*pairs, strict=True):
        if isinstance(layer, Softmax) and result.dtype.kind in "iu":
            np.testing.assert_allclose(result, expected, atol=1)
        else:
            assert_same(result, expected, of_largest=True)


@pytest.mark.parametrize(
    "layer", [Sort(0, indices=True), TopK(3), FFT(real=True), Softmax(axis=0, pad_rows=True)]
)
def test_on_a_device(gpu, layer):
    x, given = signal((5, 30), "f4"), [None] * len(layer.outputs)
    results = (
        results_of(layer, TensorInfo(x.shape, "f4"), given, backend, x)
        for backend in (gpu.kind, "reference")
    )
    assert_same(*map(tuple, results), of_largest=True)


def test_a_chain_across_backends_sees_imported_memory(gpu):
    frame = signal((4, 40), "f4")
    src, middle, dst = Tensor(TensorInfo((4, 33), "f4")), Tensor(), Tensor()
    first, second = (
        Sort().configure(src, middle),
        Softmax().configure(middle, dst, backends=[gpu.kind]),
    )
    src.import_memory(frame[:, :33])
    middle.allocate()
    dst.import_memory((wide := np.full((4, 35), 7, "f4"))[:, :33])
    for _ in range(2):
        frame *= 2
        first.run()
        second.run()
        np.testing.assert_allclose(wide[:, :33], lw.softmax(np.sort(frame[:, :33])), 1e-5)
    assert (src.info.padding, src.info.resizable) == (7, False) and (wide[:, 33:] == 7).all()


@pytest.mark.parametrize("width", [1, 9, 27, 100, 353, 781, 70_001])
def test_padded_rows_are_whole_vectors_and_no_more(width):
    src, dst = Tensor(TensorInfo((3, width), "f4")), Tensor()
    workload = Softmax(pad_rows=True).configure(src, dst)
    x, out = (guarded(np.full(tensor.info.padded_shape, np.nan, "f4")) for tensor in (src, dst))
    x[:, :width] = 1
    src.import_memory(x[:, :width])
    dst.import_memory(out)
    workload.run()
    assert np.allclose(out[:, :width], 1 / width) and not out[:, width:].any()


@pytest.mark.parametrize(
    "layer, shape",
    [
        (Softmax(), (64, 1000)), (Softmax(), (2, 300_000)), (Softmax(axis=0), (700, 40)),
        (Sort(indices=True), (100, 100)), (Sort(indices=True), (1, 300_000)),
        (TopK(50), (3, 200_000)), (FFT(), (50, 60)), (FFT(real=True), (1, 2 * 40_009)),
    ],
)  # fmt: skip
def test_a_run_compiles_and_allocates_nothing(layer, shape):
    src, dst = Tensor(TensorInfo(shape, "f8")), [Tensor() for _ in layer.outputs]
    workload = layer.configure(src, *dst)
    src.import_memory(signal(shape, "f8").round(2))
    for tensor in dst:
        tensor.allocate()
    before = lw.cache_info()
    tracemalloc.start()
    for _ in range(5):
        workload.run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1024 and lw.cache_info() == before and not workload.memory.misses


def test_workloads_share_scratch_and_are_profiled():
    memory, workloads, alone = layers.MemoryManager(), [], []
    for length in (2000, 5000, 3000):
        tensor = Tensor(TensorInfo((9, length), "f4"))
        alone.append(Softmax().configure(tensor, tensor).memory.nbytes)
        workloads.append(
            (Softmax().configure(tensor, tensor, memory=memory, name=str(length)), tensor)
        )
        tensor.allocate()
    assert memory.nbytes == max(alone) > 0
    with layers.Profiler() as profiler:
        for workload, tensor in workloads:
            workload.run()
            assert np.allclose(tensor.read().sum(1), 1)
    workload.run()
    assert [event[:2] for event in profiler.events] == [
        (n, "cpu") for n in ("2000", "5000", "3000")
    ]
    assert "5000 on cpu: 1 runs" in str(profiler) and profiler.events[0].seconds > 0


def test_backends_are_tried_in_order(monkeypatch):
    class Doubles(layers.Backend):
        name = "doubles"

        def refusal(self, layer, infos):
            return "" if infos[0].dtype == "float64" else "the dtype must be float64"

        def compile(self, layer, infos, memory):
            return lambda x, out: np.copyto(out, np.sort(x))

    monkeypatch.setattr(layers.backends, "_registry", dict(layers.backends._registry))
    layers.register_backend(Doubles())
    assert results_of(Sort(), TensorInfo(3, "f8"), [None], "doubles", [3, 1, 2])[0].tolist() == [
        1,
        2,
        3,
    ]
    src, dst = Tensor(TensorInfo(3, "f4")), Tensor()
    with pytest.raises(ValueError, match=r"(?s)doubles: the dtype.*metal: backend is"):
        Sort().configure(src, dst, backends=["doubles", "metal"])
    assert dst.info.is_empty
    assert (
        Sort().configure(src, dst, backends=["doubles", "reference", "cpu"]).backend == "reference"
    )


@pytest.mark.parametrize("layer, dtype", [(Sort(indices=True), "f8"), (FFT(), "c8")], ids=repr)
def test_scratch_counts_against_a_devices_limit(gpu, monkeypatch, layer, dtype):
    info = TensorInfo(30_011, dtype)
    assert layer.validate(info, backend=gpu)
    monkeypatch.setattr(gpu.backend, "largest_array", info.nbytes + 1000)
    assert "at most" in layer.validate(info, backend=gpu).reason


def test_writing_changes_no_integer():
    (tensor := Tensor(TensorInfo(2, "int8"))).allocate()
    tensor.write([-128, 127])
    for values in ([1, 200], np.uint8([1, 200])):
        with pytest.raises(ValueError, match="holds 200"):
            tensor.write(values)
    assert tensor.read().tolist() == [-128, 127]


def test_misuse_is_named():
    src, dst, x = Tensor(TensorInfo((4, 27), "f4")), Tensor(), np.ones((4, 27), "f4")
    with pytest.raises(lw.Error, match="no shape"):
        dst.allocate()
    workload = Softmax(pad_rows=True).configure(src, dst)
    for words, call in [
        ("src is not allocated", workload.run),
        ("no memory", src.read),
        ("padding of 0", lambda: src.import_memory(x)),
        ("dtype", lambda: src.import_memory(x.astype("f8"))),
        ("shape", lambda: src.import_memory(x[1:])),
        ("in rows", lambda: src.import_memory(np.asfortranarray(x))),
        ("padding of 0", lambda: src.import_memory(np.ones((4, 32), "f4")[:, 5:])),
    ]:
        with pytest.raises(lw.Error, match=words):
            call()
    assert src.info.resizable


@pytest.mark.parametrize("backend", ["cpu", "own"])
def test_a_devices_pitched_memory_keeps_its_gaps(gpu, backend):
    whole = lw.to_device(np.full((3, 8), 7, "f4"), gpu)
    src, dst = Tensor(TensorInfo((3, 4), "f4")), Tensor(TensorInfo((3, 4), "f4"))
    dst.import_memory(lw.Array(replace(whole.data, shape=(3, 4))))
    workload = Softmax().configure(src, dst, backends=gpu if backend == "own" else backend)
    src.allocate()
    dst.write(np.ones((3, 4), "f4"))
    workload.run()
    assert whole.numpy().tolist() == [[0.25] * 4 + [7] * 4] * 3


def test_a_device_is_one_backend():
    with pytest.raises(ValueError, match="opencl:7"):
        Softmax().configure(Tensor(TensorInfo((3,), "f4")), Tensor(), backends=Device("opencl", 7))


@pytest.mark.parametrize("layer", [Softmax(), Softmax(pad_rows=True), Sort(0), TopK(2), FFT()])
def test_a_kernel_writes_straight_to_padded_results(layer):
    source = TensorInfo((6, 20), "f4", padding=4)
    results = [
        TensorInfo(result.shape, result.dtype, padding=12)
        for result in layer.results(source, [TensorInfo()] * len(layer.outputs))
    ]
    executable = layers.backends._executable(layer, [source, *results], Device("cpu").target)
    assert len(executable.calls) == 1 and executable.arena_bytes == 0


@pytest.mark.parametrize("layer", [Sort(indices=True), TopK(1), Softmax(axis=0, pad_rows=True)])
def test_a_run_on_a_device_allocates_nothing(gpu, monkeypatch, layer):
    x = signal((3, 5000) if isinstance(layer, Sort) else (7, 1), "f4")
    source = TensorInfo(x.shape, "f4")
    given = layer.results(source, [TensorInfo()] * len(layer.outputs))
    for info in given:
        info.padding = 15
    src, dst = Tensor(source), [Tensor(info) for info in given]
    workload = layer.configure(src, *dst, backends=gpu)
    for tensor in (src, *dst):
        tensor.allocate()
    src.write(x)
    with monkeypatch.context() as patch:
        patch.setattr(gpu.backend, "allocate", None)
        workload.run()
    expected = results_of(layer, source, given, "reference", x)
    assert_same(tuple(tensor.read() for tensor in dst), tuple(expected), of_largest=True)
