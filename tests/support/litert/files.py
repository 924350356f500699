"""Writes small LiteRT files, and runs them with LiteRT's reference kernels."""

from dataclasses import dataclass, field, replace
from typing import Any

import flatbuffers
import numpy as np
from flatbuffers import flexbuffers

import lanewise as lw
from tests.support.tools import need_module

PACKED_BITS = {"int4": 4, "int2": 2}


def schema():
    return need_module("ai_edge_litert.schema_py_generated")


@dataclass(eq=False)
class Tensor:
    """With data it is a constant, unless it `is_fed`. Without, an operator gives it."""

    dtype: str = "float32"
    data: Any = None
    scale: Any = None
    zero_point: Any = 0
    axis: int = 0
    shape: tuple = ()
    signature: tuple | None = None
    name: str | None = None
    is_fed: bool = False
    is_variable: bool = False
    fields: dict = field(default_factory=dict)  # More of the schema's, by their generated names.

    def like(self, **changes):
        """A result with the same type and quantization."""
        return replace(
            self, **{"data": None, "is_fed": False, "name": None, "signature": None, **changes}
        )


def constant(data, dtype=None, **options):
    array = np.asarray(data, "int8" if dtype in PACKED_BITS else dtype)
    if dtype is None and not isinstance(data, np.ndarray | np.generic):
        array = array.astype({"i": np.int32, "f": np.float32, "b": bool}[array.dtype.kind])
    return Tensor(dtype or array.dtype.name, array, **{"shape": array.shape, **options})


def fed(data, dtype=None, **options):
    return constant(data, dtype, is_fed=True, **options)


@dataclass
class Node:
    """`options` is the name of a table without its suffix, and its fields, or else custom bytes."""

    title: str
    inputs: list
    outputs: list
    table: str | None = None
    options: Any = field(default_factory=dict)
    intermediates: list = field(default_factory=list)


def node(title, inputs, outputs=None, table=None, /, **options):
    """Plain numbers are constants. With no outputs given, there is one like the first input."""
    inputs = [x if isinstance(x, Tensor | None) else constant(x) for x in inputs]
    outputs = inputs[0].like() if outputs is None else outputs
    return Node(title, inputs, outputs if isinstance(outputs, list) else [outputs], table, options)


@dataclass
class Subgraph:
    nodes: list
    inputs: list | None = None  # By default, the tensors that are fed.
    outputs: list | None = None  # By default, those of the last node.

    def __post_init__(self):
        operands = dict.fromkeys(x for step in self.nodes for x in step.inputs if x)
        self.inputs = [x for x in operands if x.is_fed] if self.inputs is None else self.inputs
        self.outputs = self.nodes[-1].outputs if self.outputs is None else self.outputs

    @property
    def tensors(self):
        used = [
            x for step in self.nodes for x in (*step.inputs, *step.outputs, *step.intermediates)
        ]
        return [x for x in dict.fromkeys([*self.inputs, *used, *self.outputs]) if x]

    @property
    def feed(self):
        return [tensor.data for tensor in self.inputs]


def table_of(name, /, **fields):
    table = getattr(schema(), f"{name}T")()
    for key, value in fields.items():
        first, *rest = key.split("_")
        attribute = first + "".join(map(str.title, rest))
        assert hasattr(table, attribute), f"{name} has no field {key}"
        setattr(table, attribute, value)
    return table


