"""Cases of the operators that move, pick or combine elements."""

from tests.support.litert.files import Tensor, fed
from tests.support.litert.table import (
    BYTES,
    FLOAT,
    QUANTIZED,
    flags,
    images,
    of_type,
    simple,
    within,
)


def moving(title, shape, rest, table=None, /, dtypes="float32 int8", outputs=1, **options):
    """The operator moves the elements of its first operand."""

    def results(make):
        return [make.result() for _ in range(outputs)]

    simple(title, dtypes, lambda make: [make(*shape), *rest], results, table, **options)


moving("RESHAPE", (2, 3, 4), [[4, -1]])
moving("RESHAPE", (2, 3, 4), [], "Reshape", name="option", new_shape=[-1, 2])
moving("RESHAPE", (2, 3, 4), [fed([-1, 6])], name="fed", dtypes=FLOAT)
moving("SQUEEZE", (1, 3, 1, 4), [], "Squeeze", squeeze_dims=[-2])
moving("SQUEEZE", (1, 3, 1, 4), [], "Squeeze", name="all")
moving("EXPAND_DIMS", (3, 4), [-1])
moving("TRANSPOSE", (2, 3, 4), [[2, 0, 1]])
moving("TILE", (2, 3), [[2, 3]])
moving("BROADCAST_TO", (3, 1), [[2, 3, 4]])
moving("REVERSE_V2", (2, 3, 4), [[1, 2]])
moving(
    "REVERSE_SEQUENCE",
    (4, 2, 3),
    [fed([1, 4, 3])],
    "ReverseSequence",
    dtypes=FLOAT,
    seq_dim=0,
    batch_dim=2,
)
moving("PAD", (2, 3, 4), [[[0, 1], [2, 0], [1, 1]]], dtypes=QUANTIZED)
moving("PAD", (2, 3), [fed([[0, 1], [2, 0]])], name="fed", dtypes=FLOAT)
simple("PADV2", "float32 int8", lambda make: [make(2, 3), [[1, 1], [0, 2]], make.constant(1)])
for _mode in (0, 1):
    moving("MIRROR_PAD", (3, 4), [[[2, 1], [0, 3]]], "MirrorPad", name=str(_mode), mode=_mode)
moving("DILATE", (3, 4), [[2, 3], 7.0], dtypes=FLOAT)
moving("DEPTH_TO_SPACE", (2, 2, 3, 8), [], "DepthToSpace", block_size=2)
moving("SPACE_TO_DEPTH", (2, 4, 6, 3), [], "SpaceToDepth", block_size=2)
moving("SPACE_TO_BATCH_ND", (2, 3, 7, 2), [[2, 3], [[1, 0], [1, 1]]])
moving("SPACE_TO_BATCH_ND", (2, 7, 2), [[4], [[1, 0]]], name="1d", dtypes=FLOAT)
moving("BATCH_TO_SPACE_ND", (12, 2, 3, 2), [[2, 3], [[1, 0], [1, 2]]])
moving("SLICE", (4, 5, 6), [[1, 0, 2], [2, -1, 3]])
moving("SLICE", (4, 5, 6), [fed([1, 0, 2]), [2, 5, -1]], name="fed", dtypes=FLOAT)
moving("SLICE", (4, 5), [fed([1, 2]), fed([-1, 2])], name="all fed", dtypes=FLOAT)
_STRIDED = {
    "plain": ([[1, -4, 0], [3, 99, 5], [1, 2, 3]], {}),
    "backward": ([[3, -1, -9], [0, -99, 0], [-1, -2, -1]], {}),
    "masks": ([[1, 2, 2], [3, 4, 1], [1, -1, 1]], {"begin_mask": 3, "end_mask": 6}),
    "shrink": ([[-1, 2], [0, 4], [1, 1]], {"shrink_axis_mask": 1}),
    "ellipsis": ([[0, 0, 1], [0, 0, 4], [1, 1, 2]], {"ellipsis_mask": 2, "new_axis_mask": 1}),
    "offset": ([[1, -3, 0], [2, 2, 4], [1, 1, 1]], {"offset": True}),
    "fed": ([fed([2, 1, 0]), fed([3, 4, 0]), [1, 1, 1]], {"shrink_axis_mask": 1, "end_mask": 4}),
}
for _name, (_rest, _masks) in _STRIDED.items():
    moving("STRIDED_SLICE", (4, 5, 6), _rest, "StridedSlice", name=_name, dtypes=FLOAT, **_masks)
