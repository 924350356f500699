import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import lanewise as lw
from lanewise.api.models.model import Model
from lanewise.cli import main
from lanewise.codegen.choices import Choices
from lanewise.runtime.devices import CPU
from tests.support.layers import assert_close
from tests.support.model_text import model_of
from tests.support.quantized import integer_network

NETWORK = """(float[1, 24, 13, 11] x) => (float[1, 1, 143, 40] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, dense)
    b = Conv <pads = [1, 1, 1, 1], group = 64> (a, depthwise)
    c = Reshape(b, shape)
    d = Transpose <perm = [0, 1, 3, 2]> (c)
    e = Attention(d, d, d)
    y = MatMul(e, head)
}"""
rng = np.random.default_rng(0)
X = rng.standard_normal((1, 24, 13, 11), "f4")


def network(text=NETWORK):
    shapes = {"dense": (64, 24, 3, 3), "depthwise": (64, 1, 3, 3), "head": (64, 40)}
    normal = np.random.default_rng(1).standard_normal
    weights = {name: normal(shape, "f4") / 8 for name, shape in shapes.items()}
    return model_of(text, 23, shape=np.array([1, 1, 64, 143]), **weights)


def offered_by(model):
    choices = Choices({})
    Model(model.source, CPU, choices=choices)
    return choices.offered


def with_last_options(model, *arrays):
    """A tuning that no timing decides."""
    picked = {knob: options[-1] for knob, options in offered_by(model).items()}
    return replace(lw.tune(model, *arrays, seconds=0), picked=picked)


def plans_of(model):
    return [kernel.plan for kernel in model.profile(X).kernels]


@pytest.mark.parametrize("seed", range(4))
def test_any_options_give_the_right_result(seed):
    source, draw = network(), np.random.default_rng(seed).choice
    model = lw.compile(source)
    picked = {knob: str(draw(options)) for knob, options in offered_by(model).items()}
    assert {"tile", "method", "vectors", "cache share"} <= {knob.name for knob in picked}
    tuned = lw.compile(source, tuning=replace(lw.tune(model, X, seconds=0), picked=picked))
    assert_close(tuned(X), ReferenceEvaluator(source).run(None, {"x": X})[0], 1e-4)


def test_options_leave_integers_as_they_are():
    source, x = integer_network()
    model = lw.compile(source)
    tuning = with_last_options(model, x)
    assert tuning.picked
    np.testing.assert_array_equal(lw.compile(source, tuning=tuning)(x), model(x))


def test_a_search_gives_a_tuning_that_runs():
    model = lw.compile(network())
    tuning = lw.tune(model, x=X, seconds=2)
    assert_close(lw.compile(network(), tuning=tuning)(X), model(X), 1e-4)


def test_a_tuning_is_used_only_where_it_is_named(tmp_path):
    model = lw.compile(network())
    before, tuning = plans_of(model), with_last_options(model, X)
    tuning.save(tmp_path / "a.json")
    assert lw.Tuning.load(tmp_path / "a.json") == tuning
    tuned = lw.compile(network(), tuning=tmp_path / "a.json")
    assert sorted(plans_of(tuned)) != sorted(before)
    assert sorted(plans_of(pickle.loads(pickle.dumps(tuned)))) == sorted(plans_of(tuned))
    assert sorted(plans_of(lw.compile(network()))) == sorted(before)


def test_a_tuning_for_something_else_is_refused():
    tuning = lw.tune(lw.compile(network()), X, seconds=0)
    other = network(NETWORK.replace("Attention(d, d, d)", "Relu(d)"))
    with pytest.raises(lw.Error, match=r"is for the model .* but this is another: the model"):
        lw.compile(other, tuning=tuning)
    with pytest.raises(lw.Error, match="but this is another: the function"):
        lw.jit(lambda x: x, tuning=tuning)
    with pytest.raises(lw.Error, match="another CPU, abacus"):
        lw.compile(network(), tuning=replace(tuning, cpu="abacus"))
    with pytest.raises(TypeError, match="cannot be tuned"):
        lw.tune(np.sum, X)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: text.replace('"tile"', '"tilt"'), "damaged"),
        (lambda text: "[]", "not a tuning"),
        (lambda text: json.dumps({**json.loads(text), "version": 2}), "version 2"),
    ],
)
def test_a_damaged_file_is_refused_by_name(tmp_path, damage, message):
    path = tmp_path / "mine.json"
    with_last_options(lw.compile(network()), X).save(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(lw.Error, match=f"mine.json.* {message}"):
        lw.compile(network(), tuning=path)


def test_a_file_of_version_1_opens():
    tuning = lw.Tuning.load(Path(__file__).with_name("version_1.json"))
    assert sorted(tuning.picked.values()) == ["0.5", "8 by 48"]


def test_a_function_is_tuned_on_copies_of_its_arguments():
    def accumulate(total, a, b):
        total += a @ b

    a, b = rng.standard_normal((2, 70, 70), "f4")
    total = np.zeros_like(a)
    tuning = lw.tune(lw.jit(accumulate), total, a, b, seconds=1)
    assert not total.any()
    lw.jit(accumulate, tuning=tuning)(total, a, b)
    assert_close(total, a.astype("f8") @ b, 1e-5)


def test_the_command_writes_a_tuning_that_the_others_take(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(network(), "net.onnx")
    main(["tune", "net.onnx", "--seconds", "0"])
    assert "net.tuning.json: 1.00 times as fast" in capsys.readouterr().out
    tuning = with_last_options(lw.compile("net.onnx"), X)
    assert lw.Tuning.load("net.tuning.json").subject == tuning.subject
    tuning.save("net.tuning.json")
    main(["compile", "net.onnx", "--tuning", "net.tuning.json", "-o", "net.lw"])
    np.testing.assert_array_equal(lw.load("net.lw")(X), lw.compile("net.onnx", tuning=tuning)(X))
