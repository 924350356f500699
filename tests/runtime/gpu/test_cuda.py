"""What lanewise asks of NVIDIA's driver, as the stand-in for it sees."""

import gc

import numpy as np
import pytest

import lanewise as lw
from lanewise.api.calls import prepare
from lanewise.runtime.gpu import discovery
from lanewise.runtime.gpu.queues import common_queue
from lanewise.runtime.launch_caches import launch_caches
from tests.support.devices import GPUS, HAS_NVIDIA, need_device, shim_variable
from tests.support.fourier import signal
from tests.support.tools import need_module

pytestmark = pytest.mark.skipif("cuda" not in GPUS or HAS_NVIDIA, reason="it watches the shim")

NON_BLOCKING_STREAM = 1001


@pytest.fixture
def cuda():
    need_device("cuda")
    gc.collect()  # Other tests' arrays must not be freed while this one counts.
    return need_module("lanewise.runtime.gpu.cuda")


@pytest.fixture
def torch(cuda, monkeypatch):
    """Its CPU tensors pass for CUDA's, since the shim's device has the host's memory."""
    torch = need_module("torch")
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch.Tensor, "get_device", lambda tensor: 0)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda number: 77, raising=False)
    for name in ("empty", "empty_strided"):
        monkeypatch.setattr(torch, name, on_the_host(getattr(torch, name)))
    forget_calls()  # A shortcut knows these tensors as the CPU's.
    yield torch
    forget_calls()


def forget_calls():
    for cache in list(launch_caches):
        cache.clear()


def on_the_host(allocate):
    return lambda *sizes, device=None, **options: allocate(*sizes, **options)


def count(name):
    return shim_variable(name).value


def test_a_tensor_with_no_memory_is_refused(torch):
    from lanewise.runtime.gpu.foreign import from_torch

    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *arguments, **options):
            raise NotImplementedError

    released = torch.ones(8)
    tail = released[2:]
    released.untyped_storage().resize_(0)  # As FSDP does to a parameter between its uses.
    for tensor in (
        torch.Tensor._make_wrapper_subclass(Wrapper, (4,)),
        torch.Tensor._make_wrapper_subclass(Wrapper, (4,), strides=(1,), storage_offset=2),
        released,
        tail,
    ):
        with pytest.raises(TypeError, match="no memory"):
            from_torch(tensor)
    with pytest.raises(TypeError, match="no memory"):
        torch.vmap(from_torch)(torch.ones(2, 3))
    assert from_torch(torch.ones(0, 3)).shape == (0, 3)


def test_a_lazily_conjugated_output_is_refused(torch):
    x = torch.ones(4, dtype=torch.complex64)
    with pytest.raises((TypeError, ValueError), match="conj"):
        lw.fft.fft(x, out=torch.zeros_like(x).conj())


def test_a_result_may_be_changed_in_place(torch):
    x = torch.tensor([[1.0, 2.0, 4.0]], requires_grad=True)
    result = lw.logsumexp(x, -1)
    assert count("launch_stream") == 77
    result.mul_(2).sum().backward()
    torch.testing.assert_close(x.grad, 2 * torch.softmax(x.detach(), -1))
    with torch.no_grad():
        result = lw.softmax(x)
    assert not result._is_view()
    assert result.mul_(x).requires_grad
    assert lw.softmax(torch.ones(0, 3)).shape == (0, 3)


def test_a_repeated_call_follows_the_current_stream(torch, monkeypatch):
    streams = [77]
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda number: streams[-1])
    for stream in (77, 77, 77, 78, 79):
        streams.append(stream)
        x = torch.randn(6, 40)
        values, indices = lw.topk(lw.softmax(x), 3)
        assert count("launch_stream") == stream
        torch.testing.assert_close((values, indices), tuple(torch.softmax(x, -1).topk(3)))
        torch.testing.assert_close(lw.logsumexp(x), torch.logsumexp(x, -1))


def test_a_device_without_memory_pools(cuda, monkeypatch):
    monkeypatch.setattr(shim_variable("has_pools"), "value", 0)
    live, x = count("live_allocations"), signal((3, 5), "f4")
    array = lw.Array(cuda.Cuda(0).queue.upload(x))
    assert np.array_equal(lw.sort(array).numpy(), np.sort(x))
    syncs = count("stream_syncs")
    del array
    assert count("live_allocations") == live
    assert count("stream_syncs") == syncs + 1  # A kernel might still have been reading it.


