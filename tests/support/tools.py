"""Programs and packages that some tests need. With LANEWISE_TEST_ALL set, none may be missing."""

import importlib
import importlib.util
import os
import shutil
import subprocess
import sys
import textwrap

import pytest


def missing(name):
    reason = f"{name} is not installed"
    if os.environ.get("LANEWISE_TEST_ALL"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


def need_program(name):
    return shutil.which(name) or missing(name)


def need_module(name):
    package = name.partition(".")[0]
    return importlib.import_module(name) if importlib.util.find_spec(package) else missing(name)


def start_python(program, **environment):
    prelude = "import os, sys, numpy as np, lanewise as lw\n"
    return subprocess.Popen(
        [sys.executable, "-c", prelude + textwrap.dedent(program)],
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()


def run_python(program, **environment):
    """What a program prints in a new process."""
    return output_of(start_python(program, **environment))
