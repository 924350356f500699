"""The cases that a device does not take are counted in the summary of a run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SUITE = """
import pytest

@pytest.fixture(params=["cpu", "opencl"])
def each_device():
    pass

@pytest.mark.parametrize("case", range(5))
def test_sampled(each_device, case):
    pass
"""


@pytest.mark.parametrize("options", [[], ["-n", "2"]], ids=["one process", "xdist"])
def test_dropped_cases_are_reported_as_deselected(tmp_path, options):
    (tmp_path / "test_suite.py").write_text(SUITE)
    environment = {
        **os.environ,
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "LANEWISE_TEST_DEVICES": "cpu",
        "LANEWISE_TEST_THOROUGH": "",
    }
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", *options]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "6 passed, 4 deselected" in run.stdout, run.stdout + run.stderr
