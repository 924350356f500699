"""The choice of kernels for products and convolutions, and what is folded into their weights."""

import numpy as np
import pytest

from lanewise.graph.rewriting import all_nodes
from lanewise.ir.dtypes import DType
from lanewise.ir.sizes import smaller
from lanewise.ops.composites import convolution
from lanewise.ops.composites.activations import relu
from lanewise.ops.composites.linear_algebra import matmul
from lanewise.ops.composites.norms import batch_norm
from lanewise.ops.composites.shapes import pad, slice_axis, swap_last_axes
from lanewise.ops.primitives.control import size_from
from lanewise.ops.primitives.sources import constant, known_array, literal
from lanewise.ops.sliding import Sliding
from lanewise.runtime.executable import Reserve
from lanewise.runtime.host import host_target
from lanewise.runtime.threads import get_num_threads, set_num_threads
from lanewise.transforms.pipeline import optimise
from tests.support.graphs import Compiled, normal
from tests.support.layers import assert_close, convolved, random_axes


def same(x, weights, bias=None, taps=3, padding=1):
    axes = [Sliding.padded(length, taps, padding=(padding, padding)) for length in x.shape[2:]]
    return convolution.convolution(x, constant(weights), bias and constant(bias), axes, 1)


def reference(x, weights, padding=1):
    axes = [Sliding.padded(n, weights.shape[-1], padding=(padding,) * 2) for n in x.shape[2:]]
    return np.moveaxis(convolved(np.moveaxis(x, 1, -1), weights, axes), -1, 1)


def constants_of(compiled):
    nodes = all_nodes(optimise(compiled.graph, host_target()))
    return [known_array(node.results[0]) for node in nodes if node.operation.name == "constant"]


@pytest.mark.parametrize("seed", range(12))
def test_any_convolution_matches_its_definition(seed):
    rng = np.random.default_rng(seed)
    lengths = [int(length) for length in rng.integers(3, 14, 1 + seed % 3)]
    groups, channels, filters = [(1, 3, 8), (6, 1, 1), (6, 1, 2), (2, 5, 3)][seed % 4]
    axes = random_axes(rng, lengths)
    x = normal(2, *lengths, groups * channels)
    weights = normal(groups * filters, channels, *(axis.taps for axis in axes))

    def function(x, given):
        chosen = constant(weights) if seed < 8 else given
        return convolution.convolve(x, chosen, axes=axes, groups=groups)

    Compiled(function, x, weights).check(x, weights, expected=convolved(x, weights, axes, groups))


def test_winograd_serves_large_images_and_the_direct_kernel_small_ones():
    weights = normal(64, 64, 3, 3)
    compiled = Compiled(lambda x: same(x, weights), normal(1, 64, 30, 31), open_sizes=[30, 31])
    for x, is_large in ((normal(1, 64, 30, 31), True), (normal(1, 64, 1, 2), False)):
        assert ("Winograd" in compiled.plan(x)) == is_large
        assert "matmul" not in compiled.plan(x)  # The weights are transformed once.
        compiled.check(x, expected=reference(x, weights))


def test_a_nan_reaches_only_the_pixels_that_depend_on_it():
    x, weights = normal(1, 64, 24, 24), normal(64, 64, 3, 3)
    x[0, 5, 9, 14] = np.nan
    compiled = Compiled(lambda x: same(x, weights), x)
    (result,) = compiled(x)
    assert "Winograd" in compiled.plan(x)
    assert np.isnan(result).any(1).sum() == 9
    assert_close(result, reference(x, weights))


def test_the_thread_count_changes_no_bit():
    x, weights, matrix = normal(1, 64, 40, 700), normal(64, 64, 3, 3), normal(700, 130)
    compiled, before = (
        Compiled(lambda x: matmul(same(x, weights), constant(matrix)), x),
        get_num_threads(),
    )
    try:
        results = [(set_num_threads(count), compiled(x)[0].tobytes())[1] for count in (1, 2, 5)]
    finally:
        set_num_threads(before)
    assert len(set(results)) == 1


