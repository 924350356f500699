"""torch's graphs hold the operators, and give what an eager call gives on new data."""

import subprocess
import sys

import numpy as np
import pytest

import lanewise as lw
from tests.support.tools import need_module

STEPS = lw.Quantization(0.05, 3)
CALLS = {
    "softmax": lambda x: lw.softmax(x * 2, 0, beta=0.5),
    "transposed": lambda x: lw.log_softmax(x.T, dtype="float64").T.view(-1),
    "logsumexp": lambda x: (lw.logsumexp(x, (0, 1)), lw.logsumexp(x[:1], None, keepdims=True)),
    "quantized": lambda x: lw.dequantize(lw.quantize(x, lw.Quantization(0.1, 2), np.int8), STEPS),
    "integers": lambda x: lw.softmax(lw.quantize(x, STEPS, "uint8"), quantization=STEPS),
    "sort": lambda x: (lw.sort(x, None, descending=True), lw.argsort(x, 0, kind="stable")),
    "out": lambda x: lw.sort(x, out=x * 0),
    "topk": lambda x: lw.topk(x, x.shape[1] // 4),
    "sort_by_key": lambda x: lw.sort_by_key(x, (x * 9).int()),
    "nms": lambda x: lw.nms(x[:, :4], x[:, 4], 0.1, max_output=4),
    "sample": lambda x: lw.sample(x, top_k=5, top_p=0.9, rng=3),
    "fft": lambda x: (lw.fft.irfft(lw.fft.rfft(x, 20)), lw.fft.ifft(x, axis=0, norm="ortho")),
    "fftn": lambda x: (lw.fft.irfft2(lw.fft.rfft2(x)), lw.fft.fftn(x, (4, 8), (0, 1))),
    "dft": lambda x: lw.fft.dft(x, x + 1),
    "stft": lambda x: lw.fft.istft(lw.fft.stft(x, 8, window=x[0, :8] ** 2 + 1), 8),
}


@pytest.fixture
def torch():
    module = need_module("torch")
    module.manual_seed(0)
    module.compiler.reset()
    return module


def by_make_fx(torch, function, x):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(function)(x)


def by_export(torch, function, x):
    class Model(torch.nn.Module):
        def forward(self, x):
            return function(x)

    return torch.export.export(Model(), (x,)).module()


def by_compile(torch, function, x):
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    compiled(x)
    return compiled


@pytest.mark.parametrize("record", [by_make_fx, by_export, by_compile])
@pytest.mark.parametrize("name", CALLS)
def test_a_graph_computes_on_new_data(torch, record, name):
    graph, x = record(torch, CALLS[name], torch.randn(6, 16)), torch.randn(6, 16)
    torch.testing.assert_close(graph(x), CALLS[name](x), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["softmax", "topk", "fftn", "stft"])
def test_sizes_may_be_symbolic(torch, name):
    compiled = torch.compile(CALLS[name], fullgraph=True, dynamic=True, backend="aot_eager")
    for shape in [(6, 16), (5, 24)]:
        x = torch.randn(shape)
        torch.testing.assert_close(compiled(x), CALLS[name](x))


@pytest.mark.parametrize("kind", ["softmax", "log_softmax", "logsumexp"])
def test_a_graph_has_the_gradient(torch, kind):
    x = torch.randn(5, 7, requires_grad=True)
    compiled = by_compile(torch, lambda x: getattr(lw, kind)(x, 0).sin().sum(), x)
    expected = torch.autograd.grad(getattr(torch, kind)(x, 0).sin().sum(), x)
    torch.testing.assert_close(torch.autograd.grad(compiled(x), x), expected)


def test_a_missing_gradient_is_an_error(torch):
    graph = by_make_fx(torch, lambda x: lw.sort(x), torch.randn(4))
    with pytest.raises(RuntimeError, match="sort has no gradient"):
        graph(torch.randn(4, requires_grad=True)).sum().backward()


def test_unseeded_draws_stay_apart(torch):
    logits = torch.zeros(64, 1000)
    first, second = by_compile(torch, lambda x: (lw.sample(x), lw.sample(x)), logits)(logits)
    assert not first.equal(second)


def test_a_jitted_function_is_never_frozen(torch):
    doubled, x = lw.jit(lambda x: np.exp(x) * 2), torch.randn(3)
    compiled = torch.compile(lambda x: doubled(x + 1) - 1, backend="aot_eager")
    compiled(torch.zeros(3))
    torch.testing.assert_close(compiled(x), torch.exp(x + 1) * 2 - 1)
    for record in (by_make_fx, by_export):
        with pytest.raises(lw.Error, match=r"traced by torch|no memory"):
            record(torch, lambda x: doubled(x), x)


def test_numpy_arrays_break_the_graph(torch):
    compiled = torch.compile(lambda x: lw.argsort(x * 2), backend="aot_eager")
    assert compiled(np.float32([3, 1, 2])).tolist() == [1, 2, 0]


def test_an_eager_call_leaves_the_dispatcher_alone(torch):
    with torch.profiler.profile() as profile:
        lw.softmax(torch.ones(3))
    assert not [event for event in profile.events() if "lanewise" in event.name]


@pytest.mark.parametrize("imports", ["lanewise as lw, torch", "torch, lanewise as lw"])
def test_the_first_call_may_be_compiled(imports, tmp_path, monkeypatch):
    need_module("torch")
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))
    script = f"""
import {imports}
function = lambda x: lw.topk(lw.softmax(x * 2), 2)[0]
x = torch.randn(3, 5)
result = torch.compile(function, fullgraph=True, backend="aot_eager")(x)
torch.testing.assert_close(result, torch.softmax(x * 2, -1).topk(2)[0])
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_built_module_breaks_the_graph(torch):
    a = lw.te.placeholder((4,))
    b = lw.te.compute((4,), lambda i: a[i] * 2)
    module = lw.build(lw.te.create_schedule(b.op), [a, b])

    def function(x):
        module(x + 1, out := torch.empty(4))
        return out + 1

    compiled = torch.compile(function, backend="aot_eager")
    assert [compiled(torch.full((4,), value))[0] for value in (1.0, 0.0)] == [5, 3]
