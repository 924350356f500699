"""What WGSL lacks: narrow types, NaNs, and large launches."""

import dataclasses

import numpy as np
import pytest

import lanewise as lw
from lanewise import kernel as k
from lanewise import te
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import apply, constant
from lanewise.ir.interpreter import interpret
from lanewise.ir.operations import OPERATIONS
from lanewise.ir.statements import For
from lanewise.kernel.trace import buffer_parameter, scalar_parameter, tracing
from lanewise.runtime.gpu.functions import DeviceFunction
from tests.codegen.test_operations import assert_same, values
from tests.support.devices import GPUS, need_device

pytestmark = pytest.mark.skipif("vulkan" not in GPUS, reason="Vulkan is not among the devices")
COUNT = 99


def results_of(dtype, a, b, c):
    operands = dict.fromkeys(OPERATIONS, (a, b, c))
    if dtype.is_float:  # Arithmetic may flush subnormals, though comparisons may not.
        tame = [
            k.where(abs(operand) < 1e-3, 0, k.where(abs(operand) > 1e3, operand * np.inf, operand))
            for operand in (a, b, c)
        ]
        exact = ("negate", "abs", "minimum", "maximum", "equal", "not_equal", "less", "less_equal")
        operands |= dict.fromkeys(OPERATIONS.keys() - exact, tame)
        operands["multiply_add"] = [abs(operand) for operand in tame]
        operands["pow"] = [operand + 0 for operand in tame]  # Quiet NaNs only.
        operands["exp"] = [k.maximum(-80, tame[0])]
    elif dtype.is_integer:
        operands["quotient"] = (a, k.maximum(b, 1))
    small = k.where((a > 1) & (a < 100), a, 1) if dtype.is_float else a
    return {
        f"as {other}": small.astype(other) for other in DType if other is not DType.bfloat16
    } | {
        name: apply(name, *operands[name][: operation.arity])
        for name, operation in OPERATIONS.items()
        if dtype.kind in operation.kinds
    }


@pytest.mark.parametrize("dtype", list(DType))
def test_every_operation_matches_the_interpreter(dtype):
    backend, outputs = need_device("vulkan").backend, {}
    with tracing(group=backend.target.group) as trace:
        inputs = [k.Array(buffer_parameter(name, dtype)) for name in "ab"]
        third = scalar_parameter("c", DType.int8)
        for index in k.grid_loop(COUNT):
            results = results_of(dtype, *(source[index] for source in inputs), third.astype(dtype))
            for row, value in enumerate(results.values()):
                if value.dtype not in outputs:
                    outputs[value.dtype] = k.Array(buffer_parameter("out", value.dtype))
                outputs[value.dtype][row * COUNT + index] = value
        trace.parameters.append(trace.parameters.pop(2))
    function, arrays = trace.function("test"), [values(dtype, COUNT, seed) for seed in range(2)]
    arrays += [np.zeros(len(results) * COUNT, output.numpy) for output in outputs]
    there = list(map(backend.queue.upload, arrays))
    DeviceFunction(function, backend, backend.target).bind([-3])(backend.queue, there)
    ((block, thread, extent, threads, body),) = [vars(grid).values() for grid in function.body]
    inner = For(thread, constant(0), constant(threads), constant(1), body)
    function.body = (For(block, constant(0), extent, constant(1), (inner,)),)
    interpret(function, dict(zip(function.parameters, [*arrays, -3], strict=True)))
    found = dict(
        zip(
            outputs,
            zip((array.numpy() for array in there[2:]), arrays[2:], strict=True),
            strict=True,
        )
    )
    for row, (name, value) in enumerate(results.items()):
        pair = (column[row * COUNT :][:COUNT] for column in found[value.dtype])
        assert_same(name, *pair, value.dtype)


def built(compute, inputs, threads=1):
    schedule = te.create_schedule(compute.op)
    block, thread = schedule[compute].split(compute.op.axis[0], threads)
    schedule[compute].bind(block, te.thread_axis("blockIdx.x"))
    schedule[compute].bind(thread, te.thread_axis("threadIdx.x"))
    return lw.build(schedule, [*inputs, compute], "vulkan")


def test_more_blocks_than_one_dimension_takes():
    result = lw.Array.empty(140_001, "uint8", need_device("vulkan"))
    built(te.compute(result.shape, lambda i: (i % 251).astype("uint8")), [])(result)
    assert np.array_equal(result.numpy(), np.arange(140_001) % 251)


def test_a_long_loop_is_right_or_refused():
    device, x = need_device("vulkan"), te.placeholder((100_000,), "int32")
    along = te.reduce_axis((0, 100_000))
    total = built(te.compute((1,), lambda _: te.sum(x[along], along)), [x])
    arrays = lw.to_device(np.ones(100_000, "i4"), device), lw.Array.empty(1, "int32", device)
    try:
        total(*arrays)
    except ValueError as error:
        assert "65,535" in str(error) and device.backend.target.has("loop-limit")
    else:
        assert arrays[1].numpy() == 100_000


def test_a_value_does_not_cancel_itself():
    x = lw.to_device(np.float32([np.nan, np.inf, 0, 2]), need_device("vulkan"))
    difference, ratio = lw.jit(lambda x: (x - x, x / x))(x)
    np.testing.assert_array_equal(difference.numpy(), [np.nan, np.nan, 0, 0])
    np.testing.assert_array_equal(ratio.numpy(), [np.nan, np.nan, np.nan, 1])


def test_limits_are_named(monkeypatch):
    device = need_device("vulkan")
    with pytest.raises(MemoryError, match="limit for one array"):
        lw.Array.empty(device.backend.largest_array + 1, "uint8", device)
    target = device.backend.target
    narrow = dataclasses.replace(target, group=target.group._replace(arrays=2))
    monkeypatch.setattr(device.backend, "target", narrow)
    with pytest.raises(ValueError, match=r"3 arrays, but vulkan\(0\) allows 2"):
        lw.jit(np.subtract)(*(lw.to_device(np.ones(3, "i2"), device) for _ in range(2)))
