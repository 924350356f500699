"""`pytest -p lanewise.tvm.plugin` runs tests that were written for TVM."""

from __future__ import annotations

from typing import Any

import pytest

from lanewise.runtime.devices import Device
from lanewise.tvm import aliasing, runtime, testing

aliasing.install()


@pytest.fixture
def dev(target: str) -> Device:
    return runtime.device(target)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    given = {
        name
        for mark in metafunc.definition.iter_markers("parametrize")
        for name in _names(mark.args[0])
    }
    groups: dict[int, dict[str, testing.Parameter]] = {}
    for name in metafunc.fixturenames:
        parameter = getattr(metafunc.cls, name, getattr(metafunc.module, name, None))
        if name in given:
            continue
        if isinstance(parameter, testing.Parameter):
            groups.setdefault(id(parameter.rows), {})[name] = parameter
        elif name == "target":
            metafunc.parametrize(name, testing.target_cases(testing.requested_targets()))
    for group in groups.values():
        first = next(iter(group.values()))
        rows = [tuple(row[parameter.column] for parameter in group.values()) for row in first.rows]
        metafunc.parametrize(list(group), rows, ids=first.ids)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """A target that a test names with pytest's `parametrize` must be enabled too."""
    for item in items:
        target = item.callspec.params.get("target") if hasattr(item, "callspec") else None
        if isinstance(target, str) and not testing.device_enabled(target):
            item.add_marker(pytest.mark.skip(reason=f"{target} is not enabled"))


def _names(names: Any) -> list[str]:
    return names.replace(",", " ").split() if isinstance(names, str) else list(names)
