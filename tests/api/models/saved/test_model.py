"""A loaded model answers as the one that was saved."""

import copy
import pickle
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from tests.support.devices import need_device
from tests.support.litert.files import file_of
from tests.support.litert.networks import classifier
from tests.support.litert.programs import accumulator
from tests.support.litert.table import Maker
from tests.support.model_text import OutOfTime, capped, model_of, needs_real_models, refused
from tests.support.tiny_models import dense_inputs, write_dense
from tests.support.tools import run_python

DECODER = """(float[new, 2] x, float[old, 2] past) => (mean, present) {
    present = Concat <axis = 0> (past, x)
    mean = ReduceMean(present, first)
}"""
COUNT = """(int64 turns, float[n] x) => (y) {
    y = Loop(turns, , x) <body = body (int64 turn, bool going, float[n] old) => (more, new) {
        more = Identity(going)
        new = Add(old, one)
    }>
}"""


@pytest.fixture
def reloaded(tmp_path):
    def save_and_load(model):
        (model if hasattr(model, "save") else lw.compile(model)).save(tmp_path / "model.lw")
        return lw.load(tmp_path / "model.lw")

    return save_and_load


@pytest.fixture
def dense(tmp_path):
    return lw.compile(write_dense(tmp_path / "dense.onnx"))


def test_calls(dense, reloaded):
    loaded = reloaded(dense)
    assert (loaded.inputs, loaded.outputs) == (dense.inputs, dense.outputs)
    for batch in (0, 1, 7, 300):
        feed = dense_inputs(batch)
        results = [loaded(*feed.values()), loaded(**feed), loaded.run(feed)["y"]]
        assert all(np.array_equal(result, dense(**feed)) for result in results)
    assert np.array_equal(loaded([[1, 2, 3, 4]], [[0] * 3]), dense([[1, 2, 3, 4]], [[0] * 3]))
    with refused(ValueError, "the input 'x' has the shape"):
        loaded(np.ones((2, 5), np.float32), np.ones((2, 3), np.float32))
    with refused(NotImplementedError, "no graph"):
        loaded.profile(**feed)
    with refused(NotImplementedError, "no graph"):
        lw.explain(loaded, **feed)


def test_a_new_process_needs_no_compiler_and_no_cache(tmp_path):
    random = np.random.default_rng(0)
    text = "(float[n, 16, h, w] x) => (y) { y = Conv <pads = [1, 1, 1, 1]> (x, filters) }"
    model = lw.compile(model_of(text, filters=random.standard_normal((16, 16, 3, 3), np.float32)))
    model.save(tmp_path / "model.lw")
    images = [random.standard_normal((2, 16, side, side), np.float32) for side in (1, 3, 40)]
    np.savez(tmp_path / "cases.npz", *images, *map(model, images))
    program = """
        os.chdir(os.environ["FOLDER"])
        lw.set_num_threads(2)
        model, arrays = lw.load("model.lw"), list(np.load("cases.npz").values())
        is_right = lambda: all(np.array_equal(model(x), y) for x, y in zip(arrays, arrays[3:]))
        assert is_right()
        if hasattr(os, "fork"):
            if not (child := os.fork()):
                os._exit(not is_right())
            assert os.waitpid(child, 0)[1] == 0
        heavy = ["kernel", "ops", "transforms", "te", "graph.nodes", "ir.expressions"]
        names = ["onnx", *(f"lanewise.{name}" for name in heavy)]
        print([name for name in names if name in sys.modules])
    """
    cache = tmp_path / "cache"
    assert run_python(program, FOLDER=tmp_path, LANEWISE_CACHE_DIR=cache, PATH="") == "[]"
    assert not cache.exists()


def test_weights_are_read_at_open_offsets(reloaded):
    table = np.arange(4000, dtype=np.float32)
    text = """(float[n] x) => (y) {
        length = Shape(x)
        start = Sub(end, length)
        tail = Slice(table, start, end)
        y = Add(x, tail)
    }"""
    loaded = reloaded(model_of(text, table=table, end=np.int64([4000])))
    for length in (2, 9, 40):
        assert np.array_equal(loaded(np.ones(length, np.float32)), table[-length:] + 1)


def test_a_size_that_broadcasts_is_foreseen(reloaded):
    loaded = reloaded(model_of("(float[n] x, float[m] y) => (z) { z = Add(x, y) }"))
    assert loaded([1, 2], [10]).tolist() == loaded([10], [1, 2]).tolist() == [11, 12]
    with refused(ValueError, "in node .* broadcast"):
        loaded([1, 2], [1, 2, 3])


def test_a_batch_of_one_that_changes_the_rank_is_foreseen(reloaded):
    loaded = reloaded(model_of("(float[n, 1, 2] x) => (y) { y = Squeeze(x) }"))
    assert [loaded(np.ones((n, 1, 2))).shape for n in (0, 1, 3)] == [(0, 2), (2,), (3, 2)]


def test_plans_that_calls_have_needed_are_saved(reloaded):
    text = "(float[n, 2, 3] x, int64[1] axes) => (y) { y = ReduceSum <keepdims = 0> (x, axes) }"
    model, x = lw.compile(model_of(text)), np.arange(24, dtype=np.float32).reshape(4, 2, 3)
    with refused(ValueError, "no plan to save"):
        reloaded(model)
    for axis in (1, 2):
        model(x[:3], [axis])
    loaded = reloaded(model)
    for axis in (1, 2, 1):
        assert np.array_equal(loaded(x, [axis]), x.sum(axis))
    with refused(ValueError, "no plan .* before you save"):
        loaded(x, [0])


