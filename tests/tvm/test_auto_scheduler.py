import numpy as np
import pytest

from lanewise import tvm
from lanewise.codegen.choices import Knob
from lanewise.tvm import auto_scheduler, te
from lanewise.tvm.autotvm.record import Log, append


@auto_scheduler.register_workload
def square_product(size):
    a, b = te.placeholder((size, size), name="a"), te.placeholder((size, size), name="b")
    k = te.reduce_axis((0, size), name="k")
    hint = {"layout_free_placeholders": [b]}
    c = te.compute(a.shape, lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="c", attrs=hint)
    return [a, b, c]


def task_of(size):
    return auto_scheduler.SearchTask(func=square_product, args=(size,), target="llvm")


def tune(task, log, trials, policy=None):
    callbacks = [auto_scheduler.RecordToFile(log)]
    task.tune(auto_scheduler.TuningOptions(trials, measure_callbacks=callbacks), policy)


def test_tune_apply_and_resume(tmp_path):
    log, task = tmp_path / "log", task_of(32)
    assert "c[i, j] = reduce over k" in str(task.compute_dag)
    tune(task, log, 3)
    assert len(Log(log).records) == 3
    x, out = np.random.default_rng(0).random((32, 32), np.float32), tvm.nd.empty((32, 32))
    tvm.build(*task_of(32).apply_best(log))(tvm.nd.array(x), tvm.nd.array(x), out)
    np.testing.assert_allclose(out.numpy(), x @ x, rtol=1e-5)
    assert task.print_best(log).startswith("s = te.create_schedule([c.op])")

    best = Log(log).best(task.workload_key)
    preload = [auto_scheduler.PreloadMeasuredStates(log)]
    tune(task, log, 2, auto_scheduler.SketchPolicy(task, init_search_callbacks=preload))
    *earlier, start, new = [record.picked for record in Log(log).records]
    assert (len(earlier), start) == (3, best.picked)
    assert new not in earlier


def test_a_log_for_another_task_or_other_options_is_refused(tmp_path):
    log, stale, task = tmp_path / "product.json", tmp_path / "stale.json", task_of(8)
    tune(task, log, 1)
    with pytest.raises(ValueError, match=r"product\.json' has no result for square_product\(9\)"):
        task_of(9).apply_best(log)
    append(stale, Log(log).records[0]._replace(picked={Knob("c", "tile"): "exit()"}))
    with pytest.raises(ValueError, match=r"stale\.json' sets tile to exit\(\)"):
        task.apply_best(stale)


def test_bad_arguments(tmp_path):
    with pytest.raises(ValueError, match="not a workload"):
        auto_scheduler.SearchTask("unknown", (), target="llvm")
    with pytest.raises(ValueError, match="count of trials is -1"):
        tune(task_of(8), tmp_path / "log", -1)
