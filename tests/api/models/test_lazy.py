"""A model on Dask arrays: which calls are split, and what worker processes receive."""

import pickle

import numpy as np
import pytest

import lanewise as lw
from tests.support.model_text import model_of
from tests.support.tools import need_module

RANDOM = np.random.default_rng(0)
CONSTANTS = {
    "w": RANDOM.standard_normal((4, 4), np.float32),
    "filters": RANDOM.standard_normal((2, 3, 2), np.float32),
    "rows": RANDOM.standard_normal((20, 3, 4), np.float32),
    "g": RANDOM.standard_normal((1, 16, 4), np.float32),
    "flat": np.int64([-1, 4]),
    "back": np.int64([-1, 3, 4]),
    "line": np.int64([-1]),
    "wide": np.int64([3, -1, 4]),
    "first": np.int64([0]),
    "second": np.int64([1]),
    "far": np.int64([-99]),
    "zero": np.int64(0),
    "one": np.int64(1),
    "pads": np.int64([1, 0, 0, -1, 0, 0]),
}
COUNT = "shape = Shape(x) n = Gather(shape, zero)"
NUMBERS = f"{COUNT} numbers = Range(zero, n, one) column = Unsqueeze(numbers, second)"
SEPARATE = {
    "product": "p = MatMul(x, w) y = Softmax(p)",
    "convolution": "c = Conv <pads = [1, 1]> (x, filters) y = GlobalAveragePool(c)",
    "merged axes": "f = Reshape(x, flat) p = Gemm(f, w) y = Reshape(p, back)",
    "attention": "t = Transpose <perm = [0, 2, 1]> (x) s = MatMul(x, t) y = MatMul(s, x)",
    "batch second": "t = Transpose <perm = [1, 0, 2]> (x) y = CumSum(t, zero)",
    "recurrent": "t = Transpose <perm = [1, 0, 2]> (x) y = LSTM <hidden_size = 4> (t, g, g)",
    "joined": "y = Concat <axis = 1> (x, x)",
    "lookup": "i = ArgMax <axis = 2> (x) y = Gather(w, i)",
}
MIXED = {
    "softmax": "y = Softmax <axis = 0> (x)",
    "centred": "m = ReduceMean(x, first) y = Sub(x, m)",
    "running sum": "y = CumSum(x, zero)",
    "reversed": "y = Slice(x, line, far, first, line)",
    "shifted": "y = Pad(x, pads)",
    "doubled": "y = Concat <axis = 0> (x, x)",
    "pairs": "f = Reshape(x, flat) t = Transpose(f) y = MatMul(f, t)",
    "shuffled": "r = Reshape(x, wide) y = Transpose <perm = [1, 0, 2]> (r)",
    "counted": f"{COUNT} c = Cast <to = 1> (n) y = Div(x, c)",
    "numbered": f"{NUMBERS} c = Cast <to = 1> (column) u = Unsqueeze(c, second) y = Add(x, u)",
    "positions": f"{COUNT} end = Unsqueeze(n, first) s = Slice(rows, first, end) y = Add(x, s)",
    "other rows": "i = ArgMax <axis = 2> (x) y = Gather(x, i)",
    "one scale": "y, scale, point = DynamicQuantizeLinear(x)",
    "selected": "y = NonZero(x)",
    "squeezed": "y = Squeeze(x)",  # The last chunk has one example, and would lose its axis.
}


@pytest.fixture
def arrays():
    return need_module("dask") and need_module("dask.array")


@pytest.mark.parametrize("name", [*SEPARATE, *MIXED])
def test_only_independent_examples_are_split(name, arrays):
    body = (SEPARATE | MIXED)[name]
    model = lw.compile(model_of(f"(float[batch, 3, 4] x) => (y) {{ {body} }}", **CONSTANTS))
    x = np.random.default_rng(1).standard_normal((7, 3, 4), np.float32)
    lazy = model(arrays.from_array(x, (3, 2, 4)))
    assert lazy.npartitions == (3 if name in SEPARATE else 1)
    np.testing.assert_allclose(lazy.compute(), model(x), 1e-5, 1e-5)


@pytest.mark.parametrize(("step", "parts"), [("one", 3), ("minus", 1)])
def test_a_mask_that_is_read_through_flat_indices(step, parts, arrays):
    """Exporters spell `mask[examples, positions]` so. Stepping back reads the example before."""
    text = f"""(float[batch, length] x) => (y) {{
        {NUMBERS}
        length = Gather(shape, one)
        starts = Mul(column, length)
        positions = Range(zero, length, one)
        within = Mul(positions, {step})
        places = Add(starts, within)
        all = Reshape(x, line)
        y = Gather(all, places)
    }}"""
    model, x = lw.compile(model_of(text, **CONSTANTS, minus=np.int64(-1))), np.arange(35.0)
    lazy = model(arrays.from_array(x.reshape(7, 5), (3, 5)))
    assert lazy.npartitions == parts and np.array_equal(lazy.compute(), model(x.reshape(7, 5)))


def test_several_inputs_and_outputs(arrays):
    text = """(float[n, 4] x, float[m, 4] y, float[4] scale) => (sum, turned, same) {
        scaled = Mul(x, scale)
        sum = Add(scaled, y)
        turned = Transpose(sum)
        same = Neg(scale)
    }"""
    model, scale = lw.compile(model_of(text)), np.float32([1, 2, 3, 4])
    x, y = np.arange(64, dtype=np.float32).reshape(2, 8, 4)
    cases = [(arrays.from_array(y, 5), y, 4), (y, y, 4), (y[:1], y[:1], 1)]
    for given, values, parts in cases:  # The last one broadcasts, which is another plan.
        results = model(arrays.from_array(x, (2, 4)), given, arrays.from_array(scale, 2))
        assert [result.npartitions for result in results] == [parts, parts, 1]
        assert all(map(np.array_equal, arrays.compute(*results), model(x, values, scale)))


def test_a_chunk_is_computed_only_when_it_is_wanted(arrays):
    model = lw.compile(model_of("(int64[n] i) => (y) { y = Gather(w, i) }", **CONSTANTS))
    lazy = model(arrays.from_array(np.int64([0, 1, 2, 99]), 2))
    assert np.array_equal(lazy[:2].compute(), CONSTANTS["w"][:2])
    with pytest.raises(IndexError, match="Gather"):
        lazy.compute()


def test_two_worker_processes(arrays, tmp_path):
    distributed = need_module("distributed")
    weights = np.random.default_rng(0).standard_normal((512, 512), np.float32)
    text = "(float[n, 512] x) => (y) { p = MatMul(x, w) y = Relu(p) }"
    compiled = lw.compile(model_of(text, w=weights))
    compiled.save(tmp_path / "model.lw")
    x = arrays.random.default_rng(0).random((32, 512), np.float32, chunks=(4, 512))
    expected = compiled(x.compute())

    def held():
        from lanewise.api.models import workers

        return [id(model) for model in workers._received.values()]

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        cluster.get_client() as client,
    ):
        for count, model in enumerate([compiled, lw.load(tmp_path / "model.lw")], 1):
            lazy = model(x)
            assert len(pickle.dumps(dict(lazy.dask))) < 1.5 * weights.nbytes
            copies = []
            for worker in [*client.nthreads(), None]:  # Each alone, and then both together.
                result = client.compute(lazy, workers=worker).result()
                np.testing.assert_allclose(result, expected, 1e-4, 1e-4)
                copies.append(client.run(held))
            assert copies[-1] == copies[-2]
            assert [len(models) for models in copies[-1].values()] == [count, count]
