import pytest

import lanewise as lw
from lanewise import layers
from tests.support.tools import need_module


@pytest.fixture
def torch():
    return need_module("torch")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_call_leaves_its_tensors_resizable(torch, dtype):
    x, out = (torch.ones(4, dtype=getattr(torch, dtype)) for _ in range(2))
    lw.softmax(x, out=out), lw.topk(x, 1), lw.jit(lambda x: x + 1)(x)
    assert x.resize_(100).shape == out.resize_(100).shape == (100,)
    assert out[:4].tolist() == [0.25] * 4


def test_imported_memory_cannot_move(torch):
    x = torch.ones(4)
    layers.Tensor(layers.TensorInfo((4,), "float32")).import_memory(x)
    with pytest.raises(RuntimeError, match="not resizable"):
        x.resize_(100)


def test_a_tensor_with_no_memory_is_refused(torch):
    freed = torch.ones(4)
    freed.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match="freed"):
        lw.softmax(freed)


def test_a_result_with_a_gradient_can_change_in_place(torch):
    x = torch.ones(2, 3, dtype=torch.bfloat16, requires_grad=True)
    lw.logsumexp(x, keepdims=True).mul_(3).sum().backward()
    torch.testing.assert_close(x.grad, torch.ones_like(x))
