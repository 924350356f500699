"""One subgraph of an interpreter: the arrays behind its tensors, and the models that fill them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.api.models.model import Model
from lanewise.frontends.litert.file import FileTensor, LiteRtFile
from lanewise.frontends.litert.quantization import zero_point
from lanewise.frontends.litert.source import LiteRtSource, WantedOutput
from lanewise.frontends.litert.variables import names_used, variable_name, variables_in
from lanewise.frontends.models.source import OutOfMemoryError, Port
from lanewise.frontends.models.wording import type_text
from lanewise.ir.errors import ArgumentError, Error
from lanewise.runtime.arrays import Host
from lanewise.runtime.devices import CPU

Shape = tuple[int, ...]
_MOST_MODELS = 16


class LiveSubgraph:
    """`state` has the variables that are no longer as first made. All subgraphs share it."""

    def __init__(
        self, file: LiteRtFile, index: int, state: dict[str, Host], keeps_all_tensors: bool
    ) -> None:
        self.file, self.index, self.subgraph = file, index, file.subgraphs[index]
        self._state, self._keeps_all_tensors = state, keeps_all_tensors
        tensors = self.subgraph.tensors
        self.input_shapes = {number: tensors[number].shape for number in self.subgraph.inputs}
        self._arrays: dict[int, Host] = {}  # Those of the inputs, and the latest results.
        self._inferred_shapes: dict[int, Shape] = {}
        self._models: dict[object, Model] = {}
        self._model: Model | None = None  # It is None until the tensors are allocated.
        self._results = self._result_indices()
        self._variable_names = sorted(names_used(file, [index]) & variables_in(file).keys())

    def tensor(self, index: Any) -> FileTensor:
        tensors = self.subgraph.tensors
        if not isinstance(index, int | np.integer):
            raise ArgumentError(
                f"the tensor index is {type_text(index)}, but must be an int, "
                "such as get_input_details()[0]['index']"
            )
        if not 0 <= index < len(tensors):
            raise ArgumentError(f"the tensor index is {index!r}, but must be below {len(tensors)}")
        return tensors[index]

    def shape_of(self, index: int) -> Shape:
        tensor = self.tensor(index)
        if index in self.input_shapes:
            return self.input_shapes[index]
        if index in self._arrays:
            return self._arrays[index].shape
        return self._inferred_shapes.get(index, tensor.shape)

    def resize(self, index: int, shape: Shape, *, is_strict: bool) -> None:
        tensor = self.tensor(index)
        if index not in self.input_shapes:
            raise ArgumentError(
                f"the tensor {tensor.name!r} is no input, so it cannot be resized: "
                f"the inputs have the indices {list(self.input_shapes)}"
            )
        if min(shape, default=0) < 0:
            raise ArgumentError(f"the shape {shape} has a negative size: give each its real length")
        if is_strict and not _fits(shape, tensor.signature):
            raise ArgumentError(
                f"the shape {shape} does not fit {tensor.signature}: with strict=True, only the "
                "sizes that are -1 can change"
            )
        if shape != self.input_shapes[index]:
            self.input_shapes[index], self._model = shape, None

    def allocate(self) -> None:
        if self._model is not None:
            return
        model = self._model_for_inputs()
        inputs = {}
        for index, shape in self.input_shapes.items():  # An input that keeps its shape stays set.
            old = self._arrays.get(index)
            is_kept = old is not None and old.shape == shape
            inputs[index] = self._arrays[index] if is_kept else self._zeros(index, shape)
        assert isinstance(model.source, LiteRtSource)
        self._inferred_shapes = model.source.tensor_shapes(list(self.input_shapes.values()))
        self._arrays, self._model = inputs, model
        self.reset_variables()

    def reset_variables(self) -> None:
        """As in LiteRT, resource variables keep their values."""
        for tensor in self.subgraph.tensors:
            if tensor.is_variable:
                self._state.pop(variable_name(self.index, tensor), None)

    def invoke(self) -> None:
        if self._model is None:
            raise Error("the tensors are not allocated: call allocate_tensors() first")
        feed = {self.tensor(index).key: self._arrays[index] for index in self.input_shapes}
        feed |= {name: self._state[name] for name in self._variable_names if name in self._state}
        self._model.optional_inputs = tuple(
            _admitting(port, feed.get(port.name)) for port in self._model.optional_inputs
        )
        results = self._model.named_results((), feed)
        self._arrays.update(zip(self._results, results, strict=False))
        self._state.update(zip(self._variable_names, results[len(self._results) :], strict=True))

    def array(self, index: int) -> Host:
        """Not a copy. Writing to that of an input or a variable changes the next run."""
        tensor = self.tensor(index)
        if tensor.data is not None and index not in self.input_shapes:
            return tensor.data
        if self._model is None:
            raise ArgumentError("the tensors are not allocated: call allocate_tensors() first")
        if tensor.is_variable:
            name = variable_name(self.index, tensor)
            if name not in self._state:
                self._state[name] = self._zeros(index, self.shape_of(index)) + zero_point(tensor)
            return self._state[name]
        if index not in self._arrays:
            if index not in self._results:
                raise ArgumentError(
                    f"the tensor {tensor.name!r} is not kept: pass "
                    "experimental_preserve_all_tensors=True to read it"
                )
            self._arrays[index] = self._zeros(index, self.shape_of(index))
        return self._arrays[index]

    def write(self, index: int, value: Any) -> None:
        tensor = self.tensor(index)
        if index not in self.input_shapes and not tensor.is_variable:
            raise ArgumentError(
                f"the tensor {tensor.name!r} is no input or variable, so it cannot be set: "
                f"the inputs have the indices {list(self.input_shapes)}"
            )
        target, given = self.array(index), np.asarray(value)
        if given.dtype != target.dtype or given.shape != target.shape:
            if given.dtype != target.dtype:
                advice = f"convert it to {target.dtype}"
            else:
                advice = "reshape it, or call resize_tensor_input and allocate_tensors first"
            raise ArgumentError(
                f"the tensor {tensor.name!r} is {target.dtype} of shape {target.shape}, but is "
                f"given {given.dtype} of shape {given.shape}: {advice}"
            )
        target[...] = given

    def _zeros(self, index: int, shape: Shape) -> Host:
        tensor = self.subgraph.tensors[index]
        try:
            return np.zeros(shape, tensor.dtype)
        except (MemoryError, ValueError):
            raise OutOfMemoryError(
                f"there is not enough memory for the tensor {tensor.name!r}, of shape {shape}"
            ) from None

    def _result_indices(self) -> list[int]:
        indices = list(self.subgraph.outputs)
        for signature in self.file.signatures.values():
            indices += signature.outputs.values() if signature.subgraph == self.index else ()
        if self._keeps_all_tensors:
            written = (index for operator in self.subgraph.operators for index in operator.outputs)
            indices += [
                index for index in written if self.subgraph.tensors[index].dtype is not None
            ]
        return list(dict.fromkeys(indices))

    def _model_for_inputs(self) -> Model:
        """The declared shapes get a model of their own. One more serves all the open sizes."""
        tensors = [self.subgraph.tensors[index] for index in self.input_shapes]
        shapes = tuple(self.input_shapes.values())
        is_as_declared = shapes == tuple(tensor.shape for tensor in tensors)
        is_open = not is_as_declared and all(
            map(_fits, shapes, (tensor.signature for tensor in tensors))
        )
        key = None if is_open else shapes
        if key not in self._models:
            outputs = [WantedOutput(self.tensor(index).key, index) for index in self._results]
            outputs += [WantedOutput(name, None) for name in self._variable_names]
            inputs = {self.tensor(index).key: index for index in self.input_shapes}
            source = LiteRtSource(self.file, self.index, inputs, outputs)
            if not is_open:
                pairs = zip(source.inputs, shapes, strict=True)
                source.inputs = [port._replace(shape=shape) for port, shape in pairs]
            if len(self._models) >= _MOST_MODELS:
                self._models.clear()
            self._models[key] = Model(source, CPU, source.variables)
        return self._models[key]


def _admitting(port: Port, state: Host | None) -> Port:
    """A variable may outgrow its declared shape, as a recurrent state does when the batch grows."""
    if state is None or port.shape is None:
        return port
    signature = [size if isinstance(size, int) else -1 for size in port.shape]
    return port if _fits(state.shape, signature) else port._replace(shape=None)


def _fits(shape: Sequence[int], signature: Sequence[int]) -> bool:
    pairs = zip(shape, signature, strict=False)
    return len(shape) == len(signature) and all(wanted in (size, -1) for size, wanted in pairs)
