"""A repeated call on a tensor skips the checks, so each test first makes an innocent one."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.api import dispatch
from lanewise.frontends.numpy import jitted
from lanewise.runtime.support import describer
from tests.support.tools import need_module

JITTED = lw.jit(lambda x: lw.softmax(x * 1))
either = pytest.mark.parametrize("function", [lw.softmax, JITTED])


@pytest.fixture
def torch():
    return need_module("torch")


def warmed(torch, function):
    x = torch.randn(3, 5)
    for _ in range(3):
        function(x)
    return x


@either
def test_a_repeated_call_converts_nothing(torch, function, monkeypatch):
    warmed(torch, function)
    monkeypatch.delattr(dispatch, "_run_repeatably")
    monkeypatch.delattr(jitted, "_memories")
    x = torch.randn(4, 5)[1:]
    torch.testing.assert_close(function(x), torch.softmax(x, -1))
    x.resize_(100)  # The call must not have pinned it.


@either
def test_other_layouts_and_dtypes_are_told_apart(torch, function):
    x = warmed(torch, function)
    for other in (torch.randn(5, 3).T, x.double(), x.bfloat16(), x[:1].expand(3, 5), x._neg_view()):
        for _ in range(3):
            torch.testing.assert_close(function(other), torch.softmax(other, -1))


@either
def test_what_has_no_memory_is_still_refused(torch, function):
    x = warmed(torch, function)
    freed = x.clone()
    freed.untyped_storage().resize_(0)
    for other in (freed, x.to_sparse(), x.to("meta")):
        with pytest.raises(lw.Error):
            function(other)


@either
def test_a_tangent_is_still_refused(torch, function):
    x, forward = warmed(torch, function), torch.autograd.forward_ad
    with forward.dual_level():
        warmed(torch, function)
        with pytest.raises(lw.Error, match="tangent"):
            function(forward.make_dual(x, x))


def test_a_gradient_is_still_recorded(torch):
    x = torch.randn(3, 5, requires_grad=True)
    with torch.no_grad():
        for _ in range(3):
            assert not lw.softmax(x).requires_grad
    assert lw.softmax(x).requires_grad


def test_a_jitted_function_may_change_a_tensor_and_return_its_view(torch):
    @lw.jit
    def bump(x):
        x += 1
        return x[1:]

    x = torch.zeros(4)
    for count in range(1, 4):
        version, view = x._version, bump(x)
        assert x._version > version
        assert view.tolist() == [count] * 3 and view.data_ptr() == x[1:].data_ptr()


def test_a_description_of_many_arrays_is_whole():
    arrays = [np.empty((1,) * 30) for _ in range(200)]
    assert describer()(*arrays) == describer()(*map(np.copy, arrays))
    assert describer()(*arrays) != describer()(*arrays[:-1], np.empty((1,) * 29 + (2,)))


def test_a_returned_view_outlives_its_tensors_change_of_storage(torch):
    tail = lw.jit(lambda x: x[1:])
    for _ in range(4):
        x = torch.ones(1 << 16)
        view = tail(x)
        x.set_(torch.zeros(3))
        torch.zeros(1 << 16)  # It would take the memory, if that were free.
        assert view.min() == 1