def test_optional_inputs(reloaded):
    source = model_of("(float[2] x, float[2] w) => (y) { y = Mul(x, w) }", w=np.float32([2, 3]))
    model = lw.compile(source)
    with refused(ValueError, r"optional inputs \['w'\]"):
        reloaded(model)([1, 1], w=[5, 6])
    model([1, 1], w=[0, 0])
    loaded = reloaded(model)
    assert loaded([1, 1]).tolist() == [2, 3] and loaded([1, 1], w=[5, 6]).tolist() == [5, 6]


def test_errors_name_their_nodes(reloaded):
    text = """(int64[n] i, int64 count) => (y, z) {
        y = Gather(table, i)
        z = Range(zero, count, one)
    }"""
    constants = {"table": np.float32([5, 6, 7]), "zero": np.int64(0), "one": np.int64(1)}
    model = lw.compile(model_of(text, **constants))
    loaded = reloaded(model)
    with pytest.raises(IndexError) as original:
        model([3], 1)
    with refused(IndexError, f"^{re.escape(str(original.value))}$"):
        loaded([3], 1)
    with refused(MemoryError, "Range"):
        loaded([0], 1 << 50)
    assert [result.tolist() for result in loaded([2, 0], 3)] == [[7, 5], [0, 1, 2]]


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on time works only on Linux")
def test_a_loop_runs_and_can_be_interrupted(reloaded):
    loaded = reloaded(model_of(COUNT, one=np.float32(1)))
    assert loaded(5, [1, 2]).tolist() == [6, 7]
    with pytest.raises(OutOfTime), capped(seconds=0.2):
        loaded(1 << 62, [1, 2])
    assert loaded(1, [1]).tolist() == [2]


def test_random_numbers_are_new_for_each_call(reloaded):
    loaded = reloaded(model_of("(float[n] x) => (y) { y = RandomUniformLike(x) }"))
    first, second = (loaded(np.zeros(2000, np.float32)) for _ in range(2))
    assert abs(first.mean() - 0.5) < 0.05 and not np.array_equal(first, second)


def test_a_stream_appends_in_place(reloaded):
    loaded = reloaded(model_of(DECODER, first=np.int64([0])))
    step, buffers = loaded.stream({"present": "past"}, {"past": np.zeros((0, 2))}), []
    for count in range(1, 21):
        assert step([[count, 0]]).tolist() == [[(count + 1) / 2, 0]]
        buffers.append(step._state[0].buffer)
    assert len(set(map(id, buffers))) == 2
    for other in (copy.copy(step), pickle.loads(pickle.dumps(step))):
        assert other([[21, 0]]).tolist() == [[11, 0]]


def test_quantized_litert(reloaded):
    model = lw.compile(file_of(classifier("int8")))
    loaded = reloaded(model)
    assert loaded.inputs == model.inputs and loaded.outputs[0].quantization.scale == 1 / 256
    image = np.random.default_rng(0).integers(-128, 128, (1, 8, 8, 3), np.int8)
    assert np.array_equal(loaded(image), model(image))


def test_litert_variables(reloaded):
    model = lw.compile(file_of(*accumulator(Maker("float32"))))
    loaded, (variable,) = reloaded(model), model.optional_inputs
    feed = {"x": np.float32([1, 2, 3]), variable.name: np.float32([10, 20, 30])}
    assert next(iter(loaded.run(feed).values())).tolist() == [11, 22, 33]


def test_threads_that_come_first_together(dense, reloaded):
    loaded, feeds = reloaded(dense), [dense_inputs(batch) for batch in range(1, 17)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(loaded.run, feeds))
    assert all(np.array_equal(y["y"], dense(**x)) for x, y in zip(feeds, results, strict=True))


def test_a_pickle_outlives_its_file(dense, reloaded, tmp_path):
    pickled, feed = pickle.dumps(reloaded(dense)), dense_inputs()
    assert np.array_equal(pickle.loads(pickled)(**feed), dense(**feed))
    reloaded(model_of("(float[n] x) => (y) { y = Neg(x) }"))
    assert np.array_equal(pickle.loads(pickled)(**feed), dense(**feed))
    (tmp_path / "model.lw").unlink()
    assert np.array_equal(pickle.loads(pickled)(**feed), dense(**feed))


def test_a_model_on_a_gpu_is_refused(tmp_path):
    model = lw.compile(write_dense(tmp_path / "dense.onnx"), need_device("opencl"))
    with refused(NotImplementedError, "opencl"):
        model.save(tmp_path / "model.lw")


@needs_real_models
@pytest.mark.parametrize("name", ["resnet18", "minilm", "minilm-int8", "distilgpt2", "silero"])
def test_real_models(name, reloaded):
    from lanewise.bench.models.catalogue import MODELS

    model = lw.compile(MODELS[name].path())
    loaded = reloaded(model)
    for sizes in [{}, *MODELS[name].other_sizes]:
        feed = MODELS[name].inputs(**sizes)
        assert all(map(np.array_equal, loaded.run(feed).values(), model.run(feed).values()))
