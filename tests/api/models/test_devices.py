"""Whole models on the GPUs: small nets of each kind on all, and real ones on the first."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.bench.models.accuracy import largest_error
from lanewise.bench.models.catalogue import MODELS
from tests.support.devices import GPUS, need_device
from tests.support.layers import assert_close
from tests.support.model_text import model_of, needs_real_models, refused
from tests.support.quantized import integer_network

RESIDUAL = """(float[n, 3, h, w] x) => (float[n, 5] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, stem)
    b = Relu(a)
    c = MaxPool <kernel_shape = [3, 3], strides = [2, 2]> (b)
    d = Conv <pads = [1, 1, 1, 1]> (c, inner)
    e = Add(c, d)
    f = Conv <strides = [2, 2]> (e, pointwise)
    g = GlobalAveragePool(f)
    h = Flatten(g)
    y = Gemm <transB = 1> (h, head)
}"""
ENCODER = """(int64[n, length] ids) => (float[n, length, 16] y) {
    x = Gather(words, ids)
    q = MatMul(x, wq)
    k = MatMul(x, wk)
    v = MatMul(x, wv)
    a = Attention <q_num_heads = 2, kv_num_heads = 2> (q, k, v)
    b = Add(x, a)
    c = LayerNormalization(b, gain)
    y = Gelu(c)
}"""


def normal(**shapes):
    rng = np.random.default_rng(0)
    return {name: rng.standard_normal(shape, "f4") / 3 for name, shape in shapes.items()}


def test_a_residual_network(gpu):
    weights = normal(stem=(8, 3, 3, 3), inner=(8, 8, 3, 3), pointwise=(12, 8, 1, 1), head=(5, 12))
    model, wanted = (lw.compile(model_of(RESIDUAL, **weights), device) for device in (gpu, "cpu"))
    for shape in [(2, 3, 13, 9)] * 3 + [(1, 3, 8, 11)]:
        x = np.random.default_rng().standard_normal(shape, "f4")
        assert_close(model(lw.to_device(x, gpu)).numpy(), wanted(x), 1e-4)


def test_an_encoder(gpu):
    weights = normal(words=(50, 16), wq=(16, 16), wk=(16, 16), wv=(16, 16), gain=16)
    model, wanted = (lw.compile(model_of(ENCODER, 23, **weights), x) for x in (gpu, "cpu"))
    ids = np.random.default_rng(1).integers(0, 50, (2, 7))
    for shift in range(3):
        assert_close(model((ids + shift) % 50), wanted((ids + shift) % 50), 1e-4)
        with refused(IndexError, "Gather"):
            model(ids + 49)


def test_an_integer_network_gives_the_cpus_bits(gpu):
    proto, x = integer_network()
    np.testing.assert_array_equal(lw.compile(proto, gpu)(x), lw.compile(proto)(x))


@needs_real_models
@pytest.mark.skipif(not GPUS, reason="no GPU is among the devices")
@pytest.mark.parametrize("name", ["resnet18", "minilm", "mobilenetv2-qlinear"])
def test_a_real_model(name):
    path, feed = MODELS[name].path(), MODELS[name].inputs()
    results, wanted = (
        lw.compile(path, x).run(feed).values() for x in (need_device(GPUS[0]), "cpu")
    )
    assert largest_error(results, wanted) < 1e-4
