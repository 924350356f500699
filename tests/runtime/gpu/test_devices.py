import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import lanewise as lw
from tests.support.devices import HAS_NVIDIA, need_device, shim_variable
from tests.support.fourier import signal
from tests.support.tools import need_module, run_python


def test_arrays_stay_on_their_device(gpu):
    x = signal((4, 6), "f4").T
    array = lw.to_device(x, f"{gpu.kind}:0")
    assert gpu in lw.devices() and (array.device, array.shape, array.dtype) == (
        gpu,
        (6, 4),
        "float32",
    )
    assert np.array_equal(lw.to_device(array).numpy(), x)
    assert lw.softmax(array, out=array) is array
    np.testing.assert_allclose(array.numpy(), lw.softmax(x), 1e-6)
    assert "kernel_0" in lw.explain(lw.softmax, array).assembly
    with pytest.raises(TypeError, match=r"\.numpy\(\)"):
        np.asarray(array)


def test_a_real_result_is_cast_to_a_complex_out(gpu):
    x, out = signal((3, 9), "c8"), lw.Array.empty((3, 16), "complex64", gpu)
    lw.fft.irfft(lw.to_device(x, gpu), out=out)
    np.testing.assert_allclose(out.numpy(), np.fft.irfft(x), atol=1e-5)


def test_clear_errors(gpu):
    host = np.ones((3, 4), "f4")
    array = lw.to_device(host, gpu)
    for call in (
        lambda: lw.softmax(array, out=host),
        lambda: lw.softmax(host, out=array),
        lambda: lw.sort_by_key(array, host),
        lambda: lw.jit(np.add)(array, host),
    ):
        with pytest.raises(ValueError, match=rf"(?=.*{gpu.kind})(?=.*cpu)"):
            call()
    with pytest.raises(MemoryError):
        lw.Array.empty(2**42, "float32", gpu)
    with pytest.raises(ValueError, match="there are"):
        lw.to_device(host, f"{gpu.kind}:99")


def test_a_missing_dtype_is_named(gpu, monkeypatch):
    monkeypatch.setattr(gpu.backend, "target", replace(gpu.backend.target, features=()))
    with pytest.raises(TypeError, match="needs float64"):
        lw.log_softmax(lw.to_device(np.ones((3, 77)), gpu), beta=-3.0)


def test_a_missing_package_or_driver_is_named():
    program = """
        sys.modules["pyopencl"] = None
        for kind in ("opencl", "metal"):
            try:
                lw.to_device([1], kind)
            except ValueError as error:
                print(error)
    """
    assert "lanewise[opencl]" in (output := run_python(program)) and "kinds of device" in output


def test_binaries_are_cached_and_a_fork_is_refused(tmp_path):
    need_device("opencl")
    program = """
        x = lw.to_device(np.ones(3, "f4"), "opencl")
        lw.softmax(x).numpy()
        print(*lw.cache_info(), flush=True)
        if not os.fork():
            try:
                lw.softmax(x)
            except lw.Error as error:
                print("spawn" in str(error), flush=True)
            os._exit(0)
        os.wait()
    """
    outputs = [run_python(program, LANEWISE_CACHE_DIR=tmp_path).split() for _ in range(2)]
    assert outputs == [["1", "0", "True"], ["0", "1", "True"]]


def test_threads_share_a_device(gpu):
    inputs = [signal((9, 20), "f4", seed) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda x: lw.sort(lw.to_device(x, gpu)).numpy(), inputs)
    assert np.array_equal([*results], np.sort(inputs))


def test_dlpack_describes_the_devices_memory(gpu):
    array = lw.fft.stft(lw.to_device(np.ones(40, "f4"), gpu), 16)
    if gpu.kind == "vulkan":
        with pytest.raises(BufferError, match="numpy"):
            array.__dlpack__()
        return
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = array.__dlpack__()
    tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    address, device, _, shape, strides = (ctypes.c_uint64 * 5).from_address(tensor)
    assert address == gpu.backend.address(array.data.memory)
    assert (device % 2**32, device >> 32) == array.__dlpack_device__()
    sizes, steps = ([*(ctypes.c_int64 * 2).from_address(field)] for field in (shape, strides))
    assert (sizes, steps) == ([9, 11], [1, 9])


@pytest.mark.skipif(HAS_NVIDIA, reason="it watches the shim")
def test_a_foreign_arrays_own_stream_is_used(monkeypatch):
    """The stand-in for CuPy has host memory, as the shim's device does."""
    gpu = need_device("cuda")

    def counter(name):
        return shim_variable(name).value

    class Array:
        def __init__(self, shape, dtype, data, strides):
            self.shape, self.dtype, self.data, self.strides = shape, dtype, data, strides
            self.device, self.host = (
                SimpleNamespace(id=0),
                np.ndarray(shape, dtype, data.bytes, 0, strides),
            )

    def alloc(size):
        return SimpleNamespace(bytes=(memory := np.zeros(size, "u1")), ptr=memory.ctypes.data)

    cuda = SimpleNamespace(alloc=alloc, Device=nullcontext)
    cuda.get_current_stream = lambda number: SimpleNamespace(ptr=77)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=Array, cuda=cuda))
    x, live = Array((3,), np.dtype("f4"), alloc(12), (4,)), counter("live_allocations")
    x.host[:] = 3, 1, 2
    assert lw.sort(x).host.tolist() == [1, 2, 3] and counter("launch_stream") == 77
    waits = counter("waits")
    assert lw.sort(x, out=lw.Array.empty(3, "float32", gpu)).numpy().tolist() == [1, 2, 3]
    assert counter("waits") == waits + 2 and counter("live_allocations") <= live


@pytest.mark.skipif(not HAS_NVIDIA, reason="it needs an NVIDIA GPU")
def test_a_tensor_that_is_filled_on_a_side_stream():
    torch = need_module("torch")
    x = torch.zeros(4096, 1024, device="cuda")
    lw.softmax(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        x.normal_()
        torch.testing.assert_close(lw.softmax(x), torch.softmax(x, -1))
    shared = torch.from_dlpack(lw.to_device(np.arange(3.0), "cuda"))
    assert shared.is_cuda and shared.tolist() == [0, 1, 2]