moving("UNPACK", (2, 3, 4), [], "Unpack", outputs=3, num=3, axis=1)
moving("SPLIT_V", (2, 7), [[2, -1, 1], 1], "SplitV", outputs=3, num_splits=3)
simple(
    "SPLIT",
    "float32 int8",
    lambda make: [-1, make(2, 6)],
    lambda make: [make.result(), make.result()],
    "Split",
    num_splits=2,
)
simple(
    "PACK",
    "float32 int8",
    lambda make: [make(2, 3), make(2, 3)],
    None,
    "Pack",
    values_count=2,
    axis=-1,
)
simple(
    "CONCATENATION",
    QUANTIZED,
    lambda make: [make(2, 3), make(2, 5)],
    None,
    "Concatenation",
    axis=-1,
)
simple(
    "CONCATENATION",
    "uint8",
    lambda make: [make(2, 30), make(1, 30, low=-1)],
    within(-5, 5),
    "Concatenation",
    name="rescaled",
)
simple(
    "DYNAMIC_UPDATE_SLICE",
    "float32 int8",
    lambda make: [make(3, 6, 4), make(3, 2, 3), fed([1, 3, 9])],
)
moving("GATHER", (3, 5, 2), [fed([[4, 0], [1, 1]])], "Gather", axis=1)
moving(
    "GATHER",
    (2, 3, 5, 2),
    [fed([[4, 0, 2], [1, 1, 3]])],
    "Gather",
    name="batched",
    axis=2,
    batch_dims=1,
)
moving("GATHER_ND", (3, 5, 2), [fed([[2, 4], [0, 1]])])
for _dtype, _axis in [("float32", 0), ("int8", None), ("int8", 0), ("int4", 0)]:
    simple(
        "EMBEDDING_LOOKUP",
        FLOAT,
        lambda make, dtype=_dtype, axis=_axis: [
            fed([3, 0, 3, 6]),
            make.weights(7, 8, axis=axis, dtype=dtype),
        ],
        of_type("float32"),
        name=f"{_dtype} {_axis}",
    )
simple(
    "SCATTER_ND",
    "float32 int32",
    lambda make: [fed([[1], [3], [1]]), make(3, 2), [5, 2]],
    within(0, 1),
)
simple(
    "SPARSE_TO_DENSE",
    FLOAT,
    lambda make: [fed([[0, 1], [2, 2]]), [3, 4], make(2), 0.5],
    of_type("float32"),
    "SparseToDense",
)
moving("SEGMENT_SUM", (4, 3), [fed([0, 0, 1, 2])], dtypes="float32 int32")
for _kind in ("SUM", "PROD", "MAX", "MIN"):
    moving(
        f"UNSORTED_SEGMENT_{_kind}", (5, 3), [fed([2, 0, -1, 2, 0]), [4]], dtypes="float32 int32"
    )
simple("WHERE", "bool", lambda make: [flags(make, 4, 5)], of_type("int64"))
simple("UNIQUE", "int32", lambda make: [make(20)], of_type("int32", 2), "Unique")
moving("MATRIX_DIAG", (2, 3), [], dtypes=FLOAT)
for _shape in ((2, 3, 5), (2, 5, 3)):
    simple(
        "MATRIX_SET_DIAG",
        FLOAT,
        lambda make, shape=_shape: [make(*shape), make(2, 3)],
        name=str(_shape),
    )
simple("SHAPE", FLOAT, images, of_type("int64"), "Shape", out_type=4)
simple("RANK", FLOAT, images, of_type("int32"))
simple("BROADCAST_ARGS", "int32", lambda make: [[4, 1, 3], fed([5, 1])])
simple("FILL", "float32 int32", lambda make: [fed([2, 3]), make()], within(0, 1))
simple("RANGE", "float32 int32", lambda make: [fed(n, make.dtype) for n in (9, -2, -3)])
simple(
    "ONE_HOT",
    FLOAT,
    lambda make: [fed([[0, 2], [-1, 5]]), 4, 2.0, -1.0],
    of_type("float32"),
    "OneHot",
    axis=1,
)

simple(
    "MEAN",
    f"{QUANTIZED} int32",
    lambda make: [*images(make), [1, 2]],
    within(-1, 1.5),
    "Reducer",
    keep_dims=True,
)
simple("MEAN", "float32 int8", lambda make: [*images(make), -1], None, "Reducer", name="last")
simple(
    "SUM",
    f"{QUANTIZED} int32",
    lambda make: [*images(make), [0, -1, 0]],
    within(-20, 25),
    "Reducer",
)
simple(
    "REDUCE_PROD", "float32 int32 int8", lambda make: [make(9, 2), [1]], within(-20, 20), "Reducer"
)
for _title in ("REDUCE_MAX", "REDUCE_MIN"):
    moving(_title, (3, 4, 5), [[0, 2]], "Reducer", dtypes=QUANTIZED)
for _title in ("REDUCE_ANY", "REDUCE_ALL"):
    simple(_title, "bool", lambda make: [flags(make, 20, 2), [1]], None, "Reducer")
simple("ARG_MAX", BYTES, lambda make: [make(4, 90), -1], of_type("int64"), "ArgMax", output_type=4)
simple(
    "ARG_MIN",
    "float32 int32",
    lambda make: [make(40, 9), 0],
    of_type("int32"),
    "ArgMin",
    output_type=2,
)
moving("CUMSUM", (3, 6), [1], "Cumsum", dtypes="float32 int32")
moving("CUMSUM", (3, 6), [0], "Cumsum", name="reversed", dtypes=FLOAT, exclusive=True, reverse=True)
simple(
    "TOPK_V2",
    "float32 int8",
    lambda make: [make(3, 90), 7],
    lambda make: [make.result(), Tensor("int32")],
)
simple("RFFT2D", FLOAT, lambda make: [make(2, 5, 9), [4, 16]], of_type("complex64"))
simple("RFFT2D", FLOAT, lambda make: [make(3, 1, 32), [1, 32]], of_type("complex64"), name="rows")
