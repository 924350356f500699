import numpy as np

import lanewise as lw
from lanewise import te
from lanewise.tvm.default_schedules import default_cpu_schedule


def evaluate(tensor, inputs, shape=None, target="cpu"):
    """A tensor's value, which the plain schedule and the automatic one must agree on."""
    results = []
    for schedule in (
        te.create_schedule(tensor.op),
        default_cpu_schedule(te.create_schedule(tensor.op)),
    ):
        results.append(np.zeros(shape or tensor.shape, tensor.dtype.numpy))
        lw.build(schedule, [*inputs, tensor], target)(*inputs.values(), results[-1])
    np.testing.assert_array_equal(*results)
    return results[0]
