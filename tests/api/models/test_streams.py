"""`model.stream` gives what feeding the outputs back by hand does."""

import copy
import re

import numpy as np
import onnx
import pytest

import lanewise as lw
from lanewise.ir.sizes import evaluate
from tests.support.devices import need_device
from tests.support.model_text import model_of, refused
from tests.support.onnx_nodes import floats, runtime_session

TABLE = np.random.default_rng(0).standard_normal((10, 4), np.float32)
DECODER = """(int64[batch, new] ids, float[batch, old, 4] past, float[batch, 1, 4] mood, int64 pick)
=> (y, present, next_mood) {
    x = Gather(table, ids)
    keys = Tanh(x)
    present = Concat <axis = 1> (past, keys)
    turned = Transpose <perm = [0, 2, 1]> (present)
    scores = MatMul(x, turned)
    weights = Softmax(scores)
    mixed = MatMul(weights, present)
    sum = Add(mixed, mood)
    next_mood = ReduceMean(sum, one)
    y = Gather <axis = 2> (sum, pick)
}"""
FEEDBACK = {"present": "past", "next_mood": "mood"}


def decoder(device="cpu"):
    return lw.compile(model_of(DECODER, table=TABLE, one=np.array([1])), device)


def empty_state(batch=2):
    return {
        "past": np.zeros((batch, 0, 4), np.float32),
        "mood": np.zeros((batch, 1, 4), np.float32),
    }


def tokens(count, batch=2):
    return np.random.default_rng(count).integers(0, 10, (batch, count))


@pytest.mark.parametrize("device", ["cpu", "opencl"])
def test_a_decoder(device):
    reference, state = decoder(), empty_state()
    step = decoder(device if device == "cpu" else need_device(device)).stream(FEEDBACK, state)
    assert [port.name for port in (*step.inputs, *step.outputs)] == ["ids", "pick", "y"]
    for count in (5, 1, 1, 9, 1, 40, 1):
        y, state["past"], state["mood"] = reference(tokens(count), pick=2, **state)
        np.testing.assert_allclose(step(tokens(count), 2), y, atol=1e-5)
    for name, array in step.state.items():
        np.testing.assert_allclose(array, state[name], atol=1e-5)


def test_it_appends_in_place_with_one_plan():
    model = decoder()
    step, buffers = model.stream(FEEDBACK, empty_state()), []
    for _ in range(100):
        step(tokens(1), 0)
        buffers.append(step._state[0].buffer)
    assert len(set(map(id, buffers))) == 4 and model.plans.made == 1
    ((executable, _),) = model.plans.open_plan.variants.values()
    sizes = {atom: 10**6 if atom.name in ("old", "capacity") else 1 for atom in executable.symbols}
    # Only the attention touches the past: its two products, and its softmax.
    costly = [call for call in executable.calls if evaluate(call.cost().bytes, sizes) > 1000]
    assert all(re.search("MatMul|Softmax", str(call.labels)) for call in costly)


def test_a_failed_step_leaves_the_state():
    model = decoder()
    step, other = model.stream(FEEDBACK, empty_state()), model.stream(FEEDBACK, empty_state())
    assert np.array_equal(step(tokens(3), 0), other(tokens(3), 0))
    for ids, pick, kind in [
        (tokens(2), 4, IndexError),
        (tokens(30), 4, IndexError),
        (tokens(1, 3), 0, ValueError),
    ]:
        with refused(kind, "node"):
            step(ids, pick)
    assert np.array_equal(step(tokens(1), 0), other(tokens(1), 0))
    assert np.array_equal(step.state["past"], other.state["past"])


def test_reset_and_copies():
    initial = {**empty_state(), "past": np.ones((2, 16, 4), np.float32)}
    step = decoder().stream(FEEDBACK, initial)
    initial["past"][...] = 7
    first = step(tokens(2), 0)
    saved, twin = step.state, copy.copy(step)
    second = step.run({"ids": tokens(3), "pick": 0})["y"]
    step.state["past"][...] = 7
    step.reset(saved)
    assert np.array_equal(step(tokens(3), 0), second) and np.array_equal(twin(tokens(3), 0), second)
    step.reset()
    assert np.array_equal(step(tokens(2), 0), first)


@pytest.mark.parametrize(
    "body",
    [
        "present = Concat <axis = 0> (past, x, x) y = Neg(present)",
        "present = Concat <axis = 0> (x, past) y = Neg(present)",
        "present = Concat <axis = 0> (past, past, x) y = Identity(present)",
        "present = Concat <axis = 0> (past, x) y = Neg(past)",
        "z = Neg(x) present = Concat <axis = 0> (past, x) y = Concat <axis = 0> (past, z)",
        "z = ReduceSum(past) present = Concat <axis = 0> (past, z) y = Identity(x)",
        "t = Cast <to = 9> (x) z = Compress(x, t) present = Concat <axis = 0> (past, z) y = Neg(x)",
        "present = Identity(x) y = Identity(past)",
    ],
)
@pytest.mark.parametrize("declared", ["float[n]", "float[]"])
def test_other_ways_to_make_the_next_state(body, declared):
    model = lw.compile(model_of(f"(float[m] x, {declared} past) => (y, present) {{ {body} }}"))
    past = np.zeros(0, np.float32)
    step = model.stream({"present": "past"}, {"past": past})
    for length in (1, 3, 0, 9, 2, 20):
        y, past = model(x := np.arange(length, dtype=np.float32), past)
        assert np.array_equal(step(x), y) and np.array_equal(step.state["past"], past)


