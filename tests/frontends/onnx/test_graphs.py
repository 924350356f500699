"""Whole graphs with open sizes: control flow, functions, sequences and arithmetic on shapes."""

import numpy as np
import onnx.parser
import pytest

from lanewise.frontends.models.planning import ModelPlan
from lanewise.frontends.onnx.reading import read_model
from lanewise.frontends.onnx.source import OnnxSource
from lanewise.graph.rewriting import all_nodes, subgraphs
from lanewise.ir.sizes import symbol
from lanewise.runtime.host import host_target
from tests.support.model_text import model_of
from tests.support.onnx_nodes import Open, assert_like_runtime, floats, node_model

CONSTANTS = {
    "zero": np.array(0),
    "one": np.array(1),
    "two": np.array(2),
    "first": np.array([0]),
    "second": np.array([1]),
    "rest": np.array([-1]),
    "nothing": np.float32(0),
    "yes": np.array(True),
}
GRAPHS = {
    "an If on data, whose results differ in size": """
        total = ReduceSum<keepdims = 0>(x)
        is_positive = Greater(total, nothing)
        y = If(is_positive) <
            then_branch = a() => (float[] doubled) { doubled = Concat<axis = 0>(x, x) },
            else_branch = b() => (float[] negated) { negated = Neg(x) }>""",
    "an If on a size": """
        size = Size(x)
        limit = Constant<value_int = 12>()
        is_long = Greater(size, limit)
        y = If(is_long) <
            then_branch = a() => (float[] up) { up = Relu(x) },
            else_branch = b() => (float[] down) { down = Neg(x) }>""",
    "a Loop over the rows": """
        shape = Shape(x)
        count = Gather(shape, zero)
        start = Gather(x, zero)
        last, y = Loop(count, yes, start) <
            body = turn(int64 i, bool going, float[] sum)
            => (bool again, float[] new, float[] kept) {
                again = Identity(going)
                row = Gather(x, i)
                new = Add(sum, row)
                kept = Neg(new)
            }>""",
    "a Loop whose state grows until a condition fails": """
        y = Loop("", yes, x) <
        body = turn(int64 i, bool going, float[] old) => (bool again, float[] new) {
            new = Concat<axis = 0>(old, x)
            again = Less(i, two)
        }>""",
    "a Scan from the end": """
        start = Gather(x, zero)
        last, y = Scan(start, x) <
            num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
            body = turn(float[4] sum, float[4] row) => (float[4] new, float[4] kept) {
                new = Add(sum, row)
                kept = Identity(new)
            }>""",
    "a sequence": """
        parts = SplitToSequence<axis = 1>(x, two)
        longer = SequenceInsert(parts, x, one)
        shorter = SequenceErase(longer, zero)
        y = ConcatFromSequence<axis = 1>(shorter)""",
    "sizes that depend on data": """
        is_positive = Greater(x, nothing)
        places = NonZero(is_positive)
        points = Transpose(places)
        chosen = GatherND(x, points)
        count = Shape(chosen)
        sorted, indices = TopK(chosen, count)
        y = CumSum(sorted, zero)""",
    "a size that is computed in floats": """
        shape = Shape(x)
        real = Cast<to = 1>(shape)
        factors = Constant<value_floats = [1.5, 2.0]>()
        scaled = Mul(real, factors)
        whole = Floor(scaled)
        sizes = Cast<to = 7>(whole)
        y = Resize<mode = "linear">(x, "", "", sizes)""",
}


def graph_of(nodes):
    constants = {name: array for name, array in CONSTANTS.items() if name in nodes}
    return model_of(f"(float[n, 4] x) => (float[] y) {{ {nodes} }}", **constants)


CALLS = [{"x": x} for x in (floats(5, 4), -floats(5, 4), floats(1, 4), floats(2, 4))]


@pytest.mark.parametrize("name", GRAPHS)
def test_like_onnx_runtime(name):
    assert_like_runtime(graph_of(GRAPHS[name]), *CALLS)


def test_local_functions():
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18, "local" : 1]>
        graph (float[n, 4] x) => (float[n, 4] y) {
            steep = local.Twice<slope = 0.5>(x)
            y = local.Leak(steep)
        }
        <domain: "local", opset_import: ["" : 18]>
        Leak <rate: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @rate>(a) }
        <domain: "local", opset_import: ["" : 18, "local" : 1]>
        Twice <slope> (a) => (c) {
            b = local.Leak<rate: float = @slope>(a)
            c = local.Leak<rate: float = @slope>(b)
        }
    """)
    assert_like_runtime(model, *CALLS)


def open_graph(model, shape):
    return ModelPlan(OnnxSource(read_model(model)), [shape], {}, host_target()).optimised


SHAPE_ARITHMETIC = {
    "view": """
        shape = Shape(x)
        rows = Gather(shape, zero)
        doubled = Mul(rows, two)
        listed = Unsqueeze(doubled, first)
        new = Concat<axis = 0>(listed, rest)
        y = Reshape(x, new)""",
    "expand": """
        rows = Shape<end = 1>(x)
        wanted = Concat<axis = 0>(rows, rows, rest)
        count = Shape(wanted)
        ones = ConstantOfShape<value = int64[1] {1}>(count)
        negated = Mul(ones, rest)
        is_kept = Equal(wanted, negated)
        new = Where(is_kept, ones, wanted)
        y = Expand(x, new)""",
    "chunk": """
        shape = Shape(x)
        rows = Slice(shape, first, second)
        more = Add(rows, one)
        half = Div(more, two)
        y = Slice(x, first, half, first)""",
}


@pytest.mark.parametrize("name", SHAPE_ARITHMETIC)
def test_arithmetic_on_shapes_becomes_sizes(name):
    model = graph_of(SHAPE_ARITHMETIC[name])
    assert_like_runtime(model, *CALLS)
    graph = open_graph(model, (symbol("n"), 4))
    assert {node.operation.name for node in graph.nodes} <= {"view", "reshape"}


def test_enlarging_by_a_whole_scale_gathers_nothing():
    model, _ = node_model("Resize", Open(floats(1, 8, 3, 3), h=2, w=3), None, [1.0, 1, 2, 2])
    graph = open_graph(model, (1, 8, symbol("h"), symbol("w")))
    assert {node.operation.name for node in graph.nodes} <= {"view", "reshape"}


@pytest.mark.parametrize("steps", [1, symbol("t")], ids=["one step", "open"])
def test_a_recurrent_loop_holds_its_weights_as_constants(steps):
    x, weights = Open(floats(1, 1, 8), t=0), floats(1, 32, 8)
    graph = open_graph(node_model("LSTM", x, weights, weights)[0], (steps, 1, 8))
    bodies = [body for node in all_nodes(graph) for body in subgraphs(node)]
    assert len(bodies) == (steps != 1)
    assert all("constant" in {node.operation.name for node in body.nodes} for body in bodies)
