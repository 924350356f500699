"""ONNX's own node cases. Each passes, or is refused for a reason that is listed here.

By default each operator takes a seeded few. `LANEWISE_TEST_ALL_NODE_CASES=1` runs them all.
"""

import os
import random
import re
import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import lanewise as lw
from lanewise.frontends.onnx.tensors import ELEMENTS
from lanewise.onnx import backend

RUNS_ALL = os.environ.get("LANEWISE_TEST_ALL_NODE_CASES") == "1"
CASES_FOR_EACH_OPERATOR = 4
OPERATORS = sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})
OTHER_DOMAINS = "other domains"

# These are refused although their inputs and outputs are plain numbers.
REFUSED = re.compile(
    r"test_(ai_onnx_ml|adagrad|adam|momentum|nesterov|gradient|tfidfvectorizer|image_decoder"
    r"|dequantizepacked_empty|flexattention(?!.*_expanded))"
)
# These expect the stream of NumPy's generator. test_random.py tests their distributions.
RANDOM = re.compile(r"test_(bernoulli|training_dropout(?!_zero_ratio))")
# This counts the part of a window that hangs past the padding as padding. ONNX Runtime and torch do
# not, and test_operators.py compares with the first.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
# Their graphs take the logarithm of a sum that rounds to 1, so they cannot give what they expect.
# ONNX's reference evaluator says what they do give.
UNREACHABLE = re.compile(r"test_logsoftmax_small_log_probability.*_expanded(_ver18)?$")
TOLERANCES = {
    # These expect rounding errors of 2e-7, where the exact answer is the 0 that we give.
    "test_dft_inverse": {"atol": 1e-6},
    "test_dft_inverse_opset19": {"atol": 1e-6},
    # Each of its many nodes rounds to float16, and two results end two steps away.
    "test_attention_4d_causal_fp16_expanded": {"rtol": 2e-3},
}


@pytest.fixture(scope="module")
def cases_by_operator():
    from onnx.backend.test.case.node import collect_testcases

    state = np.random.get_state()
    np.random.seed(0)
    with warnings.catch_warnings(action="ignore"):
        cases = {case.name: case for case in collect_testcases(None)}
    np.random.set_state(state)
    groups = defaultdict(list)
    for name, case in sorted(cases.items()):
        node = cases.get(name.partition("_expanded")[0], case).model.graph.node[-1]
        groups[OTHER_DOMAINS if node.domain else node.op_type].append(case)
    assert set(groups) <= {*OPERATORS, OTHER_DOMAINS}
    return groups


def is_plain(case):
    ports = [*case.model.graph.input, *case.model.graph.output]
    return all(port.type.tensor_type.elem_type in ELEMENTS for port in ports)


def array_of(given):
    is_proto = isinstance(given, onnx.TensorProto)
    return onnx.numpy_helper.to_array(given) if is_proto else np.asarray(given)


def compare(case, result, expected):
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    if RANDOM.match(case.name) or case.name == DISPUTED:
        return
    tolerances = {"rtol": case.rtol, "atol": case.atol, **TOLERANCES.get(case.name, {})}
    if expected.dtype.name == "bfloat16":  # ONNX's own runner allows it this much.
        result, expected, tolerances["rtol"] = result.astype("f4"), expected.astype("f4"), 2**-6
    if expected.dtype.kind in "iub":
        np.testing.assert_array_equal(result, expected)
    else:
        np.testing.assert_allclose(result, expected, **tolerances)


def outcome_of(case):
    try:
        model = backend.prepare(case.model)
        for inputs, outputs in case.data_sets:
            results = model.run(list(map(array_of, inputs)))
            if UNREACHABLE.match(case.name):
                outputs = ReferenceEvaluator(case.model).run(None, {"x": inputs[0]})
            for result, expected in zip(results, outputs, strict=True):
                compare(case, result, array_of(expected))
    except NotImplementedError as error:
        assert isinstance(error, lw.Error)
        if is_plain(case) and not REFUSED.match(case.name):
            raise
        return "refused"
    if RANDOM.match(case.name) or case.name == DISPUTED:
        return "not compared"
    return "adjusted" if UNREACHABLE.match(case.name) or case.name in TOLERANCES else "passed"


def chosen_from(cases, operator):
    """The first is a case of the operator itself, and not of its function body."""
    shuffled = random.Random(operator).sample(cases, len(cases))
    first = [case for case in shuffled if is_plain(case) and "_expanded" not in case.name][:1]
    others = [case for case in shuffled if all(case is not taken for taken in first)]
    return [*first, *others][:CASES_FOR_EACH_OPERATOR]


@pytest.mark.parametrize("operator", [*OPERATORS, OTHER_DOMAINS])
def test_node_cases(operator, cases_by_operator, record_property):
    cases, failures = cases_by_operator[operator], []
    for case in cases if RUNS_ALL else chosen_from(cases, operator):
        try:
            outcome = outcome_of(case)
        except Exception as error:
            outcome = "failed"
            failures.append(f"{case.name}: {type(error).__name__}: {str(error)[:400]}")
        record_property(case.name, f"{'plain' if is_plain(case) else 'other'} {outcome}")
    assert not failures, "\n".join(failures)
