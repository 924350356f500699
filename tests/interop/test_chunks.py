import functools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lanewise as lw
from tests.support.fourier import signal
from tests.support.ordering import awkward, same_bits, stable_order
from tests.support.softmax import assert_close, reference, sample
from tests.support.tools import need_module, run_python

da, distributed = need_module("dask.array"), need_module("distributed")
SHAPE = (5, 40)


def cuts(size):
    """Sizes of chunks, some of them empty."""
    places = st.lists(st.integers(0, size), max_size=4 if size < 9 else 24).map(sorted)
    return places.map(lambda cuts: tuple(np.diff([0, *cuts, size]).tolist()))


chunkings = st.tuples(*map(cuts, SHAPE))


def computed(lazy):
    """Each chunk must be what the array says that it is."""
    assert isinstance(lazy, da.Array)
    blocks = lazy.to_delayed().ravel()
    result, *chunks = da.compute(lazy, *blocks, scheduler="sync")
    for place, chunk in zip(np.ndindex(lazy.numblocks), chunks, strict=True):
        stated = [sizes[block] for sizes, block in zip(lazy.chunks, place, strict=True)]
        assert np.array_equal(np.where(np.isnan(stated), chunk.shape, stated), chunk.shape)
        assert chunk.dtype == lazy.dtype
    return np.asarray(result)


@settings(max_examples=25)
@given(chunkings, st.sampled_from([0, 1, None]), st.sampled_from([1.0, -0.5, 0.0]))
def test_softmax(chunks, axis, beta):
    x = sample(SHAPE, "f4") + np.float32(1e4)
    x[0, :33] = -np.inf
    if axis is not None:
        x[1], x[2, 7], x[3, -1] = -np.inf, np.inf, np.nan
    lazy = da.from_array(x, chunks)
    for kind in ("softmax", "log_softmax"):
        result = computed(getattr(lw, kind)(lazy, axis, beta=beta))
        assert_close(kind, result, reference(kind, x, axis, beta))
    result = computed(lw.logsumexp(lazy, axis, keepdims=True))
    assert_close("logsumexp", result, reference("logsumexp", x, axis))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float16", ">f8"])
def test_softmax_of_other_dtypes(dtype):
    x, is_integer = sample(SHAPE, dtype), "int" in dtype
    quantization = lw.Quantization(0.01, 3) if is_integer else None
    result = computed(lw.softmax(da.from_array(x, 7), quantization=quantization))
    assert result.dtype.name == x.dtype.name
    assert_close("softmax", result, reference("softmax", x, beta=0.01 if is_integer else 1))


@settings(max_examples=25)
@given(chunkings, st.sampled_from([0, 1]), st.booleans(), st.floats(0, 1), st.integers(0, 99))
def test_ordering(chunks, axis, descending, share, seed):
    x, count = awkward(SHAPE, "f4", seed), round(share * SHAPE[axis])
    lazy, order = da.from_array(x, chunks), stable_order(x, axis, descending)
    values, indices = map(computed, lw.topk(lazy, count, axis, largest=descending))
    assert np.array_equal(indices, order.take(range(count), axis))
    assert same_bits(values, np.take_along_axis(x, indices, axis))
    assert np.array_equal(computed(lw.argsort(lazy, axis, descending=descending)), order)


def test_operators_of_whole_lanes():
    x, counts, names = signal(SHAPE, "f4"), np.arange(5) * 9, signal(SHAPE, "f4", 1).astype("U3")
    for call in (
        lambda put: lw.sort(put(x), None),
        lambda put: lw.topk(put(x), 3, None),
        lambda put: lw.argsort(put(x), valid_count=put(counts)),
        lambda put: lw.sort_by_key(put(x), put(names)),
        lambda put: lw.sort_by_key(x, put(x * 2), 0),
        lambda put: lw.fft.rfft(put(x), 64),
        lambda put: lw.fft.irfft2(lw.fft.rfft2(put(x))),
        lambda put: lw.fft.dft(put(x), x),
        lambda put: lw.logsumexp(put(x), 0),
        lambda put: lw.softmax(put(x[:0])),
        lambda put: lw.logsumexp(put(x[:0]), 0),
        lambda put: lw.quantize(put(x), lw.Quantization(0.1, 0), "int8"),
        lambda put: lw.jit(lambda x: lw.softmax(x * 2) + 1)(put(x)),
        lambda put: lw.jit(lambda pair: lw.sort(pair[0] + pair[1]))([x, put(x)]),
    ):
        results, expected = call(lambda x: da.from_array(x, 3)), call(np.asarray)
        pairs = (
            zip(results, expected, strict=True) if type(results) is tuple else [(results, expected)]
        )
        for lazy, wanted in pairs:
            result = computed(lazy)
            assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
            exact = wanted.dtype.kind not in "fc"
            assert same_bits(result, wanted) if exact else np.allclose(result, wanted, atol=1e-5)


