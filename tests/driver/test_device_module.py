"""Saving a GPU's kernels."""

import subprocess

import numpy as np
import pytest

import lanewise as lw
from lanewise import te
from tests.support.tools import need_program


def test_rocm_compiles_and_exports_but_does_not_run(tmp_path):
    need_program("ld.lld")
    x = te.placeholder((te.var("rows"), 3000), name="x")
    y = lw.softmax(x)
    module = lw.build(te.create_schedule(y.op), [x, y], "rocm -mcpu=gfx942")
    module.save(path := tmp_path / "softmax.hsaco")
    header = subprocess.check_output([need_program("readelf"), "-h", path], text=True)
    assert "DYN" in header and "AMD" in header
    assert "gfx942" in module.get_source("s") and "__shfl_xor(" in module.get_source("hip")
    assert "kernel_0('x': float32[]" in module.get_source("launches")
    with pytest.raises(ValueError, match="must be on rocm"):
        module(*np.ones((2, 1, 3000), "f4"))
    with pytest.raises(ValueError, match="opencl or vulkan"):
        lw.to_device([1], "rocm")
    with pytest.raises(ValueError, match="gfx90a"):
        lw.build(te.create_schedule(y.op), [x, y], "rocm -mcpu=gfx1100")
