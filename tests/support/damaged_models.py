"""Damages valid models, and runs them in this process, which a test starts and watches.

`python -m tests.support.damaged_models 5 9` tries the seeds from 5 up to 9.
"""

import faulthandler
import json
import random
import sys
import traceback
import warnings

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

import lanewise as lw
from tests.support.model_text import OutOfTime, capped
from tests.support.random_models import random_model

_SECONDS = 10
_INTEGERS = [-(2**63), -(2**40), -7, -2, -1, 0, 0, 1, 2, 3, 5, 64, 2**41, 2**62, 2**63 - 1]
_FLOATS = [0.0, -1.0, 1e38, float("inf"), float("nan")]
_SCHEMAS = sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})


def _all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _all_nodes(attribute.g)


def _damaged_list(chooser, numbers):
    numbers = list(numbers)
    if numbers and chooser.random() < 0.75:
        numbers[chooser.randrange(len(numbers))] = chooser.choice(_INTEGERS)
        return numbers
    return numbers[1:] if chooser.random() < 0.5 else [*numbers, chooser.choice(_INTEGERS)]


def change_attribute(chooser, model):
    attributes = [x for node in _all_nodes(model.graph) for x in node.attribute]
    if not attributes:
        return add_attribute(chooser, model)
    attribute = chooser.choice(attributes)
    if chooser.random() < 0.1:
        attribute.type = chooser.choice(AttributeProto.AttributeType.values())
    attribute.i, attribute.f = chooser.choice(_INTEGERS), chooser.choice(_FLOATS)
    attribute.s = chooser.choice([b"", b"\xff", b"VALID", b"SAME_UPPER", b"wrap"])
    attribute.ints[:] = _damaged_list(chooser, attribute.ints)
    return None


def add_attribute(chooser, model):
    """One that the operator has, or else an unknown one."""
    node = chooser.choice(list(_all_nodes(model.graph)))
    known = onnx.defs.get_schema(node.op_type).attributes if onnx.defs.has(node.op_type) else {}
    integers = chooser.choices(_INTEGERS, k=chooser.randint(1, 4))
    value = chooser.choice([integers, integers[0], integers[0], chooser.choice(_FLOATS), "text"])
    node.attribute.append(helper.make_attribute(chooser.choice(sorted(known) or ["odd"]), value))


def change_integers(chooser, model):
    """Such a tensor is a shape, some axes, some indices or a count."""
    tensors = [x for x in model.graph.initializer if x.data_type == TensorProto.INT64]
    if tensors:
        tensor = chooser.choice(tensors)
        numbers = _damaged_list(chooser, np.frombuffer(tensor.raw_data, np.int64).tolist())
        array = np.array(numbers[0] if len(numbers) == 1 and not tensor.dims else numbers, np.int64)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def change_tensor(chooser, model):
    if not model.graph.initializer:
        return
    tensor = chooser.choice(model.graph.initializer)
    if chooser.random() < 0.3:
        tensor.data_type = chooser.randrange(30)
    elif chooser.random() < 0.5:
        tensor.dims[:] = chooser.sample([*tensor.dims, 1], len(tensor.dims) + 1)
    else:
        tensor.dims[:] = _damaged_list(chooser, tensor.dims)


def rewire(chooser, model):
    nodes = list(_all_nodes(model.graph))
    names = ["", *(name for node in nodes for name in (*node.input, *node.output))]
    node = chooser.choice(nodes)
    ends = node.input if chooser.random() < 0.8 else node.output
    position = chooser.randint(0, len(ends))
    ends[:] = [
        *ends[:position],
        *chooser.sample(names, chooser.randint(0, 1)),
        *ends[position + 1 :],
    ]


def change_operator(chooser, model):
    node = chooser.choice(list(_all_nodes(model.graph)))
    node.op_type = chooser.choice(_SCHEMAS)
    if chooser.random() < 0.7:
        del node.attribute[:]


def change_declaration(chooser, model):
    tensor = chooser.choice(model.graph.input).type.tensor_type
    if chooser.random() < 0.3:
        model.opset_import[0].version = chooser.choice([-1, 0, 6, 7, 10, 11, 13, 23, 1000])
    elif tensor.shape.dim and chooser.random() < 0.6:
        chooser.choice(tensor.shape.dim).dim_value = chooser.choice(_INTEGERS)
    elif chooser.random() < 0.5:
        tensor.ClearField("shape")
    else:
        tensor.elem_type = chooser.randrange(30)


_CHANGES = [
    *[change_attribute, change_integers] * 3, *[rewire, change_operator] * 2, add_attribute,
    change_tensor, change_declaration,
]  # fmt: skip


def damaged_model(seed):
    """A file's bytes, and the inputs that suited it before."""
    chooser = random.Random(f"damage {seed}")
    model, feeds = random_model(seed)
    if chooser.random() < 0.7:
        for change in chooser.choices(_CHANGES, k=chooser.choice([1, 1, 2])):
            change(chooser, model)
        return model.SerializeToString(), feeds
    content = bytearray(model.SerializeToString())
    nodes_end = sum(node.ByteSize() + 3 for node in model.graph.node)  # The weights follow.
    for _ in range(chooser.choice([1, 1, 2, 5])):
        place = chooser.randrange(min(len(content), chooser.choice([nodes_end, len(content)])) or 1)
        if chooser.random() < 0.1:
            del content[place : chooser.choice([place + 1, len(content)])]
        elif content:
            content[place] ^= 1 << chooser.randrange(8)
    return bytes(content), feeds


def _run(content, feeds):
    try:
        model = lw.compile(content)
    except lw.Error:
        return "refused at compile"
    outcome = "ran"
    for feed in feeds[::3]:
        try:
            model.run({port.name: feed[port.name] for port in model.inputs if port.name in feed})
        except lw.Error:
            outcome = "refused at a call"
    return outcome


def outcome_of(seed):
    """One of a few phrases, or else a traceback."""
    content, feeds = damaged_model(seed)
    # A kernel that never returns cannot be interrupted, so this ends the process.
    faulthandler.dump_traceback_later(12 * _SECONDS, exit=True)
    try:
        with capped(_SECONDS, 1 << 30), warnings.catch_warnings():
            warnings.simplefilter("error")
            return _run(content, feeds)
    except OutOfTime as error:
        # A loop may rightly take 2**62 turns, and it is enough that it can be stopped.
        files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
        is_looping = b"Loop" in content and files[-2].endswith("host_calls.py")
        return "interrupted" if is_looping else traceback.format_exc()
    except Exception:
        return traceback.format_exc()
    finally:
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    faulthandler.enable()
    for number in range(*map(int, sys.argv[1:])):
        print(json.dumps(outcome_of(number)), flush=True)
