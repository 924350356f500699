"""Random valid models match ONNX Runtime, with its optimisations off, at several sizes.

LANEWISE_FUZZ=0:10000 runs that range of seeds in place of the quick slice.
"""

import copy
import os

import numpy as np
import pytest

import lanewise as lw
from tests.support.random_models import random_model
from tests.support.tools import need_module

SEEDS = range(*map(int, os.environ.get("LANEWISE_FUZZ", "0:50").split(":")))
MISJUDGED_POOL = 8449  # ONNX's shape inference rejects this valid model.


def reference_session(model):
    runtime = need_module("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_mem_reuse = False  # It trusts the names of sizes.
    try:
        return runtime.InferenceSession(model.SerializeToString(), options)
    except Exception as error:
        if "ShapeInferenceError" not in str(error):
            raise
    # Before opset 22, ONNX's inference counts a window that starts in the padding, and the pools'
    # kernels do not. With no sizes declared, only the kernels decide.
    return runtime.InferenceSession(without_sizes(model).SerializeToString(), options)


def without_sizes(model):
    model = copy.deepcopy(model)
    for port in model.graph.input:
        for axis in port.type.tensor_type.shape.dim:
            axis.Clear()
    return model


@pytest.mark.parametrize("seed", sorted({*SEEDS, MISJUDGED_POOL}))
def test_a_random_model_matches_the_reference(seed):
    proto, feeds = random_model(seed)
    model, session = lw.compile(proto), reference_session(proto)
    for feed in feeds:
        copies = {name: array.copy() for name, array in feed.items()}
        results = list(model.run(copies).values())
        assert all(np.array_equal(copies[name], feed[name]) for name in feed)
        is_empty = any(not array.size for array in (*feed.values(), *results))
        try:
            expected = session.run(None, feed)
        except Exception:
            if is_empty:  # Several of ONNX Runtime's kernels refuse empty arrays.
                continue
            raise
        for result, reference in zip(results, expected, strict=True):
            assert (result.shape, result.dtype) == (reference.shape, reference.dtype)
            scale = np.abs(reference).max(initial=1)
            np.testing.assert_allclose(result, reference, rtol=0, atol=3e-4 * scale)
