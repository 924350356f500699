"""Builds a graph from a function of values, and runs it both compiled and in the evaluator."""

import numpy as np

from lanewise.graph.definitions import as_list
from lanewise.graph.evaluator import evaluate_graph
from lanewise.graph.nodes import building
from lanewise.graph.types import TensorType
from lanewise.graph.verifier import verify
from lanewise.ir.sizes import as_symbol, symbol
from lanewise.ops.geometry import dense_strides
from lanewise.runtime.arrays import to_device
from lanewise.runtime.devices import CPU
from lanewise.transforms.interface import Argument, Output
from lanewise.transforms.pipeline import compile_graph, optimise


class Compiled:
    def __init__(self, function, *arrays, open_sizes=(), device=CPU):
        """Each size of the arrays that is in `open_sizes` becomes a symbol."""
        symbols = {size: symbol(f"n{size}") for size in open_sizes}
        with building() as self.graph:
            shapes = [tuple(symbols.get(size, size) for size in array.shape) for array in arrays]
            types = [TensorType(shape, x.dtype) for shape, x in zip(shapes, arrays, strict=True)]
            self.graph.outputs = as_list(function(*map(self.graph.input, types)))
        verify(self.graph)
        verify(optimise(self.graph, device.target))
        arguments = [Argument(number, dense_strides(shape)) for number, shape in enumerate(shapes)]
        outputs, self.device = [Output()] * len(self.graph.outputs), device
        atoms = map(as_symbol, symbols.values())
        self.executable = compile_graph(self.graph, arguments, outputs, device.target, atoms)

    def sizes(self, *arrays):
        pairs = zip(self.graph.inputs, arrays, strict=True)
        axes = (axis for value, x in pairs for axis in zip(value.shape, x.shape, strict=True))
        return {as_symbol(size): length for size, length in axes if as_symbol(size)}

    def __call__(self, *arrays):
        if self.device == CPU:
            return self.executable.bind(self.sizes(*arrays), arrays)(arrays)
        moved = [to_device(array, self.device).data for array in arrays]
        results = self.executable.bind(self.sizes(*arrays), moved, self.device)(moved)
        return [result.numpy() for result in results]

    def plan(self, *arrays):
        return self.executable.describe(self.sizes(*arrays))

    def check(self, *arrays, expected=None, tolerance=1e-5):
        """Against the evaluator, and both against what is `expected` if that is given."""
        evaluated = evaluate_graph(self.graph, arrays)
        for results in (self(*arrays), evaluated):
            wanted = evaluated if expected is None else as_list(expected)
            for result, reference in zip(results, map(np.asarray, wanted), strict=True):
                assert result.shape == reference.shape
                scale = np.abs(reference[np.isfinite(reference)] * 1.0).max(initial=0)
                np.testing.assert_allclose(result, reference, tolerance, tolerance * scale)


def normal(*shape, dtype="f4", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)
