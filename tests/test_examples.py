"""The examples that need no model. Each checks itself against its incumbent."""

import runpy
from pathlib import Path

import pytest

from tests.support.tools import need_module, run_python

FOLDER = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize("name, needs", [("retrieval", "numpy"), ("detection", "onnxruntime")])
def test_example(name, needs, monkeypatch, capsys):
    need_module(needs)
    monkeypatch.syspath_prepend(FOLDER)
    runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")
    assert "times as fast" in capsys.readouterr().out


@pytest.mark.parametrize(
    "statement",
    [
        f"runpy.run_path({str(FOLDER / 'detection.py')!r})",
        "peers.onnx_peer('Softmax', np.ones(1), [])(1)",
    ],
    ids=["example", "benchmark"],
)
def test_onnx_runtime_is_imported_with_its_telemetry_off(statement):
    program = f"""
        import runpy
        from lanewise.bench import peers

        class StopBeforeImport:
            def find_spec(self, name, *_):
                if name == "onnxruntime":
                    print(os.environ.get("ORT_DISABLE_TELEMETRY"))
                    sys.exit()

        del os.environ["ORT_DISABLE_TELEMETRY"]
        sys.meta_path.insert(0, StopBeforeImport())
        {statement}
    """
    assert run_python(program) == "1"
