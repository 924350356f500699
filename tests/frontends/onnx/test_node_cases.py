"""ONNX's own node cases. Each passes, or is refused for a reason that is listed here.

By default each operator takes a seeded few. `LANEWISE_TEST_ALL_NODE_CASES=1` runs them all.
"""

import copy
import os
import random
import re
import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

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
# The specification leaves their values open, even with a seed. test_random.py tests their mean.
UNDEFINED = re.compile(r"test_bernoulli")


def without_counted_padding(case, inputs):
    """The node has no padding, so counting it can change nothing. The stored values are divided as
    if a window's overhang were padding, which ONNX Runtime and torch do not do either."""
    model = copy.deepcopy(case.model)
    attributes = {attribute.name: attribute for attribute in model.graph.node[0].attribute}
    assert "pads" not in attributes and "auto_pad" not in attributes
    attributes["count_include_pad"].i = 0
    return ReferenceEvaluator(model).run(None, {"x": inputs[0]})


def inverse_in_double_precision(case, inputs):
    """The stored values have an error of 2e-7 where the answer is 0, and allow only 1e-7."""
    signal = inputs[0].astype(np.float64) @ [1, 1j]
    result = np.fft.ifft(signal, axis=1)
    return [np.stack([result.real, result.imag], -1).astype(np.float32)]


def with_softmax_rounded_once(case, inputs):
    """The stored values come from a softmax that rounds its weights and their sum to float16."""

    class Softmax(OpRun):
        def _run(self, x, axis):
            weights = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True))
            return ((weights / weights.sum(axis, keepdims=True)).astype(x.dtype),)

    feeds = dict(zip([port.name for port in case.model.graph.input], inputs, strict=True))
    return ReferenceEvaluator(case.model, new_ops=[Softmax]).run(None, feeds)


# What the specification gives for these is not within their tolerance of the stored values.
CORRECTIONS = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        without_counted_padding
    ),
    "test_dft_inverse": inverse_in_double_precision,
    "test_dft_inverse_opset19": inverse_in_double_precision,
    "test_attention_4d_causal_fp16_expanded": with_softmax_rounded_once,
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
    if UNDEFINED.match(case.name):
        return
    tolerances = {"rtol": case.rtol, "atol": case.atol}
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
            if case.name in CORRECTIONS:
                outputs = CORRECTIONS[case.name](case, inputs)
            for result, expected in zip(results, outputs, strict=True):
                compare(case, result, array_of(expected))
    except NotImplementedError as error:
        assert isinstance(error, lw.Error)
        if is_plain(case) and not REFUSED.match(case.name):
            raise
        return "refused"
    if UNDEFINED.match(case.name):
        return "not compared"
    return "corrected" if case.name in CORRECTIONS else "passed"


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


@pytest.mark.parametrize("name", CORRECTIONS)
def test_a_corrected_case_needs_its_correction(name, cases_by_operator):
    (case,) = (x for cases in cases_by_operator.values() for x in cases if x.name == name)
    ((inputs, (stored,)),) = case.data_sets
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        compare(case, CORRECTIONS[name](case, inputs)[0], stored)
    assert outcome_of(case) == "corrected"
