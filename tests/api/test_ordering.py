import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lanewise as lw
from lanewise.ir.dtypes import DType
from tests.api.test_dispatch import LAYOUTS
from tests.support.devices import IS_THOROUGH, cpu_only, on_every_device
from tests.support.guard import guarded
from tests.support.ordering import PATTERNS, assert_sorted, awkward, same_bits, stable_order
from tests.support.tools import need_module, run_python

pytestmark = [on_every_device, pytest.mark.filterwarnings("ignore:invalid value")]
f4, inf, nan = np.float32, np.inf, np.nan


def check(x, axis=-1, descending=False, ks=()):
    order = stable_order(x, axis, descending)
    assert same_bits(lw.argsort(x, axis, descending=descending), order)
    assert_sorted(
        lw.sort(x, axis, descending=descending),
        x.astype(x.dtype.newbyteorder("=")),
        axis,
        descending,
    )
    for k in ks:
        values, indices = lw.topk(x, k, axis, largest=descending)
        assert same_bits(indices, order.take(range(k), axis))
        assert same_bits(values, np.take_along_axis(x, indices, axis).astype(values.dtype))


def test_nans_and_zeros():
    assert lw.argsort(f4([0.0, -0.0, -nan, -inf, 0.0, nan])).tolist() == [3, 0, 1, 4, 2, 5]


def test_order_is_not_reversed_by_negation():
    assert lw.topk(np.int32([4, -(2**31), 0]), 2, largest=False)[1].tolist() == [1, 2]
    assert lw.topk(np.uint8([0, 255, 7]), 2)[1].tolist() == [1, 2]


def test_padding_does_not_tie_with_data():
    assert lw.topk(f4([-inf, 2, -inf, -inf]), 3)[1].tolist() == [1, 0, 2]


@pytest.mark.parametrize("k", [2048, 100])
def test_the_candidate_buffer_does_not_overflow(k):
    indices = lw.topk(f4(1 + np.arange(20000) * 2.0**-23), k)[1]
    assert indices.tolist() == list(range(19999, 19999 - k, -1))


def test_byte_order():
    for order in "<>":
        assert lw.sort(np.array([256, 1, 2], f"{order}i4")).tolist() == [1, 2, 256]


@pytest.mark.costly
@pytest.mark.parametrize("dtype", list(DType))
@settings(max_examples=12)
@given(st.integers(0, 999), st.sampled_from([(19, 40), (3, 3000)]))
def test_every_dtype(dtype, seed, shape):
    descending = list(DType).index(dtype) % 2 == 1
    check(awkward(shape, dtype.numpy, seed), descending=descending, ks=[seed % 30])


