"""`lanewise.litert.Interpreter`, beside LiteRT's own."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.litert import Interpreter, OpResolverType
from tests.support.litert.cases import BY_NAME
from tests.support.litert.files import assert_close, file_of, invoked, reference
from tests.support.litert.networks import classifier, two_signatures
from tests.support.litert.table import Maker


def both(content, **options):
    return Interpreter(model_content=content, **options), reference(content, **options)


def assert_same_details(ours, theirs):
    np.testing.assert_equal(ours, theirs)
    for mine, wanted in zip(ours, theirs, strict=True):
        assert mine["dtype"] is wanted["dtype"] and mine["shape"].dtype == np.int32


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
def test_details_and_results(dtype):
    network = classifier(dtype, signature=(-1, 8, 8, 3))
    ours, theirs = both(file_of(network), num_threads=1)
    assert_same_details(ours.get_input_details(), theirs.get_input_details())
    for batch in (1, 3, 1):
        feed = [Maker(dtype)(batch, 8, 8, 3).data]
        assert_close(invoked(ours, feed), invoked(theirs, feed), steps=1)
        assert_same_details(ours.get_input_details(), theirs.get_input_details())
        assert_same_details(ours.get_output_details(), theirs.get_output_details())
        count = len(network.tensors)  # LiteRT adds its kernels' temporaries.
        assert_same_details(ours.get_tensor_details(), theirs.get_tensor_details()[:count])
    np.testing.assert_equal(ours._get_ops_details(), theirs._get_ops_details())


def test_any_size_may_change_unless_it_is_strict():
    ours, theirs = both(file_of(classifier("float32")))
    feed = [Maker("float32")(2, 11, 6, 3).data]
    with pytest.raises(RuntimeError, match="strict"):
        ours.resize_tensor_input(0, [2, 11, 6, 3], strict=True)
    ours.resize_tensor_input(0, np.array([2, 11, 6, 3]))
    ours.allocate_tensors()
    assert ours.get_output_details()[0]["shape"].tolist() == [2, 4]
    assert_close(invoked(ours, feed), invoked(theirs, feed))


def test_arrays_are_copied_in_and_out_unless_they_come_from_tensor(tmp_path):
    network = classifier("float32")
    (path := tmp_path / "model.tflite").write_bytes(file_of(network))
    ours = Interpreter(path, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    x = network.feed[0].copy()
    (expected,) = invoked(ours, [x])
    output = ours.get_output_details()[0]["index"]
    x[...] = ours.get_tensor(output)[...] = 0
    assert np.array_equal(ours.tensor(output)(), expected)
    ours.invoke()
    assert np.array_equal(ours.get_tensor(output), expected)
    ours.tensor(0)()[...] = 0
    ours.invoke()
    assert np.array_equal(ours.get_tensor(output), lw.compile(path)(x))


def test_inner_tensors_and_weights():
    network = classifier("float32")
    ours, theirs = both(file_of(network), experimental_preserve_all_tensors=True)
    invoked(ours, network.feed), invoked(theirs, network.feed)
    indices = range(len(network.tensors))
    assert_close(list(map(ours.get_tensor, indices)), list(map(theirs.get_tensor, indices)))


@pytest.mark.parametrize(
    "name",
    [
        "UNIDIRECTIONAL_SEQUENCE_LSTM-float32",
        "UNIDIRECTIONAL_SEQUENCE_LSTM-int8",
        "BIDIRECTIONAL_SEQUENCE_RNN-float32",
        "SVDF-float32",
        "variables in WHILE-float32",
    ],
)
def test_state_lasts_from_run_to_run(name):
    subgraphs = BY_NAME[name].subgraphs()
    feed, histories = subgraphs[0].feed, []
    for interpreter in both(file_of(*subgraphs)):
        history = invoked(interpreter, feed) + invoked(interpreter, feed)
        interpreter.reset_all_variables()
        histories.append(history + invoked(interpreter, feed))
    assert_close(*histories, steps=1)
    assert not np.array_equal(histories[0][0], histories[0][len(histories[0]) // 3])


def test_a_variable_can_be_read_and_set():
    (subgraph,) = BY_NAME["LSTM-float32"].subgraphs()
    results = []
    for interpreter in both(file_of(subgraph)):
        interpreter.allocate_tensors()
        (memory,) = (x for x in interpreter.get_tensor_details() if x["name"] == "memory")
        interpreter.set_tensor(memory["index"], np.ones(memory["shape"], np.float32))
        results.append(
            [*invoked(interpreter, subgraph.feed), interpreter.get_tensor(memory["index"])]
        )
    assert_close(*results)


def test_the_state_follows_the_batch():
    (subgraph,) = BY_NAME["LSTM-float32"].subgraphs()
    ours, theirs = both(file_of(subgraph))
    (pair,) = subgraph.feed
    for _ in range(2):
        (result,), (expected,) = invoked(ours, [np.tile(pair, (2, 1))]), invoked(theirs, [pair])
        assert_close([result], [np.tile(expected, (2, 1))])


def test_signatures():
    ours, theirs = both(two_signatures())
    assert ours.get_signature_list() == theirs.get_signature_list()
    assert ours.num_subgraphs() == theirs.num_subgraphs()
    mine, wanted = (interpreter.get_signature_runner("scale") for interpreter in (ours, theirs))
    for rows in (1, 4):
        feed = {"x": Maker("float32")(rows, 3).data, "factor": np.float32([1, 2, 3])}
        np.testing.assert_equal(mine(**feed), wanted(**feed))
        np.testing.assert_equal(mine.get_input_details(), wanted.get_input_details())
        np.testing.assert_equal(mine.get_output_details(), wanted.get_output_details())
    with pytest.raises(ValueError, match="factor"):
        mine(x=feed["x"])
    with pytest.raises(ValueError, match="signature_key is None"):
        ours.get_signature_runner()


def _allocated(interpreter):
    interpreter.allocate_tensors()
    return interpreter


def _invoke_after_resizing(interpreter):
    _allocated(interpreter).resize_tensor_input(0, [2, 8, 8, 3])
    interpreter.invoke()


IMAGE = np.zeros((1, 8, 8, 3), np.float32)


@pytest.mark.parametrize(
    ("misuse", "error"),
    [
        (lambda interpreter: interpreter.invoke(), RuntimeError),
        (_invoke_after_resizing, RuntimeError),
        (lambda interpreter: interpreter.set_tensor(0, IMAGE), ValueError),
        (lambda interpreter: _allocated(interpreter).set_tensor(0, IMAGE[0]), ValueError),
        (
            lambda interpreter: _allocated(interpreter).set_tensor(0, IMAGE.astype(float)),
            ValueError,
        ),
        (lambda interpreter: _allocated(interpreter).get_tensor(999), ValueError),
        (lambda interpreter: interpreter.get_tensor_details(3), ValueError),
        (lambda interpreter: type(interpreter)(), ValueError),
        (lambda interpreter: type(interpreter)(model_path="absent.tflite"), ValueError),
        (lambda interpreter: type(interpreter)(model_content=b"no model at all"), ValueError),
        (lambda interpreter: type(interpreter)(model_content=b"1", num_threads=0), ValueError),
    ],
)
def test_misuse_raises_what_litert_does(misuse, error):
    ours, theirs = both(file_of(classifier("float32")))
    with pytest.raises(error):
        misuse(theirs)
    with pytest.raises(error) as caught:
        misuse(ours)
    assert isinstance(caught.value, lw.Error)
