"""A plan is read from the kernels that run."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.layers import Elementwise, FullyConnected, Softmax, Tensor, TensorInfo
from lanewise.runtime.devices import CPU
from tests.support.devices import need_device


def plan_of(layer, *sources, backend="cpu"):
    return layer.configure(*map(Tensor, sources), Tensor(), backends=backend).plan


def test_a_matrix_product_reads_single_elements_and_writes_vectors():
    layer = FullyConnected(np.ones((64, 32), "float32"), activation="tanh")
    plan = plan_of(layer, TensorInfo((20, 32), "float32"))
    (kernel,) = plan.kernels
    assert plan.vector_width == kernel.source_width == 1 and not plan.shares_row
    assert kernel.result_width == CPU.target.vector_bytes // 4
    assert kernel.name == "matmul" and "packed" in plan.description and "tanh" in kernel.fused


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_softmax_reads_as_many_registers_as_its_algorithm_says(dtype):
    plan = plan_of(Softmax(), TensorInfo((9, 1000), dtype))
    registers, spare = divmod(plan.vector_width * np.dtype(dtype).itemsize, CPU.target.vector_bytes)
    assert not spare and f"vectors={registers}" in plan.description


def test_the_width_is_that_of_the_first_source():
    rows, column = TensorInfo((9, 1000), "float32"), TensorInfo((9, 1), "float32")
    assert plan_of(Elementwise(), column, rows).vector_width == 1
    assert plan_of(Elementwise(), rows, column).vector_width > 1


def test_only_threads_that_exchange_values_share_a_row():
    device, rows = need_device("opencl"), TensorInfo((9, 1000), "float32")
    assert plan_of(Softmax(), rows, backend=device).shares_row
    assert not plan_of(Elementwise("exp"), rows, backend=device).shares_row


def test_the_reference_has_no_kernels():
    source = TensorInfo((9, 10), "int8", lw.Quantization(0.5))
    assert plan_of(Softmax(), source, backend="reference") == (1, False, "reference", ())
