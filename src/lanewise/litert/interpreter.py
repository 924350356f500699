"""LiteRT's `Interpreter`, over compiled models."""

from __future__ import annotations

import enum
import operator
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.api.models.compiling import open_litert
from lanewise.frontends.litert.file import ABSENT, SignatureDef
from lanewise.frontends.models.source import MissingFileError, UnreadableFileError
from lanewise.frontends.models.wording import type_text
from lanewise.ir.errors import ArgumentError, ArgumentTypeError, Error
from lanewise.litert.subgraphs import LiveSubgraph
from lanewise.runtime.arrays import Host
from lanewise.runtime.threads import at_most, get_num_threads

Details = dict[str, Any]
_TYPES_WITHOUT_NUMBERS = {"STRING": np.bytes_}


class UnopenedFileError(Error, ValueError, OSError):
    """LiteRT raises `ValueError` for a file that it cannot open, and so callers expect that."""


class OpResolverType(enum.Enum):
    """Which of LiteRT's kernels to use. Here they all mean the same."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Interpreter:
    """It takes the place of LiteRT's. As there, one thread at a time may use it."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Any] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: Any = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        **experimental: Any,
    ) -> None:
        for name in experimental:
            if not name.startswith("experimental_"):
                raise ArgumentTypeError(f"Interpreter takes no argument {name!r}")
        if bool(model_path) == bool(model_content):
            raise ArgumentError("exactly one of model_path and model_content must be given")
        if model_path and not isinstance(model_path, str | os.PathLike):
            raise ArgumentTypeError(
                f"model_path is {type_text(model_path)}, but must be a path: "
                "a file's bytes are passed as model_content"
            )
        if model_content and not isinstance(model_content, bytes | bytearray | memoryview):
            raise ArgumentTypeError(
                f"model_content is {type_text(model_content)}, but must be bytes: "
                "a file's path is passed as model_path"
            )
        if num_threads is not None and not (isinstance(num_threads, int) and num_threads >= 1):
            raise ArgumentError(
                f"num_threads is {num_threads!r}, but must be an int of at least 1, or None for all"
            )
        if experimental_delegates:
            warnings.warn("lanewise runs the model itself, without delegates", stacklevel=2)
        try:
            self._file = open_litert(model_path or model_content or b"")
        except (MissingFileError, UnreadableFileError) as error:
            raise UnopenedFileError(str(error)) from None
        self._num_threads = num_threads
        self._keeps_all_tensors = experimental_preserve_all_tensors
        self._state: dict[str, Host] = {}
        self._subgraphs: dict[int, LiveSubgraph] = {}
        self._main = self._subgraph(0)

    def allocate_tensors(self) -> None:
        """Compiles the model for its inputs' shapes, if they have changed."""
        self._main.allocate()

    def invoke(self) -> None:
        self._invoke(self._main)

    def get_input_details(self) -> list[Details]:
        return [_details(self._main, index) for index in self._main.subgraph.inputs]

    def get_output_details(self) -> list[Details]:
        return [_details(self._main, index) for index in self._main.subgraph.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        live = self._subgraph(subgraph_index)
        return [_details(live, index) for index in range(len(live.subgraph.tensors))]

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        """Copies an array, which must have the tensor's own dtype and shape."""
        self._main.write(tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Host:
        """A copy."""
        return self._subgraph(subgraph_index).array(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Host]:
        """A function that gives the tensor's present array, with no copy."""
        return lambda: self._main.array(tensor_index)

    def resize_tensor_input(
        self, input_index: int, tensor_size: Sequence[int], strict: bool = False
    ) -> None:
        """With `strict`, only the sizes that the file leaves open may change."""
        try:
            shape = tuple(map(operator.index, tensor_size))
        except TypeError:
            raise ArgumentError(f"tensor_size is {tensor_size!r}, but must list integers") from None
        self._main.resize(input_index, shape, is_strict=strict)

    def reset_all_variables(self) -> None:
        self._main.reset_variables()

    def num_subgraphs(self) -> int:
        return len(self._file.subgraphs)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": list(signature.inputs), "outputs": list(signature.outputs)}
            for key, signature in sorted(self._file.signatures.items())
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """The key may be left out if the file has only one."""
        keys = list(self._file.signatures)
        if signature_key is None and len(keys) == 1:
            signature_key = keys[0]
        if signature_key is None or signature_key not in keys:
            raise ArgumentError(
                f"signature_key is {signature_key!r}, but the file has {keys}"
                + ("" if keys else ": use set_tensor and invoke, which need no signature")
            )
        signature = self._file.signatures[signature_key]
        return SignatureRunner(signature, self._subgraph(signature.subgraph), self._invoke)

    def _get_ops_details(self) -> list[Details]:
        """It is private in LiteRT too, but tools that inspect models call it."""

        def types(indices: Sequence[int]) -> list[Any]:
            return [_details(self._main, index)["dtype"] for index in indices if index != ABSENT]

        return [
            {
                "index": number,
                "op_name": node.title,
                "inputs": np.array(node.inputs, np.int32),
                "outputs": np.array(node.outputs, np.int32),
                "operand_types": types(node.inputs),
                "result_types": types(node.outputs),
            }
            for number, node in enumerate(self._main.subgraph.operators)
        ]

    def _subgraph(self, index: int) -> LiveSubgraph:
        if index not in self._subgraphs:
            if index not in range(self.num_subgraphs()):
                raise ArgumentError(
                    f"subgraph_index is {index!r}, but must be below {self.num_subgraphs()}"
                )
            live = LiveSubgraph(self._file, index, self._state, self._keeps_all_tensors)
            self._subgraphs[index] = live
        return self._subgraphs[index]

    def _invoke(self, live: LiveSubgraph) -> None:
        if self._num_threads is not None and self._num_threads < get_num_threads():
            with at_most(self._num_threads):
                live.invoke()
        else:
            live.invoke()


class SignatureRunner:
    """What `get_signature_runner` gives. Call it with arrays by name, of any shapes that fit."""

    def __init__(
        self, signature: SignatureDef, live: LiveSubgraph, invoke: Callable[[LiveSubgraph], None]
    ) -> None:
        self._signature, self._live, self._invoke = signature, live, invoke

    def __call__(self, /, **arrays: Any) -> dict[str, Host]:
        inputs, live = self._signature.inputs, self._live
        if arrays.keys() != inputs.keys():
            raise ArgumentError(
                f"the call passes {list(arrays)}, but the signature's inputs are {list(inputs)}"
            )
        for name, array in arrays.items():
            live.resize(inputs[name], np.shape(array), is_strict=False)
        live.allocate()
        for name, array in arrays.items():
            live.write(inputs[name], array)
        self._invoke(live)
        return {name: live.array(index).copy() for name, index in self._signature.outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return {name: _details(self._live, index) for name, index in self._signature.inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {
            name: _details(self._live, index) for name, index in self._signature.outputs.items()
        }


def _details(live: LiveSubgraph, index: int) -> Details:
    tensor = live.tensor(index)
    shape = live.shape_of(index)
    quantization = tensor.quantization
    scalar_type = _TYPES_WITHOUT_NUMBERS.get(tensor.type_name, np.object_)
    scales, zero_points = np.empty(0, np.float32), np.empty(0, np.int32)
    if (
        quantization is not None and not quantization.block_size
    ):  # LiteRT does not report the scales of blocks.
        scales = np.array(quantization.scales, np.float32).reshape(-1)
        zero_points = np.array(quantization.zero_points, np.int32).reshape(-1)
    return {
        "name": tensor.name,
        "index": int(index),
        "shape": np.array(shape, np.int32),
        "shape_signature": np.array(
            tensor.signature if -1 in tensor.signature else shape, np.int32
        ),
        "dtype": scalar_type if tensor.dtype is None else tensor.dtype.type,
        "quantization": (scales.item(), zero_points.item()) if scales.size == 1 else (0.0, 0),
        "quantization_parameters": {
            "scales": scales,
            "zero_points": zero_points,
            "quantized_dimension": quantization.axis if quantization else 0,
            "block_size": quantization.block_size if quantization else 0,
        },
        "sparsity_parameters": {},
    }
