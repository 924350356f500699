import gc
import importlib.util
import os
import random
import shutil
from collections import defaultdict
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

import lanewise as lw
from tests.support import devices, fusion

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads this as it is imported.
if not devices.IS_THOROUGH:  # PoCL then compiles three times as fast.
    os.environ.setdefault("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")

# With torch and every test in memory, frequent full collections took a tenth of the run.
gc.set_threshold(50_000)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_kernel_cache(tmp_path_factory):
    """The workers of one run share it."""
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    os.environ["LANEWISE_CACHE_DIR"] = str(folder / "cache")


@pytest.fixture(scope="session", autouse=True)
def _cuda_shim():
    can_build = shutil.which("g++") and importlib.util.find_spec("cuda")
    if "cuda" in devices.KINDS and not devices.HAS_NVIDIA and can_build:
        devices.shim_driver()


@pytest.fixture(params=devices.SUITE_KINDS)
def each_device(request, monkeypatch):
    """The test's module, and the helpers that it uses, find their operators on this device."""
    device = devices.need_device(request.param)
    for module in (request.module, fusion) if request.param != "cpu" else ():
        monkeypatch.setattr(module, "lw", devices.OnDevice(lw, device), raising=False)
    return device


@pytest.fixture(params=devices.GPUS)
def gpu(request):
    return devices.need_device(request.param)


def pytest_collection_modifyitems(config, items):
    dropped = _spare_device_cases(items)
    if not (devices.IS_THOROUGH or os.environ.get("LANEWISE_TEST_ALL")):
        dropped |= _unsampled_cases([item for item in items if item not in dropped])
    config.hook.pytest_deselected(items=[item for item in items if item in dropped])
    items[:] = [item for item in items if item not in dropped]


def _spare_device_cases(items):
    """A device compiles slowly, so it takes one of the cases of each test."""
    cases_of_test, dropped = defaultdict(list), set()
    for item in items:
        kind = getattr(item, "callspec", None) and item.callspec.params.get("each_device")
        if kind not in (None, "cpu"):
            cases_of_test[kind, item.path, item.originalname].append(item)
    for (kind, _, name), cases in cases_of_test.items():
        if cases[0].get_closest_marker("cpu_only"):
            dropped.update(cases)
        elif not devices.IS_THOROUGH:
            dropped.update(set(cases) - {random.Random(kind + name).choice(cases)})
    return dropped


def _unsampled_cases(items):
    """A quick run keeps a third of the cases of each costly test."""
    cases_of_test, dropped = defaultdict(list), set()
    for item in items:
        if item.get_closest_marker("costly"):
            cases_of_test[item.path, item.originalname].append(item)
    for (_, name), cases in cases_of_test.items():
        dropped.update(random.Random(name).sample(cases, len(cases) * 2 // 3))
    return dropped


def pytest_deselected(items):
    """xdist collects in its workers, and does not pass on what they deselect."""
    for item in items:
        if hasattr(item.config, "workeroutput"):
            item.config.workeroutput.setdefault("deselected", []).append(item.nodeid)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    """Every worker deselects the same cases, so one worker's list replaces another's."""
    deselected = getattr(node, "workeroutput", {}).get("deselected")
    reporter = node.config.pluginmanager.get_plugin("terminalreporter")
    if deselected and reporter:
        reporter.stats["deselected"] = [SimpleNamespace(nodeid=name) for name in deselected]


@pytest.fixture
def threads():
    """`set_num_threads`, undone after the test."""
    before = lw.get_num_threads()
    yield lw.set_num_threads
    lw.set_num_threads(before)
