import io

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import lanewise as lw
from lanewise.frontends.onnx.splitting import read_range, split_file

WEIGHTS = {
    name: np.random.default_rng(size).random(size, np.float32)
    for name, size in (("large", 20_000), ("small", 1), ("larger", 40_000))
}


def model():
    nodes = [
        helper.make_node("Concat", list(WEIGHTS), ["all"], axis=0),
        helper.make_node("Mul", ["all", "x"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None]) for name in "xy")
    tensors = [numpy_helper.from_array(array, name) for name, array in WEIGHTS.items()]
    return helper.make_model(helper.make_graph(nodes, "graph", [x], [y], tensors))


def test_the_parts_make_up_the_model():
    content, wanted = model().SerializeToString(), model()
    rest, places = split_file(file := io.BytesIO(content), len(content))
    tensors = [onnx.TensorProto.FromString(read_range(file, place)) for place in places]
    assert tensors == list(wanted.graph.initializer)[::2]
    del wanted.graph.initializer[::2]
    assert onnx.ModelProto.FromString(rest) == wanted


def test_a_split_file_runs(tmp_path):
    onnx.save(model(), path := tmp_path / "model.onnx")
    result = lw.compile(path)(np.float32([2]))
    np.testing.assert_array_equal(result, 2 * np.concatenate(list(WEIGHTS.values())))


@pytest.mark.parametrize("seed", range(40))
def test_a_damaged_file_is_judged_as_its_bytes_are(tmp_path, seed):
    rng, content = np.random.default_rng(seed), bytearray(model().SerializeToString())
    if seed % 4:
        content[rng.choice([*range(110), *range(-60, 0)])] = rng.integers(256)
    else:
        del content[rng.integers(1, len(content)) :]
    (path := tmp_path / "model.onnx").write_bytes(content)

    def is_accepted(source):
        try:
            return bool(lw.compile(source))
        except lw.Error:
            return False

    assert is_accepted(path) == is_accepted(bytes(content))
