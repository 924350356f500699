import numpy as np
import pytest
import scipy.stats

import lanewise as lw
from tests.support.tools import need_module

f4, inf, nan = np.float32, np.inf, np.nan


def distribution(logits, temperature=1.0, top_k=None, top_p=None, min_p=0):
    logits = logits.astype(float)
    order = np.argsort(-logits, stable=True)[:top_k]
    weights = np.exp((logits[order] - logits.max()) / temperature)
    weights[weights.cumsum() - weights >= (top_p or 2) * weights.sum()] = 0
    weights[weights < min_p] = 0
    shares = np.zeros(len(logits))
    shares[order] = weights / weights.sum()
    return shares


@pytest.mark.parametrize(("length", "dtype"), [(9, np.float64), (40, np.float16), (1300, f4)])
@pytest.mark.parametrize(
    "options",
    [{}, {"temperature": 2.5}, {"top_k": 6}, {"top_p": 0.8}, {"top_p": 0.3, "temperature": 9},
     {"temperature": 3, "top_k": 8, "top_p": 0.7}, {"min_p": 0.11},
     {"temperature": 2, "top_k": 30, "top_p": 0.9, "min_p": 0.23}],
)  # fmt: skip
def test_the_distribution(length, dtype, options):
    logits = (2 * np.random.default_rng(length).standard_normal(length)).round(1).astype(dtype)
    logits[2] = -inf
    draws = lw.sample(np.broadcast_to(logits, (40_000, length)), rng=1, **options)
    counts, expected = (
        np.bincount(draws, minlength=length),
        40_000 * distribution(logits, **options),
    )
    assert not counts[expected == 0].any()
    assert counts[expected > 20].all()
    common = expected > 5
    statistic = ((counts - expected)[common] ** 2 / expected[common]).sum()
    assert scipy.stats.chi2.sf(statistic, common.sum()) > 1e-4


def test_a_long_flat_row_reaches_top_p():
    draws = lw.sample(np.broadcast_to(np.zeros(151936, f4), (3000, 151936)), top_p=0.999, rng=0)
    assert 151_500 < draws.max() < 151_785
    assert scipy.stats.kstest(draws / 151_785, "uniform").pvalue > 1e-3


def test_ties_at_the_cut_go_to_the_lower_index():
    assert set(lw.sample(np.zeros((500, 4)), top_p=0.5, rng=0)) == {0, 1}
    assert set(lw.sample(np.zeros((500, 4000), f4), top_p=1e-9, rng=0)) == {0}


def test_greedy_and_extremes():
    logits = f4([[1, 3, 3, -inf], [3e38, -3e38, 0, 0], [0, inf, 5, 0]])
    assert lw.sample(logits, temperature=0).tolist() == [1, 0, 1]
    assert lw.sample(logits[1:], temperature=1e-300).tolist() == [0, 1]
    assert set(lw.sample(logits[[0] * 99], temperature=1e300, top_k=99, rng=0)) == {0, 1, 2}
    assert lw.sample([2**62, 2**62 + 99], rng=0) == 1


def test_seeds_layouts_and_threads(threads):
    logits, results = np.random.default_rng(0).standard_normal((2, 3, 90_000), f4), []
    for count, laid_out in [(1, logits), (3, logits), (2, np.asfortranarray(logits))]:
        threads(count)
        results.append(lw.sample(laid_out, top_p=0.5, rng=5).tolist())
    assert results[0] == results[1] == results[2]
    generator = np.random.default_rng(5)
    assert lw.sample(logits, top_p=0.5, rng=generator).tolist() == results[0]
    assert lw.sample(logits, top_p=0.5, rng=generator).tolist() != results[0]


def test_shapes_and_kinds():
    torch = need_module("torch")
    assert type(lw.sample([0.0])) is np.int64
    assert lw.sample(np.empty((0, 5))).shape == (0,)
    assert lw.sample(torch.tensor([[-inf, 0]], dtype=torch.bfloat16)).equal(torch.tensor([1]))


@pytest.mark.parametrize("options", [{}, {"temperature": 0}, {"top_k": 2}, {"top_p": 0.5}])
@pytest.mark.parametrize("row", [[0, nan, 1], [-inf] * 3, [inf, -inf, inf], []])
def test_bad_rows(row, options):
    with pytest.raises(ValueError, match="logits"):
        lw.sample(f4([np.zeros(len(row)), row]), **options)


