"""Builds an ONNX graph that is valid for a few sets of input sizes, which are its *cases*.

A *size* here is a tuple with its length in each case. Two sizes that are equal may be so by chance,
as they may in a user's model, so a plan that takes too much for granted gets caught.
"""

import itertools
import random
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

CASES = 4


def fixed(length):
    return (length,) * CASES


def is_fixed(size):
    return len(set(size)) == 1


def combined(function, *sizes):
    return tuple(function(*lengths) for lengths in zip(*sizes, strict=True))


class Tensor(NamedTuple):
    """Of float32."""

    name: str
    shape: tuple
    is_exact: bool = False  # It was never rounded, so every engine compares it alike.

    @property
    def rank(self):
        return len(self.shape)

    @property
    def size(self):
        return combined(lambda *lengths: int(np.prod(lengths)), fixed(1), *self.shape)

    def resized(self, axis, size):
        return (*self.shape[:axis], size, *self.shape[axis + 1 :])


class Builder:
    def __init__(self, seed):
        self.random, self._numbers = random.Random(seed), np.random.default_rng(seed)
        self.opset = self.random.choice([17, 19, 21])
        self.nodes, self.initializers, self.inputs, self.tensors = [], [], [], []
        self.feeds = [{} for _ in range(CASES)]
        self._names, self._size_names = itertools.count(), {}

    def name(self):
        return f"v{next(self._names)}"

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def open_size(self, least, most):
        """Only the last two cases have the sizes 0 and 1, which get plans of their own."""
        lengths = [self.random.randint(max(least, 2), most) for _ in range(CASES)]
        if least <= 1 and self.chance():
            lengths[-2] = 1
        if least <= 1 and self.chance(0.4):
            lengths[-1] = least
        return tuple(lengths)

    def input(self, shape):
        name = self.name()
        declared = [self._declared(size) for size in shape]
        self.inputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, declared))
        for case, feed in enumerate(self.feeds):
            eighths = self._numbers.integers(-16, 17, [size[case] for size in shape])
            feed[name] = np.asarray(eighths / 8, np.float32)
        return Tensor(name, tuple(shape), is_exact=True)

    def scalar_input(self, values):
        """It has one of the values in each case."""
        name, arrays = self.name(), [np.array(value) for value in values]
        code = helper.np_dtype_to_tensor_dtype(arrays[0].dtype)
        self.inputs.append(helper.make_tensor_value_info(name, code, arrays[0].shape))
        for feed in self.feeds:
            feed[name] = self.random.choice(arrays)
        return name

    def constant(self, values, dtype=np.int64):
        self.initializers.append(numpy_helper.from_array(np.array(values, dtype), self.name()))
        return self.initializers[-1].name

    def weights(self, *shape, terms=1):
        """A sum of so many terms keeps about the scale of its input."""
        return self.constant(self._numbers.standard_normal(shape) / terms**0.5, np.float32)

    def positive_weights(self, *shape):
        return self.constant(self._numbers.uniform(0.5, 2, shape), np.float32)

    def add(self, operator, *operands, results=1, **attributes):
        """The name of the node's result, or a list of them."""
        inputs = [getattr(operand, "name", operand) for operand in operands]
        outputs = [self.name() for _ in range(results)]
        self.nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs[0] if results == 1 else outputs

    def length_of(self, x, axis):
        """As an int64 tensor of one element, in one of the ways that exporters spell it."""
        if self.chance():
            return self.add("Shape", x, start=axis, end=axis + 1)
        length = self.add("Gather", self.add("Shape", x), self.constant(axis))
        return self.add("Unsqueeze", length, self.constant([0]))

    def subgraph(self, inputs, body):
        """`inputs` are element types and shapes. `body` takes their names, and gives such pairs."""
        outer, self.nodes = self.nodes, []
        declared = [helper.make_tensor_value_info(self.name(), *type_) for type_ in inputs]
        results = [
            helper.make_tensor_value_info(self.add("Identity", name), code, None)
            for name, code in body(*(value.name for value in declared))
        ]
        inner, self.nodes = self.nodes, outer
        return helper.make_graph(inner, self.name(), declared, results)

    def model(self, outputs):
        declared = [helper.make_tensor_value_info(x.name, TensorProto.FLOAT, None) for x in outputs]
        graph = helper.make_graph(self.nodes, "random", self.inputs, declared, self.initializers)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def _declared(self, size):
        if is_fixed(size) and self.chance(0.95):
            return size[0]
        name = self._size_names.setdefault(size, f"n{len(self._size_names)}")
        return name if self.chance(0.85) else None
