"""Kernels of every family take their scratch from the workspace, on several threads."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.codegen.llvm import machine
from lanewise.driver.executables.placeholders import Placeholder
from lanewise.runtime.host import host_target
from tests.support.devices import IS_THOROUGH
from tests.support.exported import run_from_c

FILTERS = lw.constant(np.random.default_rng(0).standard_normal((32, 32, 3, 3), "f4"))
CASES = {
    "softmax": (lw.softmax, (2, 200_000)),
    "convolution": (lambda x: lw.nn.conv2d(x, FILTERS, padding=1), (1, 32, 28, 28)),
    "sort": (lw.argsort, (2, 100_000)),
    "fft": (lambda x: abs(lw.fft.rfft(x)), (3, 8198)),
    "sample": (lambda x: lw.sample(x, top_k=5, rng=np.arange(3)), (3, 1000)),
}


@pytest.mark.parametrize("target", ["cpu", *["c"] * IS_THOROUGH])
@pytest.mark.parametrize("name", list(CASES)[: None if IS_THOROUGH else 2])
def test_the_workspace_is_enough(name, target):
    function, shape = CASES[name]
    x = np.random.default_rng(1).standard_normal(shape, "f4")
    expected, module = function(x), lw.jit(function).build(x, target=target)
    run_from_c(module, [[x, result := np.zeros(expected.shape, expected.dtype)]])
    np.testing.assert_allclose(result, expected, atol=1e-4 * abs(expected).max())
    # A library allocates only in its two functions that are given no workspace.
    assert module.get_source().count("malloc(") <= (3 if target == "cpu" else 0)


def test_weights_reach_an_object_file_that_is_not_elf(monkeypatch):
    target, parts = host_target(), [b"first", bytes(range(100))]
    with monkeypatch.context() as patch:
        patch.setattr(machine, "triple_of", lambda target: "arm64-apple-darwin")
        room = Placeholder(parts, target)
    empty = machine.object_code(f"@weights = {room.definition}", target)
    code, start = room.fill(empty)
    assert (len(code), code[start : start + 105]) == (len(empty), b"".join(parts))


@pytest.mark.parametrize("target", ["hls", "interpreter"])
def test_targets_with_no_addresses(target):
    x = np.float32([[1, 2, 3], [0, 0, 4]])
    jitted = lw.jit(lambda x: lw.softmax(x + np.arange(3, dtype="f4")))
    jitted.build(x, target=target)(x, result := np.zeros_like(x))
    np.testing.assert_allclose(result, jitted(x), 1e-6)