@pytest.mark.parametrize("name", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("rows", [1, 70])
def test_weights_are_stored_as_narrow_as_they_exactly_are(name, rows):
    weights = normal(200, 300).astype(DType(name).numpy).astype("f4")
    if name == "float32":  # One element alone, which a sample would miss, needs every bit.
        weights = weights.astype(DType.bfloat16.numpy).astype("f4")
        weights[7, 11] = 1 / 3
    x = normal(rows, 300)
    compiled = Compiled(
        lambda x: matmul(x, swap_last_axes(constant(weights))), x, open_sizes={rows} - {1}
    )
    is_narrowed = name != "float16" or host_target().capabilities.float16_conversion
    assert [array.dtype.name for array in constants_of(compiled)] == [
        name if is_narrowed else "float32"
    ]
    compiled.check(x, expected=x.astype("f8") @ weights.T)


def test_plans_share_their_packed_weights():
    weights = normal(40, 50)
    first, second = (
        Compiled(lambda x: matmul(x, constant(weights)), normal(n, 40)) for n in (2, 9)
    )
    assert constants_of(first)[0] is constants_of(second)[0]


def test_padding_a_batch_norm_and_an_activation_leave_one_kernel():
    x, weights = normal(1, 9, 8, 5), normal(7, 5, 3, 3)
    gain, bias, centre, variance = np.abs(normal(4, 7)) + 0.5

    def function(x):
        padded = pad(convolution.channels_first(x), (0, 0, 1, 1), (0, 0, 1, 1), literal(0, "f4"))
        parameters = map(constant, (gain, bias, centre, variance))
        return convolution.channels_last(
            relu(batch_norm(same(padded, weights, padding=0), *parameters, 0.0))
        )

    plain = np.moveaxis(reference(np.moveaxis(x, -1, 1), weights), 1, -1)
    compiled = Compiled(function, x)
    compiled.check(x, expected=np.maximum((plain - centre) / np.sqrt(variance) * gain + bias, 0))
    (call,) = compiled.executable.calls
    assert call.fused["fused into its store"] == ["add", "less", "where"]


def test_a_convolution_that_is_also_an_output_keeps_its_value():
    x, weights, scale = normal(1, 4, 6, 6), normal(5, 4, 3, 3), normal(5, 1, 1)

    def function(x):
        result = same(x, weights)
        return result, result * constant(scale) + 1

    wanted = reference(x, weights)
    Compiled(function, x).check(x, expected=(wanted, wanted * scale + 1))


@pytest.mark.parametrize("seed", range(10))
def test_a_transposed_convolution_is_the_adjoint_of_the_plain_one(seed):
    rng, groups = np.random.default_rng(seed), 1 + seed % 2
    lengths = [int(length) for length in rng.integers(5, 12, 1 + seed // 2 % 2)]
    axes = (
        random_axes(rng, lengths)
        if seed > 3
        else [Sliding.padded(2 * n, 4, 2, 1, (1, 1)) for n in lengths]
    )
    lengths = lengths if seed > 3 else [2 * length for length in lengths]
    weights = normal(4, 3, *(axis.taps for axis in axes))
    x = normal(1, 4, *(axis.windows for axis in axes))
    back = [axis._replace(windows=length) for axis, length in zip(axes, lengths, strict=True)]
    compiled = Compiled(
        lambda x: convolution.transposed_convolution(x, constant(weights), None, back, groups), x
    )
    count = 3 * groups * int(np.prod(lengths))
    units = np.eye(count).reshape(count, *lengths, 3 * groups)
    wanted = (
        convolved(units, weights, axes, groups).reshape(count, -1) @ np.moveaxis(x, 1, -1).ravel()
    )
    compiled.check(x, expected=np.moveaxis(wanted.reshape(1, *lengths, -1), -1, 1))


def test_products_of_one_input_are_merged_with_their_biases():
    x, matrices, bias = normal(2, 5, 40), [normal(40, n) for n in (24, 8, 9)], normal(8)

    def function(x):
        first, second, third = (matmul(x, constant(matrix)) for matrix in matrices)
        return first, constant(bias) + second, third * 2

    compiled = Compiled(function, x, open_sizes=[5])
    compiled.check(x, expected=(x @ matrices[0], x @ matrices[1] + bias, x @ matrices[2] * 2))
    assert [call.title for call in compiled.executable.calls].count("matmul") == 1


def test_temporaries_whose_sizes_depend_on_data_share_one_reservation():
    matrix = normal(8, 8)

    def function(x, count):
        rows = slice_axis(x, 0, 0, smaller(size_from(count), 30))
        for _ in range(6):
            rows = matmul(rows, constant(matrix))
        return rows

    x, count = normal(30, 8), np.array(7)
    compiled = Compiled(function, x, count)
    compiled.check(x, count, expected=x[:7] @ np.linalg.matrix_power(matrix.astype("f8"), 6))
    assert sum(isinstance(step, Reserve) for step in compiled.executable.steps) == 2
