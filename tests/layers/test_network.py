"""The contract of every layer, on those of a neural network."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lanewise as lw
from lanewise import layers
from lanewise.codegen.targets import Target
from lanewise.layers import (
    Activation,
    Convolution,
    DepthwiseConvolution,
    Elementwise,
    FullyConnected,
    Normalization,
    Pooling,
    Tensor,
    TensorInfo,
)
from tests.layers.harness import Data, assert_stands_for, check, configured, run, sample
from tests.support.devices import need_device
from tests.support.guard import guarded

FILTERS = np.random.default_rng(1).normal(size=(8, 3, 3, 8)).astype("float32")
BATCH_NORM = Normalization("batch", mean=FILTERS[0, 0, 0], variance=np.full(8, 2.0))
LAYERS = [
    Convolution(FILTERS, padding="same", activation="relu"),
    DepthwiseConvolution(FILTERS[:1], stride=2),
    FullyConnected(FILTERS[:, 0, 0]),
    Pooling("average", 2),
    Normalization("instance"),
    Activation("gelu"),
    Elementwise("multiply"),
]
on_every_layer = pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: type(layer).__name__)


def sources_for(layer, dtype="float32", shape=(2, 7, 9, 8)):
    random = np.random.default_rng(0)
    return [sample(random, shape, dtype) for _ in layer.inputs]


@on_every_layer
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_run_compiles_and_allocates_nothing(layer, dtype):
    dst_info = TensorInfo(quantization=lw.Quantization(0.1))
    workload, dst = configured(layer, sources_for(layer, dtype), dst_info)
    before = lw.cache_info()
    tracemalloc.start()
    workload.run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1024 and lw.cache_info() == before and not workload.memory.misses
    assert dst.read().any()


@on_every_layer
def test_a_run_on_a_device_allocates_nothing(layer, monkeypatch):
    device, sources = need_device("opencl"), sources_for(layer)
    workload, dst = configured(layer, sources, backend=device)
    with monkeypatch.context() as patch:
        patch.setattr(device.backend, "allocate", None)
        workload.run()
    assert_stands_for(Data(dst.read()), run(layer, sources, backend="reference").reals)


@on_every_layer
def test_the_gaps_in_imported_memory_are_left_alone(layer):
    sources = sources_for(layer)
    tensors, dst = [Tensor(source.info) for source in sources], Tensor()
    workload = layer.configure(*tensors, dst)
    for tensor, source in zip(tensors, sources, strict=True):
        pitched = guarded(np.full((2, 7, 9, 11), np.nan, "float32"))
        pitched[..., :8] = source.array
        tensor.import_memory(pitched[..., :8])
    whole = guarded(np.full((*dst.info.shape[:-1], 13), 7, "float32"))
    dst.import_memory(whole[..., :8])
    workload.run()
    assert (whole[..., 8:] == 7).all()
    assert_stands_for(Data(whole[..., :8]), run(layer, sources, backend="reference").reals)


@on_every_layer
def test_an_empty_batch(layer):
    sources = sources_for(layer, shape=(0, 7, 9, 8))
    assert (
        len(run(layer, sources).array) == len(run(layer, sources, backend="reference").array) == 0
    )


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize(
    "layer", [Activation("linear", 0.5, 1), Elementwise(), BATCH_NORM], ids=repr
)
def test_in_place(layer, dtype, backend):
    sources = sources_for(layer, dtype, (3, 7, 9, 8))
    tensors = [Tensor(source.info) for source in sources]
    workload = layer.configure(*tensors, tensors[-1], backends=need_device(backend))
    for tensor, source in zip(tensors, sources, strict=True):
        tensor.allocate()
        tensor.write(source.array)
    workload.run()
    expected = run(layer, sources, TensorInfo((3, 7, 9, 8), "float32"), "reference").reals
    assert_stands_for(Data(tensors[-1].read(), sources[-1].quantization), expected)


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
def test_a_convolution_does_not_run_in_place(backend):
    layer, device = LAYERS[0], need_device(backend)
    src, dst = Tensor(TensorInfo((2, 7, 9, 8), "float32")), Tensor()
    assert "does not run in place" in layer.validate(src, src, backend=device).reason
    workload = layer.configure(src, dst, backends=device)
    array = np.ones(src.info.shape, "float32")
    memory = array if backend == "cpu" else lw.to_device(array, device)
    src.import_memory(memory)
    dst.import_memory(memory)
    with pytest.raises(ValueError, match="overlaps"):
        workload.run()


def test_every_source_is_copied_to_the_device(gpu):
    left, right = np.ones((3, 5), "float32"), np.arange(5, dtype="float32")
    tensors = [Tensor(Data(array).info) for array in (left, right)]
    dst = Tensor()
    workload = Elementwise().configure(*tensors, dst, backends=gpu)
    tensors[0].import_memory(left)
    dst.allocate()
    with pytest.raises(lw.Error, match="other is not allocated"):
        workload.run()
    tensors[1].import_memory(right)
    for _ in range(2):
        right *= 2
        workload.run()
        assert np.array_equal(dst.read(), left + right)


def test_a_residual_block_shares_scratch_and_is_profiled():
    (x,), memory = sources_for(LAYERS[0]), layers.MemoryManager()
    src, branch, dst = Tensor(x.info), Tensor(), Tensor()
    workloads = [
        LAYERS[0].configure(src, branch, memory=memory),
        Elementwise().configure(src, branch, branch, memory=memory),
        Pooling("average").configure(branch, dst, memory=memory),
    ]
    for tensor in (src, branch, dst):
        tensor.allocate()
    src.write(x.array)
    with layers.Profiler() as profiler:
        for workload in workloads:
            workload.run()
    total = x.reals + run(LAYERS[0], [x], backend="reference").reals
    assert_stands_for(Data(dst.read()), total.mean((1, 2), keepdims=True))
    assert [event.name for event in profiler.events] == ["Convolution", "Elementwise", "Pooling"]
    assert not memory.misses


def test_the_result_may_be_quantized_or_dequantized():
    x, quantization = (
        sample(np.random.default_rng(0), (4, 3)),
        lw.Quantization([1, 0.1, 0.05], 2, 1),
    )
    quantized = run(Activation("identity"), [x], TensorInfo((4, 3), "int8", quantization))
    assert_stands_for(quantized, x.reals)
    floats = run(Activation("identity"), [quantized], TensorInfo((4, 3), "float32"))
    assert_stands_for(floats, quantized.reals)


def test_float64_keeps_its_precision():
    random = np.random.default_rng(0)
    x, weights = sample(random, (3, 9), "float64"), sample(random, (4, 9), "float64")
    check(FullyConnected(weights.array, activation="tanh"), [x], np.tanh(x.reals @ weights.reals.T))


def test_a_missing_source_is_named():
    with pytest.raises(TypeError, match="takes src, weights, bias, dst"):
        Convolution(bias=True).validate(TensorInfo((1, 3, 3, 1), "float32"))


def test_softmax_needs_one_scale():
    source = TensorInfo((3, 2), "int8", lw.Quantization([1, 2], axis=1))
    assert "whole array" in layers.Softmax().validate(source).reason


def test_constants_count_against_a_devices_limit(gpu, monkeypatch):
    layer, source = FullyConnected(np.ones((64, 64), "float32")), TensorInfo((1, 64), "float32")
    assert layer.validate(source, backend=gpu)
    monkeypatch.setattr(gpu.backend, "largest_array", 10_000)
    assert "at most 10,000" in layer.validate(source, backend=gpu).reason


def test_a_deep_16_bit_product_needs_a_device_with_float64(monkeypatch):
    device, steps = need_device("opencl"), lw.Quantization(0.5)
    layer = FullyConnected(np.ones((4, 512), "int8"), weights_quantization=steps)
    narrow, wide = (TensorInfo((1, 512), dtype, steps) for dtype in ("int8", "int16"))
    dst = TensorInfo(quantization=steps)
    has = Target.has
    monkeypatch.setattr(Target, "has", lambda target, name: name != "float64" and has(target, name))
    assert layer.validate(narrow, dst, backend=device)
    assert "float64" in layer.validate(wide, dst, backend=device).reason


any_info = st.builds(
    TensorInfo,
    st.sampled_from([(1, 3, 3, 8), (2, 4, 3, 8), (1, 3, 3, 8), (8,), (), (1, 0, 3, 8), (0, 8)]),
    st.sampled_from(["float32", "int8", "uint16", "float16", "int32", "complex64", "bool"]),
    st.sampled_from([lw.Quantization(0.5, 3), None, lw.Quantization(0.25, -200)]),
    padding=st.sampled_from([0, 5]),
)
any_result = st.sampled_from([None, TensorInfo(quantization=lw.Quantization(0.3, 1))]) | any_info


@settings(max_examples=80)
@given(st.sampled_from([*LAYERS, Normalization("l2"), Normalization()]), any_info, any_result)
def test_validate_and_configure_agree(layer, info, dst_info):
    array = np.asarray(np.random.default_rng(0).integers(0, 9, info.shape), info.dtype)
    sources = [Data(array, info.quantization)] * len(layer.inputs)
    status = layer.validate(*[info] * len(sources), dst_info)
    if not status:
        with pytest.raises(ValueError) as caught:
            run(layer, sources, dst_info)
        assert status.reason in str(caught.value)
        return
    result, expected = (
        run(layer, sources, dst_info, backend, (info.padding, 0)).array
        for backend in ("cpu", "reference")
    )
    np.testing.assert_allclose(result, expected, 2e-3, 1 if result.dtype.kind in "iu" else 1e-3)
