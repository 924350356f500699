"""A model as a library or as C, and the programs that call it."""

import ctypes
import subprocess

import numpy as np
import pytest

import lanewise as lw
from tests.support.devices import IS_THOROUGH
from tests.support.exported import run_from_c
from tests.support.machines import STRICT_C
from tests.support.model_text import model_of, refused
from tests.support.tools import need_program

WIDTH, WORDS = 64, 12_000
ENCODER = """(int64[length] tokens) => (float[length, 64] y) {
    x = Gather(table, tokens)
    query = MatMul(x, w)
    keys = Transpose(x)
    scores = MatMul(query, keys)
    shares = Softmax(scores)
    mixed = MatMul(shares, x)
    y = MatMul(mixed, w)
}"""
DETECTOR = """(float[1, n, 4] boxes, float[1, 1, n] scores) => (float[k] best, int64[k] chosen) {
    most = Constant <value_ints = [20]> ()
    overlap = Constant <value_floats = [0.3]> ()
    least = Constant <value_floats = [0.5]> ()
    column = Constant <value_int = 2> ()
    flat = Constant <value_ints = [-1]> ()
    five = Constant <value_ints = [5]> ()
    rows = NonMaxSuppression(boxes, scores, most, overlap, least)
    kept = Gather <axis = 1> (rows, column)
    all = Reshape(scores, flat)
    kept_scores = Gather(all, kept)
    count = Shape(kept)
    k = Min(count, five)
    best, places = TopK <largest = 0> (kept_scores, k)
    chosen = Gather(kept, places)
}"""
CONTROL = """(float[n] x, int64 turns, bool flips) => (float[n] y) {
    going = Equal(turns, turns)
    grown = Loop(turns, going, x) <
        body = body (int64 i, bool on, float[n] a) => (bool still, float[n] b) {
            still = Identity(on)
            b = Add(a, x)
        }>
    y = If(flips) <
        then_branch = yes () => (float[n] negated) { negated = Neg(grown) },
        else_branch = no () => (float[n] squared) { squared = Mul(grown, grown) }>
}"""


@pytest.fixture(scope="module")
def encoder():
    rng = np.random.default_rng(0)
    table, w = (rng.standard_normal((rows, WIDTH), "f4") / 4 for rows in (WORDS, WIDTH))
    return lw.compile(model_of(ENCODER, table=table, w=w))


@pytest.fixture(scope="module")
def module(encoder):
    return encoder.build(name="encoder")


@pytest.fixture(scope="module")
def library(module, tmp_path_factory):
    need_program("cc")
    path = tmp_path_factory.mktemp("library") / "encoder.so"
    module.export_library(path)
    return path


def call_of(length):
    return [np.arange(length) * 37 % WORDS, np.zeros((length, WIDTH), "f4")]


@pytest.mark.parametrize("target", ["cpu", "aarch64", *["c"] * IS_THOROUGH])
def test_a_c_program_runs_it_at_several_lengths(target, encoder, module):
    calls = list(map(call_of, (0, 1, 13, 300)))
    run_from_c(module if target == "cpu" else encoder.build(target=target), calls)
    for tokens, result in calls:
        np.testing.assert_allclose(result, encoder(tokens), atol=0 if target == "cpu" else 1e-5)


def test_the_weights_are_stored_once_and_python_can_load_them(encoder, library):
    assert library.stat().st_size < 1.15 * (WORDS + WIDTH) * WIDTH * 4
    loaded, (tokens, result) = lw.load(library), call_of(9)
    loaded(tokens, result)
    np.testing.assert_array_equal(result, encoder(tokens))
    with refused(IndexError, "in node 'Gather -> x'"):
        loaded(tokens + WORDS, result)


PROGRAM = """
#include <stdio.h>
#include "encoder.h"
int main(void) {
  static char workspace[1 << 20];
  static float y[2][64];
  int64_t good[2] = {1, 2}, bad[2] = {1, 1 << 30}, shape[2];
  int64_t bytes = lw_encoder_workspace_bytes(2, 1);
  if (lw_encoder_shapes(2, shape) || lw_encoder_shapes(2, NULL)) return 1;
  printf("%d %d\\n", (int)shape[0], (int)shape[1]);
  puts(lw_encoder_error(lw_encoder_run(bad, *y, 2, workspace, bytes, NULL, 1)));
  puts(lw_encoder_error(lw_encoder_run(good, *y, 2, workspace, bytes - 1, NULL, 1)));
  puts(lw_encoder_error(-lw_encoder_workspace_bytes(-1, 1)));
  puts(lw_encoder_error(lw_encoder(good, *y, INT64_C(1) << 40)));
  puts(lw_encoder_error(lw_encoder_run(good, *y, 2, workspace, bytes, NULL, 1)));
  return 0;
}
"""


