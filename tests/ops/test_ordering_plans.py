"""Every ordering kernel, on every target, against a guard page."""

import numpy as np
import pytest

from lanewise import kernel as k
from lanewise.bench.ordering import random_boxes
from lanewise.ir.dtypes import INDEX
from lanewise.kernel.trace import buffer_parameter, scalar_parameter, tracing
from lanewise.ops.ordering import keys, quicksort
from lanewise.ops.ordering.nms import Suppress
from lanewise.ops.ordering.operator import Order
from lanewise.ops.ordering.sampling import Sample
from lanewise.ops.ordering.words import Words
from tests.api.test_detection import reference
from tests.support.machines import EVERY_SHAPE, NATIVE, WIDEST, Interpreter, name_of, run_operators
from tests.support.ordering import PATTERNS, assert_sorted, awkward, same_bits, stable_order

pytestmark = pytest.mark.filterwarnings("ignore:invalid value")
every_machine = pytest.mark.parametrize("machine", [*EVERY_SHAPE, Interpreter(WIDEST)], ids=name_of)


def shapes_for(machine):
    if isinstance(machine, Interpreter):
        return [(17, 3), (9, 70), (2, 40, 19), (1, 5000)]
    tails = [(1, length) for length in range(1100, 1240, 3)] + [
        (9, length) for length in range(17, 50)
    ]
    return [(17, 3), (19, 1000), (2, 40, 19), (1, 70_001), *tails]


@every_machine
@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_sorting(machine, dtype):
    inputs = [awkward(shape, dtype, seed) for seed, shape in enumerate(shapes_for(machine))]
    for x, (result,) in zip(
        inputs, run_operators(machine, [(Order(1, True), x) for x in inputs])[0], strict=True
    ):
        assert_sorted(result, x, 1, descending=True)


