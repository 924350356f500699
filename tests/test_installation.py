"""The package as users get it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

ROOT = Path(__file__).parents[1]
MODEL = """
<ir_version: 9, opset_import: ["": 19]>
product (float[rows, 2] x) => (float[rows, 1] y) <float[2, 1] w = {3, 4}> { y = MatMul(x, w) }
"""
PROGRAM = """
import numpy as np
import lanewise as lw

model = lw.compile("product.onnx")
print(lw.__file__, *lw.softmax([0.0, 0.0]), model(np.float32([[1, 2]])).item())
"""


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.mark.skipif(not os.environ.get("LANEWISE_TEST_ALL"), reason="it needs a package index")
@pytest.mark.parametrize("form", ["wheel", "git"])
def test_it_runs_with_no_c_compiler(tmp_path, form):
    project, site = tmp_path / "project", tmp_path / "site"
    shutil.copytree(ROOT / "src", project / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, project)
    if form == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, project)
        (requirement,) = tmp_path.glob("*-py3-none-any.whl")
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
            run("git", *identity, *command, cwd=project)
        requirement = f"git+{project.as_uri()}"
    run(sys.executable, "-m", "venv", "--without-pip", site)
    run(sys.executable, "-m", "pip", "--python", site, "install", "--no-compile", requirement)
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "product.onnx")
    bare = {"PATH": "", "LANEWISE_CACHE_DIR": str(tmp_path / "cache")}
    location, *result = run(site / "bin" / "python", "-c", PROGRAM, cwd=tmp_path, env=bare).split()
    assert Path(location).is_relative_to(site)
    assert result == ["0.5", "0.5", "11.0"]
    assert "target" in run(site / "bin" / "lanewise", "info", env=bare)
