import pytest

import lanewise as lw
from tests.support.tools import need_module

KINDS = ["softmax", "log_softmax", "logsumexp"]


@pytest.fixture
def torch():
    module = need_module("torch")
    module.manual_seed(0)
    return module


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("axis, beta", [(-1, 1.0), (0, -0.7), ((0, 2), 2.0), (None, 0.0)])
def test_gradcheck(torch, kind, axis, beta):
    x = torch.randn(3, 2, 5, dtype=torch.float64, requires_grad=True)
    options = {} if kind == "logsumexp" else {"beta": beta}
    assert torch.autograd.gradcheck(lambda x: getattr(lw, kind)(x, axis, **options), x)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype, error", [("float32", 1e-5), ("bfloat16", 2e-2)])
def test_masked_and_transposed(torch, kind, dtype, error):
    x = torch.randn(300, 7).to(getattr(torch, dtype)).T
    x[:, 5::9] = -torch.inf
    ours, exact = x.clone().requires_grad_(), x.double().requires_grad_()
    result = getattr(lw, kind)(ours, -1)
    gradient = torch.randn_like(result)
    result.backward(gradient)
    getattr(torch, kind)(exact, -1).backward(gradient.double())
    assert ours.grad.dtype == x.dtype
    torch.testing.assert_close(ours.grad.double(), exact.grad, rtol=error, atol=error)


@pytest.mark.parametrize("shape", [(), (0, 3), (3, 0), (2, 3)])
def test_a_sum_of_another_dtype(torch, shape):
    x = torch.randn(shape, requires_grad=True)
    (ours,) = torch.autograd.grad(lw.log_softmax(x, dtype="float64").sum(), x)
    torch.testing.assert_close(ours, *torch.autograd.grad(torch.log_softmax(x, -1).sum(), x))


def test_what_cannot_be_recorded_is_refused(torch):
    x = torch.randn(4, requires_grad=True)
    (first,) = torch.autograd.grad((lw.softmax(x) ** 2).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="twice"):
        first.sum().backward()
    (first,) = torch.autograd.grad(lw.softmax(x)[0] + (x**2).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="twice"):
        first.sum().backward()
    with pytest.raises(ValueError, match="beta requires grad"):
        lw.softmax(x, beta=x[0])
    with pytest.raises(ValueError, match="traced"), pytest.warns(DeprecationWarning):
        torch.jit.trace(lambda x: lw.softmax(x), x.detach())
    result = lw.softmax(x)
    with pytest.raises(RuntimeError, match="inplace"):
        result.mul_(2).sum().backward()
