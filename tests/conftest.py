import os

import pytest
from hypothesis import HealthCheck, settings

import lanewise as lw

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
    os.environ["LANEWISE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def threads():
    """`set_num_threads`, undone after the test."""
    before = lw.get_num_threads()
    yield lw.set_num_threads
    lw.set_num_threads(before)
