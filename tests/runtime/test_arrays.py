"""Arrays from libraries that share memory through DLPack."""

import numpy as np
import pytest

import lanewise as lw
from tests.support.devices import need_device
from tests.support.tools import need_module, run_python


class Foreign:
    """It offers DLPack and nothing else."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def test_dlpack_alone_is_enough():
    x = np.float32([[3, 1], [2, 5], [0, 4]]).T
    x.flags.writeable = False
    assert lw.sort(Foreign(x)).tolist() == [[0, 2, 3], [1, 4, 5]]
    assert lw.jit(lambda x: x + 1)(Foreign(x)).tolist() == (x + 1).tolist()
    torch = need_module("torch")
    result = lw.sort(Foreign(torch.tensor([2, -1], dtype=torch.bfloat16)))
    assert (result.dtype.name, result.tolist()) == ("bfloat16", [-1, 2])


def test_device_memory_stays_on_its_device():
    result = lw.sort(Foreign(lw.to_device(np.float32([2, 1]), device := need_device("cuda"))))
    assert (result.device, result.numpy().tolist()) == (device, [1, 2])
    with pytest.raises(ValueError, match="DLPack device 4"):
        lw.sort(Foreign(lw.to_device(np.ones(2), need_device("opencl"))))


def test_jax():
    need_module("jaxlib")
    printed = run_python("""
        import jax.numpy as jnp
        x = jnp.array([1, 3, 2], jnp.bfloat16)
        values, indices = lw.topk(x, 2)
        print(values.dtype, indices, lw.jit(lambda x: lw.sort(-x))(x.astype("int32")))
    """)
    assert printed == "bfloat16 [1 2] [-3 -2 -1]"


@pytest.mark.parametrize("dtype, name", [("c8", "complex64"), (complex, "complex128")])
def test_any_spelling_of_a_complex_dtype(dtype, name):
    assert lw.Array.empty(3, dtype).dtype == name