@pytest.mark.costly
@every_machine
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_ranking_and_selecting(machine, dtype):
    inputs = [awkward(shape, dtype, seed) for seed, shape in enumerate(shapes_for(machine))]
    counts = [
        3,
        30,
        40,
        *(x.shape[1] // (2 + number % 2 * 40) for number, x in enumerate(inputs[3:])),
    ]
    inputs, counts = [*inputs, inputs[3], inputs[1], inputs[2]], [*counts, 9, 3, 1]
    operators = [Order(1, False, outputs=("sorted", "indices"), kept=count) for count in counts]
    outputs, plans = run_operators(machine, zip(operators, inputs, strict=True))
    assert {plan.algorithm.name for plan in plans} == {"lanes", "quicksort", "threshold"}
    for x, count, (values, indices) in zip(inputs, counts, outputs, strict=True):
        assert same_bits(indices, stable_order(x, 1)[:, :count].copy())
        assert same_bits(values, np.take_along_axis(x, indices, 1))


@every_machine
def test_suppressing_and_sampling(machine):
    (boxes, scores), logits = random_boxes(600), np.full((2, 700), -np.inf, np.float32)
    logits[0, [5, 699]], logits[1, [0, 600, 650]] = [0, 2], [0, 3, 1]
    calls = [
        (Suppress(0.3, None, None), boxes, scores),
        (Sample(1.0, 700.0, 0.5, 0.0), logits, np.int64([1, 2])),
    ]
    ((kept,), (drawn,)), _ = run_operators(machine, calls)
    assert kept[: kept[-1]].tolist() == reference(boxes, scores, 0.3)
    assert drawn.tolist() == [699, 600]


def test_the_worst_pivots_still_take_n_log_n(monkeypatch):
    """Each sampled pivot is made to split off nothing, and the words moved are counted."""
    partition = quicksort.partition
    with tracing(NATIVE[-1].target.vector_bytes) as trace:
        words, moved = (k.Array(buffer_parameter(name, INDEX)) for name in ("words", "moved"))
        length = scalar_parameter("length")

        def counting(words, begin, end, pivot):
            moved[0] += end - begin
            return partition(words, begin, end, pivot)

        monkeypatch.setattr(quicksort, "sampled_pivot", lambda *_: k.constant(INDEX.lowest))
        monkeypatch.setattr(quicksort, "partition", counting)
        quicksort.sorter(Words(words, INDEX), False, quicksort.Needed(0, length))(0, length)
    calls = [[make(15_000), np.int64([0]), 15_000] for make in PATTERNS.values()]
    NATIVE[-1].run(trace.function("sort"), calls)
    for (result, count, _), make in zip(calls, PATTERNS.values(), strict=True):
        assert np.array_equal(result, np.sort(make(15_000)))
        assert 0 < count[0] <= 15_000 * (2 * 14 + 64)


def test_ties_that_take_several_rounds(monkeypatch):
    """With little room in a word, a short row goes as deep as one of billions would."""
    monkeypatch.setattr(keys, "usable_bits", lambda word: 25)
    inputs = [awkward((1, 3000), "int64", seed) for seed in range(12)]
    outputs, _ = run_operators(
        NATIVE[-1], [(Order(1, False, outputs=("indices",)), x) for x in inputs]
    )
    for x, (indices,) in zip(inputs, outputs, strict=True):
        assert same_bits(indices, stable_order(x))


@pytest.mark.parametrize("machine", EVERY_SHAPE, ids=name_of)
@pytest.mark.parametrize("dtype", ["int8", "uint8", "float16"])
def test_counting(machine, dtype):
    shapes = [(2, 140_001)] if dtype == "float16" else [(2, 1031), (1, 140_001)]
    inputs = [awkward(shape, dtype) for shape in shapes]
    for operator in (Order(1, True), Order(1, True, outputs=("indices",))):
        outputs, plans = run_operators(machine, [(operator, x) for x in inputs])
        assert {plan.algorithm.name for plan in plans} == {"counting"}
        for x, (result,) in zip(inputs, outputs, strict=True):
            order = stable_order(x, 1, descending=True)
            wanted = order if "indices" in operator.outputs else np.take_along_axis(x, order, 1)
            assert np.array_equal(result, wanted, equal_nan=True)


@pytest.mark.parametrize("machine", EVERY_SHAPE, ids=name_of)
@pytest.mark.parametrize("needed", [(0, 0), (4000, 4001), (300, 6000), (9000, 9000)])
def test_selecting_orders_only_what_is_needed(machine, needed):
    x, (first, last) = np.random.default_rng(0).integers(0, 5000, (1, 9001), "i4"), needed
    (((row,),),), _ = run_operators(machine, [(Order(1, False, needed=needed), x)])
    wanted = np.sort(x[0])
    parts = [np.sort(row[:first]), row[first : last + 1], np.sort(row[last + 1 :])]
    assert np.array_equal(np.concatenate(parts), wanted)
    assert not np.array_equal(row, wanted)


@pytest.mark.parametrize("machine", EVERY_SHAPE, ids=name_of)
def test_long_rows_of_16_bit_elements(machine):
    dtype = "float16" if machine.target.vector_bytes == 32 else "int16"
    inputs = [awkward((2, length), dtype, length) for length in (*range(1100, 1170, 7), 20_001)]
    outputs, _ = run_operators(machine, [(Order(1, False), x) for x in inputs])
    for x, (result,) in zip(inputs, outputs, strict=True):
        assert_sorted(result, x, 1)


@pytest.mark.parametrize("machine", EVERY_SHAPE, ids=name_of)
def test_short_rows_whose_keys_differ_only_in_their_last_bits(machine):
    """A few such keys are settled one by one, and many by a second sort."""
    random, inputs = np.random.default_rng(0), []
    for close in (2, 5, 12, 30, 200):
        x = random.standard_normal((19, 200)).astype(np.float32)
        x[:, :close] = 1 + random.integers(0, 9, (19, close)) * np.float32(2**-23)
        inputs.append(random.permuted(x, axis=1))
    operator = Order(1, False, outputs=("indices",))
    outputs, _ = run_operators(machine, [(operator, x) for x in inputs])
    for x, (indices,) in zip(inputs, outputs, strict=True):
        assert same_bits(indices, stable_order(x))
