"""A tensor follows torch's meaning."""

import copy
import operator

import numpy as np
import pytest

import lanewise as lw
from tests.support.fourier import signal
from tests.support.fusion import (
    agree_in_effects,
    assert_same,
    both_ways,
)
from tests.support.tools import need_module

MODULES = {}  # A function that reads `sys.modules` can reach anything, so it would not be traced.


def test_tensors_give_tensors():
    torch = need_module("torch")
    x, bias = torch.randn(4, 9), torch.randn(9)
    result = lw.jit(lambda x: lw.softmax(bias + x))(x)
    torch.testing.assert_close(result, torch.softmax(bias + x, -1))
    torch.testing.assert_close(lw.jit(lambda x: x * x)(x.bfloat16()), x.bfloat16() ** 2)
    with pytest.raises(ValueError, match="requires grad"):
        lw.jit(lambda x: x + 1)(x.requires_grad_())


TRACED = {
    "arithmetic": lambda t, i: (t * 2 + 1, t**2, -t, t / 3, t @ t.mT, abs(t), t // 0.3, t > 0.5),
    "promotion": lambda t, i: (i / 2, i * 0.5, i + t[0, 0, :2], t * i[0], t.double()[0, 0, 0] * t),
    "narrow": lambda t, i: (t.to(MODULES["torch"].float16) * 0.1, (i > 0) + 1),
    "reductions": lambda t, i: (t.sum(1), t.mean(dim=(0, 1), keepdim=True), t.max(), t.amax(0)),
    "shapes": lambda t, i: (t.transpose(0, 2), t.permute(1, 0, 2), t.view(-1), t.size(), t.shape),
    "indices": lambda t, i: (t[0, :, i], t[i, 0, i], t[i[0], :, i], t[:, i], t[i, :, i], t[i[1]]),
}
BROKEN = {
    "max": lambda t, i: (t.max(1)[0], t.min(dim=0).indices, t.sort()[0], t.median()),
    "statistics": lambda t, i: (t.var(), t.std(1), t.cumsum(0), i.sum(), t.argmax(1)),
    "shapes": lambda t, i: (t.repeat(1, 2, 1), t.flatten(1), t.squeeze(0), t.split(2), t.T.shape),
    "integers": lambda t, i: (i // 2, i % -2, i**2, i.byte() == 257, i.byte() + -1),
    "functions": lambda t, i: (MODULES["torch"].relu(t * 2) + 1, copy.copy(t), t.detach()),
    "types": lambda t, i: (MODULES["torch"].is_tensor(t * 2), isinstance(t, np.ndarray)),
}


def tensors():
    torch = MODULES["torch"] = need_module("torch")
    return torch.from_numpy(signal((3, 4, 5), "f4")), torch.tensor([1, 2])


@both_ways
@pytest.mark.parametrize("name", TRACED)
def test_what_is_traced(variant, name):
    agree_in_effects(variant(TRACED[name]), tensors, 2, fullgraph=True)


@both_ways
@pytest.mark.filterwarnings("ignore:The use of `x.T`")
@pytest.mark.parametrize("name", BROKEN)
def test_what_torch_runs(variant, name):
    agree_in_effects(variant(BROKEN[name]), tensors, 2)


def test_bfloat16():
    t = tensors()[0].bfloat16()
    agree_in_effects(lambda t: (t * 0.1 + t, t > 0.1, t == t, t.sum(0), -t), lambda: (t,), 2)


def test_numpys_functions_work_on_tensors():
    t, _ = tensors()
    result = lw.jit(lambda t: np.where(t > 0, np.exp(t), 0), fullgraph=True)(t)
    assert_same(result, t.exp() * (t > 0))


@both_ways
def test_changes_in_place(variant):
    def function(t, i):
        t += 1
        row = t[i[0]]
        row *= 2
        before = t * 1
        t[0].mul_(3)
        return before

    agree_in_effects(variant(function), tensors)


def test_a_change_of_shape_in_place_is_refused():
    with pytest.raises(TypeError, match="shape"):
        lw.jit(lambda t, i: t.unsqueeze_(0) + 1)(*tensors())


@both_ways
def test_autograd_learns_of_a_change(variant):
    torch = need_module("torch")
    jitted = lw.jit(variant(lambda t: operator.setitem(t, 0, 5)))
    for _ in range(2):
        saved = torch.ones(2)
        loss = (torch.ones(2, requires_grad=True) * saved).sum()
        jitted(saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_no_gradient_is_dropped():
    torch = need_module("torch")
    weight = torch.ones(2)
    jitted = lw.jit(lambda t: t * weight)
    jitted(torch.ones(2))
    weight.requires_grad_()
    with pytest.raises(ValueError, match="requires grad"):
        jitted(torch.ones(2))
    with torch.no_grad():
        assert jitted(torch.ones(2)).tolist() == [1, 1]


def test_torchs_settings_are_followed():
    torch = need_module("torch")
    t, i = tensors()

    def function(t, i):
        return t @ t.mT, i / 2

    jitted = lw.jit(function)
    jitted(t, i)
    with torch.autocast("cpu"):
        assert_same(jitted(t, i), function(t, i))
    torch.set_default_dtype(torch.float64)
    try:
        assert_same(jitted(t, i), function(t, i))
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_lazy_conjugate_is_changed():
    torch = need_module("torch")

    def add(z):
        z += 1j

    jitted, z = lw.jit(add), torch.zeros(2, dtype=torch.complex64)
    jitted(z.clone())
    jitted(z.conj())
    assert z.tolist() == [-1j, -1j]
