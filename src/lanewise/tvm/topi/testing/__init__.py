"""`tvm.topi.testing`: NumPy references, and the choice of a schedule by target."""

from collections.abc import Mapping, Sequence
from typing import Any

from lanewise import te
from lanewise.tvm.aliasing import missing
from lanewise.tvm.driver import build
from lanewise.tvm.runtime import ndarray
from lanewise.tvm.target import Target
from lanewise.tvm.testing import assert_allclose
from lanewise.tvm.topi import cuda, generic, nn
from lanewise.tvm.topi.testing.references import *  # noqa: F403


def dispatch(target: Any, dispatch_map: Mapping[str, Any]) -> Any:
    keys = [key for key in Target(target).keys if key in dispatch_map]
    return dispatch_map[keys[0] if keys else "generic"]


def get_injective_schedule(target: Any) -> Any:
    return dispatch(target, {"generic": generic.schedule_injective, "gpu": cuda.schedule_injective})


get_reduce_schedule = get_broadcast_schedule = get_elemwise_schedule = get_injective_schedule


def get_conv2d_nchw_implement(target: Any) -> tuple[Any, Any]:
    return nn.conv2d_nchw, get_injective_schedule(target)


def compare_numpy_tvm(
    inputs: Sequence[Any], output: Any, target: Any, device: Any, compute: Any, schedule: Any
) -> None:
    """Builds `compute` for these arrays, runs it, and compares its result with `output`."""
    tensors = [te.placeholder(array.shape, array.dtype) for array in inputs]
    with Target(target):
        result = compute(*tensors)
        function = build(schedule([result]), [*tensors, result])
    actual = ndarray.empty(output.shape, output.dtype, device)
    function(*(ndarray.array(array, device) for array in inputs), actual)
    assert_allclose(actual.numpy(), output, rtol=1e-4, atol=1e-4)


__getattr__ = missing(__name__)
