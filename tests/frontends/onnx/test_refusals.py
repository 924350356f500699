"""Each refusal is an `lw.Error` of the fitting built-in kind, and takes little time and memory."""

import os
import signal
import threading

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import lanewise as lw
from tests.support.model_text import capped, model_of, refused

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"
SCALE = "(float[4] x) => (float[4] y) { y = Mul(x, w) }"
WEIGHTS = np.arange(4, dtype=np.float32)


@pytest.fixture(autouse=True)
def _within_limits():
    with capped(seconds=30):
        yield


def test_what_is_no_model(tmp_path):
    with refused(FileNotFoundError, "no file"):
        lw.compile(tmp_path / "absent.onnx")
    with refused(FileNotFoundError, "no file"):
        lw.compile(tmp_path)
    with refused(OSError):
        lw.compile(tmp_path / ("long" * 100))
    with refused(TypeError, "source"):
        lw.compile(3)
    for content in (b"", b"<html>Not found</html>", bytes(range(256))):
        (path := tmp_path / "model.onnx").write_bytes(content)
        for source in (path, content):
            with refused(ValueError, "empty|damaged|a web page"):
                lw.compile(source)


def test_a_file_that_is_cut_off_anywhere():
    model = model_of(SCALE, w=WEIGHTS)
    del model.opset_import[1:]
    content = model.SerializeToString()
    for length in range(len(content)):
        with refused(ValueError, "cut off"):
            lw.compile(content[:length])


def test_a_tensor_that_claims_more_than_it_has():
    model = model_of(SCALE, w=WEIGHTS)
    model.graph.initializer[0].dims[:] = [1 << 40]
    with refused(ValueError, "'w'"):
        lw.compile(model)


def test_a_cycle():
    with refused(ValueError, "cyclic"):
        lw.compile(model_of("(float[4] x) => (y) { a = Add(x, y) y = Neg(a) }"))


def test_a_function_that_calls_itself():
    model = model_of("(float[4] x) => (y) { y = other.again(x) }")
    nodes, opsets = model.graph.node, model.opset_import
    model.functions.append(helper.make_function("other", "again", ["x"], ["y"], nodes, opsets))
    with refused(NotImplementedError, "64 deep"):
        lw.compile(model)


def test_a_git_lfs_pointer(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(LFS_POINTER)
    with refused(ValueError, "Git LFS pointer"):
        lw.compile(path)


def with_external_data(folder, location):
    model = model_of(SCALE, w=WEIGHTS)
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_that_is_missing_or_short(tmp_path):
    path = with_external_data(tmp_path, "weights")
    with refused(FileNotFoundError, "'w' is missing"):
        lw.compile(path)
    for content, message in [(WEIGHTS.tobytes()[:-1], "short"), (LFS_POINTER, "Git LFS pointer")]:
        (tmp_path / "weights").write_bytes(content)
        with refused(ValueError, message):
            lw.compile(path)
    WEIGHTS.tofile(tmp_path / "weights")
    assert np.array_equal(lw.compile(path)(WEIGHTS), WEIGHTS**2)
    with refused(ValueError, "by its path"):
        lw.compile(path.read_bytes())


def test_external_data_outside_the_folder(tmp_path):
    WEIGHTS.tofile(outside := tmp_path / "weights")
    (folder := tmp_path / "model").mkdir()
    (folder / "link").symlink_to(outside)
    for location in ("../weights", str(outside), "link"):
        with refused(ValueError, "outside the model's folder"):
            lw.compile(with_external_data(folder, location))


def test_lacking_operators_are_listed_together():
    text = "(float[4] x) => (y) { [first] a = other.Warp(x) [second] y = StringNormalizer(a) }"
    with refused(NotImplementedError, "(?s)StringNormalizer, in 'second'.*other.Warp, in 'first'"):
        lw.compile(model_of(text))


def test_too_many_nodes():
    model = model_of(SCALE, w=WEIGHTS)
    model.graph.MergeFromString(b"\n\0" * 1_000_000)  # Each is an empty node.
    with refused(NotImplementedError, "1,000,000 nodes"):
        lw.compile(model)


def nested(depth):
    model = model_of("(bool c) => (y0) { }")
    graph = model.graph
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["c"], output=[f"y{level}"])
        inner, other = (
            node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH).g
            for name in ("then_branch", "else_branch")
        )
        other.node.add(op_type="Not", input=["c"], output=[f"n{level}"])
        other.output.add(name=f"n{level}")
        inner.output.add(name=f"y{level + 1}")
        graph = inner
    graph.node.add(op_type="Identity", input=["c"], output=[f"y{depth}"])
    return model


