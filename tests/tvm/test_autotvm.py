import json

import numpy as np
import pytest

from lanewise import tvm
from lanewise.tvm import autotvm, te
from lanewise.tvm.autotvm.record import Log
from lanewise.tvm.autotvm.task.space import ConfigSpace

OPTION = autotvm.measure_option("local", autotvm.LocalRunner(number=1, repeat=1))
configs = []


@autotvm.template("tests/double")
def double(rows, columns=12):
    x = te.placeholder((rows, columns), name="x")
    y = te.compute(x.shape, lambda i, j: x[i, j] * 2, name="y")
    s, cfg = te.create_schedule(y.op), autotvm.get_config()
    i, j = y.op.axis
    cfg.define_split("columns", j, num_outputs=2)
    outer, inner = cfg["columns"].apply(s, y, j)
    cfg.define_reorder("order", [i, outer], "all")
    cfg["order"].apply(s, y, [i, outer])
    cfg.define_annotate("inner", [inner], "try_unroll_vec")
    cfg["inner"].apply(s, y, [inner])
    cfg.add_flop(rows * columns)
    configs.append(cfg)
    return s, [x, y]


@autotvm.template("tests/faulty")
def faulty(*behaviours):
    cfg = autotvm.get_config()
    cfg.define_knob("behaviour", behaviours)
    if cfg["behaviour"].val == "rejected":
        cfg.raise_error("not this one")
    x = te.placeholder((8,), name="x")
    y = te.compute(x.shape, lambda i: x[i] + (2 if cfg["behaviour"].val == "wrong" else 1))
    return te.create_schedule(y.op), [x, y]


def tune(log, name, arguments, trials, **options):
    tuner = autotvm.tuner.XGBTuner(autotvm.task.create(name, arguments, "llvm"), loss_type="rank")
    callbacks = [autotvm.callback.log_to_file(log), autotvm.callback.progress_bar(trials)]
    tuner.tune(trials, OPTION, callbacks=callbacks, **options)
    return tuner


def test_the_best_of_a_bounded_search_is_applied(tmp_path, capsys):
    log = tmp_path / "log"
    tuner = tune(log, "tests/double", (4,), 4)
    assert len(tuner.task.config_space) == 6 * 2 * 3
    assert Log(log).records == tuner.records
    assert len(tuner.records) == capsys.readouterr().out.count("GFLOP/s") == 4
    turned = {knob.name for record in tuner.records for knob in record.picked}
    assert turned == {"columns", "order", "inner"}
    with autotvm.apply_history_best(log), tvm.target.Target("llvm"):
        function = tvm.build(*double(4, columns=12))
    applied = configs[-1]
    assert not applied.is_fallback
    assert applied.picked == tuner.best_config.picked
    out = tvm.nd.empty((4, 12))
    function(tvm.nd.array(np.ones((4, 12), np.float32)), out)
    assert (out.numpy() == 2).all()


def test_without_a_log_a_template_gets_the_fallback():
    double(4)
    assert configs[-1].is_fallback
    assert configs[-1]["columns"].size == [-1, 1]


def test_a_point_of_the_space_is_instantiated():
    task = autotvm.task.create("tests/double", (4,), "llvm")
    task.instantiate(task.config_space.get(2 + 6))
    assert (configs[-1]["columns"].size, configs[-1]["order"].perm) == ([-1, 3], [1, 0])


@pytest.mark.parametrize(
    ("options", "factors"),
    [
        ({}, [1, 2, 3, 6]),
        ({"policy": "power2"}, [1, 2, 4]),
        ({"policy": "verbose", "max_factor": 4}, [1, 2, 3, 4]),
        ({"filter": lambda split: split.size[-1] > 2}, [3, 6]),
        ({"policy": "candidate", "candidate": [[2, 3]]}, [3]),
    ],
)
def test_split_policies(options, factors):
    cfg = ConfigSpace()
    cfg.define_split("tile", cfg.axis(6), num_outputs=2, **options)
    assert [split.size[-1] for split in cfg.options["tile"]] == factors


def test_fallback_split():
    cfg = ConfigSpace()
    cfg.define_split("tile", 48, num_outputs=3)
    cfg.fallback_split("tile", [-1, 8, 5])
    assert cfg["tile"].size == [-1, 6, 4]


def test_wrong_and_rejected_candidates_are_never_timed(tmp_path):
    records = tune(tmp_path / "log", "tests/faulty", ("rejected", "right", "wrong"), 9).records
    assert [record.seconds is not None for record in records] == [False, True, False]
    assert [record.is_kept for record in records] == [False, True, False]
    assert "differs" in records[-1].failure
    with pytest.raises(ValueError, match="builds: not this one"):
        tune(tmp_path / "log", "tests/faulty", ("rejected",), 9)


def test_early_stopping(tmp_path):
    arguments = ("right", "wrong", "rejected")
    assert len(tune(tmp_path / "log", "tests/faulty", arguments, 9, early_stopping=1).records) == 2


def test_bad_logs_are_refused_by_name(tmp_path):
    log = tmp_path / "double.log"
    tune(log, "tests/double", (4,), 1)
    line = json.loads(log.read_text())
    for text, reason in [
        (json.dumps(line), r"has no result for tests/double\(5, 12\).*for tests/double\(4, 12\)"),
        (json.dumps(line)[:-9], "is damaged"),
        (json.dumps({**line, "seconds": 0}), "is damaged"),
        (json.dumps({**line, "version": 2}), "is a lanewise trial of version 2"),
    ]:
        log.write_text(text)
        refusal = pytest.raises(ValueError, match=rf"double\.log' {reason}")
        with refusal, autotvm.apply_history_best(log):
            double(5)