@pytest.mark.costly
@pytest.mark.parametrize("dtype", [f4, np.int64])
@pytest.mark.parametrize("descending", [False, True])
def test_each_threshold(each_device, dtype, descending):
    edges = [12, 384, 768, 1536, *(2**power for power in range(1, 17) if power not in (6, 13))]
    if each_device.kind != "cpu" and not IS_THOROUGH:
        edges = [8, 2048]
    for length in (edge + step for edge in edges for step in (-1, 0, 1)):
        for rows in (1, 9):
            x = awkward((rows, length), dtype, length + rows)
            check(x, 1, descending, {1, length // 16, length // 16 + 1, length})


@cpu_only
def test_every_length_and_few_kernels():
    before = sum(lw.cache_info())
    for length in range(1, 2001):
        x = awkward((1 + length * 7 % 11, length), f4, length)
        assert_sorted(lw.sort(x), x)
    assert sum(lw.cache_info()) - before <= 150


@settings(max_examples=25)
@given(
    st.data(),
    st.lists(st.sampled_from([1, 2, 5, 19, 70]), min_size=1, max_size=3),
    st.integers(0, 99),
)
def test_any_axis(data, shape, seed):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    check(awkward(shape, f4, seed), axis, True, [data.draw(st.integers(0, shape[axis]))])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(layout):
    x = LAYOUTS[layout](guarded(awkward((3, 2300, 23), f4)))
    x.flags.writeable = False
    for axis in (1, 2):
        check(x, axis, ks=[2])


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("dtype", [f4, np.int64])
def test_patterns(threads, pattern, dtype):
    threads(3)
    for descending in (False, True):
        check(PATTERNS[pattern](150_001).astype(dtype), descending=descending, ks=[1, 50, 20_000])


def test_flattening_and_empty_arrays():
    x = awkward((4, 5), f4).T
    assert same_bits(lw.argsort(x, None), stable_order(x.ravel()))
    assert lw.sort(3.0, None).tolist() == [3]
    for shape in [(0, 3), (3, 0)]:
        assert lw.sort(np.empty(shape)).shape == lw.argsort(np.empty(shape)).shape == shape
    assert [result.shape for result in lw.topk(x, 0)] == [(5, 0)] * 2


@pytest.mark.parametrize("shape", [(30, 40), (2, 5000)])
def test_out(shape):
    x = awkward(shape, np.int64)
    order, expected, wide = stable_order(x), np.sort(x), np.full((shape[0], 2 * shape[1]), 7)
    assert same_bits(lw.argsort(x, out=wide[:, ::2]).copy(), order)
    assert (wide[:, 1::2] == 7).all()
    assert same_bits(lw.argsort(own := x.copy(), out=own), order)
    assert same_bits(lw.sort(own := x.copy(), out=own[::-1]).copy(), expected)
    assert lw.sort(x, out=x) is x
    assert same_bits(x, expected)


@pytest.mark.parametrize("shape", [(20, 50, 1), (2, 50, 20), (2, 3000, 2)])
@pytest.mark.parametrize("descending", [False, True])
def test_valid_count(shape, descending):
    x, length = awkward(shape, np.int32 if descending else np.float64), shape[1]
    counts = np.random.default_rng(0).integers(0, length + 1, (shape[0], shape[2]), np.int32)
    counts[0, 0], counts[-1, -1] = 0, length
    result = lw.argsort(x, 1, descending=descending, valid_count=counts)
    for (outer, inner), count in np.ndenumerate(counts):
        head = stable_order(x[outer, :count, inner], -1, descending)
        assert result[outer, :, inner].tolist() == [*head, *range(count, length)]


@pytest.mark.parametrize(
    "dtype", [bool, ">f4", ml_dtypes.bfloat16, np.complex128, "U3", "M8[s]", "u1,i8"]
)
@pytest.mark.parametrize(("shape", "axis"), [((20, 30), 0), ((20, 30), 1), ((2, 1500), None)])
def test_sort_by_key(each_device, dtype, shape, axis):
    keys, dtype = awkward(shape, f4), np.dtype(dtype)
    if each_device.kind != "cpu" and dtype.name not in ("bool", "bfloat16", "complex128"):
        dtype = np.dtype("i8")  # A device holds only numbers.
    values = (
        np.random.default_rng(0)
        .integers(0, 2, (*shape, dtype.itemsize), np.uint8)
        .view(dtype)[..., 0]
    )
    order = stable_order(keys.ravel() if axis is None else keys, axis or 0, True)
    for result, source in zip(
        lw.sort_by_key(keys, values, axis, descending=True), (keys, values), strict=True
    ):
        assert same_bits(result, np.take_along_axis(source, order, axis))


@cpu_only
def test_torch_and_device_arrays():
    torch = need_module("torch")
    x = torch.tensor([[3, 1, 2.0]], dtype=torch.bfloat16)
    assert all(map(torch.equal, lw.topk(x, 2), torch.topk(x, 2)))
    assert torch.equal(lw.sort_by_key(x, -x)[1], -x.sort()[0])
    assert lw.argsort(lw.to_device([3, 1, 2])).numpy().tolist() == [1, 2, 0]


@cpu_only
def test_top_k_needs_little_memory():
    program = """
        import resource
        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        x = np.arange(2**25, dtype=np.float32)
        lw.topk(x[:2**18], 100)
        before = peak()
        lw.topk(x, 100)
        print((peak() - before) * (1 if sys.platform == "darwin" else 1024))
    """
    assert int(run_python(program)) < 2 << 20


@cpu_only
def test_explain():
    assert lw.explain(lw.topk, np.zeros(5000, f4), 3).plan.startswith("threshold")
    assert lw.explain(lw.sample, np.zeros(5000, f4), top_k=3).plan.startswith("rejection")


x, out = np.ones((2, 3), f4), np.zeros((2, 3), np.int64)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: lw.sort(x, 2), np.exceptions.AxisError, "axis 2"),
        (lambda: lw.sort(1.0), np.exceptions.AxisError, "dimension 0"),
        (lambda: lw.sort(x, (0, 1)), TypeError, "axis"),
        (lambda: lw.sort(x * 1j), TypeError, "complex"),
        (lambda: lw.sort(x, out=out), TypeError, "dtype of out"),
        (lambda: lw.topk(x, 4), ValueError, "k is 4"),
        (lambda: lw.topk(x, -1), ValueError, "k is -1"),
        (lambda: lw.topk(x, 1.0), TypeError, "k is 1.0"),
        (lambda: lw.argsort(x, valid_count=[1, 4], out=out), ValueError, "valid_count"),
        (lambda: lw.argsort(x, valid_count=[1, -1], out=out), ValueError, "valid_count"),
        (lambda: lw.argsort(x[:, :0], valid_count=[0, 1]), ValueError, "valid_count"),
        (lambda: lw.argsort(x, valid_count=[1]), ValueError, "shape of valid_count"),
        (lambda: lw.argsort(x, valid_count=[1.0, 2.0]), TypeError, "dtype of valid_count"),
        (lambda: lw.sort_by_key(x, x.T), ValueError, "shape of values"),
        (lambda: lw.sort_by_key(x, x.astype(object)), TypeError, "fixed size"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call()
    assert not out.any()


@pytest.mark.parametrize("dtype", ["M8[s]", "m8[ns]", ">M8[D]"])
@pytest.mark.parametrize("length", [5, 3000])
@pytest.mark.cpu_only
def test_dates_and_durations_sort_with_nat_last(dtype, length):
    x = np.random.default_rng(0).integers(-50, 50, (2, length)).astype(dtype)
    x[:, 1::3] = "NaT"
    order = np.argsort(x, kind="stable")
    np.testing.assert_array_equal(lw.sort(x), np.sort(x))
    np.testing.assert_array_equal(lw.argsort(x), order)
    np.testing.assert_array_equal(lw.sort_by_key(x, order)[0], np.sort(x))
    values, indices = lw.topk(x, 2, largest=False)
    np.testing.assert_array_equal(values, np.sort(x)[:, :2])
    np.testing.assert_array_equal(indices, order[:, :2])
    assert values.dtype.name == x.dtype.name and np.isnat(lw.topk(x, 1)[0]).all()


def test_numpys_kinds_of_sort():
    x = np.float32([0.0, 1, -0.0, -1])
    for options in ({"kind": "stable"}, {"kind": "mergesort"}, {"stable": True}):
        assert lw.sort(x, **options).tobytes() == np.sort(x, **options).tobytes()
        assert lw.argsort(x, **options).tolist() == [3, 0, 2, 1]
    assert lw.sort(x, -1, "quicksort").tolist() == [-1, 0, 0, 1]
    with pytest.raises(ValueError, match="kind is 'best'"):
        lw.argsort(x, kind="best")