# Each is called on an array of two axes, and works along the last.
ALONG_ROWS = {
    "softmax": lw.softmax,
    "log_softmax": lw.log_softmax,
    "logsumexp": lw.logsumexp,
    "quantize": lambda x: lw.quantize(x, lw.Quantization(0.1, 0), "int8"),
    "sort": lw.sort,
    "argsort": lw.argsort,
    "valid_count": lambda x: lw.argsort(x, valid_count=(x[:, 0] > 0) * 7),
    "topk": lambda x: lw.topk(x, 3),
    "top none": lambda x: lw.topk(x, 0),
    "rfft": lambda x: lw.fft.rfft(x, 64),
    "dft": lambda x: lw.fft.dft(x, x * 2),
    "jit": lw.jit(lambda x: lw.softmax(x * 2) + x),
}


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def assert_as_numpy(call, lazy, x):
    for result, expected in zip(as_tuple(call(lazy)), as_tuple(call(x)), strict=True):
        np.testing.assert_allclose(computed(result), expected, 1e-5, 1e-5, strict=True)


def with_unknown_sizes(lazy, axis):
    chunks = list(lazy.chunks)
    chunks[axis] = (np.nan,) * lazy.numblocks[axis]
    return lazy.map_blocks(np.copy, chunks=chunks, meta=lazy._meta)


@pytest.mark.parametrize("name", ALONG_ROWS)
def test_an_input_is_computed_once(name):
    visits = []

    def visited(chunk, block_id):
        visits.append(block_id)
        return chunk

    lazy = da.from_array(signal(SHAPE, "f4"), (3, 9)).map_blocks(
        visited, meta=np.ones((0, 0), "f4")
    )
    with need_module("dask").config.set({"array.chunk-size": "256B"}):
        da.compute(ALONG_ROWS[name](lazy), scheduler="sync")
    assert len(visits) == len(set(visits))


@pytest.mark.parametrize("width", [40, 2, (0, 30, 0, 10)])
@pytest.mark.parametrize("name", ALONG_ROWS)
def test_unknown_sizes_on_another_axis(name, width):
    x, is_kept = signal(SHAPE, "f4"), np.array([True, True, False, False, True])
    lazy = da.from_array(x, (2, width))[da.from_array(is_kept, 2)]  # The second chunk is empty.
    assert np.isnan(lazy.shape[0])
    assert_as_numpy(ALONG_ROWS[name], lazy, x[is_kept])


@pytest.mark.parametrize("chunks", [((5,), (40,)), ((2, 0, 3), (0, 30, 0, 10)), ((2, 3), (0, 0))])
@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp", "quantize"])
def test_unknown_sizes_on_the_axis_of_a_softmax(name, chunks):
    x = signal(tuple(map(sum, chunks)), "f4")
    lazy = da.from_array(x, chunks)
    for axes in ([0], [1], [0, 1]):
        assert_as_numpy(ALONG_ROWS[name], functools.reduce(with_unknown_sizes, axes, lazy), x)
    assert_as_numpy(lambda x: lw.softmax(x, None), with_unknown_sizes(lazy, 1), x)


def test_chunks_of_unknown_sizes_that_do_not_match():
    x = signal(SHAPE, "f4")
    real, imaginary = (with_unknown_sizes(da.from_array(x, (rows, -1)), 0) for rows in (3, 4))
    with pytest.raises(ValueError, match=r"a chunk of im.*compute_chunk_sizes"):
        da.compute(lw.fft.dft(real, imaginary), scheduler="sync")


@pytest.mark.parametrize("name", ["softmax", "logsumexp", "quantize", "topk"])
@pytest.mark.parametrize("width", [40, 2])
def test_chunks_that_are_tensors(name, width):
    torch, x = need_module("torch"), signal(SHAPE, "f4")
    lazy = da.from_array(x, (3, width)).map_blocks(torch.tensor, meta=x[:0, :0])
    call = ALONG_ROWS[name]
    for result, expected in zip(as_tuple(call(lazy)), as_tuple(call(x)), strict=True):
        unwrapped = result.map_blocks(torch.Tensor.numpy, meta=result._meta)
        np.testing.assert_allclose(computed(unwrapped), expected, 1e-5, strict=True)


@pytest.mark.parametrize("name", ALONG_ROWS)
def test_results_say_that_their_chunks_are_of_the_input_s_kind(name):
    class Foreign(np.ndarray):
        __array_priority__ = 1

    lazy = da.ones(SHAPE, chunks=9).map_blocks(np.copy, meta=np.ones((0, 0)).view(Foreign))
    for result in as_tuple(ALONG_ROWS[name](lazy)):
        assert type(result._meta) is Foreign


@pytest.mark.parametrize("chunks", [((0, 0),), ((0,), (3, 4))])
def test_empty_results(chunks):
    x = np.zeros(tuple(map(sum, chunks)))
    lazy = da.from_array(x, chunks)
    for call in (lw.softmax, lw.logsumexp, lw.argsort, lambda x: lw.sort(x, None)):
        np.testing.assert_array_equal(computed(call(lazy)), call(x), strict=True)
    assert [computed(part).shape for part in lw.topk(da.arange(4, chunks=2), 0)] == [(0,)] * 2


