"""Real models with no Python. These run only with LANEWISE_TEST_MODELS=1."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.bench.models.catalogue import MODELS
from tests.support.exported import run_from_c, run_on_cortex_m
from tests.support.model_text import needs_real_models
from tests.support.tools import need_program, run_python

pytestmark = needs_real_models


@pytest.mark.parametrize("target", ["cpu", "aarch64"])
def test_a_c_program_runs_minilm(target, tmp_path):
    model, calls = lw.compile(MODELS["minilm"].path()), []
    for length in (3, 16, 41):
        tokens = np.arange(length).reshape(1, -1) * 613 + 101
        calls.append([tokens, tokens * 0 + 1, tokens * 0, np.zeros((1, length, 384), "f4")])
    run_from_c(module := model.build(target=target), calls)
    for *inputs, result in calls:
        expected = model(*inputs)
        assert np.linalg.norm(result - expected) < 1e-5 * np.linalg.norm(expected)
    module.export_library(path := tmp_path / "minilm.so")
    assert path.stat().st_size < 1.15 * module.weight_bytes


def test_exporting_minilm_takes_at_most_twice_as_long_as_compiling(tmp_path):
    need_program("cc")
    program = """
        path, library = {path!r}, {library!r}

        def spent():
            return sum(os.times()[:4])  # With the linker's time.

        start, model = spent(), lw.compile(path)
        model(*[np.ones((1, 16), np.int64)] * 3)
        compiled = spent()
        model.export_library(library)
        print((spent() - compiled) / (compiled - start))
    """.format(path=str(MODELS["minilm"].path()), library=str(tmp_path / "minilm.so"))
    assert float(run_python(program, LANEWISE_CACHE_DIR=tmp_path / "cache")) <= 2


def test_keyword_spotting_as_c():
    model, rng = lw.compile(MODELS["keywords"].path()), np.random.default_rng(0)
    inputs = [np.int8(83 + rng.normal(0, spread, (1, 49, 10, 1))) for spread in (1, 2, 4, 8)]
    module = model.build(inputs[0], target="c")
    assert "malloc" not in module.get_source()
    run_from_c(module, calls := [[x, np.zeros((1, 12), "i1")] for x in inputs])
    for x, result in calls:
        np.testing.assert_array_equal(result, model(x))
    x, expected = max(calls, key=lambda call: len(np.unique(call[1])))
    used = run_on_cortex_m(module, x, result := np.zeros_like(expected))
    print(used)
    assert len(np.unique(expected)) > 3
    np.testing.assert_array_equal(result, expected)
    assert used["flash"] < 80_000 and used["static"] + used["stack"] < 52_000
