"""`tvm.topi.testing`: NumPy references, and the choice of a schedule by target."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lanewise.tvm.aliasing import missing
from lanewise.tvm.target import Target
from lanewise.tvm.topi import cuda, generic


def dispatch(target: Any, dispatch_map: Mapping[str, Any]) -> Any:
    keys = [key for key in Target(target).keys if key in dispatch_map]
    return dispatch_map[keys[0] if keys else "generic"]


def get_injective_schedule(target: Any) -> Any:
    return dispatch(target, {"generic": generic.schedule_injective, "gpu": cuda.schedule_injective})


get_reduce_schedule = get_broadcast_schedule = get_elemwise_schedule = get_injective_schedule


def softmax_python(a_np: Any, axis: int = 1) -> Any:
    weights = np.exp(a_np - a_np.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def log_softmax_python(a_np: Any, axis: int = 1) -> Any:
    gaps = a_np - a_np.max(axis, keepdims=True)
    return gaps - np.log(np.exp(gaps).sum(axis, keepdims=True))


__getattr__ = missing(__name__)