def test_the_default_pool_is_left_alone(cuda):
    cuda.Cuda(0).queue.allocate(8)
    assert count("default_pool") == 0 and count("created_pool") > 0


def on_a_new_backend(cuda, monkeypatch, x):
    """As in a new process, it has no kernels or tables yet."""
    backend = cuda.Cuda(0)
    monkeypatch.setattr(discovery, "backend", lambda kind, number: backend)
    prepare.cache_clear()
    return lw.Array(backend.queue.upload(x))


@pytest.fixture(autouse=True)
def _forget_prepared_calls():
    yield
    prepare.cache_clear()


def test_a_new_fft_length_waits_only_for_its_tables(cuda, monkeypatch):
    x = signal((60,), "c8")
    array = on_a_new_backend(cuda, monkeypatch, x)
    syncs = count("context_syncs")
    result = lw.fft.fft(array)
    assert count("context_syncs") == syncs and count("synced_stream") == NON_BLOCKING_STREAM
    np.testing.assert_allclose(result.numpy(), np.fft.fft(x), atol=1e-4)


def test_a_table_is_freed_only_after_every_stream_has_finished(cuda):
    backend, small = cuda.Cuda(0), np.zeros(8, "u1")
    live, syncs = count("live_allocations"), count("context_syncs")
    for _ in range(3):
        backend.upload_table(small)
    assert (count("live_allocations"), count("context_syncs")) == (live + 3, syncs)
    backend.upload_table(np.zeros(64 << 20, "u1"))
    backend.upload_table(small)
    assert (count("live_allocations"), count("context_syncs")) == (live + 1, syncs + 1)


def test_a_dlpack_input_waits_only_for_our_stream(cuda):
    array = lw.to_device(np.float32([3, 1, 2]), "cuda")

    class Producer:
        __dlpack__, __dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    context_syncs, stream_syncs = count("context_syncs"), count("stream_syncs")
    result = lw.sort(Producer())
    assert count("context_syncs") == context_syncs and count("stream_syncs") > stream_syncs
    assert result.numpy().tolist() == [1, 2, 3]


def test_streams_are_ordered_after_a_call_that_fails(cuda):
    backend = need_device("cuda").backend
    queues = {"x": backend.queue, "out": type(backend.queue)(backend, 77)}
    arrays = {name: queue.empty((1,), np.dtype("f4")) for name, queue in queues.items()}
    with pytest.raises(IndexError), common_queue(arrays):
        waits = count("waits")
        raise IndexError
    assert count("waits") == waits + 1


def test_a_driver_that_is_too_old_is_named(cuda, monkeypatch):
    monkeypatch.setattr(shim_variable("driver_version"), "value", 11080)
    with pytest.raises(lw.Error, match=r"driver is for CUDA 11\.8"):
        cuda.backends()


def test_another_nvrtc_compiles_anew(cuda, monkeypatch):
    def compilations():
        before = lw.cache_info().compiled
        lw.sort(on_a_new_backend(cuda, monkeypatch, np.float32([2, 1])))
        return lw.cache_info().compiled - before

    compilations()
    assert compilations() == 0
    nvrtc = need_module("cuda.bindings.nvrtc")
    monkeypatch.setattr(nvrtc, "nvrtcVersion", lambda: (nvrtc.nvrtcResult.NVRTC_SUCCESS, 99, 1))
    assert compilations() == 1


def chain(x):
    for _ in range(3):
        x = lw.softmax(lw.sort(x) * 3)
    return x


def test_a_repeated_call_is_one_graph_that_follows_its_arrays(cuda):
    jitted, inputs = lw.jit(chain), [signal((3, 9), "f4") + n * np.arange(9) for n in range(4)]
    arrays = [lw.to_device(x.astype("f4"), "cuda") for x in inputs]
    graphs = count("graph_launches")
    results = [jitted(array) for array in arrays]
    assert count("graph_launches") == graphs + 3
    for x, result in zip(inputs, results, strict=True):
        np.testing.assert_allclose(result.numpy(), chain(x), rtol=1e-5)


def test_a_stream_that_is_being_captured_gets_plain_launches(cuda, monkeypatch):
    monkeypatch.setattr(shim_variable("is_capturing"), "value", 1)
    jitted, x = lw.jit(chain), signal((3, 9), "f4")
    graphs = count("graph_launches")
    results = [jitted(lw.to_device(x, "cuda")) for _ in range(3)]
    assert count("graph_launches") == graphs
    np.testing.assert_allclose(results[-1].numpy(), chain(x), rtol=1e-5)
