"""`tvm.testing`. Only the helpers that need pytest import it."""

from __future__ import annotations

import copy
import functools
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.runtime.arrays import as_numpy
from lanewise.runtime.devices import Device
from lanewise.tvm.aliasing import missing
from lanewise.tvm.runtime import device, enabled
from lanewise.tvm.target import KEYS

_EVERY_TARGET = "llvm;cuda;nvptx;opencl;vulkan;rocm"


def assert_allclose(actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7) -> None:
    np.testing.assert_equal(np.shape(actual), np.shape(desired), "the shapes differ")
    np.testing.assert_allclose(as_numpy(actual), as_numpy(desired), rtol, atol)


def requested_targets() -> list[str]:
    names = (os.environ.get("TVM_TEST_TARGETS") or _EVERY_TARGET).split(";")
    return list(dict.fromkeys(name.strip() for name in names if name.strip()))


def device_enabled(target: Any) -> bool:
    kinds = [name.split()[:1] for name in requested_targets()]
    return str(target).split()[:1] in kinds and enabled(target)


def enabled_targets() -> list[tuple[str, Device]]:
    return [(name, device(name)) for name in requested_targets() if device_enabled(name)]


class Parameter:
    """A module's variable that tests take by name. Those that share `rows` vary together."""

    def __init__(self, rows: Sequence[Sequence[Any]], column: int, ids: Any) -> None:
        self.rows, self.column, self.ids = rows, column, ids


def parameter(*values: Any, ids: Any = None, by_dict: dict[str, Any] | None = None) -> Parameter:
    if by_dict:
        ids, values = list(by_dict), tuple(by_dict.values())
    return Parameter([(value,) for value in values], 0, ids)


def parameters(*value_sets: Sequence[Any], ids: Any = None) -> list[Parameter]:
    return [Parameter(value_sets, column, ids) for column in range(len(value_sets[0]))]


def fixture(func: Callable[..., Any] | None = None, *, cache_return_value: bool = False) -> Any:
    """A cached fixture runs once for each set of arguments, and gives each test a deep copy."""
    import pytest

    if func is None:
        return functools.partial(fixture, cache_return_value=cache_return_value)
    results: dict[str, tuple[Any, Any]] = {}

    @functools.wraps(func)
    def cached(**arguments: Any) -> Any:
        key = repr([(name, id(value)) for name, value in arguments.items()])
        if key not in results:  # Keeping the arguments keeps their ids their own.
            results[key] = arguments, func(**arguments)
        return copy.deepcopy(results[key][1])

    return pytest.fixture(cached if cache_return_value else func)


def target_cases(names: Sequence[str]) -> list[Any]:
    import pytest

    return [
        pytest.param(
            name,
            marks=pytest.mark.skipif(not device_enabled(name), reason=f"{name} is not enabled"),
        )
        for name in names
    ]


def parametrize_targets(*targets: Any) -> Any:
    import pytest

    if len(targets) == 1 and callable(targets[0]):  # The plugin does this for every test.
        return targets[0]
    return pytest.mark.parametrize("target", target_cases(targets))


def _requires(*kinds: str) -> Callable[..., Any]:
    def decorate(test: Any) -> Any:
        import pytest

        absent = not any(map(device_enabled, kinds))
        return pytest.mark.skipif(absent, reason=f"{' or '.join(kinds)} is not enabled")(test)

    return decorate


requires_llvm, requires_cuda, requires_opencl, requires_vulkan, requires_rocm, requires_metal = map(
    _requires, ("llvm", "cuda", "opencl", "vulkan", "rocm", "metal")
)
requires_gpu = _requires(*(kind for kind, keys in KEYS.items() if "gpu" in keys))


def uses_gpu(test: Any) -> Any:
    return test


def main() -> None:
    """Run the tests of the calling file."""
    import pytest

    sys.exit(pytest.main(["-p", "lanewise.tvm.plugin", inspect.stack()[1].filename, *sys.argv[1:]]))


__getattr__ = missing(__name__)
