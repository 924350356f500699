"""What `lw.compile` makes of a LiteRT file: its ports, sizes, signatures, state and weights."""

import pickle

import numpy as np
import pytest

import lanewise as lw
from lanewise.cli import main
from lanewise.frontends.litert.reading import read_model
from tests.support.litert.cases import BY_NAME
from tests.support.litert.files import (
    Subgraph,
    Tensor,
    assert_close,
    constant,
    fed,
    file_of,
    invoked,
    model_table,
    node,
    packed,
    reference,
)
from tests.support.litert.networks import classifier, two_signatures
from tests.support.litert.table import Maker


def test_the_content_decides_the_format(tmp_path):
    network = classifier("int8")
    content = file_of(network)
    (path := tmp_path / "misnamed.onnx").write_bytes(content)
    expected = invoked(reference(content), network.feed)
    for source in (path, str(path), content, bytearray(content), memoryview(content)):
        assert_close(lw.compile(source).results(network.feed), expected, steps=1)


def test_ports_have_their_quantization():
    x = fed(np.zeros((1, 2), np.int8), scale=[0.5, 0.25], zero_point=[1, -2], axis=1, name="x")
    real = node("DEQUANTIZE", [x], Tensor(name="real"))
    result = Tensor("uint8", scale=0.125, zero_point=7, name="y")
    model = lw.compile(file_of(Subgraph([real, node("QUANTIZE", real.outputs, result)])))
    assert model.inputs[0] == ("x", (1, 2), np.int8, lw.Quantization([0.5, 0.25], [1, -2], 1))
    assert model.outputs[0] == ("y", (1, 2), np.uint8, lw.Quantization(0.125, 7))
    q = lw.quantize([[1.0, 2.0]], model.inputs[0].quantization, np.int8)
    assert lw.dequantize(model(q), model.outputs[0].quantization).tolist() == [[1, 2]]


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_open_sizes_need_no_new_plan(dtype):
    content = file_of(classifier(dtype, signature=(-1, -1, -1, 3)))
    model = lw.compile(content)
    assert model.inputs[0].shape == ("batch", None, None, 3)
    assert model.outputs[0].shape == ("batch", 4)
    for shape in [(1, 8, 8, 3), (3, 9, 12, 3), (2, 5, 7, 3)]:
        x = Maker(dtype)(*shape).data
        assert_close([model(x)], invoked(reference(content), [x]), steps=1)
    assert model.plans.made == 1
    assert lw.compile(content, shapes={"batch": 5}).outputs[0].shape == (5, 4)


def test_inner_values_and_pickles():
    network = classifier("float32")
    content, (x,) = file_of(network), network.feed
    inner = lw.compile(content, outputs=["logits", "scores"])
    logits, scores = pickle.loads(pickle.dumps(inner))(x)
    np.testing.assert_allclose(lw.softmax(logits), scores, atol=1e-6)
    with pytest.raises(ValueError, match="no such value"):
        lw.compile(content, outputs=["absent"])


def test_it_runs_on_a_device(gpu):
    network = classifier("int8")
    content = file_of(network)
    result = lw.compile(content, device=gpu).results(network.feed)
    assert_close(result, invoked(reference(content), network.feed), steps=1)


def test_names_that_repeat_or_are_code_stay_apart():
    x, y = fed([1.0], name="same"), fed([2.0], name="same")
    step = node("SUB", [x, y], Tensor(name='"); import os\n\0%s {0}'))
    model = lw.compile(file_of(step))
    assert [port.name for port in model.inputs] == ["same", "same#1"]
    assert model.run({"same": [5], "same#1": [2]})[step.outputs[0].name].tolist() == [3]


def test_a_signature_gives_its_own_names():
    content = two_signatures()
    model = lw.compile(content, signature="scale")
    assert model.run({"factor": [2, 2, 2], "x": [[1, 2, 3]]})["scaled"].tolist() == [[2, 4, 6]]
    with pytest.raises(ValueError, match="'shift', 'scale'"):
        lw.compile(content, signature="absent")


@pytest.mark.parametrize("name", ["UNIDIRECTIONAL_SEQUENCE_LSTM-float32", "variables-float32"])
def test_a_call_starts_afresh_and_a_stream_keeps_the_state(name):
    subgraphs = BY_NAME[name].subgraphs()
    content, feed = file_of(*subgraphs), subgraphs[0].feed
    model, interpreter = lw.compile(content), reference(content)
    first, second = invoked(interpreter, feed), invoked(interpreter, feed)
    assert not np.allclose(first, second)
    assert_close(model.results(feed) + model.results(feed), first * 2)

    names = [port.name for port in model.optional_inputs]
    stateful = lw.compile(content, outputs=[model.outputs[0].name, *names])
    initial = dict(zip(names, stateful(*feed)[1:], strict=True))
    step = stateful.stream({name: name for name in names}, initial)
    assert_close([step(*feed), step(*feed)], second + invoked(interpreter, feed))


def test_slicing_by_a_counter_leaves_the_other_axes_fixed():
    content = file_of(*BY_NAME["WHILE stacking-float32"].subgraphs())
    (loop,) = (x for x in read_model(content).subgraphs[0].operators if x.title == "WHILE")
    stacked = lw.compile(content, outputs=[f"t{loop.outputs[1]}"])
    assert stacked.outputs[0].shape[1:] == (2, 3)


def test_weights_are_views_of_the_file():
    content = file_of(classifier("int8"))
    weights = [x.data for x in read_model(content).subgraphs[0].tensors if x.data is not None]
    whole = np.frombuffer(content, np.uint8)
    assert len(weights) > 4 and all(np.shares_memory(array, whole) for array in weights)


@pytest.mark.parametrize("misalignment", [0, 1])
def test_weights_past_the_flatbuffer(misalignment):
    weights = np.float32([1, 2, 3])
    table = model_table(Subgraph([node("MUL", [fed(weights), constant(weights)])]))
    start = 4096 + misalignment
    vars(table.buffers[1]).update(data=None, offset=start, size=weights.nbytes)
    content = packed(table).ljust(start, b"\0") + weights.tobytes()
    assert lw.compile(content)([2, 2, 2]).tolist() == [2, 4, 6]
    with pytest.raises(ValueError, match="cut off"):
        lw.compile(content[:-1])


@pytest.mark.parametrize("dropped", ["builtinCode", "deprecatedBuiltinCode"])
def test_either_code_names_an_operator(dropped):
    table = model_table(Subgraph([node("MUL", [fed([1.0]), 3.0])]))
    setattr(table.operatorCodes[0], dropped, 0)
    assert lw.compile(packed(table))([2]).tolist() == [6]


def test_layers_that_differ_only_in_their_scales_share_kernels():
    def kernels(count):
        make, steps = Maker("int8"), []
        x = make(2, 16)
        for number in range(count):
            result = make.result(-3 - number, 4 + 2 * number)
            steps.append(node("FULLY_CONNECTED", [x, make.weights(16, 16)], result))
            x = result
        executable = lw.compile(file_of(Subgraph(steps))).plans.open_plan.executable
        return len({launch.recipe for step in executable.steps for launch in step.launches})

    assert kernels(8) == kernels(4)


def test_the_command_line(tmp_path, capsys):
    (path := tmp_path / "classifier.tflite").write_bytes(file_of(classifier("int8")))
    main(["run", str(path), "--random"])
    assert "scores" in capsys.readouterr().out
    main(["show", str(path)])
    assert "image: int8 (1, 8, 8, 3)" in capsys.readouterr().out