def _bytes_of(tensor):
    if bits := PACKED_BITS.get(tensor.dtype):
        flat = np.pad(tensor.data.reshape(-1), (0, -tensor.data.size % (8 // bits)))
        parts = (flat.view(np.uint8) % 2**bits).reshape(-1, 8 // bits)
        return (parts << np.arange(0, 8, bits)).sum(1).astype(np.uint8)
    return np.frombuffer(tensor.data.tobytes(), np.uint8)


def _tensor_table(tensor, number, model):
    table = table_of(
        "Tensor",
        name=f"t{number}" if tensor.name is None else tensor.name,
        type=getattr(schema().TensorType, tensor.dtype.upper()),
        shape=list(tensor.shape),
        shape_signature=tensor.signature and list(tensor.signature),
        is_variable=tensor.is_variable,
    )
    if tensor.data is not None and not tensor.is_fed:
        table.buffer = len(model.buffers)
        model.buffers.append(table_of("Buffer", data=_bytes_of(tensor)))
    if tensor.scale is not None:
        scales = np.ravel(tensor.scale)
        table.quantization = table_of(
            "QuantizationParameters",
            scale=scales.tolist(),
            zero_point=np.broadcast_to(tensor.zero_point, scales.shape).tolist(),
            quantized_dimension=tensor.axis,
        )
    vars(table).update(tensor.fields)
    return table


def _operator_table(step, indices, model):
    code = getattr(schema().BuiltinOperator, step.title, schema().BuiltinOperator.CUSTOM)
    is_custom = code == schema().BuiltinOperator.CUSTOM
    table = table_of(
        "Operator",
        opcode_index=len(model.operatorCodes),
        inputs=[indices[x] for x in step.inputs],
        outputs=[indices[x] for x in step.outputs],
        intermediates=[indices[x] for x in step.intermediates],
    )
    model.operatorCodes.append(
        table_of(
            "OperatorCode",
            builtin_code=code,
            deprecated_builtin_code=min(code, 127),
            custom_code=step.title if is_custom else None,
            version=_VERSIONS.get(step.title, 1),
        )
    )
    if is_custom:
        table.customOptions = list(step.options.get("custom") or flexbuffers.Dumps(step.options))
    elif step.table:
        name = f"{step.table}Options"
        options = table_of(name, **step.options)
        if hasattr(schema().BuiltinOptions, name):
            table.builtinOptionsType = getattr(schema().BuiltinOptions, name)
            table.builtinOptions = options
        else:
            table.builtinOptions2Type = getattr(schema().BuiltinOptions2, name)
            table.builtinOptions2 = options
    return table


_VERSIONS = {"BROADCAST_TO": 2}  # LiteRT has no first version of it.


def model_table(*subgraphs, signatures=()):
    """A signature is its key, its subgraph's number, and its inputs and outputs by name."""
    model = table_of("Model", version=3, operator_codes=[], subgraphs=[], signature_defs=[])
    model.buffers, model.description, places = [table_of("Buffer")], "a test", []
    for subgraph in subgraphs:
        tensors = subgraph.tensors
        places.append(indices := {None: -1} | {x: number for number, x in enumerate(tensors)})
        model.subgraphs.append(
            table_of(
                "SubGraph",
                tensors=[_tensor_table(x, number, model) for number, x in enumerate(tensors)],
                inputs=[indices[x] for x in subgraph.inputs],
                outputs=[indices[x] for x in subgraph.outputs],
                operators=[_operator_table(step, indices, model) for step in subgraph.nodes],
            )
        )
    for key, number, *sides in signatures:
        inputs, outputs = (
            [
                table_of("TensorMap", name=name, tensor_index=places[number][x])
                for name, x in side.items()
            ]
            for side in sides
        )
        model.signatureDefs.append(
            table_of(
                "SignatureDef",
                signature_key=key,
                subgraph_index=number,
                inputs=inputs,
                outputs=outputs,
            )
        )
    return model


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def file_of(*subgraphs, signatures=()):
    """A lone node stands for a subgraph."""
    subgraphs = [Subgraph([x]) if isinstance(x, Node) else x for x in subgraphs]
    return packed(model_table(*subgraphs, signatures=signatures))


def reference(content, resolver="BUILTIN_REF", **options):
    litert = need_module("ai_edge_litert.interpreter")
    kernels = getattr(litert.OpResolverType, resolver)
    return litert.Interpreter(
        model_content=content, experimental_op_resolver_type=kernels, **options
    )


def invoked(interpreter, feed):
    """The outputs of LiteRT's interpreter, or of ours."""
    details = interpreter.get_input_details()
    for detail, array in zip(details, feed, strict=True):
        if tuple(detail["shape"]) != array.shape:
            interpreter.resize_tensor_input(detail["index"], array.shape)
    interpreter.allocate_tensors()
    for detail, array in zip(details, feed, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def assert_close(results, expected, steps=0, tolerance=2e-5):
    """Integers may be so many steps apart, and floats so much of the largest one."""
    assert len(results) == len(expected)
    for result, wanted in zip(results, expected, strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "fc":
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance * largest)
        else:
            assert np.abs(result.astype(np.int64) - wanted).max(initial=0) <= steps


def assert_matches(*subgraphs, steps=None, tolerance=2e-5, resolver="BUILTIN_REF"):
    """By default, quantized results may be one step apart."""
    main = Subgraph([subgraphs[0]]) if isinstance(subgraphs[0], Node) else subgraphs[0]
    content = file_of(main, *subgraphs[1:])
    expected = invoked(reference(content, resolver), main.feed)
    if steps is None:
        steps = int(any(tensor.scale is not None for tensor in main.outputs))
    assert_close(lw.compile(content).results(main.feed), expected, steps, tolerance)
    return expected
