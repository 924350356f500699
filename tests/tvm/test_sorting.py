import numpy as np
import pytest

from lanewise import tvm
from lanewise.tvm import te, topi
from tests.support.ordering import awkward, same_bits, stable_order

pytestmark = pytest.mark.filterwarnings("ignore:invalid value")
DATA = awkward((3, 40, 5), np.float32, 3)


def results(inputs, outputs, shapes):
    function = tvm.build(topi.generic.schedule_sort(outputs), [*inputs, *outputs], "llvm")
    arrays = [np.zeros(shape, output.dtype) for output, shape in zip(outputs, shapes, strict=True)]
    function(*inputs.values(), *arrays)
    return arrays


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(("axis", "is_ascend"), [(1, 0), (-1, 1)])
def test_topi(symbolic, axis, is_ascend):
    x = te.placeholder([te.var() for _ in range(3)] if symbolic else DATA.shape)
    order = stable_order(DATA, axis, not is_ascend)
    ordered = np.take_along_axis(DATA, order, axis)
    cases = [
        (topi.sort(x, axis, is_ascend), ordered),
        (topi.argsort(x, axis=axis, is_ascend=is_ascend), order.astype(np.float32)),
        (topi.topk(x, 0, axis, "indices", is_ascend, "int32"), order.astype(np.int32)),
        *zip(
            topi.topk(x, 2, axis, is_ascend=is_ascend),
            [ordered.take([0, 1], axis), order.take([0, 1], axis)],
            strict=True,
        ),
        (topi.cuda.sort_by_key(x, x, axis, is_ascend)[1], ordered),
    ]
    tensors, expected = zip(*cases, strict=True)
    assert all(
        map(
            same_bits,
            results({x: DATA}, list(tensors), [array.shape for array in expected]),
            expected,
        )
    )


def test_valid_count_by_topi_and_by_the_packed_function():
    x, counts = te.placeholder(DATA.shape), te.placeholder((3, 5), "int32")

    def packed(ins, outs):
        return tvm.tir.call_packed("tvm.contrib.sort.argsort_nms", *ins, *outs, 1, False)

    outputs = [
        topi.argsort(x, counts, 1, False, "int32"),
        te.extern(x.shape, [x, counts], packed, dtype="int32"),
    ]
    for result in results(
        {x: DATA, counts: np.full((3, 5), 7, np.int32)}, outputs, [DATA.shape] * 2
    ):
        assert np.array_equal(result[:, :7], stable_order(DATA[:, :7], 1, descending=True))
        assert (result[:, 7:] == np.arange(7, 40)[:, None]).all()


def test_the_other_packed_functions():
    x, top = te.placeholder(DATA.shape), (3, 40, 2)

    def packed(name, shapes, dtypes, *options):
        call = tvm.tir.call_packed
        return te.extern(
            shapes,
            [x],
            lambda i, o: call(f"tvm.contrib.sort.{name}", *i, *o, *options),
            dtype=dtypes,
        )

    outputs = [
        packed("sort", x.shape, "float32", -1, True),
        packed("argsort", x.shape, "int64", -1, True),
        *packed("topk", [top, top], ["float32", "int64"], 2, -1, "both", True),
    ]
    order = stable_order(DATA)
    expected = [np.take_along_axis(DATA, order, -1), order]
    expected += [array[..., :2] for array in expected]
    assert all(
        map(same_bits, results({x: DATA}, outputs, [array.shape for array in expected]), expected)
    )
