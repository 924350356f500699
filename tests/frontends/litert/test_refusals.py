"""Files that are damaged, cyclic, past a limit, or that need what lanewise lacks."""

import struct

import flatbuffers
import numpy as np
import pytest

import lanewise as lw
from tests.support.litert.files import (
    Subgraph,
    Tensor,
    constant,
    fed,
    file_of,
    model_table,
    node,
    packed,
    schema,
)
from tests.support.litert.networks import classifier
from tests.support.litert.programs import sparse


def refused(content, error, message):
    with pytest.raises(error, match=message) as caught:
        lw.compile(content)
    assert isinstance(caught.value, lw.Error)


def test_every_cut_is_refused():
    content = file_of(classifier("int8"))
    for length in range(8, len(content.rstrip(b"\0")), 7):
        refused(content[:length], ValueError, "damaged or cut off")


def test_a_git_lfs_pointer_is_named(tmp_path):
    (path := tmp_path / "model.tflite").write_text("version https://git-lfs.github.com/spec/v1\n")
    refused(path, ValueError, "Git LFS pointer")


def test_lacking_operators_come_in_one_message():
    first = node("SKIP_GRAM", [fed([1.0])], Tensor("string", name="grams"))
    steps = [first, node("FlexErf", first.outputs, Tensor(name="second"))]
    refused(
        file_of(Subgraph(steps)),
        NotImplementedError,
        "FlexErf, in 'second'\n.*SKIP_GRAM, in 'grams'",
    )


def test_a_type_that_is_lacking_is_named():
    step = node("GATHER", [Tensor("string", name="words", is_fed=True), [0]], None, "Gather")
    refused(file_of(step), NotImplementedError, "'words' is of STRING")


def test_a_cycle_of_operators():
    first, second = Tensor(shape=(1,)), Tensor(shape=(1,))
    steps = [node("ADD", [fed([1.0]), second], first), node("NEG", [first], second)]
    refused(file_of(Subgraph(steps)), ValueError, "cycle")


def calling(*called):
    """A subgraph that passes its input through others, in turn."""
    x, steps = fed([1.0]), []
    for index in called:
        steps.append(
            node(
                "STABLEHLO_COMPOSITE",
                [x],
                None,
                "StableHLOComposite",
                decomposition_subgraph_index=index,
            )
        )
        x = steps[-1].outputs[0]
    return Subgraph(steps)


def test_subgraphs_that_call_themselves_nest_too_deeply_or_multiply():
    leaf = node("NEG", [fed([1.0])])
    refused(file_of(calling(1), calling(0)), ValueError, "cycle")
    refused(file_of(calling(5)), ValueError, "subgraph 5, which does not exist")
    assert lw.compile(file_of(*map(calling, range(1, 65)), leaf))([2]).tolist() == [-2]
    refused(file_of(*map(calling, range(1, 66)), leaf), NotImplementedError, "64 deep")
    doubling = [calling(index, index) for index in range(1, 40)]
    refused(file_of(*doubling, leaf), NotImplementedError, "1,000,000 nodes")


def shared_tables(subgraphs, operators, tensors):
    """A file whose vectors each lead many times to one table."""
    builder, tables = flatbuffers.Builder(), schema()

    def repeated(table, count):
        builder.StartVector(4, count, 4)
        builder.head -= 4 * count
        places = np.arange(builder.Offset(), builder.Offset() - 4 * count, -4)
        builder.Bytes[builder.head : builder.head + 4 * count] = (
            (places - table).astype("<u4").tobytes()
        )
        return builder.EndVector()

    operator_list = repeated(tables.OperatorT().Pack(builder), operators)
    tensor_list = repeated(tables.TensorT().Pack(builder), tensors)
    tables.SubGraphStart(builder)
    tables.SubGraphAddOperators(builder, operator_list)
    tables.SubGraphAddTensors(builder, tensor_list)
    subgraph_list = repeated(tables.SubGraphEnd(builder), subgraphs)
    tables.ModelStart(builder)
    tables.ModelAddVersion(builder, 3)
    tables.ModelAddSubgraphs(builder, subgraph_list)
    builder.Finish(tables.ModelEnd(builder), b"TFL3")
    return bytes(builder.Output())


def test_shared_tables_cannot_multiply_the_work():
    refused(shared_tables(1001, 1000, 1), NotImplementedError, "more than 1,000,000 nodes")
    refused(shared_tables(1000, 0, 1000), ValueError, "more than a file of its size")


def test_a_small_file_cannot_make_a_huge_constant():
    weights = sparse(np.eye(4, dtype=np.float32), 1)
    weights.shape = (4, 2**30)
    refused(file_of(node("DENSIFY", [weights], Tensor())), NotImplementedError, "would unpack")
    filled = node("FILL", [[2**15, 2**15], 1.0], Tensor())
    model = lw.compile(
        file_of(Subgraph([filled, node("SLICE", [*filled.outputs, [0, 0], [1, 2]])]))
    )
    assert model().tolist() == [[1, 1]]


def _shorten(table):
    table.buffers[1].data = table.buffers[1].data[:-1]


def _changed(path, **fields):
    return lambda table: vars(path(table)).update(fields)


def _weights(table):
    return table.subgraphs[0].tensors[1]


def _convolution(table):
    return table.subgraphs[0].operators[0]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (_shorten, "has 161 of its 162 elements"),
        (_changed(lambda table: table, version=2), "version is 2"),
        (_changed(lambda table: table, subgraphs=[]), "no subgraph"),
        (_changed(_weights, buffer=99), "buffer 99"),
        (_changed(_weights, shape=[6, 3, -3, 3]), "has the shape"),
        (_changed(_weights, shape=[6, 3, 9]), "CONV_2D.*must have 4 axes"),
        (_changed(lambda table: _weights(table).quantization, quantizedDimension=1), "6 scales"),
        (_changed(lambda table: _weights(table).quantization, zeroPoint=[300]), "outside int8"),
        (_changed(lambda table: _weights(table).quantization, scale=[np.nan]), "1 scales|finite"),
        (_changed(_convolution, inputs=[0, 99]), "tensor outside"),
        (_changed(_convolution, inputs=[0]), "CONV_2D.*invalid"),
        (_changed(_convolution, opcodeIndex=99), "does not list"),
        (_changed(lambda table: _convolution(table).builtinOptions, strideH=0), "out of range"),
        (_changed(lambda table: table.subgraphs[0].tensors[3], type=2, quantization=None), "int32"),
    ],
)
def test_a_field_that_does_not_fit(damage, message):
    table = model_table(classifier("int8"))
    damage(table)
    refused(packed(table), ValueError, message)


def test_custom_options_that_are_damaged():
    image, matrix = fed(np.zeros((1, 2, 2, 1), np.float32)), constant(np.eye(4)[None], "float32")
    step = node(
        "TransformTensorBilinear", [image, matrix], custom=struct.pack("<4B", 9, 200, 36, 1)
    )
    refused(file_of(step), ValueError, "custom options are damaged")


@pytest.mark.parametrize(
    "operands",
    [
        ("ONE_HOT", [fed([0, 1]), 2.5, 1.0, 0.0]),
        ("SLICE", [fed([1.0, 2.0]), [0.5], [1]]),
        ("TILE", [fed([1.0]), [1.5]]),
        ("DILATE", [fed([1.0, 2.0]), [1.5], 0.0]),
    ],
    ids=lambda operands: operands[0],
)
def test_a_float_is_no_size(operands):
    refused(file_of(node(*operands, Tensor())), ValueError, "must be of integers")