@pytest.mark.parametrize(
    "options", [{"temperature": -1}, {"top_k": 0}, {"top_p": 0}, {"top_p": 1.1}]
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        lw.sample([0.0], **options)


def test_with_no_seed_rows_and_calls_differ():
    first, second = (lw.sample(np.zeros((64, 1000), f4)) for _ in range(2))
    assert len(set(first)) > 32 and (first != second).sum() > 32


SETTINGS = {
    "temperature": [1, 0, 0.7, 2, 1.5, 1],
    "top_k": [None, None, 40, 1, 700, 10**6],
    "top_p": [None, 0.5, 0.9, 1, 0.8, 0.3],
    "min_p": [0.01, None, 0, 0.5, 0.001, None],
}


def rows_of_logits(length, dtype=f4):
    return (3 * np.random.default_rng(length).standard_normal((6, length))).round(1).astype(dtype)


@pytest.mark.parametrize("length", [5, 3000])
def test_each_row_draws_as_it_would_alone(length):
    logits, seeds = rows_of_logits(length), [0, 1, 2**32, 2**63 - 1, 77, 5]
    alone = [
        lw.sample(logits[row], **{name: x[row] for name, x in SETTINGS.items()}, rng=seeds[row])
        for row in range(6)
    ]
    for rng in (seeds, np.array(seeds, "u8"), list(map(np.random.default_rng, seeds))):
        assert lw.sample(logits, **SETTINGS, rng=rng).tolist() == alone


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "i8", "u8"])
@pytest.mark.parametrize(("length", "count"), [(30, 7), (5000, 3), (5000, 200), (40_000, 11)])
def test_top_k_keeps_exactly_the_stable_first(length, count, dtype):
    logits = np.random.default_rng(count).integers(0, 90, length).astype(dtype)
    draws = lw.sample(
        np.broadcast_to(logits, (20 * count, length)), temperature=1e6, top_k=count, rng=0
    )
    assert set(draws.tolist()) == set(np.argsort(-logits.astype(int), stable=True)[:count].tolist())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"temperature": [1, -1]}, "each row's temperature"),
        ({"top_k": [0, 2]}, "each row's top_k"),
        ({"top_k": [1.5, 2]}, "dtype of top_k"),
        ({"top_p": [nan, 1]}, "each row's top_p"),
        ({"min_p": 1.5}, "min_p is 1.5"),
        ({"min_p": [0, 0, 0]}, "shape of min_p"),
        ({"rng": [1, -1]}, "seed"),
    ],
)
def test_bad_settings_for_each_row(options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        lw.sample(np.zeros((2, 9), f4), **options)


def test_a_penalty_fuses_into_the_sampler():
    def step(logits, is_repeated, temperature, seeds):
        penalised = np.where(is_repeated, np.where(logits > 0, logits / 1.3, logits * 1.3), logits)
        return lw.sample(penalised, temperature=temperature, top_k=20, rng=seeds)

    logits, jitted = rows_of_logits(900), lw.jit(step, fullgraph=True)
    for first in range(3):
        arguments = logits, logits > 4, f4(SETTINGS["temperature"]), np.arange(first, first + 6)
        assert jitted(*arguments).tolist() == step(*arguments).tolist()
    assert "kernel 2" not in lw.explain(jitted, *arguments).plan


def test_a_jitted_function_draws_anew_at_each_call():
    jitted, logits = lw.jit(lambda x: lw.sample(x * 2)), np.zeros((8, 1000), f4)
    assert len({tuple(jitted(logits)) for _ in range(4)}) == 4
    with pytest.raises(ValueError, match="array of seeds"):
        jitted.build(logits)


def test_a_gpu_draws_what_the_cpu_does(gpu):
    for length in (5, 1500):
        logits = rows_of_logits(length)
        result = lw.sample(lw.to_device(logits, gpu), **SETTINGS, rng=range(6))
        assert result.device == gpu
        assert result.numpy().tolist() == lw.sample(logits, **SETTINGS, rng=range(6)).tolist()
    logits[2, 7] = nan
    with pytest.raises(ValueError, match="NaN"):
        lw.sample(lw.to_device(logits, gpu), **SETTINGS, rng=range(6))


def test_a_jitted_draw_replays_only_if_it_is_seeded():
    logits, generator = np.zeros((8, 1000), f4), np.random.default_rng(0)
    for rng in (None, generator):
        draw = lw.jit(lambda x, rng: lw.sample(np.zeros((8, 1000), f4), rng=rng) + x)
        assert len({draw(np.zeros(8, int), rng).tobytes() for _ in range(4)}) == 4
    seeded = lw.jit(lambda x, seeds: lw.sample(x, top_p=0.9, rng=seeds))
    for seeds in (np.arange(8), np.arange(8) + 9, np.arange(8)):
        assert np.array_equal(seeded(logits, seeds), lw.sample(logits, top_p=0.9, rng=seeds))
    assert not seeded.report(logits, seeds).objection