@pytest.mark.parametrize("dtype, base", [("i8", -(2**62)), ("u8", 2**63 + 1023)])
def test_integers_that_float64_would_round(dtype, base):
    x = np.array([base + gap for gap in (0, 1, 2, 0)], dtype)
    result = computed(lw.softmax(da.from_array(x, 2), beta=-0.5))
    assert_close("softmax", result, reference("softmax", np.array([0.0, 1, 2, 0]), -1, -0.5))


def test_bad_calls_fail_before_anything_is_computed():
    lazy = da.ones(SHAPE, chunks=3).map_blocks(lambda _: 1 / 0, meta=np.ones((0, 0)))
    for error, words, call in (
        (np.exceptions.AxisError, "axis 2", lambda: lw.softmax(lazy, 2)),
        (ValueError, "k is 41", lambda: lw.topk(lazy, 41)),
        (TypeError, "complex", lambda: lw.sort(lazy * 1j)),
        (TypeError, "out must be None", lambda: lw.sort(lazy, out=np.ones(SHAPE))),
        (ValueError, "compute_chunk_sizes", lambda: lw.sort(lazy[lazy > 0])),
        (ValueError, "compute_chunk_sizes", lambda: lw.topk(lazy[lazy > 0], 2)),
        (ValueError, "compute_chunk_sizes", lambda: lw.fft.fft(lazy[lazy > 0])),
        (ValueError, "compute_chunk_sizes", lambda: lw.fft.dft(lazy[lazy[:, 0] > 0], lazy)),
        (ValueError, "compute_chunk_sizes", lambda: lw.fft.fftn(lazy[lazy > 0])),
        (ValueError, "compute_chunk_sizes", lambda: lw.sort(lazy[lazy[:, 0] > 0], None)),
        (TypeError, "masked", lambda: lw.softmax(da.ma.masked_less(lazy, 0))),
        (TypeError, "masked", lambda: lw.sort_by_key(lazy, da.ma.masked_less(lazy, 0))),
        (TypeError, "Dask", lambda: lw.sample(lazy)),
        (TypeError, "Dask", lambda: lw.fft.stft(lazy, 8)),
    ):
        with pytest.raises(error, match=words):
            call()
    for chunks in (2, 4):  # Here, Dask does not know of the masks.
        masked = da.ones(4, chunks=chunks).map_blocks(np.ma.masked_less, 0, meta=np.ones(0))
        with pytest.raises(TypeError, match="masked"):
            lw.softmax(masked).compute()


@lw.jit
def halved(x, *, share=0.5):
    return lw.softmax(x * share)


def test_jitted_functions_pickle():
    assert pickle.loads(pickle.dumps(halved)) is halved
    assert pickle.loads(pickle.dumps(lw.jit(np.negative)))(np.ones(1)) == -1
    sent = run_python("""
        import cloudpickle, pickle
        @lw.jit
        def scaled(x, *, by=3):
            return lw.sort(x) * by
        assert pickle.loads(pickle.dumps(scaled))(np.ones(1)) == 3
        print(cloudpickle.dumps(scaled).hex())
    """)
    assert pickle.loads(bytes.fromhex(sent))(np.array([2, 1])).tolist() == [3, 6]


def test_a_cluster_with_less_memory_than_the_array(tmp_path):
    limit, count, size = 400 << 20, 112, 1 << 21
    base = sample(size, "f4")
    for number in range(count):
        np.save(tmp_path / f"{number}.npy", base + np.float32(number % 7))
    delayed = need_module("dask").delayed
    parts = [delayed(np.load)(tmp_path / f"{number}.npy") for number in range(count)]
    large = da.concatenate([da.from_delayed(part, (size,), "f4") for part in parts])
    assert large.nbytes > 2 * limit
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, memory_limit=limit, **options
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert set(client.run(lw.get_num_threads).values()) == {1}
        x = signal((30, 500), "f4")
        small = da.from_array(x, (8, 130)).persist()
        for call in (lw.log_softmax, lw.argsort, lw.fft.fft, lambda x: lw.topk(x, 9)[1]):
            np.testing.assert_allclose(call(small).compute(), call(x), 1e-5, 1e-4)
        rows = small.rechunk({1: -1}).map_blocks(lw.jit(lambda x: lw.softmax(x * 0.5)))
        np.testing.assert_allclose(rows.compute(), halved(x), 1e-5)

        shares = lw.softmax(large)
        total, first = da.compute(shares.sum(dtype="f8"), shares[:1000].copy())
        values, indices = da.compute(*lw.topk(large, 20))
    whole = sum(np.exp(base + np.float32(gap), dtype="f8").sum() for gap in range(7)) * count / 7
    assert total == pytest.approx(1, 1e-6)
    np.testing.assert_allclose(first, np.exp(base[:1000], dtype="f8") / whole, 1e-5)
    best = stable_order(base + np.float32(6), descending=True)[:20]
    candidates = np.concatenate([np.sort(best) + size * number for number in range(6, count, 7)])
    order = stable_order(base[candidates % size] + np.float32(6), descending=True)[:20]
    assert np.array_equal(indices, candidates[order])
    assert np.array_equal(values, base[indices % size] + np.float32(6))
    for path in tmp_path.glob("*.npy"):
        path.unlink()