def test_a_fixed_state_starts_as_zeros():
    text = "(float[2] x, float[2] total) => (sum, y) { sum = Add(x, total) y = Identity(sum) }"
    step = lw.compile(model_of(text)).stream({"sum": "total"})
    step([1, 2])[...] = 9
    assert step([1, 2]).tolist() == [2, 4]


def test_a_state_that_outgrows_its_input():
    text = "(float[m] x, float[2] past) => (present) { present = Concat <axis = 0> (past, x) }"
    step = lw.compile(model_of(text)).stream({"present": "past"})
    assert step([1]) == ()
    with refused(ValueError, r"'past' has the shape \(3,\)"):
        step([1])


def test_refusals():
    model = decoder()
    for feedback in ({}, {"z": "past"}, {"present": "z"}, {"present": "past", "y": "past"}):
        with refused(ValueError, "feedback"):
            model.stream(feedback, empty_state())
    with refused(TypeError, "missing.*mood"):
        model.stream(FEEDBACK, {"past": empty_state()["past"]})
    with refused(TypeError, "'past' is not among"):
        model.stream(FEEDBACK, empty_state())(tokens(1), 0, past=TABLE)


GROUPED = """<ir_version: 9, opset_import: ["" : 18, "com.microsoft" : 1]>
graph (float[batch, new, 64] packed, int32[batch, total] mask, int64 pick,
       float[batch, 1, old, 16] past_keys, float[batch, 1, old, 16] past_values)
=> (y, keys, values) <int64[1] axis = {1}, int64 second = {1}, int32 one = {1}> {
    counts = ReduceSum <keepdims = 0> (mask, axis)
    last = Sub(counts, one)
    shape = Shape(mask)
    length = Gather(shape, second)
    total = Cast <to = 6> (length)
    mixed, keys, values = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1>
        (packed, "", "", past_keys, past_values, last, total)
    y = Gather <axis = 2> (mixed, pick)
}"""
CACHES = {"keys": "past_keys", "values": "past_values"}
NO_PAST = dict.fromkeys(CACHES.values(), np.zeros((2, 1, 0, 16), np.float32))


def grouped_steps(padding):
    """A prompt of five tokens, whose second example ends in padding, and then single tokens."""
    for total in range(5, 40):
        mask = np.ones((2, total), np.int32)
        mask[1, 5 - padding : 5] = 0
        packed = floats(2, 5 if total == 5 else 1, 64, seed=total)
        yield {"packed": packed, "mask": mask, "pick": np.array(total % 32)}


@pytest.mark.parametrize("device", ["cpu", "opencl"])
@pytest.mark.parametrize("padding", [0, 2])
def test_group_query_attention(device, padding):
    proto = onnx.parser.parse_model(GROUPED)
    model = lw.compile(proto, device if device == "cpu" else need_device(device))
    step, session, state = model.stream(CACHES, NO_PAST), runtime_session(proto), dict(NO_PAST)
    buffers = []
    for feed in grouped_steps(padding):
        before = step.state
        with refused(IndexError, "node"):
            step.run({**feed, "packed": -feed["packed"], "pick": np.array(99)})
        np.testing.assert_equal(step.state, before)
        y, state["past_keys"], state["past_values"] = session.run(None, {**feed, **state})
        np.testing.assert_allclose(step.run(feed)["y"], y, atol=1e-5)
        buffers.append(step._state[0].buffer)
    np.testing.assert_array_equal(step.state["past_values"][0], state["past_values"][0])
    if not padding:  # The prompt's, and one for each of three capacities.
        assert len(set(map(id, buffers))) <= 4


def test_only_the_attention_reads_a_grouped_cache():
    model = lw.compile(onnx.parser.parse_model(GROUPED))
    model.stream(CACHES, NO_PAST)
    ((executable, appends),) = model.plans.open_plan.variants.values()
    assert len(appends) == 2
    long = {"old": 10**6, "total": 10**6 + 1, "capacity": 2**20}
    sizes = {atom: long.get(atom.name, 1) for atom in executable.symbols}
    cache_bytes = 4 * 16 * 10**6
    costly = [x for x in executable.calls if evaluate(x.cost().bytes, sizes) >= cache_bytes]
    assert [call.title for call in costly] == ["attention"]