def test_errors_are_statuses_with_messages(library):
    (library.parent / "main.c").write_text(PROGRAM)
    command = ["cc", *STRICT_C, "main.c", library, "-o", "main"]
    subprocess.run(command, cwd=library.parent, check=True)
    lines = subprocess.check_output(library.parent / "main", text=True).splitlines()
    wanted = ["2 64", "'Gather -> x'", "too small", "'length' is negative", "elements", "success"]
    for line, words in zip(lines, wanted, strict=True):
        assert words in line


def test_the_plain_function_finds_its_own_workspace(encoder, library):
    tokens, result = call_of(40)
    words = map(ctypes.c_int64, (tokens.ctypes.data, result.ctypes.data, len(tokens)))
    assert ctypes.CDLL(library).lw_encoder(*words) == 0
    np.testing.assert_array_equal(result, encoder(tokens))


def test_layers_share_their_kernels_and_llvm_sees_no_weights():
    def module_of(layers):
        steps = (f"m{n} = MatMul(x{n}, w{n})  x{n + 1} = Relu(m{n})" for n in range(layers))
        text = f"(float[n, 64] x0) => (float[n, 64] x{layers}) {{ {' '.join(steps)} }}"
        rng = np.random.default_rng(0)
        weights = {f"w{n}": rng.random((64, 64), "f4") for n in range(layers)}
        return lw.compile(model_of(text, **weights)).build()

    short, long = module_of(2), module_of(8)
    assert long.weight_bytes >= 8 * 64 * 64 * 4
    assert len(long.get_source()) - len(short.get_source()) < 2 * 64 * 64 * 4


@pytest.mark.parametrize("target", ["cpu", *["c"] * IS_THOROUGH])
def test_nms_and_topk_in_a_model(target):
    model, rng, calls = lw.compile(model_of(DETECTOR)), np.random.default_rng(0), []
    for highest in (1, 0.52, 0.4):
        corners = rng.random((1, 60, 2), "f4") * 9
        inputs = [np.dstack([corners, corners + 2]), rng.random((1, 1, 60), "f4") * highest]
        calls.append([*inputs, np.zeros(5, "f4"), *(np.zeros(size, "i8") for size in (5, 1, 1))])
    module = model.build(*inputs, target=target) if target == "c" else model.build()
    run_from_c(module, calls)
    for boxes, scores, best, chosen, (length,), (same_length,) in calls:
        expected = model(boxes, scores)
        np.testing.assert_array_equal(best[:length], expected[0], strict=True)
        np.testing.assert_array_equal(chosen[:same_length], expected[1], strict=True)
    assert len({int(call[-1][0]) for call in calls}) == 3
    assert target == "cpu" or "malloc" not in module.get_source()


@pytest.mark.parametrize("target", ["cpu", "c", "hls"])
def test_loops_and_branches(target):
    model, x = lw.compile(model_of(CONTROL)), np.float32([1, 2, 3])
    if target == "hls":
        with refused(ValueError, "open sizes or control flow"):
            model.build(target=target)
        return
    if target == "c":
        need_program("cc")
    module, y = model.build(target=target), np.zeros(3, "f4")
    for turns, flips, expected in [(3, True, -4 * x), (0, False, x * x)]:
        module(x, np.array(turns), np.array(flips), y)
        np.testing.assert_array_equal(y, expected)


def test_a_random_model_takes_its_entropy():
    model = lw.compile(model_of("(float[n] x) => (float[n] y) { y = RandomUniformLike(x) }"))
    module, draws = model.build(), np.zeros((3, 8), "f4")
    for call, row in zip((0, 1, 0), draws, strict=True):
        module(np.ones(8, "f4"), np.uint64([7, call]), row)
    assert draws[0].tolist() == draws[2].tolist() != draws[1].tolist()


def test_names_stay_text(tmp_path):
    proto = model_of("(float[n] x, int64[2] i) => (float[2] y) { y = Gather(x, i) }")
    odd = '*/ "\\\n#error ??/'
    proto.graph.node[0].name = proto.graph.node[0].input[0] = proto.graph.input[0].name = odd
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = odd
    call = [np.ones(3, "f4"), np.int64([0, 3]), np.zeros(2, "f4")]
    with pytest.raises(RuntimeError, match="#error"):
        run_from_c(lw.compile(proto).build(target="c", name="main"), [call])


def test_what_cannot_be_exported_is_named():
    counting = "(int64 a, int64 b, int64 c) => (int64[n] y) { y = Range(a, b, c) }"
    with refused(ValueError, "node 'Range -> y' sets a size from data, and nothing limits"):
        lw.compile(model_of(counting)).build()
    summing = "(float[2, 3] x, int64[1] axes) => (float[a, b] y) { y = ReduceSum(x, axes) }"
    with refused(ValueError, "the elements of the input 'axes'"):
        lw.compile(model_of(summing)).build()
    with refused(ValueError, "must be a CPU"):
        lw.compile(model_of(counting)).build(target="opencl")
