"""ONNX Runtime's `InferenceSession`, over a compiled model."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from lanewise.api.models.compiling import open_source, optional_inputs, with_named_sizes
from lanewise.api.models.model import Model
from lanewise.frontends.models.source import Port
from lanewise.frontends.models.wording import type_text
from lanewise.frontends.onnx.file import Metadata
from lanewise.frontends.onnx.reading import parse
from lanewise.frontends.onnx.tensors import CODES, type_name
from lanewise.ir.errors import ArgumentError, ArgumentTypeError, Error
from lanewise.onnx.binding import IOBinding
from lanewise.onnx.options import RunOptions, SessionOptions
from lanewise.onnx.providers import (
    CPU_PROVIDER,
    CUDA_PROVIDER,
    ProviderOptions,
    Providers,
    device_for,
)
from lanewise.onnx.values import OrtValue
from lanewise.runtime.arrays import Host, as_numpy
from lanewise.runtime.devices import CPU
from lanewise.runtime.threads import at_most, get_num_threads


class NodeArg(NamedTuple):
    """An input or an output."""

    name: str
    type: str  # Such as "tensor(float)".
    shape: list[int | str | None]


class InferenceSession:
    """It takes the place of ONNX Runtime's. `model` is what `lw.compile` would have given."""

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **ignored: Any,
    ) -> None:
        if not isinstance(sess_options, SessionOptions | None):
            raise ArgumentTypeError(
                f"sess_options is {type_text(sess_options)} of {type(sess_options).__module__}, "
                "but must be lanewise's SessionOptions, from lanewise.onnx. "
                "A list of providers is passed as providers=[...]"
            )
        self._options = options = copy.deepcopy(sess_options or SessionOptions())
        device = device_for(providers, provider_options)
        source = open_source(path_or_bytes)
        source.inputs = with_named_sizes(source.inputs, options.sizes_by_name)
        if options.sizes_by_denotation:
            source.inputs = _denoted(source.inputs, path_or_bytes, options.sizes_by_denotation)
        self._metadata = source.file.metadata
        self.model = Model(source, device, optional_inputs(source))
        self._output_numbers = {port.name: number for number, port in enumerate(self.model.outputs)}

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Host]:
        """The outputs with these names, or with None all of them."""
        results = self._results(output_names, input_feed, run_options)
        return [result if type(result) is np.ndarray else as_numpy(result) for result in results]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if not iobinding.targets:
            raise ArgumentError("no output is bound, but at least one must be: call bind_output")
        iobinding.deliver(self._results([*iobinding.targets], iobinding.inputs, run_options))

    def _results(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None,
    ) -> list[Any]:
        """They stay on the GPU if an input is there."""
        if run_options is not None:
            _check_run_options(run_options)
        try:
            wanted = [self._output_numbers[name] for name in output_names or ()]
        except (KeyError, TypeError):
            raise _output_names_error(output_names, list(self._output_numbers)) from None
        if isinstance(input_feed, Mapping) and OrtValue in map(type, input_feed.values()):
            pairs = input_feed.items()
            input_feed = {
                name: value.array if type(value) is OrtValue else value for name, value in pairs
            }
        if 0 < self._options.intra_op_num_threads < get_num_threads():
            with at_most(self._options.intra_op_num_threads):
                results = self.model.named_results((), input_feed)
        else:
            results = self.model.named_results((), input_feed)
        return [results[number] for number in wanted] if wanted else results

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self.model.inputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(map(_node_arg, self.model.optional_inputs))

    def get_outputs(self) -> list[NodeArg]:
        """An open size is None unless the file has a name for it."""
        declared = (*self.model.inputs, *self.model.source.outputs)
        names = {size for port in declared for size in port.shape or ()}
        outputs = list(map(_node_arg, self.model.outputs))
        for output in outputs:
            output.shape[:] = [
                size if isinstance(size, int) or size in names else None for size in output.shape
            ]
        return outputs

    def get_modelmeta(self) -> Metadata:
        return self._metadata._replace(custom_metadata_map={**self._metadata.custom_metadata_map})

    def get_session_options(self) -> SessionOptions:
        return copy.deepcopy(self._options)

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER] if self.model.device == CPU else [CUDA_PROVIDER, CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        cuda = {"device_id": str(self.model.device.device_id)}
        return {name: cuda if name == CUDA_PROVIDER else {} for name in self.get_providers()}

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        if (device := device_for(providers, provider_options)) != self.model.device:
            self.model = Model(self.model.source, device, self.model.optional_inputs)

    def disable_fallback(self) -> None:
        """A run never moves to another provider."""

    enable_fallback = disable_fallback


def _check_run_options(options: Any) -> None:
    if not hasattr(options, "terminate"):
        raise ArgumentTypeError(f"run_options is {type_text(options)}, but must be a RunOptions")
    if options.terminate:
        raise Error("the run was not started, since its options say to terminate")


def _output_names_error(given: Any, names: list[str]) -> ArgumentError:
    if isinstance(given, Mapping):
        return ArgumentError(
            "output_names is a dict, but the inputs come second: call run(None, inputs)"
        )
    advice = f": pass [{given!r}]" if isinstance(given, str) and given in names else ""
    return ArgumentError(
        f"output_names is {given!r}, but must list some of {names}, or be None for all{advice}"
    )


def _node_arg(port: Port) -> NodeArg:
    code = 0 if port.dtype is None else CODES[port.dtype]
    return NodeArg(port.name, type_name(code), list(port.shape or ()))


def _denoted(ports: Sequence[Port], source: Any, sizes: Mapping[str, int]) -> list[Port]:
    """Nothing else needs the axes' denotations, so the file is parsed again for them."""
    if isinstance(source, str | os.PathLike):
        with open(os.path.expanduser(source), "rb") as file:
            source = file.read()
    model = source if isinstance(source, onnx.ModelProto) else parse(bytes(source))
    axes = {value.name: value.type.tensor_type.shape.dim for value in model.graph.input}
    result = []
    for port in ports:
        shape = [
            size if isinstance(size, int) else sizes.get(axis.denotation.lower(), size)
            for size, axis in zip(port.shape or (), axes[port.name], strict=True)
        ]
        result.append(port._replace(shape=None if port.shape is None else tuple(shape)))
    return result
