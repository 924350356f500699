"""ONNX's backend API. The module is a backend, as `onnx.backend.test` expects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, namedtupledict

from lanewise.api.models.compiling import compile
from lanewise.api.models.model import Model
from lanewise.frontends.models.source import ModelError, UnsupportedError
from lanewise.runtime.devices import devices


class CompiledModel(BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **options: Any) -> tuple[Any, ...]:
        """The inputs are a list, a dict or one array. The outputs can also be read by name."""
        if not isinstance(inputs, Mapping | list | tuple):
            inputs = [inputs]
        results = self.model(**inputs) if isinstance(inputs, Mapping) else self.model(*inputs)
        names = [port.name for port in self.model.outputs]
        return namedtupledict("Outputs", names)(*(results if len(names) > 1 else [results]))


class LanewiseBackend(Backend):
    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
        try:
            cls.prepare(model, device)
        except (ModelError, UnsupportedError):
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> CompiledModel:
        return CompiledModel(compile(model, device.lower()))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """`opset_version` may be among the options. By default it is the newest."""
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(given[name]) for name in names}
        helper = onnx.helper
        declared = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
            )
            for name, array in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = options.get("opset_version", onnx.defs.onnx_opset_version())
        opsets = [helper.make_opsetid(domain, version) for domain in {"", node.domain}]
        graph = helper.make_graph([node], "node", declared, outputs)
        return cls.prepare(helper.make_model(graph, opset_imports=opsets), device).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.lower().partition(":")[0] in {found.kind for found in devices()}


is_compatible = LanewiseBackend.is_compatible
prepare = LanewiseBackend.prepare
run_model = LanewiseBackend.run_model
run_node = LanewiseBackend.run_node
supports_device = LanewiseBackend.supports_device