def test_subgraphs_that_are_too_deep():
    assert lw.compile(nested(64))(True)
    with refused(NotImplementedError, "64 deep"):
        lw.compile(nested(65))


@pytest.mark.parametrize(
    "body",
    [
        "big = ConstantOfShape(shape)",
        "big = Expand(one, shape)",
        "row = Unsqueeze(one, zero) big = Tile(row, shape)",
        "n = ReduceProd <keepdims = 0> (shape) f = Cast <to = 1> (n) s = Squeeze(one) "
        "big = Range(s, f, s)",
    ],
)
@pytest.mark.parametrize("side", [1 << 17, 1 << 30])
def test_folding_makes_no_huge_constant(body, side):
    constants = {"shape": np.array([side, side]), "one": np.float32([1]), "zero": np.array([0])}
    model = lw.compile(model_of(f"(float x) => (y) {{ {body} y = Add(big, x) }}", **constants))
    with refused(MemoryError, "in node"):
        model(1)


@pytest.mark.parametrize(
    "body",
    [
        "y = Gather(x, i)",
        "y = GatherElements(x, i)",
        "y = GatherND(x, i)",
        "new = Cast <to = 1> (i) y = ScatterElements(x, i, new)",
        "new = ReduceSum <keepdims = 0> (x) y = ScatterND(x, i, new)",
    ],
)
def test_an_index_outside_its_array(body):
    model = lw.compile(model_of(f"(float[n] x, int64[1] i) => (y) {{ {body} }}"))
    before = model(WEIGHTS, [-4])
    for index in (4, -5, 1 << 32, 2**63 - 1, -(2**63)):
        with refused(IndexError, "in node '(Gather|Scatter).* -> y'"):
            model(WEIGHTS, np.array([index]))
    with refused(IndexError, "in node"):
        model([], [0])
    assert np.array_equal(model(WEIGHTS, [-4]), before)


@pytest.mark.parametrize("node", ["Add(x, y)", "MatMul(x, y)", "Concat <axis = 0> (x, y)"])
def test_sizes_that_do_not_fit(node):
    model = lw.compile(model_of(f"(float[a, b] x, float[c, d] y) => (z) {{ [here] z = {node} }}"))
    before = model(square := np.eye(3), square)
    for _ in range(2):
        with refused(ValueError, "in node 'here'"):
            model(square, np.eye(4))
    assert np.array_equal(model(square, square), before)


@pytest.mark.parametrize(
    "body",
    [
        "[here] y = Expand(x, sizes)",
        "[here] y = Tile(x, sizes)",
        "[here] y = ConstantOfShape(sizes)",
        "pads = Concat <axis = 0> (sizes, sizes) [here] y = Pad(x, pads)",
    ],
)
def test_memory_that_data_asks_for(body):
    model = lw.compile(model_of(f"(float[1, 4] x, int64[2] sizes) => (y) {{ {body} }}"))
    before = model([WEIGHTS], [2, 4])
    for sizes in ([1 << 34, 4], [1 << 62, 4], [(1 << 61) + 1, 4]):
        with refused(MemoryError, "in node 'here'"):
            model([WEIGHTS], sizes)
    assert np.array_equal(model([WEIGHTS], [2, 4]), before)


def test_an_absurd_value_that_would_never_be_stored():
    text = "(float x, int64[2] sizes) => (y) { [here] big = Expand(x, sizes) y = ReduceSum(big) }"
    model = lw.compile(model_of(text))
    for side in (1 << 25, 1 << 32):
        with refused(MemoryError, "in node 'here'"):
            model(1, [side, side])
    assert model(1, [2, 3]) == 6


def test_memory_that_sizes_ask_for():
    model = lw.compile(
        model_of("(float[a, b] x, float[b, c] y) => (z) { [here] z = MatMul(x, y) }")
    )
    for side in (1 << 17, 1 << 32):
        with refused(MemoryError, "in node 'here'"):
            model(np.empty((side, 0), np.float32), np.empty((0, side), np.float32))
    with refused(MemoryError, "the input 'x'"):
        model(np.broadcast_to(np.float32(1), (1 << 40, 1)), [[1]])
    assert model([[2]], [[3]]) == 6


@pytest.mark.skipif(os.name == "nt", reason="a process cannot send itself Ctrl-C there")
@pytest.mark.parametrize("step", ["Neg", "Identity"])
def test_ctrl_c_ends_a_loop(step):
    text = f"""(int64 count, float x) => (y) {{
        y = Loop(count, , x) <body = turn (int64 i, bool go, float old) => (bool on, float new) {{
            on = Identity(go)
            new = {step}(old)
        }}>
    }}"""
    model = lw.compile(model_of(text))
    assert model(2, 5) == 5
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
            model(1 << 62, 5)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert model(4, 5) == 5
