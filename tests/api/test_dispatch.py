"""Layouts, `out=` and kinds of array."""

import tracemalloc

import numpy as np
import pytest

import lanewise as lw
from tests.support.guard import guarded
from tests.support.softmax import assert_close, reference, sample
from tests.support.tools import need_module, run_python


def unaligned(x):
    copy = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


def in_records(x):
    records = np.zeros(x.shape, [("flag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


IN_PLACE = {
    "transposed": lambda x: x.transpose(2, 0, 1),
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, :, ::-1],
    "stepped": lambda x: x[:, ::2, ::3],
    "padded": lambda x: x[1:, :-1, :-3],
    "broadcast rows": lambda x: np.broadcast_to(x[:1], x.shape),
    "broadcast elements": lambda x: np.broadcast_to(x[..., :1], x.shape),
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(x[:, 0], 5, axis=1),
    "unaligned": unaligned,
}
LAYOUTS = {**IN_PLACE, "big-endian": lambda x: x.astype(">f4"), "records": in_records}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("axis", [0, 1, 2, (0, 2), None])
def test_any_layout(layout, axis):
    x = LAYOUTS[layout](guarded(sample((5, 300, 41), np.float32)))
    x.flags.writeable = False
    result = lw.softmax(x, axis)
    assert result.dtype == np.float32
    assert_close("softmax", result, reference("softmax", x, axis))
    assert_close("logsumexp", lw.logsumexp(x, axis, keepdims=True), reference("logsumexp", x, axis))


@pytest.mark.parametrize("layout", IN_PLACE)
def test_inputs_are_read_in_place(layout):
    x = IN_PLACE[layout](sample((50, 300, 41), np.float32))
    out = np.empty(x.shape, x.dtype)
    lw.softmax(x, out=out)
    tracemalloc.start()
    lw.softmax(x, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4096


def test_scratch_does_not_grow_with_the_data():
    program = """
        import resource
        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        x, out = np.ones((2, 2**25), np.float16)
        cases = [((1, -1), 1), ((-1, 512), 1), ((-1, 64), 0), ((2048, -1), 0)]
        for shape, axis in cases:
            lw.softmax(x[: 2**20].reshape(shape), axis)
        before = peak()
        for shape, axis in cases:
            lw.softmax(x.reshape(shape), axis, out=out.reshape(shape))
        print((peak() - before) * (1 if sys.platform == "darwin" else 1024))
    """
    assert int(run_python(program)) < 8 << 20


@pytest.mark.parametrize(
    "shape", [(50, 7), (9, 45), (9, 999), (2, 70000), (3, 9, 50), (2, 600, 50)]
)
@pytest.mark.parametrize("function", [lw.softmax, lw.log_softmax])
def test_out_may_be_the_input(function, shape):
    x = sample(shape, np.float32)
    expected = function(x, 1)
    assert function(x, 1, out=x) is x
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize(
    "pick",
    [
        lambda b: (b[:-1], b[1:]),
        lambda b: (b[1:], b[:-1]),
        lambda b: (b, b.T),
        lambda b: (b, b[::-1, ::-1]),
        lambda b: (b.copy(), b.view(">f4")),
        lambda b: (b.astype(">f4"), in_records(b)),
    ],
)
def test_out_may_overlap_or_be_odd(pick):
    x, out = pick(sample((40, 40), np.float32))
    expected = reference("softmax", x)
    assert lw.softmax(x, out=out) is out
    assert_close("softmax", out.astype(np.float32), expected)


@pytest.mark.parametrize("length", [3, 20, 500, 70000])
def test_the_strides_of_out_are_kept(length):
    x, wide = sample((4, length), np.float32), np.full((4, 2 * length), 7, np.float32)
    lw.softmax(x, out=wide[:, ::2])
    assert_close("softmax", wide[:, ::2], reference("softmax", x))
    assert (wide[:, 1::2] == 7).all()


def test_byte_order_keys_the_cache():
    for order in "<>":
        np.testing.assert_allclose(lw.logsumexp(np.array([256, 1, 2], f"{order}i4")), 256)


def test_offsets_past_32_bits(tmp_path):
    memory = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=(3, 2**31 + 64))
    x, quantization = memory[:, :300], lw.Quantization(0.05, 0)
    x[...] = sample(x.shape, np.uint8)
    for axis in (0, 1):
        out = lw.softmax(x, axis, quantization=quantization, out=memory[:, -300:])
        assert_close("softmax", np.array(out), reference("softmax", x, axis, 0.05))


@pytest.mark.parametrize(
    ("out", "error", "words"),
    [
        (np.zeros((2, 3)), TypeError, "dtype of out is float64"),
        (np.zeros((3, 2), np.float32), ValueError, r"shape of out is \(3, 2\)"),
        (np.frombuffer(bytes(24), np.float32).reshape(2, 3), ValueError, "read-only"),
        (
            np.lib.stride_tricks.as_strided(np.zeros(3, np.float32), (2, 3), (0, 4)),
            ValueError,
            "broadcast",
        ),
        (np.ma.zeros((2, 3), np.float32), TypeError, "masked"),
        ([[0] * 3] * 2, TypeError, "out is of <class 'list'>"),
    ],
)
def test_a_bad_out_is_left_alone(out, error, words):
    with pytest.raises(error, match=words):
        lw.softmax(np.ones((2, 3), np.float32), out=out)
    assert not np.any(out)


def test_masks_are_not_dropped():
    masked = np.ma.array([1.0, 2.0], mask=[True, False])
    for x in (masked, [masked, masked]):
        with pytest.raises(TypeError, match="filled"):
            lw.softmax(x)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32", "float64"])
def test_torch_in_torch_out(name):
    torch = need_module("torch")
    x = torch.from_numpy(sample((7, 33), np.float32)).to(getattr(torch, name)).T
    for ours, theirs in [(lw.softmax, torch.softmax), (lw.logsumexp, torch.logsumexp)]:
        torch.testing.assert_close(ours(x, 0), theirs(x.double(), 0).to(x.dtype))
    assert lw.softmax(x, dtype=torch.float32).dtype == torch.float32
    expected = lw.softmax(x)
    assert lw.softmax(x, out=x) is x
    assert torch.equal(x, expected)


def test_gradients_are_not_dropped():
    torch = need_module("torch")
    x = torch.ones(4, requires_grad=True)
    for call in (lw.sort, lw.fft.fft, lambda x: lw.softmax(x, out=torch.ones(4))):
        with pytest.raises(ValueError, match="detach"):
            call(x)
    with torch.no_grad():
        assert lw.softmax(x).tolist() == [0.25] * 4
    saved = torch.ones(4)
    product = (x * saved).sum()
    lw.softmax(saved, out=saved)
    with pytest.raises(RuntimeError, match="inplace"):
        product.backward()


def test_odd_tensors():
    torch = need_module("torch")
    negated = torch.tensor([1j, 2j]).conj().imag
    torch.testing.assert_close(lw.softmax(negated), torch.softmax(negated.resolve_neg(), 0))
    with pytest.raises(ValueError, match="meta"):
        lw.softmax(torch.ones(3, device="meta"))
    with pytest.raises(TypeError, match="dense"):
        lw.softmax(torch.ones(3).to_sparse())


def test_explain_shows_the_call_and_writes_nothing():
    x, out = np.ones((3, 9, 50), np.float32), np.zeros((3, 9, 50), np.float32)
    listing = lw.explain(lw.softmax, x, axis=1, out=out)
    assert listing.plan.startswith("strips")
    assert listing.ir.startswith("def softmax(x: float32")
    assert "lanewise_kernel" in listing.assembly
    assert all(part in listing for part in (listing.plan, listing.ir, listing.assembly))
    assert not out.any()
    assert "empty" in lw.explain(lw.logsumexp, x[:0])
    with pytest.raises(TypeError, match="operator"):
        lw.explain(np.sum, x)
